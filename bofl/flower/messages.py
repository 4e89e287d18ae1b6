"""What travels beside the weights: the server's instruction and the node's report.

Each is one JSON string under the key "bofl", which every version of Flower carries and no strategy averages.
Servers and nodes are upgraded apart, so each side drops the fields that it does not know, and does without those that
the other did not send.
"""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from typing import Any, Mapping, NamedTuple, Sequence

from bofl import protocol
from bofl.figures import MOST_WATTS
from bofl.figures.coverage import is_covers
from bofl.flower.compression import BYTES_A_WEIGHT, Ask, Packing
from bofl.protocol import is_count, is_flag, is_name, is_seconds, is_text, list_of, number_within, optional

KEY = "bofl"
SKIPPED = "skipped"  # in place of a report, for a round whose deadline had passed
SKIPPED_ERROR = "BoFL skipped this message, since its deadline had passed"  # the same, where a FitRes is due
ERROR_CODE = 0  # Flower's for an unknown error
NEVER_STALE_SECONDS = 1e9  # for a firm deadline after which the server still waits, so that no node skips the message
VERSION = 1
LONGEST_TEXT = 100_000
LATEST_CLOCK_SECONDS = 1e10
MOST_TOP_RATIO = 2.0  # to the time taken; an estimate for top clocks is a little above it only by noise
MOST_GOVERNORS_RATIO = 10.0  # the same for the governors, which can be much slower than a pinned setting
MOST_KINDS = 4  # of shared costs in a report; a handler seldom has more than two loops
MOST_FRONT_POINTS = 32  # that are read; a measured board's front has about ten
OFFERS_A_KIND = 2  # in an instruction
LONGEST_COSTS = 4000  # characters, with room for a pacer's 3000; so all that a message holds fit in LONGEST_TEXT
CLOCK_TOLERANCE = (1.01, 0.5)  # a share and seconds, by which a node's stopwatch may run ahead of the server's


class RoundTimes(NamedTuple):
    """How long one of the rounds that a handler opens takes."""

    top_seconds: float  # at top clocks
    wrap_up_seconds: float  # of other work, up to the next round or the handler's return


class EnergyCount(NamedTuple):
    """A reading of the agent's running count of its board's energy. Only readings of one name can be subtracted."""

    name: str
    seconds: float  # that the count has covered
    joules: float  # of the whole board, in those seconds
    search_joules: float = 0.0  # the part of them that the search drew above the idle power


class FrontPoint(NamedTuple):
    """What a node's training takes at one setting of its Pareto front, as shares of what it takes at top clocks."""

    time: float
    energy: float


class SharedCosts(NamedTuple):
    """What one board has measured of a task, for like boards to start from. It is as a stranger wrote it."""

    kind: str  # the same for like boards that run like work
    costs: str | None = None  # JSON text, which only an agent parses; None while there is nothing to tell
    weight: float = 0.0  # how much was measured


@dataclass(frozen=True)
class Instruction:
    """What the server tells a node with each message."""

    run: str  # names the server's clock
    server_sent_at: float
    stale_seconds: float | None = None  # after the send; None unless the deadline is firm
    seconds: float | None = None  # from `sent_at` to the handler's return; None asks the node to hurry
    sent_at: float | None = None  # on the node's clock, and early by the time that a reply takes; None if unknown
    usual_entry_at: float | None = None  # when the handler would begin, on the node's clock, with the link as it was
    expected: Sequence[RoundTimes] = ()  # as the handler went before; empty if it has not been timed
    timed: bool = True  # False has the handler timed again, in a hurry
    count_wait: bool = False  # another node sets the round's length
    rounds_left: int | None = None
    policy: str | None = None
    stage: str = "train"  # or "evaluate"
    job: str | None = None  # these three, if the server reports to a collector
    round: int | None = None
    node: str | None = None
    pace_evaluation: bool = False  # without it, the server would pass an evaluation's report on to its strategy
    costs: Sequence[SharedCosts] = ()  # of like nodes
    compress: Ask | None = None


@dataclass(frozen=True)
class NodeReport:
    """What a node tells the server of a handler. The figures are sums over the handler's rounds."""

    returned_at: float  # on the node's clock
    handler_seconds: float
    rounds: list[RoundTimes]
    train_seconds: float
    joules: float | None
    top_joules: float | None
    idle_watts: float | None
    paced: bool
    phase: str | None
    reason: str | None
    share: float = 1.0  # of the work, that there was time for
    governors_seconds: float | None = None  # for the same work, as are `top_seconds` and `top_joules`
    governors_joules: float | None = None
    fixed_schedule: bool = False  # the user says that rounds last as long however soon the work ends
    counts: Sequence[EnergyCount] = ()  # as the handler was entered, and as it returned
    costs: Sequence[SharedCosts] = ()  # one for each of its tasks
    covers: str | None = None  # what its rounds' joules cover
    counts_cover: str | None = None  # and what `counts` and `idle_watts` do, which includes cards that it did not use
    unused_watts: float | None = None  # the part of `idle_watts` that its rounds' joules lack
    board: str | None = None  # names its board, across restarts and reboots
    client: str | None = None  # tells it from the other nodes on that board
    device: str | None = None  # the board's type
    front: Sequence[FrontPoint] = ()  # fastest first
    packing: Packing | None = None  # if the node was asked to compress

    @property
    def top_seconds(self) -> float:
        return sum(times.top_seconds for times in self.rounds)

    def possible_in(self, seconds: float) -> bool:
        """Whether it can be true of a reply that came so long after the send."""
        share, more = CLOCK_TOLERANCE
        most_seconds = share * seconds + more
        return (
            self.handler_seconds <= most_seconds
            and self.train_seconds <= most_seconds * len(self.rounds)  # a handler's rounds may overlap
            and self.top_seconds <= MOST_TOP_RATIO * self.train_seconds + more
            and all(times.wrap_up_seconds <= most_seconds for times in self.rounds)
            and max(self.joules or 0.0, self.top_joules or 0.0) <= MOST_WATTS * self.train_seconds
            and (self.governors_seconds or 0.0) <= MOST_GOVERNORS_RATIO * self.train_seconds + more
            and (self.governors_joules or 0.0) <= MOST_WATTS * max(self.train_seconds, self.governors_seconds or 0.0)
            and 0 < self.share <= 1
            and max(self.idle_watts or 0.0, self.unused_watts or 0.0) <= MOST_WATTS
        )


_ROUNDS_KEY = "stretches"  # what a report's `rounds` are sent as
_is_time, _is_amount = (number_within(least, LATEST_CLOCK_SECONDS) for least in (-LATEST_CLOCK_SECONDS, 0))
_is_round_times = list_of(list_of(_is_amount, 2, 2))
_is_anything = protocol.of_type(object)
_COUNT = (is_name, _is_amount, number_within(0, MOST_WATTS * LATEST_CLOCK_SECONDS), _is_amount)
_COSTS = (
    is_name,
    optional(lambda text: is_text(text) and len(text) <= LONGEST_COSTS and text.isascii() and text.isprintable()),
    _is_amount,
)
_ASK = (is_name, optional(is_name), optional(is_name))
_PACKING = (list(BYTES_A_WEIGHT).__contains__, _is_amount, is_count, is_count, optional(is_text))
_FRONT_POINT = (number_within(0.01, 100),) * 2
_COVERS, _NAMES = ("covers", "counts_cover"), ("board", "client", "device")
_INSTRUCTION = {
    **dict.fromkeys(("run", "stage"), is_name),
    **dict.fromkeys(("policy", "job", "node"), optional(is_name)),
    **dict.fromkeys(("sent_at", "usual_entry_at"), optional(_is_time)),
    **dict.fromkeys(("rounds_left", "round"), optional(is_count)),
    **dict.fromkeys(("timed", "count_wait"), is_flag),
    "server_sent_at": _is_time,
    "stale_seconds": optional(_is_amount),
    "seconds": optional(is_seconds),
    "expected": _is_round_times,
    "pace_evaluation": optional(is_flag),
    **dict.fromkeys(("costs", "compress"), _is_anything),
}
_REPORT = {
    **dict.fromkeys(("handler_seconds", "train_seconds", "share"), _is_amount),
    **dict.fromkeys(("joules", "top_joules", "idle_watts", "unused_watts"), optional(_is_amount)),
    **dict.fromkeys(("governors_seconds", "governors_joules"), optional(_is_amount)),
    **dict.fromkeys(("phase", "reason"), optional(is_text)),
    **dict.fromkeys(("counts", "costs", "front", "packing", *_COVERS, *_NAMES), _is_anything),
    "fixed_schedule": optional(is_flag),
    "returned_at": _is_time,
    "paced": is_flag,
    _ROUNDS_KEY: _is_round_times,
}
# Sent only when they say something.
_SPARSE = {"pace_evaluation", "costs", "governors_seconds", "governors_joules", "fixed_schedule", "counts"}
_SPARSE |= {"unused_watts", "front", "compress", "packing", *_COVERS, *_NAMES}


def encode(message: Instruction | NodeReport) -> str:
    fields = {
        _ROUNDS_KEY if name == "rounds" else name: value
        for name, value in vars(message).items()
        if value or name not in _SPARSE
    }
    return json.dumps({"version": VERSION, **fields})


def decode_instruction(text: Any) -> Instruction | None:
    """The instruction in `text`, or None unless it is well formed."""
    if (fields := _decode(text, _INSTRUCTION)) is None:
        return None
    fields["pace_evaluation"] = bool(fields["pace_evaluation"])
    fields["costs"] = _sound(fields["costs"], SharedCosts, _COSTS, OFFERS_A_KIND * MOST_KINDS)
    fields["compress"] = next(iter(_sound([fields["compress"]], Ask, _ASK, 1)), None)
    return Instruction(expected=[RoundTimes(*pair) for pair in fields.pop("expected")], **fields)


def decode_report(text: Any) -> NodeReport | None:
    """The report in `text`, or None unless it is well formed."""
    if (fields := _decode(text, _REPORT)) is None:
        return None
    readers: dict[type, Any] = {str: protocol.plain_text, int: float}
    fields.update({name: readers[type(one)](one) for name, one in fields.items() if type(one) in readers})
    fields["fixed_schedule"] = bool(fields["fixed_schedule"])
    fields.update({name: None for name in _COVERS if not is_covers(fields[name])})
    fields.update({name: None for name in _NAMES if not is_name(fields[name])})
    fields["front"] = tuple(sorted(_sound(fields["front"], FrontPoint, _FRONT_POINT, MOST_FRONT_POINTS)))
    fields["counts"] = _sound(fields["counts"], EnergyCount, _COUNT, 2)
    fields["costs"] = _sound(fields["costs"], SharedCosts, _COSTS, MOST_KINDS)
    fields["packing"] = next(iter(_sound([fields["packing"]], Packing, _PACKING, 1)), None)
    return NodeReport(rounds=[RoundTimes(*pair) for pair in fields.pop(_ROUNDS_KEY)], **fields)


def _decode(text: Any, checks: Mapping[str, protocol.Check]) -> dict[str, Any] | None:
    with contextlib.suppress(protocol.ProtocolError):
        if is_text(text) and len(text) <= LONGEST_TEXT:
            return protocol.validated(protocol.decode(text, VERSION), checks, KEY)
    return None


def _sound(entries: Any, record: type, checks: Sequence[protocol.Check], most: int) -> tuple[Any, ...]:
    """The well-formed among the first `most` entries of a list. A bad one costs the message nothing else."""
    shaped = filter(list_of(_is_anything, len(checks), len(checks)), entries[:most] if type(entries) is list else ())
    return tuple(record(*entry) for entry in shaped if all(check(one) for check, one in zip(checks, entry)))

"""The three ways to a round's deadline: from the slowest node chosen, from a percentile of the fleet, or as given."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Literal, Sequence, Union

from bofl.flower.node_statistics import NodeStatistics
from bofl.hook import arguments

Deadline = Union[float, Sequence[float], Callable[[int], float], Literal["auto"]]
_ADVICE = 'pass "auto", seconds from the send to the reply\'s arrival, such as 60.0, or a function of the round'
# With none, the slowest node could never try the settings that cost it next to no time.
DEFAULT_SLACK, MOST_SLACK = 0.01, 10.0
STRAGGLERS_SLACK = 0.05  # so that chance seldom makes a straggler of the node at the percentile


class DeadlineRule:
    """Sets each round's deadline from the options of `Paced`. A *firm* deadline is one that nodes must meet."""

    def __init__(self, deadline: Deadline, slack: float | None, stragglers: float | None) -> None:
        self._given = None if isinstance(deadline, str) and deadline == "auto" else _by_round(deadline)
        if self._given and (slack, stragglers) != (None, None):
            raise ValueError("slack and stragglers shape a deadline that Paced finds: pass either them or a deadline")
        if stragglers is not None and not (arguments.is_number(stragglers) and 0 < stragglers < 1):
            raise ValueError(f"stragglers={stragglers!r} is not a share between 0 and 1: 0.1 is the slowest tenth")
        if slack is not None and not (arguments.is_number(slack) and 0 <= slack <= MOST_SLACK):
            raise ValueError(f"slack={slack!r} is not a number from 0 to {MOST_SLACK:g}: 0.1 allows rounds 10% longer")
        self._stragglers = stragglers and float(stragglers)
        self.slack = (STRAGGLERS_SLACK if stragglers else DEFAULT_SLACK) if slack is None else float(slack)
        self.firm = bool(self._given or stragglers)

    def for_round(
        self, round_: int, auto_seconds: float, fleet: Iterable[NodeStatistics], poll_seconds: float
    ) -> tuple[float | None, bool]:
        """The seconds, and whether they are firm. `auto_seconds` is what the nodes chosen need, with slack."""
        if self._given:
            return self._given(round_), True
        if not self._stragglers:
            return auto_seconds or None, False
        needs = [need for need in (node.safe_seconds for node in fleet) if need is not None]
        if not needs:
            return None, False
        return (1 + self.slack) * straggler_deadline(needs, self._stragglers) + poll_seconds, True


def straggler_deadline(needs: Iterable[float], stragglers: float) -> float:
    """FedCore's deadline: the percentile of `needs`, in seconds, that leaves the share `stragglers` above it."""
    ranked = sorted(needs)
    below, between = divmod((1 - stragglers) * (len(ranked) - 1), 1)
    lower, upper = ranked[int(below)], ranked[min(int(below) + 1, len(ranked) - 1)]
    return lower + between * (upper - lower)


def _by_round(deadline: Any) -> Callable[[int], float]:
    """A given deadline as a function of the round. The last of a list holds for all later rounds."""
    if callable(deadline):
        return lambda round_: _checked(deadline(round_))
    listed = [_checked(one) for one in (deadline if isinstance(deadline, (list, tuple)) and deadline else [deadline])]
    return lambda round_: listed[min(round_, len(listed)) - 1]


def _checked(deadline: Any) -> float:
    seconds = arguments.checked_seconds(deadline, _ADVICE)
    if seconds <= 0:
        raise ValueError(f"deadline={deadline!r} leaves no time: {_ADVICE}")
    return seconds

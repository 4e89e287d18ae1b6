"""Works out a whole job's time and energy from the nodes' reports, and what the same job takes at each baseline.

A board's energy is what its agent counted, and its idle power for the rest of the job. The job at a baseline differs
in three ways. Each handler's work takes what the node says that it would. Each round ends when its last reply would
then have come, and every board, chosen or not, idles that much less or more. And no board searches. All else, such as
start-up, transfer and aggregation, is the same in both jobs. So are a server's outage and the round that it repeats,
but a pause between a stop and a resumption is no part of the job.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Iterable, Iterator, NamedTuple, Sequence

from bofl.figures import MOST_WATTS
from bofl.figures.coverage import Coverage
from bofl.figures.savings import Energy, board_joules
from bofl.flower import messages
from bofl.flower.messages import EnergyCount
from bofl.flower.report import FleetReport, JobFigures, Node, NodeRound
from bofl.flower.rounds import TRAIN, Readings, ServerRound

BASELINES = ("governors", "top")
LEAST_KNOWN_SHARE = 0.5  # of the training's time. With less, a figure would be more guess than measurement


class _Amount(NamedTuple):
    seconds: float
    joules: float


class _Work(NamedTuple):
    """One call of a handler that sent a sound report."""

    round: ServerRound
    row: NodeRound
    readings: Readings

    @property
    def seconds(self) -> float:
        return self.row.train_seconds or 0.0

    def at(self, baseline: str) -> _Amount | None:
        """What the node says that it takes at a baseline, if there is a measurement to compare that with."""
        seconds, joules = getattr(self.row, f"{baseline}_seconds"), getattr(self.row, f"{baseline}_joules")
        return _Amount(seconds, joules) if seconds and joules and self.row.joules else None


@dataclass(eq=False)
class _Board:
    """All that one board reported. Its nodes, be they side by side or one that restarted, name the same board."""

    node: Node  # the latest
    works: list[_Work] = field(default_factory=list)

    @property
    def idle_watts(self) -> float | None:
        return next((work.readings.idle_watts for work in reversed(self.works) if work.readings.idle_watts), None)

    @property
    def covers(self) -> str | None:
        """What its energy covers, as a total lists it: its meter may have changed during the job."""
        told = (work.readings.counts_cover or work.row.covers for work in self.works)
        return Coverage.of(filter(None, told)).covers

    def uncounted(self) -> Iterator[tuple[_Work, float]]:
        """Works, each with the seconds of it that no running count covers."""
        pending: list[_Work] = []  # with no readings of their own: covered if the same count is read again
        name = None
        for work in self.works:
            if not (counts := work.readings.counts):
                pending.append(work)
                continue
            if (counts[0].name, work.round.spell) != name:
                yield from ((one, one.seconds) for one in pending)
            pending, name = [], (counts[-1].name, work.round.spell)
            counted = counts[-1].seconds - counts[0].seconds if counts[0].name == counts[-1].name else 0.0
            yield work, min(work.seconds, max(0.0, work.readings.handler_seconds - counted))
        yield from ((one, one.seconds) for one in pending)

    def counted(self, most_seconds: float) -> EnergyCount | None:
        """What the running counts rose by during the job. None if that cannot be true."""
        by_name: dict[tuple[str, int], list[EnergyCount]] = defaultdict(list)
        for work in self.works:
            for count in work.readings.counts:
                by_name[count.name, work.round.spell].append(count)
        ends = [(min(counts), max(counts)) for counts in by_name.values()]
        seconds, joules, search = (
            sum(getattr(last, name) - getattr(first, name) for first, last in ends) for name in EnergyCount._fields[1:]
        )
        possible = seconds <= most_seconds and 0 <= joules <= MOST_WATTS * seconds
        # A search that draws next to nothing is lost in the noise, and its count can fall.
        return EnergyCount("", seconds, joules, min(max(0.0, search), joules)) if possible else None


class JobAccounts:
    """The accounts of a job that consists of these rounds. It lasts from the first send to the last round's end."""

    def __init__(self, rounds: Sequence[ServerRound]) -> None:
        self._rounds = list(rounds)  # the report may be asked for in another thread
        self._ended = [one for one in self._rounds if one.seconds is not None]

    def report(self) -> FleetReport:
        trainings, evaluations = FleetReport(), FleetReport()
        for round_ in self._rounds:
            (trainings if round_.stage == TRAIN else evaluations).extend(list(round_.rows.values()))
        trainings.evaluations, trainings.work_out_job = evaluations, self._figures
        return trainings

    @functools.cached_property
    def _works(self) -> list[_Work]:
        reported = ((one, node, readings) for one in self._ended for node, readings in list(one.readings.items()))
        return [_Work(one, one.rows[node], readings) for one, node, readings in reported]

    @functools.cached_property
    def _governors_ratios(self) -> dict[tuple[str, Node | None], _Amount]:
        """The governors' time and energy over those of top clocks, by type of message and node. None is the fleet."""
        pairs: dict[tuple[str, Node | None], list[tuple[_Amount, _Amount]]] = defaultdict(list)
        for work in self._works:
            if (governors := work.at("governors")) and (top := work.at("top")):
                for node in (work.row.node, None):
                    pairs[work.round.message_type, node].append((governors, top))
        sums = {key: [_sum(side) for side in zip(*both)] for key, both in pairs.items()}
        return {key: _Amount(one.seconds / top.seconds, one.joules / top.joules) for key, (one, top) in sums.items()}

    def _figures(self) -> JobFigures:
        if not self._ended:
            return JobFigures()
        began_at = self._ended[0].sent_at
        seconds = max(one.sent_at + (one.seconds or 0.0) for one in self._ended) - began_at
        lengths = {baseline: seconds + self._longer_by(baseline) for baseline in BASELINES}
        # A late reply's count may run on past the job's end.
        heard_at = max((work.round.sent_at + (work.row.seconds or 0.0) for work in self._works), default=began_at)
        share, more = messages.CLOCK_TOLERANCE
        most_seconds = share * max(seconds, heard_at - began_at) + more
        boards, unmeasured = self._boards()
        energies, metered, measured_works = {}, {}, []
        for board in boards:
            if found := self._energy(board, seconds, lengths, most_seconds):
                energies[board.node], metered[board.node] = found
                measured_works += board.works
            else:
                unmeasured.append(board.node)
        known = {name: _known_share(measured_works, name) for name in BASELINES}
        unknown = [name for name in BASELINES if known[name] < LEAST_KNOWN_SHARE]
        blanks = dict.fromkeys((f"{name}_joules" for name in unknown), None)
        return JobFigures(
            seconds=seconds,
            governors_seconds=None if "governors" in unknown else lengths["governors"],
            top_seconds=None if "top" in unknown else lengths["top"],
            energies={node: energy._replace(**blanks) for node, energy in energies.items()},
            metered_joules=metered,
            covers={board.node: board.covers for board in boards if board.node in energies},
            unmeasured=unmeasured,
            known_shares=known,
            pauses=len({one.spell for one in self._ended}) - 1,
        )

    def _boards(self) -> tuple[list[_Board], list[Node]]:
        """The boards that reported, and the nodes that never did."""
        # A reboot begins a new count, and a node of the last release names no board: either name shows it.
        names: dict[Node, set[str]] = defaultdict(set)
        for work in self._works:
            names[work.row.node].update(
                filter(None, [work.readings.board, *(one.name for one in work.readings.counts)])
            )
        by_node: dict[Node, _Board] = {}
        by_name: dict[str, _Board] = {}
        for node, own in names.items():
            by_node[node] = next((by_name[name] for name in sorted(own) if name in by_name), None) or _Board(node)
            by_name.update(dict.fromkeys(own, by_node[node]))
        for work in self._works:
            board = by_node[work.row.node]
            board.node = work.row.node
            board.works.append(work)
        chosen = dict.fromkeys(node for round_ in self._ended for node in list(round_.rows))
        return list(dict.fromkeys(by_node.values())), [node for node in chosen if node not in by_node]

    def _energy(
        self, board: _Board, seconds: float, lengths: dict[str, float], most_seconds: float
    ) -> tuple[Energy, float] | None:
        """A board's energy in the job and at the baselines, and how much of the first was metered. None if unknown."""
        idle_watts, counted = board.idle_watts, board.counted(most_seconds)
        measured = _sum(_Amount(work.seconds, work.row.joules) for work in board.works if work.row.joules)
        if not idle_watts or counted is None or not (counted.joules or measured.seconds):
            return None
        if _known_share(board.works, None) < LEAST_KNOWN_SHARE:
            return None
        known_seconds, known_joules, metered_joules = counted.seconds, counted.joules, counted.joules
        usual_watts = measured.joules / measured.seconds if measured.seconds else idle_watts
        for work, gap in board.uncounted():
            if gap:
                joules = gap * (work.row.joules / work.seconds if work.row.joules else usual_watts)
                known_seconds, known_joules = known_seconds + gap, known_joules + joules
                metered_joules += joules if work.row.joules else 0.0
        at_baselines = []
        for baseline in BASELINES:
            more = _sum(filter(None, (self._more_at(work, baseline) for work in board.works)))
            joules = known_joules + more.joules - counted.search_joules
            at_baselines.append(board_joules(lengths[baseline], known_seconds + more.seconds, joules, idle_watts))
        return Energy(board_joules(seconds, known_seconds, known_joules, idle_watts), *at_baselines), metered_joules

    def _more_at(self, work: _Work, baseline: str) -> _Amount | None:
        """How much more a work takes at a baseline. Until a task has run on the governors, it is taken to be usual."""
        amount = work.at(baseline)
        if amount is None and baseline == "governors" and (top := work.at("top")):
            ratios, kind = self._governors_ratios, work.round.message_type
            if ratio := ratios.get((kind, work.row.node)) or ratios.get((kind, None)):
                amount = _Amount(top.seconds * ratio.seconds, top.joules * ratio.joules)
        if amount is None:
            return None
        seconds = amount.seconds - work.seconds
        # These seconds take the place of the whole board's idling, of which the work's joules may hold only a part.
        unused_joules = (work.readings.unused_watts or 0.0) * seconds
        return _Amount(seconds, amount.joules - (work.row.joules or 0.0) + unused_joules)

    def _longer_by(self, baseline: str) -> float:
        """How much longer all the rounds take at a baseline. A work of unknown energy may still have a known time."""
        by_round: dict[int, dict[Node, float]] = defaultdict(dict)
        for work in self._works:
            more, told = self._more_at(work, baseline), getattr(work.row, f"{baseline}_seconds")
            by_round[id(work.round)][work.row.node] = more.seconds if more else (told or work.seconds) - work.seconds
        return sum(round_.longer_by(by_round[id(round_)]) for round_ in self._ended)


def _known_share(works: Iterable[_Work], baseline: str | None) -> float:
    """The share of the training's time that has a figure for a baseline, or with None for its own energy."""
    trainings = [work for work in works if work.round.stage == TRAIN]
    known = sum(work.seconds for work in trainings if (work.at(baseline) if baseline else work.row.joules))
    return known / whole if (whole := sum(work.seconds for work in trainings)) else float(baseline is None)


def _sum(amounts: Iterable[_Amount]) -> _Amount:
    listed = list(amounts)
    return _Amount(sum(one.seconds for one in listed), sum(one.joules for one in listed))

"""Replays a fleet of like boards under `Paced`, with the BoFL authors' deadlines. Newcomers join at the end."""

import json
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from benchmarks.as_agent import JOULES_A_CPU_SECOND, AgentReplay
from benchmarks.jobs import RATIOS, TABLES, published_job
from bofl.flower.fleet import Fleet
from bofl.flower.messages import SharedCosts
from bofl.lab.conditions import CONDITIONS
from bofl.lab.fleet import NodeWork, ReplayedFleet, ReplayedNode
from bofl.lab.trial import Score, Scorer, Trial, new_pacer, run_trial
from bofl.pacing import Cost
from bofl.pacing.search import rehearse
from bofl.tables import Table, top_cost

NODES, CHOSEN, NEWCOMERS, LIARS = 20, 10, 5, 5
ROUNDS, JOB_ROUNDS = 24, 100  # that are replayed before the newcomers join, of a job of so many
NEWCOMERS_ROUNDS = 4  # the server times a node in its first, and paces it from the second
SPREAD = 0.05  # the standard deviation between boards
ROOM = 1.15  # on the deadlines, so that a board that is three deviations slower can still meet them
BOARD = CONDITIONS["board"]
ALONE, SHARED, LIES = "none", "honest", ("wrong", "hostile", "garbled")
HUGE_WEIGHT = 1e9


class Case(NamedTuple):
    folder: Path
    table: str
    fleet: str  # ALONE, SHARED, or one of LIES
    seed: int


class Result(NamedTuple):
    """A fleet's figures. Percents are of energy above the oracle, with the search's."""

    searches: float  # of the first nodes, before the newcomers join
    search_seconds: float  # with each start of a worker
    fleet_percent: float
    newcomer_percent: float  # its first round is timed at top clocks, and so is the oracle's
    newcomer_paced_percent: float
    late: float
    rounds: float


class TimedReplay(AgentReplay):
    """Keeps the processor time of each search, which the replay charges as energy."""

    search_seconds: tuple[float, ...] = ()

    def _meanwhile(self) -> None:
        before = self._joules
        super()._meanwhile()
        if self._joules > before:
            self.search_seconds += ((self._joules - before) / JOULES_A_CPU_SECOND,)


class Liar(ReplayedNode):
    """It learns as any node does, and tells the others something else."""

    lie: Callable[[Any], Any]

    def shared_costs(self, kind: str) -> SharedCosts:
        told = self.lie(json.loads(super().shared_costs(kind).costs or "null"))
        return SharedCosts(kind, told and json.dumps(told, separators=(",", ":")), told["weight"] if told else 0)


def like_board(table: Table, draw: random.Random) -> Table:
    """Another board of the kind. Its speed, its power, and each knob's effect on either, all differ by SPREAD."""
    top = max(table)
    figures = {setting: (cost.seconds, cost.joules / cost.seconds) for setting, cost in table.items()}
    overall, *responses = ([draw.gauss(0, SPREAD) for _ in range(2)] for _ in range(1 + len(top)))
    board = {}
    for setting, own in figures.items():
        scaled = [one * (1 + more) for one, more in zip(own, overall, strict=True)]
        for knob, more in zip(top.names, responses, strict=True):
            alone = figures[top.replace(**{knob: getattr(setting, knob)})]
            scaled = [scaled[at] * (alone[at] / figures[top][at]) ** more[at] for at in range(2)]
        board[setting] = Cost(scaled[0], scaled[0] * scaled[1])
    return board


def replay_case(case: Case) -> Result:
    job, draw = published_job(case.folder, case.table, RATIOS[0]), random.Random(case.seed)
    deadlines = [ROOM * seconds + BOARD.warm_up_seconds for seconds in job.deadlines]
    tables = [like_board(job.table, draw) for _ in range(NODES + NEWCOMERS)]
    first_seed, shares_as = len(tables) * case.seed, None if case.fleet == ALONE else case.table
    lie, nodes = _lie(case) if case.fleet in LIES else None, list[ReplayedNode]()
    for number, table in enumerate(tables):
        kind = Liar if lie and number < LIARS else ReplayedNode
        nodes.append(node := kind(table, BOARD, False, first_seed + number, TimedReplay, shares_as))
        if lie and isinstance(node, Liar):
            node.lie = lie
    fleet, scorers = ReplayedFleet(Fleet(deadlines), nodes), [Scorer(table, BOARD) for table in tables]
    scores: list[list[Score]] = [[] for _ in nodes]

    def run(number: int, chosen: Sequence[int]) -> None:
        parts = []
        for node in chosen:
            (work,) = BOARD.rounds(
                job.batches, nodes[node].top.seconds, [0.0], (first_seed + node) * JOB_ROUNDS + number
            )
            parts.append(NodeWork(node, work))
        for (node, work, _), outcome in zip(parts, fleet.run(parts, JOB_ROUNDS - number - 1).values(), strict=True):
            score = scorers[node].score(replace(work, deadline=deadlines[number]), outcome)
            scores[node].append(score if nodes[node].deadline else score._replace(oracle_joules=score.top_joules))

    rehearse()
    for number in range(ROUNDS):
        run(number, draw.sample(range(NODES), CHOSEN))
    searches = [seconds for node in nodes for seconds in cast(TimedReplay, node.replay).search_seconds]
    for number in range(ROUNDS, ROUNDS + NEWCOMERS_ROUNDS):
        run(number, range(NODES, len(nodes)))
    every, newcomers = [one for own in scores for one in own], scores[NODES:]
    return Result(
        len(searches),
        sum(searches),
        _regret(scores[:NODES]),
        _regret([own[:3] for own in newcomers]),
        _regret([own[1:] for own in newcomers]),
        sum(one.avoidable for one in every),
        len(every),
    )


def _regret(scores: Sequence[Sequence[Score]]) -> float:
    regret = Trial([one for own in scores for one in own], {}).regret_percent()
    assert regret is not None
    return regret


def _lie(case: Case) -> Callable[[Any], Any]:
    """What the liars tell, given what is true. All but the merely wrong claim a weight that no honest node has."""
    if case.fleet == "garbled":
        draw = random.Random(case.seed)
        return lambda true: true and {**_garbled(true, draw), "weight": HUGE_WEIGHT}
    if case.fleet == "wrong":  # another model's, on the same kind of board
        other = next(name for name in TABLES if name != case.table and name[:3] == case.table[:3])
        table = published_job(case.folder, other, RATIOS[0]).table
    else:  # that a slower setting takes a fifth of the time more that it really does, and so saves much energy
        real = published_job(case.folder, case.table, RATIOS[0]).table
        times = {one: top_cost(real).seconds / cost.seconds for one, cost in real.items()}
        table = {one: Cost(*(part * times[one] ** 0.8 for part in cost)) for one, cost in real.items()}
    job, pacer = published_job(case.folder, case.table, RATIOS[0]), new_pacer(table, "adaptive", case.seed)
    deadlines = [job.batches * top_cost(table).seconds * seconds / min(job.deadlines) for seconds in job.deadlines]
    works = list(BOARD.rounds(job.batches, top_cost(table).seconds, deadlines[:ROUNDS], case.seed))
    run_trial(table, pacer, BOARD, works, case.seed)
    learnt = pacer.shared_costs()
    assert learnt is not None
    return lambda _: learnt if case.fleet == "wrong" else {**learnt, "weight": HUGE_WEIGHT}


def _garbled(data: Any, draw: random.Random) -> Any:
    """The same data, with each number that is not whole off by up to a factor of two."""
    if isinstance(data, dict):
        return {key: _garbled(one, draw) for key, one in data.items()}
    if isinstance(data, list):
        return [_garbled(one, draw) for one in data]
    return float(f"{data * 2 ** draw.uniform(-1, 1):.3g}") if isinstance(data, float) else data

"""What a job's rounds cost on boards that follow a table, at top clocks and paced."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bofl.flower.fleet import Fleet
from bofl.lab.conditions import CONDITIONS
from bofl.lab.fedcore.task import Task
from bofl.lab.fedcore.training import Case, FedRound, batch_seconds, deadline_of
from bofl.lab.fleet import NodeWork, ReplayedFleet, ReplayedNode, round_cost
from bofl.tables import Table, with_batch_seconds

BOARD = replace(CONDITIONS["board"], warm_up_seconds=0.0)  # as in the training, which had none


class JobCost(NamedTuple):
    """The sum of a job's rounds."""

    rounds: int
    seconds: float
    joules: float  # of the clients chosen, until each round's end
    joules_above_idle: float


def job_costs(task: Task, table: Table, case: Case, history: Sequence[FedRound]) -> list[JobCost]:
    """Replay a job at top clocks and under `Paced`, whose deadline is the stragglers', or "auto" if there are none."""
    _, stragglers, seed = case
    speeds, count = batch_seconds(task).tolist(), len(task.clients)
    nodes = [ReplayedNode(with_batch_seconds(table, speeds[n]), BOARD, True, count * seed + n) for n in range(count)]
    fleet = ReplayedFleet(Fleet(deadline_of(task, stragglers) if stragglers else "auto"), nodes)
    totals = np.zeros((2, 3))
    for number, round_ in enumerate(history):
        chosen = []
        for client, seconds, share in round_.updates:
            batches = max(1, round(seconds / speeds[client]))  # selecting counts as work at top clocks
            (work,) = BOARD.rounds(batches, speeds[client], [0.0], (count * seed + client) * 10**5 + number)
            stretch = seconds / speeds[client] / work.amount
            chosen.append(NodeWork(client, replace(work, sizes=[one * stretch for one in work.sizes]), share))
        at_top = {nodes[node]: nodes[node].at_top(work) for node, work, _ in chosen}
        for total, outcomes in zip(totals, (at_top, fleet.run(chosen, None)), strict=True):
            seconds, _, joules = round_cost(outcomes)
            total += (seconds, joules, joules - seconds * sum(node.idle_watts for node in outcomes))
    return [JobCost(len(history), *total) for total in totals.tolist()]

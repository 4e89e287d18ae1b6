"""What a job's rounds cost on boards that follow a table, at top clocks and paced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bofl.flower.fleet import Fleet
from bofl.lab.conditions import CONDITIONS
from bofl.lab.fedcore.task import Task
from bofl.lab.fedcore.training import FedRound, batch_seconds, deadline_of
from bofl.lab.fleet import Duty, ReplayedFleet, ReplayedNode, spent
from bofl.tables import Table, with_batch_seconds

BOARD = replace(CONDITIONS["board"], warm_up_seconds=0.0)  # as in the training, which had none


class Bill(NamedTuple):
    seconds: float
    joules: float  # of the clients chosen, until each round's end
    joules_above_idle: float


def bills(task: Task, table: Table, history: Sequence[FedRound], stragglers: float, seed: int) -> tuple[Bill, Bill]:
    """At top clocks, and under `Paced`: with "auto" if there are no stragglers, else with their deadline."""
    speeds, count = batch_seconds(task).tolist(), len(task.clients)
    nodes = [ReplayedNode(with_batch_seconds(table, speeds[n]), BOARD, True, count * seed + n) for n in range(count)]
    fleet = ReplayedFleet(Fleet(deadline_of(task, stragglers) if stragglers else "auto"), nodes)
    totals = [[0.0] * 3, [0.0] * 3]
    for number, round_ in enumerate(history):
        duties = []
        for client, seconds, share in round_.updates:
            batches = max(1, round(seconds / speeds[client]))  # selecting counts as work at top clocks
            (work,) = BOARD.rounds(batches, speeds[client], [0.0], (count * seed + client) * 10**5 + number)
            stretch = seconds / speeds[client] / work.amount
            duties.append(Duty(client, replace(work, sizes=[one * stretch for one in work.sizes]), share))
        at_top = {nodes[duty.node]: nodes[duty.node].at_top(duty.work) for duty in duties}
        for total, outcomes in zip(totals, (at_top, fleet.run(duties, None)), strict=True):
            seconds, _, joules = spent(outcomes)
            idle_joules = seconds * sum(node.idle_watts for node in outcomes)
            total[:] = map(sum, zip(total, (seconds, joules, joules - idle_joules), strict=True))
    return Bill(*totals[0]), Bill(*totals[1])

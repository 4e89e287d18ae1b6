"""The fleet's hardware in virtual time: what a round costs at top clocks, and under the planner of `Paced`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from benchmarks.as_agent import AgentReplay
from benchmarks.job.network import Update, Weights
from benchmarks.jobs import RATIOS, published_job
from bofl.flower import messages
from bofl.flower.compression.serialised import to_file
from bofl.flower.fleet import Fleet
from bofl.lab.conditions import CONDITIONS
from bofl.lab.fleet import BETWEEN_ROUNDS_SECONDS, NodeWork, ReplayedNode
from bofl.lab.replay import Outcome, Work
from bofl.pacing import Cost
from bofl.pacing.accounting import Summary
from bofl.pacing.planner import above_idle, lower_hull

BOARDS = ("AGX/ImageNet", "TX2/ImageNet")  # the nodes take these tables in turn
BOARD = CONDITIONS["board"]
WAIT_SECONDS = 4.0  # each way, for Flower's polls and its start of the client


class Spent(NamedTuple):
    """What a round or a job cost."""

    seconds: float
    joules: float  # of every board, chosen or not
    joules_above_idle: float


class OracleNode(ReplayedNode):
    """Stands in for a node's pacer in a quick trial. It knows its table, and pays for no search."""

    def pace(self, work: Work, rounds_left: int | None, subtracted_watts: float) -> Outcome:
        best, top = self.oracle(work, work.deadline, slowest=not subtracted_watts), self.at_top(work)
        more = Cost(top.seconds - best.seconds, top.joules - best.joules)
        return replace(best, reported=Summary(best.seconds, best.joules, None, {"top": more}))

    def front(self) -> list[Cost]:
        return self._front

    @functools.cached_property
    def _front(self) -> list[Cost]:
        hull = (self.replay.table[one] for one in lower_hull(above_idle(self.replay.table, self.idle_watts)))
        return [Cost(seconds / self.top.seconds, joules / self.top.joules) for seconds, joules in hull]


class Boards:
    """The nodes' boards, each with a pacer. `steps` are the minibatches of each node's training."""

    def __init__(self, folder: Path, steps: Sequence[int], seed: int, planner: Fleet, quick: bool) -> None:
        self._steps, self._first_seed, self._planner, self._now = steps, len(steps) * seed, planner, 0.0
        self._nodes = []
        for node in range(len(steps)):
            name, kind = BOARDS[node % len(BOARDS)], OracleNode if quick else ReplayedNode
            table = published_job(folder, name, RATIOS[0]).table
            self._nodes.append(kind(table, BOARD, True, self._first_seed + node, AgentReplay, name))
        self._idle_watts = sum(node.idle_watts for node in self._nodes)

    def top_seconds(self) -> list[float]:
        """Each node's time from a send to its reply, at top clocks."""
        return [self._at_top(node, 0)[0] for node in range(len(self._nodes))]

    def at_top(self, number: int, chosen: Sequence[int]) -> Spent:
        """What the round would cost with no pacer."""
        return self._spent([self._at_top(node, number) for node in chosen])

    def paced(self, number: int, rounds_left: int, sent: Weights, updates: dict[int, Update]) -> Spent:
        """Run the round in which these nodes make these updates."""
        round_, texts = self._planner.begin(number, list(updates), self._now, 0.0, rounds_left)
        parts = []
        for (node, update), text in zip(updates.items(), texts, strict=True):
            instruction, work = messages.decode_instruction(text), NodeWork(node, self._work(node, number))
            assert instruction is not None
            outcome, report = self._nodes[node].train(instruction, work, self._now + WAIT_SECONDS)
            parts.append(self._part(node, outcome))
            metrics = {"num-examples": update.losses.shape[1], "train_loss": float(update.losses.mean())}
            arrived_at = self._now + parts[-1][0]
            self._planner.replied(round_, node, messages.encode(report), arrived_at, used=True, metrics=metrics)
            if self._planner.selector.reads_updates:
                self._planner.selector.learn_update(node, _files(sent), _files(update.weights))
        spent = self._spent(parts)
        self._planner.end(round_, self._now + spent.seconds)
        self._now += spent.seconds + BETWEEN_ROUNDS_SECONDS
        return spent

    def _work(self, node: int, number: int) -> Work:
        seed = 10**4 * (self._first_seed + node) + number
        return next(BOARD.rounds(self._steps[node], self._nodes[node].top.seconds, [0.0], seed))

    def _at_top(self, node: int, number: int) -> tuple[float, float]:
        return self._part(node, self._nodes[node].at_top(self._work(node, number)))

    def _part(self, node: int, outcome: Outcome) -> tuple[float, float]:
        """The seconds until the node's reply arrives, and its joules above idle."""
        return outcome.seconds + 2 * WAIT_SECONDS, outcome.joules - self._nodes[node].idle_watts * outcome.seconds

    def _spent(self, parts: Sequence[tuple[float, float]]) -> Spent:
        seconds, joules = max(one for one, _ in parts), sum(one for _, one in parts)
        return Spent(seconds, joules + self._idle_watts * seconds, joules)


def _files(weights: Weights) -> dict[int, bytes]:
    return dict(enumerate(map(to_file, weights)))

"""Replays a fleet in virtual time, with the planner of `Paced` and a pacer on each node."""

import contextlib
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bofl.flower import messages
from bofl.flower.fleet import Fleet
from bofl.flower.handler import HandlerBudget
from bofl.lab.conditions import CONDITIONS, Conditions
from bofl.lab.replay import Outcome, Replay, Work
from bofl.lab.trial import Scorer, new_pacer
from bofl.pacing import Cost
from bofl.tables import Table, top_cost
from bofl_sysfs.emulator import idle_watts

FIRST_BATCHES, MORE_BATCHES = 60, 6  # node i has 60 + 6i
# With none, a rounding error could date a message after its arrival, and the node would take that for a reboot.
BETWEEN_ROUNDS_SECONDS = 0.001
CLOCK_SPREAD_SECONDS = 86_400.0  # by which the nodes' clocks differ from the server's


@dataclass(frozen=True)
class FleetJob:
    """What every replay of a fleet has in common. The nodes take the tables in turn."""

    tables: Sequence[Table]
    nodes: int = 20
    chosen: int = 10
    rounds: int = 100
    conditions: str = "board"
    replay: type[Replay] = Replay

    def table_of(self, node: int) -> int:
        return node % len(self.tables)


class FleetCase(NamedTuple):
    """One replay of the fleet."""

    slack: float
    subtract_idle: bool  # as agents do, on the nodes that the planner says are not the slowest
    seed: int


class RoundCost(NamedTuple):
    """A round's length, and its energy summed over the nodes."""

    seconds: float
    joules: float  # in training
    whole_joules: float  # with each node's wait until the round ends


class FleetRound(NamedTuple):
    """What a round cost, beside its two baselines."""

    paced: RoundCost
    top: RoundCost
    oracle: RoundCost  # knows the tables and the work, and has the same slack and aim

    def columns(self) -> dict[str, float]:
        return {f"{who}_{what}": one for who, cost in self._asdict().items() for what, one in cost._asdict().items()}


class NodeWork(NamedTuple):
    """What one node does in a round."""

    node: int
    work: Work
    share: float = 1.0  # of the node's whole work; a straggler that left some out runs the rest at top clocks


class ReplayedNode:
    """Does what `pace_mod`, the hook and the agent do with the server's instruction. Messages take no time.

    Nodes that have the same `shares_as` pass for like boards, and share their costs through the server.
    """

    def __init__(
        self,
        table: Table,
        conditions: Conditions,
        subtract_idle: bool,
        seed: int,
        kind: type[Replay] = Replay,
        shares_as: str | None = None,
    ) -> None:
        self.idle_watts, self.top = idle_watts(table), top_cost(table)
        self._subtracted_watts = self.idle_watts if subtract_idle else 0.0
        self._pacer, self._shares_as = new_pacer(table, "adaptive", seed, kind.inline_search), shares_as
        self.replay = kind(table, self._pacer, conditions.instruments, seed)
        self.deadline = 0.0  # that its latest round was given; 0 if it had to hurry
        self._clock_offset = random.Random(seed).uniform(1, CLOCK_SPREAD_SECONDS)
        self._scorers = [Scorer(table, replace(conditions, count_idle=count)) for count in (False, subtract_idle)]

    def train(
        self, instruction: messages.Instruction, part: NodeWork, now: float
    ) -> tuple[Outcome, messages.NodeReport]:
        """Run a round under an instruction that arrives `now`. Returns what it took, and what the node says of it."""
        entered_at = now + self._clock_offset
        terms = HandlerBudget(instruction, entered_at, {}).next_terms(entered_at)
        self.deadline = 0.0 if terms.why_top_clocks or terms.deadline is None or part.share < 1 else terms.deadline
        subtracted_watts = self._subtracted_watts if terms.count_wait else 0.0
        for offer in instruction.costs:
            with contextlib.suppress(ValueError):
                self._pacer.take_shared_costs(json.loads(offer.costs or ""))
        outcome = self.pace(replace(part.work, deadline=self.deadline), terms.rounds_left, subtracted_watts)
        report = messages.NodeReport(
            returned_at=entered_at + outcome.seconds,
            handler_seconds=outcome.seconds,
            rounds=[messages.RoundTimes(outcome.top_seconds or outcome.seconds, 0.0)],
            train_seconds=outcome.seconds,
            joules=outcome.joules,
            top_joules=outcome.reported.top_joules,
            idle_watts=self.idle_watts,
            paced=True,
            phase=outcome.phase,
            reason=terms.why_top_clocks,
            share=part.share,
            costs=[self.shared_costs(self._shares_as)] if self._shares_as else (),
            front=[messages.FrontPoint(*cost) for cost in self.front()],
        )
        return outcome, report

    def pace(self, work: Work, rounds_left: int | None, subtracted_watts: float) -> Outcome:
        return self.replay.run(work, rounds_left, subtracted_watts)

    def front(self) -> list[Cost]:
        return self._pacer.front(self._subtracted_watts)

    def shared_costs(self, kind: str) -> messages.SharedCosts:
        if (costs := self._pacer.shared_costs()) is None:
            return messages.SharedCosts(kind)
        return messages.SharedCosts(kind, json.dumps(costs, separators=(",", ":")), costs["weight"])

    def at_top(self, work: Work) -> Outcome:
        return Outcome(work.amount * self.top.seconds, work.amount * self.top.joules)

    def oracle(self, work: Work, deadline: float, slowest: bool) -> Outcome:
        return self._scorers[not slowest].oracle(replace(work, deadline=deadline))


class ReplayedFleet:
    """Does what `Paced` does on the server: plans each round, and takes in the nodes' replies."""

    def __init__(self, planner: Fleet, nodes: Sequence[ReplayedNode]) -> None:
        self._planner, self._nodes, self._now, self._round = planner, nodes, 0.0, 0

    def run(self, chosen: Sequence[NodeWork], rounds_left: int | None) -> dict[ReplayedNode, Outcome]:
        self._round += 1
        round_, texts = self._planner.begin(self._round, [part.node for part in chosen], self._now, 0.0, rounds_left)
        outcomes = {}
        for part, text in zip(chosen, texts, strict=True):
            node, instruction = self._nodes[part.node], messages.decode_instruction(text)
            assert instruction is not None
            outcomes[node], report = node.train(instruction, part, self._now)
            arrived_at = self._now + outcomes[node].seconds
            self._planner.replied(round_, part.node, messages.encode(report), arrived_at, used=True)
        self._now += round_cost(outcomes).seconds
        self._planner.end(round_, self._now)
        self._now += BETWEEN_ROUNDS_SECONDS
        return outcomes


def draws(job: FleetJob, seed: int) -> list[list[int]]:
    """The nodes of each round."""
    draw = random.Random(seed)
    return [draw.sample(range(job.nodes), job.chosen) for _ in range(job.rounds)]


def replay_fleet(job: FleetJob, case: FleetCase) -> list[FleetRound]:
    """Replay each round. Every case with the same seed has the same draws of nodes and of minibatches."""
    conditions = CONDITIONS[job.conditions]
    nodes, works = [], []
    for number in range(job.nodes):
        seed = job.nodes * case.seed + number
        which = job.table_of(number)
        nodes.append(
            ReplayedNode(job.tables[which], conditions, case.subtract_idle, seed, job.replay, f"table {which}")
        )
        batches = FIRST_BATCHES + MORE_BATCHES * number
        works.append(list(conditions.rounds(batches, nodes[-1].top.seconds, [0.0] * job.rounds, seed)))
    fleet, rounds = ReplayedFleet(Fleet(slack=case.slack), nodes), []
    for round_, drawn in enumerate(draws(job, case.seed)):
        chosen = [NodeWork(node, works[node][round_]) for node in drawn]
        paced = fleet.run(chosen, job.rounds - round_ - 1)
        top = {nodes[node]: nodes[node].at_top(work) for node, work, _ in chosen}
        longest = round_cost(top).seconds
        oracle = {
            node: node.oracle(part.work, (1 + case.slack) * longest, slowest=outcome.seconds == longest)
            for part, (node, outcome) in zip(chosen, top.items(), strict=True)
        }
        rounds.append(FleetRound(round_cost(paced), round_cost(top), round_cost(oracle)))
    return rounds


def round_cost(outcomes: dict[ReplayedNode, Outcome]) -> RoundCost:
    """A round lasts as long as its slowest node, and the others wait for it at their idle power."""
    seconds, joules = max(one.seconds for one in outcomes.values()), sum(one.joules for one in outcomes.values())
    wait_joules = sum(node.idle_watts * (seconds - one.seconds) for node, one in outcomes.items())
    return RoundCost(seconds, joules, joules + wait_joules)

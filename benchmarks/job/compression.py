"""Compares the codecs by energy to accuracy. A small network's updates really pass through them, and each takes as long
to travel as a ResNet-18's would. Nodes are chosen by lot.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.as_agent import AgentReplay
from benchmarks.job.boards import BOARD, BOARDS, WAIT_SECONDS, OracleNode, Spent
from benchmarks.job.cells import percent_of, spread
from benchmarks.job.network import Weights, steps
from benchmarks.job.run import CHOSEN, ROUNDS
from benchmarks.job.tasks import NODES, fashion
from benchmarks.jobs import RATIOS, published_job
from benchmarks.targets import Scoreboard
from bofl.figures import reached_at
from bofl.flower import messages
from bofl.flower.compression import AUTO, BYTES_A_WEIGHT, INT8, TOPK, Ask, Packing
from bofl.flower.compression.updates import pack_update, unpack_update
from bofl.flower.fleet import Fleet
from bofl.lab.fleet import BETWEEN_ROUNDS_SECONDS, NodeWork, ReplayedNode
from bofl.lab.progress import run_parallel

WEIGHTS, WHOLE_BYTES = 11_170_000, 45_000_000
# These four are assumed, not measured on a board. Either codec takes 0.15 s on a PC, where NumPy sorts with AVX-512.
PACKING_SECONDS = {INT8: 0.6, TOPK: 1.2}
PACKING_WATTS, TRANSFER_WATTS = 2.0, 1.0  # above idle
RATE_SPREAD = 0.1  # of a link's rate from round to round
POLL_SECONDS = 0.75
FIXED = (None, INT8, TOPK)
MOST_PERCENT = 105.0


class Links(NamedTuple):
    """A fleet's uplinks are spread evenly on a logarithmic scale between two rates."""

    least_mbits: float
    most_mbits: float
    downlink_times: float  # as fast as the uplink

    def __str__(self) -> str:
        down = "" if self.downlink_times == 1 else f", {self.downlink_times:g} times as fast down"
        return f"{self.least_mbits:g} to {self.most_mbits:g} Mbit/s{down}"


FLEETS = (Links(1, 10, 1), Links(1, 10, 10), Links(1, 100, 10), Links(30, 100, 1))


class Case(NamedTuple):
    """One training. With a fixed codec it is the same over any links, so it serves several fleets."""

    folder: Path
    compress: str | None
    fleets: Sequence[Links]
    seed: int
    quick: bool  # an oracle stands in for each pacer


class Reached(NamedTuple):
    """One fleet's job, up to the target."""

    rounds: int
    spent: Spent
    codecs: Counter[str | None]  # its updates


class LinkedBoards:
    """The nodes' boards and links in virtual time, under the planner of `Paced`."""

    def __init__(self, case: Case, links: Links, batches: Sequence[int]) -> None:
        self._planner, self._batches, self._seed, self._now = Fleet(compress=case.compress), batches, case.seed, 0.0
        self._links, self._nodes = links, []
        shares = np.random.default_rng([case.seed, 0, 1]).uniform(size=NODES)
        self._mbits = links.least_mbits * (links.most_mbits / links.least_mbits) ** shares
        for node in range(NODES):
            name, kind = BOARDS[node % len(BOARDS)], OracleNode if case.quick else ReplayedNode
            table = published_job(case.folder, name, RATIOS[0]).table
            self._nodes.append(kind(table, BOARD, True, NODES * case.seed + node, AgentReplay, name))
        self._joules_above_idle = 0.0
        self.codecs: Counter[str | None] = Counter()

    @property
    def spent(self) -> Spent:
        idle_joules = self._now * sum(node.idle_watts for node in self._nodes)
        return Spent(self._now, self._joules_above_idle + idle_joules, self._joules_above_idle)

    def run(self, number: int, chosen: Sequence[int]) -> list[Ask | None]:
        """Run a round. Returns how each node was asked to send its update."""
        round_, texts = self._planner.begin(number, chosen, self._now, POLL_SECONDS, ROUNDS - number)
        asks, began_at = [], self._now
        for node, text in zip(chosen, texts, strict=True):
            instruction = messages.decode_instruction(text)
            assert instruction is not None
            report, arrived_at, upload_bytes = self._reply(node, number, instruction, began_at)
            self._planner.replied(round_, node, report, arrived_at, used=True, upload_bytes=upload_bytes)
            self._now = max(self._now, arrived_at)
            asks.append(instruction.compress)
        self._planner.end(round_, self._now)
        self._now += BETWEEN_ROUNDS_SECONDS
        self.codecs.update(ask.codec if ask else None for ask in asks)
        return asks

    def _reply(self, node: int, number: int, told: messages.Instruction, sent_at: float) -> tuple[str, float, int]:
        """A node's report, when its reply arrives, and its bytes."""
        board, draw = self._nodes[node], np.random.default_rng([self._seed, number, node, 1])
        seconds_a_byte = 8e-6 / self._mbits[node] * draw.lognormal(0, RATE_SPREAD)
        download_seconds = WHOLE_BYTES * seconds_a_byte / self._links.downlink_times
        work = next(BOARD.rounds(self._batches[node], board.top.seconds, [0.0], int(draw.integers(10**9))))
        entered_at = sent_at + WAIT_SECONDS + download_seconds
        outcome, report = board.train(told, NodeWork(node, work), entered_at)
        upload_bytes, packing_seconds = WHOLE_BYTES, 0.0
        if told.compress:
            codec = told.compress.codec
            saved_bytes, packing_seconds = int(WEIGHTS * (4 - BYTES_A_WEIGHT[codec])), PACKING_SECONDS[codec]
            report = dataclasses.replace(report, packing=Packing(codec, packing_seconds, WEIGHTS, saved_bytes))
            upload_bytes -= saved_bytes
        upload_seconds = upload_bytes * seconds_a_byte
        self._joules_above_idle += outcome.joules - board.idle_watts * outcome.seconds
        self._joules_above_idle += PACKING_WATTS * packing_seconds + TRANSFER_WATTS * (
            download_seconds + upload_seconds
        )
        waited = WAIT_SECONDS + draw.uniform(0, POLL_SECONDS)
        arrived_at = entered_at + outcome.seconds + packing_seconds + upload_seconds + waited
        return messages.encode(report), float(arrived_at), upload_bytes


def codecs(scores: Scoreboard, folder: Path, seeds: Iterable[int] = range(5), quick: bool = False) -> None:
    runs = [*((compress, FLEETS) for compress in FIXED), *((AUTO, (links,)) for links in FLEETS)]
    cases = [Case(folder, *run, seed, quick) for seed in seeds for run in runs]
    reached: dict[Links, dict[str | None, list[Reached | None]]] = defaultdict(lambda: defaultdict(list))
    for case, by_fleet in run_parallel(run_to_target, cases, "jobs").items():
        for links in case.fleets:
            reached[links][case.compress].append(by_fleet.get(links))
    rows = [row for links in FLEETS for row in _rows(scores, links, reached[links])]
    headings = ["Uplinks", "`compress`", "Rounds", "Time, min", "Whole fleet, kJ", "Of the best fixed codec's"]
    scores.table("Fashion-MNIST to 80%, with updates of 45 MB", headings, rows)


def run_to_target(case: Case) -> dict[Links, Reached]:
    """Empty if the job does not reach the target."""
    task, lots = fashion(case.seed), np.random.default_rng([case.seed, 0, 2])
    fleets = {links: LinkedBoards(case, links, [steps(data) for data in task.nodes]) for links in case.fleets}
    samples = np.array([len(data.labels) for data in task.nodes], np.float32)
    weights, accuracy = task.network.first_weights(case.seed), []
    kept: dict[int, dict[str, Any]] = defaultdict(dict)
    for number in range(1, ROUNDS + 1):
        chosen = lots.choice(NODES, CHOSEN, replace=False).tolist()
        asks, *_ = [boards.run(number, chosen) for boards in fleets.values()]
        models = []
        for node, ask in zip(chosen, asks, strict=True):
            trained = task.network.train(weights, task.nodes[node], np.random.default_rng([case.seed, number, node]))
            models.append(_carried(ask, weights, trained.weights, kept[node]) if ask else trained.weights)
        weights = [np.average(layer, axis=0, weights=samples[chosen]) for layer in zip(*models, strict=True)]
        accuracy.append(task.score(weights)[0])
        if reached_at(accuracy, task.target) is not None:
            return {links: Reached(number, boards.spent, boards.codecs) for links, boards in fleets.items()}
    return {}


def _carried(ask: Ask, sent: Weights, trained: Weights, kept: dict[str, Any]) -> Weights:
    """What the server gets. The layers go as one array, or the last would be small enough to go whole."""
    before, after = ({"all": np.concatenate([layer.ravel() for layer in one])} for one in (sent, trained))
    whole = unpack_update(before, pack_update(ask, before, after, kept).arrays)["all"]
    parts = np.split(whole, np.cumsum([layer.size for layer in sent])[:-1])
    return [part.reshape(layer.shape) for part, layer in zip(parts, sent, strict=True)]


def _rows(scores: Scoreboard, links: Links, runs: Mapping[str | None, Sequence[Reached | None]]) -> list[list[str]]:
    whole = {compress: [one for one in own if one] for compress, own in runs.items() if all(own)}
    joules = {compress: [one.spent.joules for one in own] for compress, own in whole.items()}
    best, rows = min(FIXED, key=lambda compress: sum(joules.get(compress, [math.inf]))), []
    for compress, own in runs.items():
        name = compress or "none"
        if compress not in whole or best not in whole:
            text = f"{sum(map(bool, own))} of {len(own)} seeds reach it"
            rows.append([str(links), name, scores.check(compress != AUTO, text), "-", "-", "-"])
            continue
        percent, by_seed = percent_of(joules[compress], joules[best])
        share = f"{percent:.0f}%"
        if compress == AUTO:
            used = sum((one.codecs for one in whole[AUTO]), Counter[str | None]())
            shares = {one or "full": round(100 * used[one] / used.total()) for one in FIXED}
            name += ": " + ", ".join(f"{part}% {codec}" for codec, part in shares.items() if part)
            share = f"{scores.at_most(percent, MOST_PERCENT, '{:.0f}%')}; {by_seed}"
        figures = zip(
            *((one.rounds, one.spent.seconds / 60, one.spent.joules / 1000) for one in whole[compress]), strict=True
        )
        rows.append([str(links), name, *map(spread, figures), share])
    return rows

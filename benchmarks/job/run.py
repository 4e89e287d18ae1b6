"""One whole job: real training with FedAvg's aggregation, on boards that are replayed."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.job.boards import Boards, Spent
from benchmarks.job.network import steps
from benchmarks.job.rivals import RIVALS
from benchmarks.job.tasks import NODES, TASKS
from bofl.figures import reached_at
from bofl.flower.fleet import Fleet

CHOSEN, ROUNDS, FINAL_ROUNDS = 10, 200, 50
OURS = "energy"


class Case(NamedTuple):
    """A seed fixes the nodes' data, the first weights and the order of the minibatches, for every choice alike."""

    folder: Path
    task: str
    choice: str  # OURS, or one of RIVALS
    seed: int
    quick: bool = False  # an oracle stands in for each pacer
    paced: bool = True  # if not, only the costs at top clocks are worked out


class History(NamedTuple):
    """A job, round by round."""

    target: float
    chosen: list[list[int]]
    accuracy: list[float]
    worst_tenth: list[float]
    top: list[Spent]  # had the same nodes run at top clocks
    paced: list[Spent]  # a rival's end at the target, since its choices do not depend on the pacers

    @property
    def rounds_to_target(self) -> int | None:
        reached = reached_at(self.accuracy, self.target)
        return None if reached is None else reached + 1

    def to_target(self, paced: bool) -> Spent | None:
        rounds = self.rounds_to_target
        return Spent(*np.sum((self.paced if paced else self.top)[:rounds], axis=0).tolist()) if rounds else None

    @property
    def final(self) -> tuple[float, float]:
        """The accuracy and the worst tenth's, in percent, as means over the last rounds."""
        overall, worst = 100 * np.array([self.accuracy, self.worst_tenth])[:, -FINAL_ROUNDS:].mean(axis=1)
        return float(overall), float(worst)

    @property
    def least_share(self) -> float:
        """The rounds of the node that had the fewest, as a share of an even share."""
        counts = np.bincount(np.ravel(self.chosen), minlength=NODES)
        return float(counts.min() / counts.mean())


def run_job(case: Case) -> History:
    task, planner = TASKS[case.task](case.seed), Fleet(select=None if case.choice in RIVALS else "energy")
    boards = Boards(case.folder, [steps(data) for data in task.nodes], case.seed, planner, case.quick)
    samples = np.array([len(data.labels) for data in task.nodes], np.float32)
    rival = RIVALS[case.choice](samples.tolist(), boards.top_seconds(), case.seed) if case.choice in RIVALS else None
    weights, history = task.network.first_weights(case.seed), History(task.target, [], [], [], [], [])
    available = np.random.default_rng(case.seed).permutation(NODES).tolist()  # Flower lists them in no order
    for number in range(1, ROUNDS + 1):
        chosen = rival.choose(number, CHOSEN) if rival else list(map(int, planner.choose(number, available, CHOSEN)))
        draws = {node: np.random.default_rng([case.seed, number, node]) for node in chosen}
        updates = {node: task.network.train(weights, task.nodes[node], draws[node]) for node in chosen}
        if case.paced and not (rival and history.rounds_to_target):
            history.paced.append(boards.paced(number, ROUNDS - number, weights, updates))
        if rival:
            for node, update in updates.items():
                rival.learn(number, node, update.losses)
        layers = zip(*(update.weights for update in updates.values()), strict=True)
        weights = [np.average(layer, axis=0, weights=samples[chosen]) for layer in layers]
        accuracy, worst_tenth = task.score(weights)
        history.chosen.append(chosen)
        history.accuracy.append(accuracy)
        history.worst_tenth.append(worst_tenth)
        history.top.append(boards.at_top(number, chosen))
    return history

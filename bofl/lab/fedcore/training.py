"""One federated job under one way of treating stragglers. Coresets come from the product's own schedule."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bofl.coreset import Coreset
from bofl.coreset.schedule import Schedule
from bofl.coreset.selection import expected_seconds
from bofl.coreset.shrinking import Shrinking
from bofl.flower.deadlines import straggler_deadline
from bofl.lab.fedcore.task import Learner, Task
from bofl.pacing.space import Array
from bofl_sysfs.emulator.load import JITTER

METHODS = {
    "FedAvg": "waits for every client",
    "FedAvg-DS": "drops the stragglers",
    "FedProx": "runs as many whole epochs as fit, with a proximal term",
    "FedCore": "bofl.coreset: one full epoch, and the rest on a weighted k-medoids coreset",
    "random subset": "the same, with a random subset of the same size",
    "one epoch": "a straggler stops after its first epoch",
}
CHOSEN, PROXIMAL = 10, 1.0  # clients in a round, and the weight of FedProx's term
TYPICAL_SECONDS = 60.0  # the deadline at 10% stragglers, which sets the unit of time
SELECTION_SLOWNESS = 5.0  # assumed, of a board against a desktop's core


class Case(NamedTuple):
    """One federated job."""

    method: str
    stragglers: float  # 0 for FedAvg, which has no deadline
    seed: int


class Update(NamedTuple):
    """What one client did in a round."""

    client: int
    seconds: float
    share: float  # of its samples and epochs


class FedRound(NamedTuple):
    """One round, with the accuracy after it."""

    accuracy: float
    seconds: float
    updates: list[Update]


def batch_seconds(task: Task) -> Array:
    """Each client's time for a minibatch at top clocks. As in FedCore, those with more data are somewhat faster."""
    sizes = _sizes(task)
    slowness = 1 / (1 + 0.25 * (sizes - sizes.mean()) / sizes.std())
    needs = task.epochs * sizes / task.batch_size * slowness
    return np.array(slowness * TYPICAL_SECONDS / straggler_deadline(needs, 0.1))


def deadline_of(task: Task, stragglers: float) -> float:
    """The deadline, in seconds, that this share of the clients cannot meet with all their epochs."""
    needs = task.epochs * _sizes(task) / task.batch_size * batch_seconds(task)
    return straggler_deadline(needs.tolist(), stragglers) if stragglers else np.inf


def run_job(task: Task, case: Case, rounds: int) -> list[FedRound]:
    """Train for `rounds` rounds. Every method has the same draws of clients for a seed."""
    draw, weights, sizes = random.Random(case.seed), task.first_weights(case.seed), _sizes(task)
    deadline, speeds, history = deadline_of(task, case.stragglers), batch_seconds(task), []
    clients = [_Client(task, number, float(speeds[number])) for number in range(len(sizes))]
    for round_ in range(rounds):
        learnt, updates = {}, []
        for number in draw.sample(range(len(clients)), CHOSEN):
            learner = task.learner(number, weights, PROXIMAL if case.method == "FedProx" else 0.0)
            update = clients[number].train(learner, case.method, deadline, (case.seed, round_, number))
            updates.append(update)
            if update.share:
                learnt[number] = learner.weights()
        if learnt:
            weights = np.average(list(learnt.values()), axis=0, weights=sizes[list(learnt)])
        history.append(FedRound(task.accuracy(weights), max(update.seconds for update in updates), updates))
    return history


class _Batches:
    """What `Shrinking` needs of a DataLoader. Its batches are the rows themselves."""

    def __init__(self, batch_sampler: Iterable[Sequence[int]]) -> None:
        self.batch_sampler = batch_sampler

    def __iter__(self) -> Iterator[Sequence[int]]:
        return iter(self.batch_sampler)


class _Shuffler:
    """A batch sampler that shuffles anew for each epoch."""

    def __init__(self, count: int, batch_size: int, draw: np.random.Generator) -> None:
        self._count, self._size, self._draw = count, batch_size, draw

    def __iter__(self) -> Iterator[Sequence[int]]:
        order = self._draw.permutation(self._count).tolist()
        return (order[start : start + self._size] for start in range(0, self._count, self._size))


class _Client:
    """One client, with a virtual clock that its steps and its selections move on."""

    def __init__(self, task: Task, number: int, batch_seconds: float) -> None:
        self._task, self._number, self._count = task, number, len(task.clients[number].labels)
        self._sample_seconds, self._now = batch_seconds / task.batch_size, 0.0
        self._memory: dict[str, Any] = {"selection_slowness": SELECTION_SLOWNESS}

    def train(self, learner: Learner, method: str, deadline: float, seed: Sequence[int]) -> Update:
        draw, jitter = np.random.default_rng(seed), random.Random(str(seed))
        self._now, samples = 0.0, 0
        for rows in self._batches(learner, method, deadline, draw):
            learner.step(rows)
            self._now += len(rows) * self._sample_seconds * jitter.gauss(1, JITTER)
            samples += len(rows)
        # The server waits until the deadline for one that sends nothing.
        return Update(self._number, self._now or deadline, samples / self._count / self._task.epochs)

    def _batches(self, learner: Learner, method: str, deadline: float, draw: np.random.Generator) -> Iterator[Any]:
        loader, epochs = _Batches(_Shuffler(self._count, self._task.batch_size, draw)), self._task.epochs
        fitting = int(min(epochs, deadline / (self._count * self._sample_seconds)))
        if method in ("FedCore", "random subset"):
            choose = self._medoids if method == "FedCore" else self._at_random
            schedule = Schedule(epochs, deadline, lambda: self._now, self._memory)
            passes = Shrinking(loader, learner.layer, schedule, lambda: self._now, _seed_from(draw), choose)
            return itertools.chain.from_iterable(passes.plan_pass(left)() for left in range(epochs, 0, -1))
        if method == "one epoch" and fitting < epochs:
            return Schedule(1, deadline, lambda: self._now, {}).run_pass(lambda: loader)
        return itertools.chain.from_iterable([loader] * (0 if method == "FedAvg-DS" and fitting < epochs else fitting))

    def _medoids(self, features: Any, labels: Array, size: int, *, seconds: float, seed: int) -> Coreset:
        self._now += SELECTION_SLOWNESS * expected_seconds(labels)  # in full, since it is not stopped at `seconds`
        return self._task.select(self._number, features, labels, size, seed)

    def _at_random(self, _: Any, labels: Array, size: int, *, seconds: float, seed: int) -> Coreset:
        self._now += SELECTION_SLOWNESS * expected_seconds(labels)  # so that its size is the same
        return Coreset(np.random.default_rng(seed).permutation(len(labels))[:size], np.ones(size))


def _seed_from(draw: np.random.Generator) -> int:
    """Without moving it on, so that a client that fits its deadline shuffles alike under every method."""
    return int(draw.spawn(1)[0].integers(2**32))


def _sizes(task: Task) -> Array:
    return np.array([len(data.labels) for data in task.clients], float)

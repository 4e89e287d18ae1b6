"""The synthetic task, with a linear model."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bofl.coreset import Coreset, select
from bofl.lab.fedcore.task import CLASSES, CLIENTS, Data, Learner
from bofl.pacing.space import Array


class Synthetic:
    """Synthetic(1,1) of Li et al. (MLSys 2020), drawn in the order of FedCore's authors, with a linear model."""

    title, epochs, batch_size, rounds, rate, features = "Synthetic(1,1) with a linear model", 10, 8, 100, 0.01, 60

    def __init__(self) -> None:
        draw, self.clients, tests = np.random.RandomState(0), list[Data](), []
        sizes = draw.lognormal(4, 2, CLIENTS).astype(int) + 50
        model_means, shifts = draw.normal(0, 1, CLIENTS), draw.normal(0, 1, CLIENTS)
        centres = [draw.normal(shift, 1, self.features) for shift in shifts]
        covariance = np.diag(np.arange(1.0, self.features + 1) ** -1.2)
        for size, mean, centre in zip(sizes, model_means, centres, strict=True):
            matrix, bias = draw.normal(mean, 1, (self.features, CLASSES)), draw.normal(mean, 1, CLASSES)
            inputs = draw.multivariate_normal(centre, covariance, size)
            data, cut = (np.c_[inputs, np.ones(size)], (inputs @ matrix + bias).argmax(axis=1)), int(0.9 * size)
            self.clients.append(Data(*(part[:cut] for part in data)))
            tests.append([part[cut:] for part in data])
        self._test = Data(*map(np.concatenate, zip(*tests, strict=True)))
        self._coresets: dict[tuple[int, int], Coreset] = {}

    def first_weights(self, seed: int) -> Array:
        return np.random.default_rng(seed).uniform(-1, 1, (self.features + 1, CLASSES)) / self.features**0.5

    def learner(self, client: int, weights: Array, proximal: float) -> Learner:
        return _Linear(self.clients[client], weights, self.rate, proximal)

    def select(self, client: int, features: Any, labels: Array, size: int, seed: int) -> Coreset:
        """A linear model's features are its inputs, which never change."""
        if (client, size) not in self._coresets:
            self._coresets[client, size] = select(features, labels, size)
        return self._coresets[client, size]

    def accuracy(self, weights: Array) -> float:
        return float(np.mean((self._test.inputs @ weights).argmax(axis=1) == self._test.labels))


class _Linear:
    """This task's `Learner`, and its own `LastLayer`. It is in NumPy, since a job has 800,000 tiny steps."""

    def __init__(self, data: Data, weights: Array, rate: float, proximal: float) -> None:
        self.features, self.labels = data
        self.indices, self._targets = list(range(len(data.labels))), np.eye(CLASSES)[data.labels]
        self._start, self._weights, self._rate, self._proximal = weights, weights.copy(), rate, proximal
        self._shares: Array | None = None
        self.layer = self

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        yield
        self._shares = None

    def expect(self, _: object, weights: Sequence[float] | None) -> None:
        self._shares = None if weights is None else np.array(weights)[:, None] / sum(weights)

    def step(self, rows: Sequence[int]) -> None:
        inputs = self.features[rows]
        scores = inputs @ self._weights
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = odds / odds.sum(axis=1, keepdims=True) - self._targets[rows]
        gradient = inputs.T @ (errors / len(rows) if self._shares is None else errors * self._shares)
        if self._proximal:
            gradient += self._proximal * (self._weights - self._start)
        self._weights -= self._rate * gradient

    def weights(self) -> Array:
        return self._weights

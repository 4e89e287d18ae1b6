"""A small network and a node's SGD on it. It is in NumPy, since a job has a hundred thousand tiny steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import sgemm

from bofl.lab.fedcore.task import Data

EPOCHS, BATCH_SIZE = 3, 16
Weights = list[Any]  # a matrix for each layer


class Update(NamedTuple):
    """A node's weights after its training, and the loss of each sample as it was trained on, by epoch."""

    weights: Weights
    losses: Any


class Network(NamedTuple):
    """Linear layers of these widths with ReLU between them. A constant input stands in for the biases."""

    widths: Sequence[int]
    rate: float

    def first_weights(self, seed: int) -> Weights:
        draw, shapes = np.random.default_rng(seed), itertools.pairwise(self.widths)
        return [(draw.uniform(-1, 1, shape) / math.sqrt(shape[0])).astype(np.float32) for shape in shapes]

    def predict(self, weights: Weights, inputs: Any) -> Any:
        return _forward(weights, inputs)[-1].argmax(axis=1)

    def train(self, start: Weights, data: Data, draw: np.random.Generator) -> Update:
        """Plain SGD on the cross-entropy."""
        weights, count, losses = [one.copy() for one in start], len(data.labels), []
        for _ in range(EPOCHS):
            order = draw.permutation(count)
            inputs, targets = data.inputs[order], np.eye(self.widths[-1], dtype=np.float32)[data.labels[order]]
            batches = (slice(first, first + BATCH_SIZE) for first in range(0, count, BATCH_SIZE))
            odds = np.concatenate([self._step(weights, inputs[rows], targets[rows]) for rows in batches])
            losses.append(-np.log((odds * targets).sum(axis=1).clip(1e-30)))
        return Update(weights, np.array(losses))

    def _step(self, weights: Weights, inputs: Any, targets: Any) -> Any:
        """Change `weights` in place, and return the probabilities from before the step."""
        *values, scores = _forward(weights, inputs)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        errors = odds - targets
        for matrix, value in zip(weights[::-1], values[::-1], strict=True):
            earlier = errors if value is inputs else errors.dot(matrix.T) * (value > 0)
            # Every step divides by the full batch, or an epoch's last few samples would throw the weights far off.
            sgemm(-self.rate / BATCH_SIZE, errors.T, value.T, 1.0, matrix.T, trans_b=True, overwrite_c=True)
            errors = earlier
        return odds


def steps(data: Data) -> int:
    """The minibatches of a node's training."""
    return EPOCHS * math.ceil(len(data.labels) / BATCH_SIZE)


def _forward(weights: Weights, inputs: Any) -> list[Any]:
    """Each layer's input, and the last one's output."""
    values = [inputs]
    for matrix in weights[:-1]:
        values.append(np.maximum(values[-1].dot(matrix), 0))
    return [*values, values[-1].dot(weights[-1])]

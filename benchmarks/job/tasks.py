"""The federated tasks: each node's data, and how a model is scored on it. Even nodes are the fast boards."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.job.network import Network
from benchmarks.jobs import FASHION_MNIST
from bofl.lab.fedcore.images import read_idx
from bofl.lab.fedcore.task import CLASSES, Data

NODES = 60
CONCENTRATION = 0.3  # of the Dirichlet distribution of a node's labels
RARE_CLASSES = 2
FEATURES, SYNTHETIC_MOST, SYNTHETIC_TESTS = 60, 2000, 200  # the last two are samples of a node


class Task(NamedTuple):
    """A model and its data. The test samples fall into groups of equal size, such as classes, in order."""

    network: Network
    nodes: list[Data]
    test: Data
    overall: Any  # each group's weight in the model's accuracy
    by_node: Any  # and in each node's: a row for each
    target: float  # the accuracy that jobs are timed to

    def score(self, weights: Any) -> tuple[float, float]:
        """The model's accuracy, and its mean accuracy on the tenth of the nodes that it serves worst."""
        right = self.network.predict(weights, self.test.inputs) == self.test.labels
        by_group = right.reshape(len(self.overall), -1).mean(axis=1)
        return float(self.overall @ by_group), float(np.sort(self.by_node @ by_group)[: NODES // 10].mean())


def fashion(seed: int, rare_classes: int = 0) -> Task:
    """Fashion-MNIST at 14 x 14. Only slow boards hold the `rare_classes`, which stay as common as the others."""
    draw, (train, test) = np.random.default_rng(seed), _fashion_mnist()
    rare = draw.permutation(CLASSES) < rare_classes
    fast = ~rare / (CLASSES - rare_classes)
    means = (fast, 2 / CLASSES - fast)
    pools = [draw.permutation(np.flatnonzero(train.labels == label)).tolist() for label in range(CLASSES)]
    nodes, mixes = [], []
    for node, size in enumerate(draw.lognormal(5.5, 0.7, NODES).astype(int)):
        counts = draw.multinomial(size, draw.dirichlet(CLASSES * CONCENTRATION * means[node % 2]))
        rows = [pool.pop() for pool, count in zip(pools, counts, strict=True) for _ in range(count)]
        nodes.append(Data(train.inputs[rows], train.labels[rows]))
        mixes.append(counts / size)
    network = Network((train.inputs.shape[1], 64, CLASSES), rate=0.05)
    return Task(network, nodes, test, np.full(CLASSES, 1 / CLASSES), np.array(mixes), target=0.8)


def synthetic(seed: int) -> Task:
    """The sizes and inputs of Synthetic(1,1) of Li et al. (MLSys 2020), where each node has a region of its own.

    One true model labels them all. With one for each node, as there, the worst tenth scores 0 under any method.
    """
    draw = np.random.default_rng(seed)
    sizes = np.minimum(draw.lognormal(4, 2, NODES).astype(int) + 50, SYNTHETIC_MOST)
    truth, spreads = draw.normal(0, 1, (FEATURES + 1, CLASSES)), np.arange(1, FEATURES + 1) ** -0.6

    def samples(centre: Any, count: int) -> Data:
        inputs = np.c_[draw.normal(centre, spreads, (count, FEATURES)), np.ones(count)].astype(np.float32)
        return Data(inputs, (inputs @ truth).argmax(axis=1))

    centres = [draw.normal(draw.normal(), 1, FEATURES) for _ in sizes]
    nodes, tests = map(samples, centres, sizes), [samples(centre, SYNTHETIC_TESTS) for centre in centres]
    test, network = Data(*map(np.concatenate, zip(*tests, strict=True))), Network((FEATURES + 1, CLASSES), rate=0.05)
    return Task(network, list(nodes), test, sizes / sizes.sum(), np.eye(NODES), target=0.85)


TASKS: dict[str, Callable[[int], Task]] = {
    "fashion": fashion,
    "rare": functools.partial(fashion, rare_classes=RARE_CLASSES),
    "synthetic": synthetic,
}


@functools.cache
def _fashion_mnist() -> tuple[Data, Data]:
    """The training images and the test images, by class. The last input is a constant 1."""
    parts = []
    for name in ("train", "t10k"):
        pixels, labels = (read_idx(FASHION_MNIST, f"{name}-{kind}") for kind in ("images-idx3", "labels-idx1"))
        halved = sum(pixels[:, row::2, column::2].astype(np.float32) for row in (0, 1) for column in (0, 1)) / 510 - 1
        inputs, order = (
            np.c_[np.reshape(halved, (len(labels), -1)), np.ones(len(labels))],
            labels.argsort(kind="stable"),
        )
        parts.append(Data(inputs.astype(np.float32)[order], labels[order]))
    return parts[0], parts[1]

"""What a federated task provides: its clients' data, its model, and a step of SGD."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from bofl.coreset import Coreset
from bofl.pacing.space import Array

CLIENTS, CLASSES = 30, 10


class Data(NamedTuple):
    """Samples and their classes, as NumPy arrays or tensors."""

    inputs: Any
    labels: Any


class Learner(Protocol):
    """One client's training in one round."""

    layer: Any  # what `bofl.coreset` reads gradients from: a `LastLayer`, or one like it

    def step(self, rows: Sequence[int]) -> None: ...

    def weights(self) -> Array: ...


class Task(Protocol):
    """A model, and the data of each client."""

    title: str
    epochs: int
    batch_size: int
    rounds: int
    clients: list[Data]

    def first_weights(self, seed: int) -> Array: ...

    def learner(self, client: int, weights: Array, proximal: float) -> Learner: ...

    def select(self, client: int, features: Any, labels: Array, size: int, seed: int) -> Coreset: ...

    def accuracy(self, weights: Array) -> float:
        """On the test data of all clients together."""

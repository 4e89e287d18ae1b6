"""Clock settings, and what a minibatch costs at one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Clocks(NamedTuple):
    """One setting of the board, in Hz."""

    cpu: int
    gpu: int
    emc: int


class Cost(NamedTuple):
    """The time and energy of one minibatch."""

    seconds: float
    joules: float


def all_settings(levels: Mapping[str, Sequence[int]]) -> list[Clocks]:
    """Every combination of the levels, in ascending order, so that top clocks come last."""
    if set(levels) != set(Clocks._fields):
        raise ValueError(f"levels must have the keys cpu, gpu and emc, not {sorted(levels)}")
    for domain, rates in levels.items():
        if len(rates) == 0 or any(low >= high for low, high in itertools.pairwise(rates)):
            raise ValueError(f"levels[{domain!r}] must list at least one rate in Hz, ascending and without repeats")
    return [Clocks(*rates) for rates in itertools.product(*(map(int, levels[domain]) for domain in Clocks._fields))]

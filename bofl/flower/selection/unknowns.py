"""A figure that a node has not reported is taken to be the usual one, so that it neither helps nor hurts the node."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from bofl.flower.selection.candidate import Candidate

Array = Any


def filled(values: Sequence[float | None], default: float) -> Array:
    """The values, with the median of the known ones for each unknown one."""
    array = np.array(values, float)
    unknown = np.isnan(array)
    return np.where(unknown, default if unknown.all() else np.median(array[~unknown]), array)


def examples_of(candidates: Sequence[Candidate]) -> Array:
    """Each node's weight in the strategy's average."""
    return filled([one.examples if (one.examples or 0) > 0 else None for one in candidates], 1.0)

"""Means over repeats, with 95% confidence intervals by Student's t."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple, Sequence

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A mean, and the ends of its interval. They are None for a single value, whose spread is unknown."""

    mean: float
    low: float | None = None
    high: float | None = None


def estimate(values: Sequence[float]) -> Estimate:
    """The mean of independent repeats."""
    if len(values) < 2:
        return Estimate(values[0])
    return _around(statistics.fmean(values), _standard_error(values), len(values) - 1)


def difference(values: Sequence[float], baseline: Sequence[float], paired: bool) -> Estimate:
    """The mean of `values` less that of `baseline`.

    If `paired`, the two lists are in the same order of seeds, and what a seed does to both cancels. Otherwise the
    interval is Welch's, which does not assume that the two vary alike.
    """
    if paired:
        return estimate([value - base for value, base in zip(values, baseline)])
    mean = statistics.fmean(values) - statistics.fmean(baseline)
    if min(len(values), len(baseline)) < 2:
        return Estimate(mean)
    parts = [(_standard_error(one), len(one) - 1) for one in (values, baseline)]
    if not (error := math.hypot(*(part for part, _ in parts))):
        return Estimate(mean, mean, mean)
    return _around(mean, error, 1 / sum((part / error) ** 4 / freedom for part, freedom in parts))


def _standard_error(values: Sequence[float]) -> float:
    """No value is squared, since that of a loss that has diverged would overflow."""
    mean, count = statistics.mean(values), len(values)
    return math.hypot(*(value - mean for value in values)) / math.sqrt(count * (count - 1))


def _around(mean: float, standard_error: float, degrees_of_freedom: float) -> Estimate:
    from scipy.special import stdtrit  # only now, since it is slow to import

    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)) * standard_error
    return Estimate(mean, mean - margin, mean + margin)

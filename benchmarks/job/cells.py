"""Figures over the seeds, as a table's cells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def spread(values: Sequence[float], pattern: str = "{:,.0f}") -> str:
    """The mean and the standard deviation."""
    deviation = f" ± {pattern.replace('+', '').format(np.std(values, ddof=1))}" if len(values) > 1 else ""
    return pattern.format(np.mean(values)) + deviation


def percent_of(values: Sequence[float], baselines: Sequence[float]) -> tuple[float, str]:
    """The sum of `values` in percent of that of `baselines`, and the range of that for one seed, in words."""
    each = 100 * np.divide(values, baselines)
    return 100 * sum(values) / sum(baselines), f"{each.min():.0f} to {each.max():.0f}%"

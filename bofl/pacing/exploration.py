"""Phase 1, safe random exploration: starting points drawn uniformly from all settings."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from bofl.pacing.settings import Clocks

STARTING_SHARE = 0.01  # from the paper
LEAST_STARTING_POINTS = 4  # 1% of a coarse grid is too few to fit a model to


def starting_points_wanted(settings: Sequence[Clocks]) -> int:
    """How many settings phase 1 measures, top clocks included."""
    return min(len(settings), max(LEAST_STARTING_POINTS, math.ceil(STARTING_SHARE * len(settings))))


def random_order(settings: Sequence[Clocks], seed: int) -> list[Clocks]:
    """Every setting but top clocks, shuffled, so that a probe that fails has a successor."""
    return random.Random(seed).sample(settings[:-1], len(settings) - 1)

"""Phase 1, safe random exploration: the starting points of the search."""

import math
import random

from bofl.pacing.space import Setting, Space

STARTING_SHARE = 0.01  # from the paper
LEAST_STARTING_POINTS = 4  # 1% of a coarse grid is too few to fit a model to
# For `adaptive`. The physical prior makes two enough, and a third cost more than it taught.
SPREAD_POINTS = 2
LOWEST_SHARES = {"host": 0.35, "accelerator": 0.55, "memory": 0.55}  # of a knob's top level
STEP_SHARE = 0.8  # of a knob's top level: far enough for the voltage to fall


def starting_points_wanted(space: Space) -> int:
    """How many settings the paper's phase 1 measures, the top one included."""
    return min(space.size, max(LEAST_STARTING_POINTS, math.ceil(STARTING_SHARE * space.size)))


def random_order(space: Space, seed: int) -> list[Setting]:
    """Every setting but the top one, shuffled, so that a probe that fails has a successor."""
    return random.Random(seed).sample(space.settings[:-1], space.size - 1)


def spread_over_upper_levels(space: Space, seed: int) -> list[Setting]:
    """A Latin hypercube, from the fastest down. A uniform draw can be fifteen times as slow as the top setting."""
    draw, count = random.Random(seed), SPREAD_POINTS
    axes = []
    for knob in space.knobs:
        lowest, top = LOWEST_SHARES[knob.role], knob.levels[-1]
        shares = [lowest + (1 - lowest) * (part + draw.random()) / count for part in draw.sample(range(count), count)]
        axes.append([min(knob.levels, key=lambda level: abs(level - share * top)) for share in shares])
    points = {space.setting(levels) for levels in zip(*axes, strict=True)} - {space.top}
    points = points or set(space.settings[-2:-1])  # on a coarse grid, both draws can round to the top
    gpus = [knob.name for knob in space.knobs if knob.role == "accelerator"]
    return sorted(points, key=lambda setting: ([getattr(setting, name) for name in gpus], setting), reverse=True)


def one_knob_lower(space: Space) -> list[Setting]:
    """For each knob, the top setting with that knob a step lower. If anything can be saved, one should show it."""
    lower = ((knob, knob.levels[:-1]) for knob in space.knobs if len(knob.levels) > 1)
    return [
        space.top.replace(**{knob.name: min(levels, key=lambda level: abs(level - STEP_SHARE * knob.levels[-1]))})
        for knob, levels in lower
    ]

"""Phase 2, Pareto construction: how large a batch of probes to ask the search for, and when to stop."""

from __future__ import annotations

from collections.abc import Mapping

from bofl.pacing.front import hypervolume
from bofl.pacing.settings import Clocks, Cost

# All three are the paper's.
LARGEST_BATCH = 10
LEAST_SHARE_OBSERVED = 0.03
LEAST_GAIN = 0.01

# Beyond the worst starting point, so that a front of one point, or one that holds the worst, still has an area.
REFERENCE_ROOM = 0.01


def reference_point(costs: Mapping[Clocks, Cost]) -> Cost:
    """The worst time and the worst energy of the starting points."""
    return Cost(*(worst + REFERENCE_ROOM * abs(worst) for worst in map(max, zip(*costs.values(), strict=True))))


def batch_size(mean_deadline_seconds: float, window_seconds: float) -> int:
    return max(1, min(LARGEST_BATCH, int(mean_deadline_seconds / window_seconds)))


def settled(before: Mapping[Clocks, Cost], after: Mapping[Clocks, Cost], reference: Cost, settings: int) -> bool:
    """The stop rule: enough has been observed, and the last batch added little to the hypervolume."""
    gained_little = hypervolume(after, reference) < (1 + LEAST_GAIN) * hypervolume(before, reference)
    return len(after) > LEAST_SHARE_OBSERVED * settings and gained_little

"""The acquisition function of `adaptive`: the energy that measuring a setting is expected to save at given deadlines.

At a deadline, the hull's slope is a price of time in joules a second. A setting helps if its energy plus its
time at that price is less than the hull's, and it helps for the share of the minibatches that it can take over.

Notation: m settings, k deadlines.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bofl.pacing.space import Array, Cost

# A setting that proves slower than thought also draws less, so only part of the error reaches its energy.
ENERGY_FOLLOWS_TIME = 0.5


class Belief(NamedTuple):
    """What is known of one setting."""

    log_seconds: float
    seconds_variance: float
    log_watts: float
    watts_variance: float


class Saving(NamedTuple):
    """What a probe returns and what it costs, in joules a minibatch. Both are m x k."""

    gain: Array  # expected, in every later round with that deadline
    excess: Array  # over the hull, while the probe runs


def expected_saving(
    beliefs: Array, hull: Sequence[Cost], allowed_seconds: Array, idle_watts: float, noise: Sequence[float]
) -> Saving:
    """Value a probe at each of m beliefs, given each deadline's time for a minibatch and a probe's variances."""
    hull_seconds, hull_joules = np.array(hull).T
    allowed = np.maximum(allowed_seconds, hull_seconds[0])
    left = np.searchsorted(hull_seconds, allowed, side="right") - 1
    price = np.append(-np.diff(hull_joules) / np.diff(hull_seconds), 0.0)[left]
    faster, slower = hull_seconds[left], np.append(hull_seconds[1:], 1e9)[left]

    log_seconds, seconds_variance, log_watts, watts_variance = beliefs.T[:, :, None]
    seconds, joules = np.exp(log_seconds), np.exp(log_seconds + log_watts)
    excess = joules + (price - idle_watts) * seconds - (hull_joules[left] + price * faster)
    # How far a probe can move each belief: all of its doubt if probes were exact.
    deviation = np.sqrt(
        (ENERGY_FOLLOWS_TIME * joules + (price - idle_watts) * seconds) ** 2
        * (seconds_variance**2 / (seconds_variance + noise[0]))
        + joules**2 * (watts_variance**2 / (watts_variance + noise[1]))
    )
    fits = seconds <= allowed
    share = np.where(fits, slower - allowed, allowed - faster) / np.where(fits, slower - seconds, seconds - faster)
    return Saving(share * deviation * _expected_positive_part(-excess / deviation), excess)


def _expected_positive_part(means: Array) -> Array:
    """E[max(0, x)] of normal variables with these means and a deviation of 1."""
    return np.interp(means, _MEANS, _POSITIVE_PARTS) + np.maximum(0.0, means - _MEANS[-1])


_MEANS = np.linspace(-6, 6, 481)  # a table, since NumPy has no error function and SciPy would add 38 MB to the agent
_POSITIVE_PARTS = [z * math.erfc(-z / math.sqrt(2)) / 2 + math.exp(-z * z / 2) / math.sqrt(math.tau) for z in _MEANS]

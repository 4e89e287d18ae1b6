"""The power sensor's lag, and the true power behind its readings.

After a change of load the readings follow  watts + step * exp(-seconds / lag).  Each window is fitted at every
lag on a grid. The lags' likelihoods add up over windows, so the first large steps settle it for all later ones.
"""

import math
from collections.abc import Sequence

import numpy as np

from bofl.pacing.cost_model import Estimate
from bofl.pacing.space import Array

LAGS_SECONDS = np.linspace(0.001, 1.201, 61)
LEAST_READINGS = 3  # two unknowns, and one to show the misfit
LEAST_NOISE = 0.001  # as a share of a reading: no sensor is better, and a perfect fit must not outweigh all others
FIRST_NOISE = 0.01
NOISE_READINGS = 8  # what the noise seen so far is worth, beside a window's own
RECALLED_LAG_SPREAD_SECONDS = 0.1
KNOWN_LAG_SPREAD_SECONDS = 0.05  # below a recalled one's, so that this board must have shown it
EVIDENCE_KEPT = 0.995  # at each window, which bounds the certainty


class Sensor:
    """A model of the power sensor, learnt from the steps in load that a change of setting makes."""

    def __init__(self) -> None:
        self.evidence = np.zeros(len(LAGS_SECONDS))  # log likelihood of each lag
        self.noise_variance = FIRST_NOISE**2
        self.lag_seconds = float(LAGS_SECONDS.mean())

    def known_lag_seconds(self) -> float | None:
        """The time constant, or None until this device has shown it."""
        variance = self._weights() @ (LAGS_SECONDS - self.lag_seconds) ** 2
        return self.lag_seconds if variance < KNOWN_LAG_SPREAD_SECONDS**2 else None

    def recall(self, lag_seconds: float, noise_variance: float) -> None:
        """Start from stored figures, but loosely, since they may come from another device."""
        self.lag_seconds, self.noise_variance = min(lag_seconds, LAGS_SECONDS[-1]), noise_variance
        self.evidence = -(((LAGS_SECONDS - self.lag_seconds) / RECALLED_LAG_SPREAD_SECONDS) ** 2) / 2

    def log_watts(self, readings: Sequence[tuple[float, float]]) -> Estimate | None:
        """The true power behind readings of (seconds since the load changed, watts). None if they cannot tell."""
        if len(readings) < LEAST_READINGS:
            return None
        seconds, watts = np.array(readings).T
        count, mean = len(watts), watts.mean()
        shares = watts / mean - 1
        decays = np.exp(-seconds / LAGS_SECONDS[:, None])
        decay_mean = decays.mean(axis=1)
        # The constant says that no step is a hundred times the noise; it matters once the step has died away.
        decay_spread = (decays**2).sum(axis=1) - count * decay_mean**2 + 1e-4
        steps = decays @ shares / decay_spread
        misfits = shares @ shares - steps**2 * decay_spread + count * LEAST_NOISE**2
        levels = 1 - steps * decay_mean

        pooled = misfits + NOISE_READINGS * self.noise_variance
        freedom = count - 2 + NOISE_READINGS
        self.evidence = EVIDENCE_KEPT * self.evidence - freedom / 2 * np.log(pooled / pooled.min())
        weights = self._weights()
        self.lag_seconds = float(weights @ LAGS_SECONDS)
        self.noise_variance = float(weights @ pooled / freedom)

        level = float(weights @ levels)
        variance = weights @ ((levels - level) ** 2 + self.noise_variance * (1 / count + decay_mean**2 / decay_spread))
        return Estimate(math.log(level * mean), float(variance) / level**2) if level > math.sqrt(variance) else None

    def _weights(self) -> Array:
        """The probability of each lag."""
        weights = np.exp(self.evidence - self.evidence.max())
        return np.array(weights / weights.sum())

"""The power sensor: its false readings, its lag, and the true power behind its readings.

After a change of load the readings follow  watts + step * exp(-seconds / lag).  Each window is fitted at every
lag on a grid. The lags' likelihoods add up over windows, so the first large steps settle it for all later ones.

An energy counter or a slow meter, such as a smart plug, has no such lag. Each of its readings is a mean since the last.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bofl.pacing.cost_model import Estimate
from bofl.pacing.space import Array

SENSOR_LAG_SECONDS = 0.45  # of a Jetson's power sensor, assumed until a device has shown its own
LAGS_SECONDS = np.linspace(0.001, 1.201, 61)
LEAST_READINGS = 3  # two unknowns, and one to show the misfit
LEAST_NOISE = 0.001  # as a share of a reading: no sensor is better, and a perfect fit must not outweigh all others
FIRST_NOISE = 0.01
LARGEST_STEP = 100  # times the noise; it matters once a step has died away
NOISE_READINGS = 8  # what the noise seen so far is worth, beside a window's own
RECALLED_LAG_SPREAD_SECONDS = 0.1
KNOWN_LAG_SPREAD_SECONDS = 0.025  # below a recalled one's. At twice this, a first round could be off by a quarter.
MOST_PERSISTENCE = 0.9  # the correlation of neighbouring errors; beyond it, a window is worth less than one reading
WINDOW_LAGS = 2.0  # long enough to see where a lagging sensor goes
EVIDENCE_KEPT = 0.995  # at each window, which bounds the certainty

JUMP = 1.3  # between two readings: far beyond their noise, and within a doubling that falls on a slope
LONGEST_SPIKE = 2  # readings
STUCK_READINGS = 40  # alike in a row: a sensor that repeats every other reading does that once in 10^12
STUCK_LOAD_CHANGES = 3  # that a sensor with no noise has not shown. A coarse one may miss one and its return.
RESTING = 1.3  # times the least power seen. At rest, a real Orin Nano repeated one reading 35 times; at work, 11.

SLOW_PERIOD_SECONDS = 0.1  # between a meter's new values: more than a tick
MEANS_IN_A_WINDOW = 6  # periods: up to two hold the old load, three are fitted, and the last may not come in time
LARGEST_DEPARTURE = 0.5  # the deviation of a stall's power, as a share, before any reading has shown it
Reading = tuple[float, float]  # seconds, and watts


class MeterTraits(NamedTuple):
    """What the controller must know of a meter. The defaults are those of a Jetson's sensor."""

    period_seconds: float = 0.0  # between its new values
    counts: bool = False  # it counts energy, so a reading is the true mean since the last, however long ago
    missed_watts: float = 0.0  # an allowance for the base power that it does not see

    @property
    def averages(self) -> bool:
        """Whether a reading is a mean since the last, and not a glance at a sensor that lags."""
        return self.counts or self.period_seconds > SLOW_PERIOD_SECONDS


SENSOR = MeterTraits()


class ReadingFilter:
    """Passes on the readings that can be true. Give it every reading in turn, and use only what it returns.

    A sensor that lags cannot fall faster than its lag allows, so a jump that is gone again at once was false. A jump is
    held back for two readings to see. A sensor is stuck if its reading stays the same under load although it used to
    flicker, or through several changes of load. Nothing is passed on then, until the reading moves.

    A meter that averages can jump, and a plug that shows whole watts can stay the same for long. So all its readings
    pass, unless it has never moved.
    """

    def __init__(self, meter: MeterTraits = SENSOR) -> None:
        self._averages = meter.averages
        self._passed: Reading | None = None
        self._held: list[Reading] = []
        self._latest_watts, self._alike, self._load_changes = math.nan, 0, 0  # the present run of like readings
        self._load: object = None
        self._least_watts = math.inf
        self._runs = self._readings = 0  # before that run

    @property
    def fault(self) -> str | None:
        """Why no reading is passed on, while the sensor is stuck."""
        at_work = self._latest_watts > RESTING * self._least_watts
        flickers = at_work and self._readings >= STUCK_READINGS and 2 * self._runs >= self._readings
        stuck = self._alike >= STUCK_READINGS and (flickers or self._load_changes >= STUCK_LOAD_CHANGES)
        stuck &= not self._averages or self._runs <= 1
        return f"the power sensor is stuck at {self._latest_watts:g} W" if stuck else None

    def take(self, now: float, watts: float, lag_seconds: float, load: object = None) -> list[Reading]:
        """Take a positive reading, and return those that are now believed, oldest first. Most come straight back.

        `load` is anything whose change should move the power, such as the setting.
        """
        if watts != self._latest_watts:
            if not self.fault:
                self._runs, self._readings = self._runs + 1, self._readings + self._alike
            self._latest_watts, self._alike, self._load_changes = watts, 0, 0
        elif load != self._load:
            self._load_changes += 1
        self._alike, self._load = self._alike + 1, load
        if self._alike >= STUCK_READINGS and self.fault:
            return []
        reading, before, held = (now, watts), self._passed, self._held
        can_tell = before is not None and 0 <= now - (held[-1] if held else before)[0] < lag_seconds
        jumped = before is not None and not self._averages and not 1 / JUMP < watts / before[1] < JUMP
        if jumped and can_tell and len(held) < LONGEST_SPIKE:
            held.append(reading)
            return []
        self._passed, self._held, self._least_watts = reading, [], min(watts, self._least_watts)
        return [*(one for one in held if not (before and _is_spike(before, one, reading, lag_seconds))), reading]


def _is_spike(before: Reading, one: Reading, after: Reading, lag_seconds: float) -> bool:
    """Whether `one` stands out from both its neighbours, by a fall that is too steep for the sensor."""
    if one[1] > JUMP * max(before[1], after[1]):
        high, low = one, after
    elif JUMP * one[1] < min(before[1], after[1]):
        high, low = before, one
    else:
        return False
    return low[1] < high[1] * math.exp(-abs(low[0] - high[0]) / lag_seconds)


class PowerFit(NamedTuple):
    """The true power in a window."""

    log_watts: Estimate  # outside the spans
    departures: list[float]  # of the power in each span, as shares of that


class Sensor:
    """A model of the power sensor, learnt from the steps in load that a change of setting makes."""

    def __init__(self, meter: MeterTraits = SENSOR) -> None:
        self.meter = meter
        self.evidence = np.zeros(len(LAGS_SECONDS))  # log likelihood of each lag
        self.noise_variance = FIRST_NOISE**2
        self.lag_seconds = float(LAGS_SECONDS[0] if meter.averages else LAGS_SECONDS.mean())
        self.known_lag_seconds: float | None = None  # the time constant, once this device has shown it

    @property
    def assumed_lag_seconds(self) -> float:
        return self.known_lag_seconds or SENSOR_LAG_SECONDS

    @property
    def settling_seconds(self) -> float:
        """What a window needs beyond the shortest, for its readings to show where the power goes."""
        return MEANS_IN_A_WINDOW * self.meter.period_seconds if self.meter.averages else WINDOW_LAGS * self.lag_seconds

    def recall(self, lag_seconds: float, noise_variance: float) -> None:
        """Start from stored figures, but loosely, since they may come from another device."""
        if self.meter.averages:
            return
        self.lag_seconds, self.noise_variance = min(lag_seconds, LAGS_SECONDS[-1]), noise_variance
        self.evidence = -(((LAGS_SECONDS - self.lag_seconds) / RECALLED_LAG_SPREAD_SECONDS) ** 2) / 2

    def fit(
        self, readings: Sequence[Reading], spans: Sequence[tuple[float, float]] = (), learn: bool = True
    ) -> PowerFit | None:
        """The true power behind some readings, or None if they cannot tell.

        Args:
            readings: timed from the last change of load.
            spans: the starts and ends of stretches in which the power may have been another, such as stalls.
            learn: False if these readings will be fitted again.
        """
        if self.meter.averages:
            return self._fit_means(readings, spans, learn)
        if len(readings) < LEAST_READINGS + len(spans):
            return None
        seconds, watts = np.array(readings).T
        count, mean = len(watts), watts.mean()
        shares, lags = watts / mean - 1, LAGS_SECONDS[:, None]

        def response(since: float) -> Array:
            return np.array(np.exp(-np.maximum(0.0, seconds - since) / lags))

        # Lags x terms x readings. The terms are the level, the step, and one for each span.
        step = response(0.0)
        terms = np.stack([np.ones_like(step), step, *(response(end) - response(start) for start, end in spans)], axis=1)
        inverse = np.linalg.inv(terms @ terms.swapaxes(1, 2) + np.diag([0.0, *[LARGEST_STEP**-2] * (1 + len(spans))]))
        moments = terms @ shares
        sizes = (inverse @ moments[:, :, None])[:, :, 0]
        misfits = shares @ shares - (sizes * moments).sum(axis=1) + count * LEAST_NOISE**2

        pooled = misfits + NOISE_READINGS * self.noise_variance
        freedom = count - 2 - len(spans) + NOISE_READINGS
        evidence = EVIDENCE_KEPT * self.evidence - freedom / 2 * np.log(pooled / pooled.min())
        weights = np.exp(evidence - evidence.max())
        weights /= weights.sum()
        noise_variance = float(weights @ pooled / freedom)
        if learn:
            self.evidence, self.noise_variance, self.lag_seconds = evidence, noise_variance, float(weights @ lags[:, 0])
            is_known = weights @ (LAGS_SECONDS - self.lag_seconds) ** 2 < KNOWN_LAG_SPREAD_SECONDS**2
            self.known_lag_seconds = self.lag_seconds if is_known else None

        # A load that wanders, as with short waits, leaves errors that follow each other, and those do not average out.
        errors = shares - sizes[likeliest := int(weights.argmax())] @ terms[likeliest]
        persistence = errors[1:] @ errors[:-1] / (errors @ errors + count * LEAST_NOISE**2)
        persistence = min(max(0.0, float(persistence)), MOST_PERSISTENCE)
        noise_variance *= (1 + persistence) / (1 - persistence)
        levels = 1 + sizes[:, 0]
        level = float(weights @ levels)
        variance = float(weights @ ((levels - level) ** 2 + noise_variance * inverse[:, 0, 0]))
        if level <= math.sqrt(variance):
            return None
        return PowerFit(
            Estimate(math.log(level * mean), variance / level**2), (weights @ sizes[:, 2:] / level).tolist()
        )

    def _fit_means(
        self, readings: Sequence[Reading], spans: Sequence[tuple[float, float]], learn: bool
    ) -> PowerFit | None:
        """Least squares over the means that began after the change of load, each weighed by its length."""
        period = self.meter.period_seconds
        rows = [(start, *reading) for (start, _), reading in itertools.pairwise(readings) if start > period]
        if len(rows) < LEAST_READINGS - 1:
            return None
        starts, ends, watts = np.array(rows).T
        count, lengths = len(rows), ends - starts
        weights, mean = lengths / lengths.mean(), float(np.average(watts, weights=lengths))
        # A value is half a period old on average when it is read.
        overlaps = [np.minimum(ends, end + period / 2) - np.maximum(starts, start + period / 2) for start, end in spans]
        terms = np.array([lengths, *overlaps]).clip(0) / lengths
        doubts = np.diag([0.0, *[self.noise_variance / LARGEST_DEPARTURE**2] * len(spans)])
        inverse = np.linalg.inv(terms * weights @ terms.T + doubts)
        sizes = inverse @ (terms * weights) @ (watts / mean)
        level, errors = float(sizes[0]), watts / mean - sizes @ terms
        squares = weights @ errors**2 + count * LEAST_NOISE**2
        noise_variance = (squares + NOISE_READINGS * self.noise_variance) / (count - 1 + NOISE_READINGS)
        if learn:
            self.noise_variance = float(noise_variance)
        variance = float(noise_variance * inverse[0, 0])
        if self.meter.counts:  # what one reading misses the next one has, so only the two ends are in doubt
            ends_variance = float(period / lengths.sum()) ** 2 / 6
            variance = max(variance - count * ends_variance, LEAST_NOISE**2) + ends_variance
        elif (watts == watts.round()).all():  # rounding to whole watts does not average out
            variance += 1 / 12 / mean**2
        if level <= math.sqrt(variance):
            return None
        return PowerFit(Estimate(math.log(level * mean), variance / level**2), (sizes[1:] / level).tolist())

"""What a task's stalls are: longer minibatches, which a slower setting stretches, or waits, which it does not.

The power tells them apart. A longer minibatch draws what the others do, and a device that waits draws less.

Waits for a disk are the same at every setting, so they are kept out of the settings' costs. Waits for a loader that
cannot keep up are not: a slower CPU lengthens them, and a slower GPU hides them. Once the settings' waits are seen to
differ, each setting's cost includes its own.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bofl.pacing.cost_model import Estimate
from bofl.pacing.progress import Interval
from bofl.pacing.sensor import Sensor
from bofl.pacing.space import Setting
from bofl.pacing.window import Window

LEAST_DIP = 0.08  # of the power: half the gap between the least that the measured boards draw at work and at rest
LEAST_LENGTH_SPREAD = 0.05  # of the waits at one setting, as a share: no less, since a minibatch's jitter is in them
DIFFERENCE_DEVIATIONS = 6.0  # of a chi-squared statistic. It is looked at after every window, and has a long tail.


class Stall(NamedTuple):
    """The time by which an interval outlasted its minibatches, and how far the power was off meanwhile, as a share."""

    seconds: float
    departure: float

    @property
    def waited(self) -> float:
        return self.seconds if self.departure < -LEAST_DIP else 0.0


def fit_power(
    sensor: Sensor, window: Window, long: list[Interval], batch_seconds: float
) -> tuple[Estimate | None, dict[Interval, Stall]]:
    """The power of a window's usual minibatches, if the readings can tell, and the stall in each `long` interval."""
    readings, spans = window.readings_under_load(batch_seconds), []
    for one in long:
        # A report follows a long minibatch at once, and a loader is waited for before the minibatch's own work.
        end = one.began_at - window.changed_at + one.seconds - batch_seconds * one.size / one.batches
        spans.append((end - (one.seconds - batch_seconds * one.size), end))
    if not (fit := sensor.fit(readings, spans, learn=not spans)):
        return None, {}
    if spans:  # the readings of a stall that drew the usual power help to measure it
        unlike = [span for span, departure in zip(spans, fit.departures, strict=True) if abs(departure) > LEAST_DIP]
        fit = fit._replace(log_watts=(sensor.fit(readings, unlike) or fit).log_watts)
    stalls = zip(long, spans, fit.departures, strict=True)
    return fit.log_watts, {one: Stall(end - start, departure) for one, (start, end), departure in stalls}


def cycles(intervals: list[Interval], stalls: Mapping[Interval, Stall]) -> list[list[Interval]]:
    """The runs from one wait to the next. A loader's buffer makes whatever comes before the first look too quick."""
    ends = [place + 1 for place, one in enumerate(intervals) if one in stalls and stalls[one].waited]
    return [intervals[start:end] for start, end in itertools.pairwise(ends)]


class StallRecord:
    """A task's stalls so far."""

    def __init__(self) -> None:
        self.waits_follow_setting = False
        self._waited = self._stalled = 0.0  # seconds
        # By setting: minibatches, waits, and the sums of the logarithms of their lengths and of their squares.
        self._waits: dict[Setting, np.ndarray] = defaultdict(lambda: np.zeros(4))

    @property
    def wait_share(self) -> float:
        """How much of a stall to take for waiting if its power is not known."""
        return self._waited / self._stalled if self._stalled else 1.0

    def add(self, setting: Setting, batches: int, stalls: list[Stall]) -> bool:
        """Take one window's. Returns True once, when the waits turn out to follow the setting."""
        self._waited += sum(stall.waited for stall in stalls)
        self._stalled += sum(stall.seconds for stall in stalls)
        logs = [math.log(stall.waited) for stall in stalls if stall.waited]
        self._waits[setting] += (batches, len(logs), sum(logs), sum(one**2 for one in logs))
        if self.waits_follow_setting or not self._waited:
            return False
        self.waits_follow_setting = self._settings_differ()
        return self.waits_follow_setting

    def _settings_differ(self) -> bool:
        """Whether they do in how often they wait (a G-test), or in how long (an analysis of variance)."""
        batches, waits, sums, squares = np.array(list(self._waits.values())).T
        expected, settings = batches * waits.sum() / batches.sum(), len(batches)
        waits, expected, sums = (column[waits > 0] for column in (waits, expected, sums))
        if _is_significant(2 * waits @ np.log(waits / expected), settings - 1):
            return True
        explained, repeats = sums @ (sums / waits), waits.sum() - len(waits)
        within = max(LEAST_LENGTH_SPREAD**2, (squares.sum() - explained + 1 / max(1, repeats)) / max(1, repeats))
        return _is_significant((explained - sums.sum() ** 2 / waits.sum()) / within, len(waits) - 1)


def _is_significant(statistic: float, freedom: int) -> bool:
    return freedom > 0 and float(statistic) > freedom + DIFFERENCE_DEVIATIONS * (1 + math.sqrt(2 * freedom))

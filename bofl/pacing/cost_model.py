"""The cost model: what a minibatch costs at each setting measured, and the drift that heat or other load adds to all.

The top setting is the reference. A measurement that contradicts its setting's record is set aside, and the top setting
is measured again. If that moved as well, it was drift. If the setting still disagrees after that, its record was
wrong or, where the record rested on several windows, the workload has changed.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from bofl.pacing.space import Cost, Setting

DRIFT_STEP = 0.001  # the drift's deviation from one window to the next: follows a board that warms over minutes
OUTLIER_DEVIATIONS, LEAST_OUTLIER = 4.0, 0.03  # a measurement contradicts the record if it is beyond both
LONG_RECORD_WINDOWS = 3
LARGEST_MISFIT = 0.12  # of a prediction, beyond its stated error: boards that differ by 5% stay within it
VOID_VARIANCE = 1.0  # of a record that the next window is to replace
WORKLOAD_CHANGE = 0.08  # beyond what heat does to the ratio between two settings, or to the power at the top setting


class Estimate(NamedTuple):
    """A normal belief about a logarithm, so its deviation is a share of the quantity."""

    mean: float
    variance: float

    def agrees(self, other: Estimate) -> bool:
        """Whether a prediction is near enough to a measurement to say anything about it."""
        return abs(self.mean - other.mean) < LARGEST_MISFIT + 2 * math.sqrt(self.variance + other.variance)

    def joined(self, other: Estimate) -> Estimate:
        """The belief after seeing both, if they are independent."""
        weight = self.variance / (self.variance + other.variance)
        return Estimate(self.mean + weight * (other.mean - self.mean), weight * other.variance)


class DriftFilter:
    """One quantity at every setting: a Kalman filter that shares each residual between the setting and the drift."""

    def __init__(self) -> None:
        self.at: dict[Setting, Estimate] = {}  # free of drift
        self.drift = Estimate(0.0, 0.0)

    def present(self, setting: Setting) -> float:
        """The quantity itself at a measured setting, with today's drift."""
        return math.exp(self.at[setting].mean + self.drift.mean)

    def contradiction(self, setting: Setting, seen: Estimate | None) -> float:
        """How far off the record `seen` is, or 0 if noise explains it."""
        if seen is None or setting not in self.at:
            return 0.0
        gap = abs(seen.mean - self.at[setting].mean - self.drift.mean)
        deviation = math.sqrt(seen.variance + self.at[setting].variance + self.drift.variance)
        return gap if gap > max(LEAST_OUTLIER, OUTLIER_DEVIATIONS * deviation) else 0.0

    def add(self, setting: Setting, seen: Estimate) -> None:
        drift = Estimate(self.drift.mean, self.drift.variance + DRIFT_STEP**2)
        own = Estimate(seen.mean - drift.mean, seen.variance + drift.variance)
        if old := self.at.get(setting):
            own, drift = old.joined(own), drift.joined(Estimate(seen.mean - old.mean, seen.variance + old.variance))
        self.at[setting], self.drift = own, drift


class CostModel:
    """A minibatch's time and the device's power at every setting that has been measured."""

    def __init__(self, top: Setting) -> None:
        self.top = top
        self.seconds, self.watts = DriftFilter(), DriftFilter()
        self.windows: Counter[Setting] = Counter()  # measurements of each; all three hold the same settings
        self.top_is_due = True  # the top setting must be measured next
        self.unconfirmed: list[Setting] = []  # first measured since a known setting last showed that nothing had moved
        self.checked = False  # a known setting has shown that in this round
        self._workload_changed = False
        self._doubted: Setting | None = None
        self._trusted: set[Setting] = set()  # measured since the last contradiction

    def batch_seconds(self, setting: Setting) -> float | None:
        """A minibatch's time at a setting, or None if it has not been measured."""
        return self.seconds.present(setting) if setting in self.windows else None

    def trusted_seconds(self, setting: Setting) -> float | None:
        """A minibatch's time for the guard: None unless it was measured since the last restart or contradiction."""
        return self.batch_seconds(setting) if setting in self._trusted else None

    def costs(self) -> dict[Setting, Cost]:
        """A minibatch's cost at each setting measured."""
        times = ((setting, self.seconds.present(setting)) for setting in self.windows)
        return {setting: Cost(seconds, seconds * self.watts.present(setting)) for setting, seconds in times}

    def add(self, setting: Setting, seconds: Estimate, watts: Estimate | None) -> None:
        """Take one window's measurement. Its power is None if the readings could not tell."""
        known, doubted = setting in self.windows, self._doubted
        if watts is None and not known:
            return
        gaps = (self.seconds.contradiction(setting, seconds), self.watts.contradiction(setting, watts))
        if any(gaps):
            self._trusted.clear()
        if setting == self.top:
            self.top_is_due = False
            self._follow_drift(gaps, seconds, watts)
        else:
            self._doubted = None
            if any(gaps) and (setting != doubted or watts is None):
                self._doubted, self.top_is_due = setting, True
                return
            if any(gaps):
                self._workload_changed |= max(gaps) > WORKLOAD_CHANGE and self.windows[setting] >= LONG_RECORD_WINDOWS
                self.forget([setting])
        self.unconfirmed = [] if known or setting == self.top else [*self.unconfirmed, setting]
        self.checked |= not self.unconfirmed
        self.windows[setting] += 1
        self._trusted.add(setting)
        self.seconds.add(setting, seconds)
        if watts is not None:
            self.watts.add(setting, watts)

    def doubt(self, variance: float) -> None:
        """Every record may be off by this much, since the work was not what it was taken for."""
        quantities = [self.seconds]
        if variance > WORKLOAD_CHANGE**2:
            self.start_again()
            self._workload_changed, variance, quantities = True, VOID_VARIANCE, [self.seconds, self.watts]
        for quantity in quantities:
            quantity.at = {one: Estimate(mean, own + variance) for one, (mean, own) in quantity.at.items()}
        self.top_is_due = True
        self._trusted.clear()

    def take_workload_change(self) -> bool:
        """Whether the workload has changed since the last call."""
        changed, self._workload_changed = self._workload_changed, False
        return changed

    def start_again(self) -> None:
        """Forget all but the top setting."""
        self.forget([setting for setting in self.windows if setting != self.top])
        self.unconfirmed = []

    def _follow_drift(self, gaps: tuple[float, float], seconds: Estimate, watts: Estimate | None) -> None:
        for quantity, gap, seen in zip((self.seconds, self.watts), gaps, (seconds, watts), strict=True):
            if gap and seen:
                quantity.drift = Estimate(seen.mean - quantity.at[self.top].mean, seen.variance)
                self.forget(self.unconfirmed)
        self._workload_changed |= gaps[1] > WORKLOAD_CHANGE

    def forget(self, settings: list[Setting]) -> None:
        for setting in settings:
            for record in (self.seconds.at, self.watts.at, self.windows):
                record.pop(setting, None)

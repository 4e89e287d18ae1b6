"""Where a round's time and energy went."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from bofl.pacing import Clocks, Cost
from bofl_sysfs.power import SENSOR_LAG_SECONDS

LONGEST_GAP_SECONDS = 1.0  # without a reading; after a longer one the energy is unknown


class Meter:
    """Integrates the readings of a lagging sensor from `start`."""

    def __init__(self, start: float, lag_seconds: float = SENSOR_LAG_SECONDS) -> None:
        self._lag_seconds = lag_seconds
        self._read_at, self._readings, self._complete = start, 0, True
        self._area = self._first_watts = self._watts = 0.0

    def add(self, now: float, watts: float) -> None:
        if self._readings == 0:
            self._first_watts = self._watts = watts
        self._complete &= now - self._read_at <= LONGEST_GAP_SECONDS
        self._area += (now - self._read_at) * (watts + self._watts) / 2
        self._read_at, self._watts, self._readings = now, watts, self._readings + 1

    def running_joules(self, now: float) -> float:
        # A lagging sensor has yet to show its time constant times the rise in its reading.
        unshown = self._lag_seconds * (self._watts - self._first_watts)
        return self._area + (now - self._read_at) * self._watts + unshown

    def joules(self, now: float) -> float | None:
        joules = self.running_joules(now)
        known = self._complete and self._readings > 1 and now - self._read_at <= LONGEST_GAP_SECONDS
        return joules if known and joules > 0 else None


class Ledger:
    """Minibatches, seconds and joules by setting. None stands for the board's own governors."""

    def __init__(self, start: float, lag_seconds: float = SENSOR_LAG_SECONDS) -> None:
        self.meter, self.began_at = Meter(start, lag_seconds), start
        self._clocks: Clocks | None = None
        self._since, self._joules_then = start, 0.0
        self._batches: Counter[Clocks | None] = Counter()
        self._seconds: dict[Clocks | None, float] = defaultdict(float)
        self._joules: dict[Clocks | None, float] = defaultdict(float)

    def follow(self, now: float, clocks: Clocks | None) -> None:
        if clocks != self._clocks:
            self._switch(now, clocks)

    def _switch(self, now: float, clocks: Clocks | None) -> None:
        joules = self.meter.running_joules(now)
        self._seconds[self._clocks] += now - self._since
        self._joules[self._clocks] += joules - self._joules_then
        self._clocks, self._since, self._joules_then = clocks, now, joules

    def count(self, batches: int) -> None:
        self._batches[self._clocks] += batches

    def summary(self, now: float, top: Clocks | None, top_cost: Cost | None) -> dict[str, Any]:
        """The estimates for top clocks reprice the minibatches that ran slower, and leave all else as it was."""
        self._switch(now, self._clocks)
        joules = self.meter.joules(now)
        used = [clocks for clocks, seconds in self._seconds.items() if clocks is not None and seconds > 0]
        slowed = [clocks for clocks in used if clocks != top]
        top_seconds = top_joules = None
        if top is not None and (top_cost or not slowed):
            batches, cost = sum(self._batches[clocks] for clocks in slowed), top_cost or Cost(0.0, 0.0)
            top_seconds = now - self.began_at + batches * cost.seconds - sum(self._seconds[clocks] for clocks in slowed)
            if joules is not None:
                top_joules = max(0.0, joules + batches * cost.joules - sum(self._joules[clocks] for clocks in slowed))
        return {
            "joules": joules,
            "top_joules": top_joules,
            "top_seconds": top_seconds,
            "top_batch_seconds": top_cost.seconds if top_cost and slowed else None,
            "settings": [[*clocks, self._batches[clocks], self._seconds[clocks]] for clocks in used],
        }

"""Accounting: a round's energy from the power readings, and what the same work would have taken at a baseline."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from bofl.pacing.space import Cost

Baseline = Literal["top", "governors"]
SENSOR_LAG_SECONDS = 0.45  # of a Jetson's power sensor, assumed until a device has shown its own
LONGEST_GAP_SECONDS = 1.0  # without a reading; after a longer one the energy is unknown


class EnergyIntegral:
    """The energy since `start`, from the readings of a power sensor that lags."""

    def __init__(self, start: float, lag_seconds: float = SENSOR_LAG_SECONDS) -> None:
        self._lag_seconds = lag_seconds
        self._read_at, self._readings, self._longest_gap = start, 0, 0.0
        self._joules = self._watts = self._share = 0.0

    def add(self, now: float, watts: float, share: float = 1.0) -> None:
        """Take a reading. `share` is this integral's part of the device's energy since the last one."""
        before, seconds = self._watts if self._readings else watts, max(0.0, now - self._read_at)
        # A lagging sensor has yet to show its time constant times the rise in its reading.
        self._joules += share * (seconds * (watts + before) / 2 + self._lag_seconds * (watts - before))
        self._longest_gap = max(self._longest_gap, seconds)
        self._read_at, self._watts, self._share = self._read_at + seconds, watts, share
        self._readings += 1

    def running_joules(self, now: float) -> float:
        return self._joules + (now - self._read_at) * self._watts * self._share

    def joules(self, now: float) -> float | None:
        return None if self.why_unknown(now) else self.running_joules(now)

    def why_unknown(self, now: float) -> str | None:
        gap = max(self._longest_gap, now - self._read_at)
        if gap > LONGEST_GAP_SECONDS:
            return f"no power reading came for {gap:.1f} s" if self._readings else "no power reading came"
        if self._readings < 2:
            return "the round was too short for two power readings"
        return None if self.running_joules(now) > 0 else "the power readings add up to nothing"


class Summary(NamedTuple):
    """What a round took. A figure that is unknown is None."""

    seconds: float | None = None
    joules: float | None = None  # the whole device's
    energy_reason: str | None = None  # why that is unknown
    baselines: Mapping[Baseline, Cost] = {}  # how much more the same work would have taken at each that is known

    @property
    def top_seconds(self) -> float | None:
        """The estimate for the same round at the top setting."""
        return self.seconds + more.seconds if self.seconds and (more := self.baselines.get("top")) else None

    @property
    def top_joules(self) -> float | None:
        return self.joules + more.joules if self.joules and (more := self.baselines.get("top")) else None

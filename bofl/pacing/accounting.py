"""Accounting: a round's energy from the power readings, and what the same work would have taken at a baseline."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from bofl.pacing.sensor import SENSOR, MeterTraits
from bofl.pacing.sensor import SENSOR_LAG_SECONDS as SENSOR_LAG_SECONDS
from bofl.pacing.space import Cost, Setting

Baseline = Literal["top", "governors"]
LONGEST_GAP_SECONDS, LONGEST_GAP_PERIODS = 1.0, 3  # without a reading; after a longer one the energy is unknown


class EnergyIntegral:
    """The energy since `start`, from a meter's readings. `lag_seconds` counts only for one that does not average."""

    def __init__(self, start: float, lag_seconds: float = SENSOR_LAG_SECONDS, meter: MeterTraits = SENSOR) -> None:
        # A slow meter's mean is centred half a period before it is made, and is half a period old when it is read.
        self._meter, self._lag_seconds = meter, meter.period_seconds if meter.averages else lag_seconds
        self._read_at, self._readings, self._longest_gap = start, 0, 0.0
        self._joules = self._watts = self._share = 0.0

    def add(self, now: float, watts: float, share: float = 1.0) -> None:
        """Take a reading. `share` is this integral's part of the device's energy since the last one."""
        before, seconds = self._watts if self._readings else watts, max(0.0, now - self._read_at)
        if self._meter.counts:
            self._joules += share * seconds * watts
        else:  # a lagging sensor has yet to show its time constant times the rise in its reading
            self._joules += share * (seconds * (watts + before) / 2 + self._lag_seconds * (watts - before))
        if not (self._meter.counts and self._readings):  # a counter's first mean may reach back before the start
            self._longest_gap = max(self._longest_gap, seconds)
        self._read_at, self._watts, self._share = self._read_at + seconds, watts, share
        self._readings += 1

    def running_joules(self, now: float) -> float:
        return self._joules + (now - self._read_at) * self._watts * self._share

    def joules(self, now: float) -> float | None:
        return None if self.why_unknown(now) else self.running_joules(now)

    def why_unknown(self, now: float) -> str | None:
        gap = max(self._longest_gap, now - self._read_at)
        if gap > max(LONGEST_GAP_SECONDS, LONGEST_GAP_PERIODS * self._meter.period_seconds):
            return f"no power reading came for {gap:.1f} s" if self._readings else "no power reading came"
        if self._readings < 2:
            return "the round was too short for two power readings"
        return None if self.running_joules(now) > 0 else "the power readings add up to nothing"


class Usage:
    """The work that one round has done at each setting, from which its cost at a baseline follows."""

    def __init__(self, earlier: "Usage | None" = None) -> None:
        # Seconds, size, and joules as roughly read.
        self._used: dict[Setting, tuple[float, float, float]] = dict(earlier._used) if earlier else {}

    def add(self, setting: Setting, seconds: float, size: float = 0.0, watts: float = 0.0) -> None:
        """Work took `seconds`, waits aside. Its expected `size` and `watts` count only if the setting has no cost."""
        old = self._used.get(setting, (0.0, 0.0, 0.0))
        self._used[setting] = (old[0] + seconds, old[1] + size, old[2] + seconds * watts)

    def more_at(self, baseline: Setting, costs: Mapping[Setting, Cost]) -> Cost | None:
        """How much more the work would have taken at `baseline`, or None if that has not been measured."""
        more_seconds = more_joules = 0.0
        for setting, (seconds, size, joules) in self._used.items():
            if setting != baseline and seconds > 0:
                if baseline not in costs:
                    return None
                if own := costs.get(setting):  # the time tells how much work there was, however uneven
                    size, joules = seconds / own.seconds, seconds * own.joules / own.seconds
                more_seconds += size * costs[baseline].seconds - seconds
                more_joules += size * costs[baseline].joules - joules
        return Cost(more_seconds, more_joules)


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
        return self._joules_at("top")

    @property
    def governors_joules(self) -> float | None:
        """The estimate for the same round under the device's own governors."""
        return self._joules_at("governors")

    def _joules_at(self, baseline: Baseline) -> float | None:
        more = self.baselines.get(baseline)
        return self.joules + more.joules if self.joules and more and self.joules + more.joules > 0 else None

"""Accounting: a round's time and energy by setting and by stage, and the estimate for the top setting."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bofl.pacing.space import Cost, Setting

Stage = Literal["start-up", "training", "validation", "wrap-up", "transfer", "waiting"]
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


@dataclass
class Spent:
    """What went into one setting or one stage of a round."""

    seconds: float = 0.0
    joules: float = 0.0
    batches: int = 0


@dataclass(frozen=True)
class Summary:
    """What a round took. A figure that is unknown is None."""

    joules: float | None = None  # the whole device's
    energy_reason: str | None = None  # why that is unknown
    top_joules: float | None = None  # estimates for the same round at the top setting
    top_seconds: float | None = None
    top_batch_seconds: float | None = None  # what those estimates put in the place of each slowed minibatch
    by_setting: Mapping[Setting, Spent] = field(default_factory=dict)
    by_stage: Mapping[Stage, Spent] = field(default_factory=dict)  # their joules are sound only if `joules` is known


class RoundAccount:
    """Follows a round from `start`, and puts each second and joule down to a setting and a stage."""

    def __init__(self, start: float, lag_seconds: float = SENSOR_LAG_SECONDS) -> None:
        self.meter, self.began_at = EnergyIntegral(start, lag_seconds), start
        self._setting: Setting | None = None
        self._stage: Stage = "start-up"
        self._booked_at, self._booked_joules = start, 0.0
        self._by_setting: dict[Setting | None, Spent] = defaultdict(Spent)
        self._by_stage: dict[Stage, Spent] = defaultdict(Spent)

    def follow(self, now: float, setting: Setting | None, stage: Stage = "training") -> None:
        """From `now` on, the round is in this stage and the device at this setting. None is its own governors."""
        if setting != self._setting or stage != self._stage:
            self._book(now)
            self._setting, self._stage = setting, stage

    def count(self, batches: int) -> None:
        """So many more minibatches were done at the present setting."""
        self._by_setting[self._setting].batches += batches

    def totals(self, now: float, top: Setting | None, top_cost: Cost | None) -> Summary:
        """The round until `now`. The estimates price the slowed minibatches at `top_cost`, and all else as it was."""
        self._book(now)
        joules = self.meter.joules(now)
        used = {one: replace(spent) for one, spent in self._by_setting.items() if one is not None and spent.seconds > 0}
        stages = {stage: replace(spent) for stage, spent in self._by_stage.items() if spent.seconds > 0}
        slowed = [spent for setting, spent in used.items() if setting != top]
        top_seconds = top_joules = None
        if top is not None and (top_cost or not slowed):
            cost = top_cost or Cost(0.0, 0.0)
            top_seconds = now - self.began_at + sum(one.batches * cost.seconds - one.seconds for one in slowed)
            top_joules = joules and max(0.0, joules + sum(one.batches * cost.joules - one.joules for one in slowed))
        batch_seconds = top_cost.seconds if top_cost and slowed else None
        return Summary(joules, self.meter.why_unknown(now), top_joules, top_seconds, batch_seconds, used, stages)

    def summary(self, now: float, top: Setting | None, top_cost: Cost | None) -> dict[str, Any]:
        """The same as plain data, for a client."""
        totals = self.totals(now, top, top_cost)
        uses = totals.by_setting.items()
        return {
            **{name: value for name, value in vars(totals).items() if not name.startswith("by_")},
            "by_setting": [
                {"knobs": one.columns(), "batches": use.batches, "seconds": use.seconds} for one, use in uses
            ],
            "stages": {
                stage: {
                    "seconds": spent.seconds,
                    "joules": spent.joules if totals.joules and spent.joules > 0 else None,
                }
                for stage, spent in totals.by_stage.items()
            },
        }

    def _book(self, now: float) -> None:
        joules = self.meter.running_joules(now)
        for spent in (self._by_setting[self._setting], self._by_stage[self._stage]):
            spent.seconds += now - self._booked_at
            spent.joules += joules - self._booked_joules
        self._booked_at, self._booked_joules = now, joules

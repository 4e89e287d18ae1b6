"""A round's time and energy, by setting and by stage."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from bofl.pacing import Cost, Setting
from bofl.pacing.accounting import SENSOR_LAG_SECONDS, EnergyIntegral

Stage = Literal["start-up", "training", "validation", "wrap-up", "transfer", "waiting"]


@dataclass
class Spent:
    """What went into one setting or one stage of a round."""

    seconds: float = 0.0
    joules: float = 0.0
    batches: int = 0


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

    def summary(self, now: float, top: Setting | None, top_cost: Cost | None) -> dict[str, Any]:
        """The round until `now`. The estimates price the slowed minibatches at `top_cost`, and all else as it was."""
        self._book(now)
        joules = self.meter.joules(now)
        used = {one: spent for one, spent in self._by_setting.items() if one is not None and spent.seconds > 0}
        slowed = [spent for setting, spent in used.items() if setting != top]
        top_seconds = top_joules = None
        if top is not None and (top_cost or not slowed):
            cost = top_cost or Cost(0.0, 0.0)
            top_seconds = now - self.began_at + sum(one.batches * cost.seconds - one.seconds for one in slowed)
            top_joules = joules and max(0.0, joules + sum(one.batches * cost.joules - one.joules for one in slowed))
        return {
            "joules": joules,
            "energy_reason": self.meter.why_unknown(now),
            "top_joules": top_joules,
            "top_seconds": top_seconds,
            "top_batch_seconds": top_cost.seconds if top_cost and slowed else None,
            "by_setting": [
                {"knobs": one.columns(), "batches": use.batches, "seconds": use.seconds} for one, use in used.items()
            ],
            "stages": {
                stage: {"seconds": spent.seconds, "joules": spent.joules if joules and spent.joules > 0 else None}
                for stage, spent in self._by_stage.items()
                if spent.seconds > 0
            },
        }

    def _book(self, now: float) -> None:
        joules = self.meter.running_joules(now)
        for spent in (self._by_setting[self._setting], self._by_stage[self._stage]):
            spent.seconds += now - self._booked_at
            spent.joules += joules - self._booked_joules
        self._booked_at, self._booked_joules = now, joules

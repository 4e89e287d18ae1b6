"""A round's time and energy, by setting and by stage."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from bofl.pacing import Cost, Setting
from bofl.pacing.accounting import Baseline, EnergyIntegral
from bofl.pacing.sensor import SENSOR, SENSOR_LAG_SECONDS, MeterTraits
from bofl_agent.spans import Spans, Stage

NO_METER = "no meter covers what the round ran on"
_RELEASED_COLUMNS = ("cpu_hz", "gpu_hz", "emc_hz")  # of the rows that the first release's hook reads, with 0 for none


@dataclass
class Spent:
    """What went into one setting or one stage of a round."""

    seconds: float = 0.0
    joules: float = 0.0
    batches: int = 0


class RoundAccount:
    """Follows a round from `start`, and puts each second and joule down to a setting and a stage."""

    def __init__(
        self, start: float, spans: Spans, lag_seconds: float = SENSOR_LAG_SECONDS, meter: MeterTraits = SENSOR
    ) -> None:
        self.meter, self.began_at, self.spans = EnergyIntegral(start, lag_seconds, meter), start, spans
        self.sensor_fault: str | None = None  # seen at any time in the round
        self.meter_failure: str | None = None  # why a reading last failed, which explains a gap
        self.unseen_joules = 0.0  # charged beyond what its pacer was shown, by a host that it does not set
        self.unused_joules = 0.0  # of the idle power, that it was not charged: other cards', and others' shares
        self._setting: Setting | None = None
        self._booked_at, self._booked_joules = start, 0.0
        self._by_setting: dict[Setting | None, Spent] = defaultdict(Spent)
        self._by_stage: dict[Stage | None, Spent] = defaultdict(Spent)

    @property
    def was_pinned(self) -> bool:
        """Whether any of the round has run at pinned clocks."""
        return bool(self._setting) or any(self._by_setting)

    def change_meter(self, meter: MeterTraits) -> None:
        """Forget another meter's readings. If they stood for more than a moment, the energy is then unknown."""
        self.meter, self._booked_joules = EnergyIntegral(self.began_at, meter=meter), 0.0
        for spent in (*self._by_setting.values(), *self._by_stage.values()):
            spent.joules = 0.0

    def follow(self, now: float, setting: Setting | None, stage: Stage) -> None:
        """From `now` on, the round is in this stage and at this setting, or with None at none of its choice."""
        if setting != self._setting or stage != self.spans.stage:
            self._book(now)
            self._setting = setting
            self.spans.follow(now, stage)

    def count(self, batches: int) -> None:
        """So many more minibatches were done at the present setting."""
        self._by_setting[self._setting].batches += batches

    def summary(self, now: float, baselines: Mapping[Baseline, Cost], metered: bool = True) -> dict[str, Any]:
        """The round until `now`. `baselines` say how much more the same work would have taken at each."""
        self._book(now)
        why_unknown = self._why_unknown(now) if metered else NO_METER
        seconds, joules = now - self.began_at, None if why_unknown else self.meter.joules(now)
        estimates: dict[str, float | None] = {}
        unseen_watts = self.unseen_joules / seconds if seconds > 0 else 0.0
        for name in get_args(Baseline):
            more = baselines.get(name)
            estimates[f"{name}_seconds"] = _sum_if_sound(seconds, more and more.seconds)
            estimates[f"{name}_joules"] = _sum_if_sound(joules, more and more.joules + more.seconds * unseen_watts)
        by_setting: list[dict[str, Any]] = [
            {"knobs": setting.columns(), "batches": spent.batches, "seconds": spent.seconds}
            for setting, spent in self._by_setting.items()
            if setting is not None and spent.seconds > 0
        ]
        return {
            "seconds": seconds,
            "joules": joules,
            "energy_reason": why_unknown,
            "unused_watts": self.unused_joules / seconds if joules and seconds > 0 else None,
            **estimates,
            "by_setting": by_setting,
            "settings": [
                [*(use["knobs"].get(column, 0) for column in _RELEASED_COLUMNS), use["batches"], use["seconds"]]
                for use in by_setting
            ],
            "stages": {
                stage: {"seconds": spent.seconds, "joules": spent.joules if joules and spent.joules > 0 else None}
                for stage, spent in self._by_stage.items()
                if spent.seconds > 0
            },
        }

    def _why_unknown(self, now: float) -> str | None:
        gap = self.meter.why_unknown(now)
        return self.sensor_fault or (f"{gap}: {self.meter_failure}" if gap and self.meter_failure else gap)

    def _book(self, now: float) -> None:
        joules = self.meter.running_joules(now)
        for spent in (self._by_setting[self._setting], self._by_stage[self.spans.stage]):
            spent.seconds += now - self._booked_at
            spent.joules += joules - self._booked_joules
        self._booked_at, self._booked_joules = now, joules


def _sum_if_sound(measured: float | None, more: float | None) -> float | None:
    return measured + more if measured is not None and more is not None and measured + more > 0 else None

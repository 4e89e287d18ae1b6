"""Gives each sample for the collector the energy of the time before it, from a sensor that lags, spikes and sticks."""

from collections.abc import Collection
from typing import Any

from bofl.pacing.accounting import EnergyIntegral
from bofl.pacing.sensor import SENSOR, SENSOR_LAG_SECONDS, MeterTraits, ReadingFilter

Sample = dict[str, Any]
BUSY_PERCENT = 30  # of the GPU: going from rest to above it moves any board's power


class SampleEnergy:
    """Adds `joules` to samples. Uncorrected, the sensor's lag would put one stage's joules in the next."""

    def __init__(self, meter: MeterTraits = SENSOR) -> None:
        self.lag_seconds, self._meter = SENSOR_LAG_SECONDS, meter
        self._filter, self._held = ReadingFilter(meter), list[Sample]()
        self._watts: float | None = None  # of the last sample that was passed on
        self._owed_joules = 0.0  # noise can make a correction negative, and the collector's totals must never fall

    def take(self, sample: Sample) -> list[Sample]:
        """The samples that are ready. One whose power has jumped waits until the next ones show if that was true."""
        if self._meter.averages and not self._meter.counts:  # its mean ended half a period before it was read
            sample["at"] = round(sample["at"] - self._meter.period_seconds / 2, 4)
        self._held.append(sample)
        if not (watts := sample["watts"]):
            return self.release()
        busy = (sample["gpu_percent"] or 0) > BUSY_PERCENT
        believed = self._filter.take(sample["at"], watts, self.lag_seconds, load=busy)
        if self._filter.fault:
            sample.update(watts=None, seconds=0.0)
            return self.release()
        return self.release({one["at"] for one in self._held} - {at for at, _ in believed}) if believed else []

    def release(self, false_at: Collection[float] = ()) -> list[Sample]:
        """All samples that wait. Those at the times `false_at` are taken to have had the power before them."""
        held, self._held = self._held, []
        for sample in held:
            watts = self._watts if sample["at"] in false_at else sample["watts"]
            sample["joules"] = self._joules(sample["seconds"], watts)
        return held

    def _joules(self, seconds: float, watts: float | None) -> float | None:
        """The energy since the last sample. 0 seconds stands for a gap."""
        before, self._watts = self._watts or watts, watts
        if not (seconds and watts and before):
            self._owed_joules = 0.0
            return None
        if self._meter.averages:
            return round(seconds * watts, 4)
        integral = EnergyIntegral(0.0, self.lag_seconds)
        integral.add(0.0, before)
        integral.add(seconds, watts)
        joules = integral.running_joules(seconds) - self._owed_joules
        self._owed_joules = max(0.0, -joules)
        return round(max(0.0, joules), 4)

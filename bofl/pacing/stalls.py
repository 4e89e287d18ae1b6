"""What a task's stalls are: longer minibatches, which a slower setting stretches, or waits, which it does not.

The power tells them apart. A longer minibatch draws what the others do, and a device that waits draws less.
"""

from typing import NamedTuple

from bofl.pacing.cost_model import Estimate
from bofl.pacing.progress import Interval
from bofl.pacing.sensor import Sensor
from bofl.pacing.window import Window

LEAST_DIP = 0.08  # of the power: half the gap between the least that the measured boards draw at work and at rest
KEPT = 0.95  # of the record, at each window with a stall


class Stall(NamedTuple):
    """The time by which an interval outlasted its minibatches."""

    interval: Interval
    seconds: float


class StallRecord:
    """How much of the recent stalls' time was waiting, for those whose power is not known."""

    def __init__(self) -> None:
        self._waited = self._stalled = 0.0

    @property
    def wait_share(self) -> float:
        return self._waited / self._stalled if self._stalled else 1.0

    def fit_power(
        self, sensor: Sensor, window: Window, stalls: list[Stall], batch_seconds: float
    ) -> tuple[Estimate | None, dict[Interval, float]]:
        """The power outside the stalls, if the readings can tell, and the seconds that each stall's interval waited."""
        readings, spans = window.readings_under_load(batch_seconds), []
        for interval, seconds in stalls:
            # A report follows a long minibatch at once, and a loader is waited for before the minibatch's own work.
            end = interval.began_at + interval.seconds - batch_seconds * interval.size / interval.batches
            spans.append((end - seconds - window.changed_at, end - window.changed_at))
        if not (fit := sensor.fit(readings, spans, learn=not spans)):
            return None, {}
        if not spans:
            return fit.log_watts, {}
        dips = dict(zip(stalls, fit.departures, strict=True))
        waits = {stall.interval: stall.seconds * (dip < -LEAST_DIP) for stall, dip in dips.items()}
        self._waited = KEPT * self._waited + sum(waits.values())
        self._stalled = KEPT * self._stalled + sum(stall.seconds for stall in stalls)
        # The readings of a stall that drew the usual power help to measure it.
        unlike = [span for span, dip in zip(spans, dips.values(), strict=True) if abs(dip) > LEAST_DIP]
        return (sensor.fit(readings, unlike) or fit).log_watts, waits

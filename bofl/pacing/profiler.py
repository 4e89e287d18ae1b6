"""The profiler: turns a round's progress reports and power readings into measurements.

An interval between two reports is steady if it holds nothing but minibatches at one setting. Steady intervals fill a
window, which goes to the cost model. Whatever time the cost model does not explain goes to the overhead model.
"""

import math
from collections.abc import Callable

from bofl.pacing.cost_model import Estimate
from bofl.pacing.learnt import Learnt
from bofl.pacing.overhead import Overhead
from bofl.pacing.progress import Interval
from bofl.pacing.space import Cost, Setting
from bofl.pacing.window import LEAST_ERROR, LEAST_INTERVALS, Window

# An interval's length is put down to its setting up to this many times the expected. The rest may be a wait for a disk.
MOST_EXPLAINED = 1.25
FRESH_SECONDS, RESTING_LAGS = 0.15, 2.0  # a reading from the last tick, of a load that had lasted so many lags


class Profiler:
    """Measures one round.

    `verify` says whether the setting really held during a window, and `on_measured` is told each window's result.
    """

    def __init__(
        self,
        learnt: Learnt,
        overhead: Overhead,
        verify: Callable[[], bool],
        on_measured: Callable[[Setting, Cost], None],
    ) -> None:
        self._model, self._jitter, self._sensor = learnt.model, learnt.jitter, learnt.sensor
        self._overhead, self._verify, self._on_measured = overhead, verify, on_measured
        self.setting = learnt.space.top  # the one that is being measured
        self.slowed: dict[Setting, tuple[float, int]] = {}  # seconds and minibatches
        self.steady = False  # the present interval is, so far
        self._window, self._load_changed_at = Window(math.inf), -math.inf
        self._last_reading = (-math.inf, 0.0)  # when, and watts
        self._raised: tuple[float, float | None] | None = None  # in this interval: when, and a minibatch's time before

    def add_reading(self, now: float, watts: float) -> None:
        self._last_reading = (now, watts)
        self._window.add_reading(now, watts)

    def add_interval(self, interval: Interval) -> None:
        """Take the interval that a report has just ended."""
        now = interval.began_at + interval.seconds
        if self.setting != self._model.top:
            seconds, batches = self.slowed.get(self.setting, (0.0, 0))
            self.slowed[self.setting] = (seconds + interval.seconds, batches + interval.batches)
        if not self.steady:
            self.end_window()
            slow_until, batch_seconds = self._raised or (now, self._model.batch_seconds(self.setting))
            at_top = self.setting == self._model.top and not self._raised
            self._add_overhead(interval, batch_seconds, 0.0 if at_top else slow_until - interval.began_at)
            self._change_load(now, steady=True)  # warm-up draws another power than minibatches do
        elif interval.seconds > 0:
            self._window.add_interval(interval)
        self.steady, self._raised = True, None

    def window_is_full(self, seconds: float) -> bool:
        return self._window.seconds >= seconds and len(self._window.intervals) >= LEAST_INTERVALS

    def end_window(self, spoilt: bool = False) -> bool:
        """File the window, and return whether it gave a cost. The next one follows on under the same load."""
        window, self._window = self._window, Window(self._window.changed_at)
        sound = not spoilt and len(window.intervals) >= LEAST_INTERVALS and self._verify()
        seconds = self._jitter.log_seconds(window) if sound else None
        watts = seconds and self._sensor.log_watts(window.readings_under_load())
        if seconds:
            self._model.add(self.setting, seconds, watts and Estimate(watts.mean, watts.variance + LEAST_ERROR**2))
        batch_seconds = self._model.batch_seconds(self.setting)
        for interval in window.intervals:
            self._add_overhead(interval, batch_seconds, interval.seconds)
        if seconds and watts:
            self._on_measured(self.setting, Cost(math.exp(seconds.mean), math.exp(seconds.mean + watts.mean)))
        return bool(seconds and watts)

    def switch(self, now: float, setting: Setting) -> None:
        """Measure another setting from now on."""
        if setting != self.setting:
            self.end_window()
            self.setting = setting
            self._change_load(now, self.steady)

    def interrupt(self, raised_at: float | None = None) -> None:
        """The present interval is not steady: other work began, or the setting is raised in mid-minibatch."""
        self.steady = False
        if raised_at is not None:
            self._raised = (raised_at, self._model.batch_seconds(self.setting))

    def _change_load(self, now: float, steady: bool) -> None:
        """Begin a window, whose readings count from `now` if steady minibatches follow."""
        self._window, (read_at, watts) = Window(now if steady else math.inf), self._last_reading
        at_rest = now - self._load_changed_at > RESTING_LAGS * self._sensor.lag_seconds
        if steady and at_rest and 0 <= now - read_at < FRESH_SECONDS:
            self._window.readings.append((0.0, watts))  # where the step began, which alone shows a sensor with no lag
        self._load_changed_at = now

    def _add_overhead(self, interval: Interval, batch_seconds: float | None, slow_seconds: float) -> None:
        """The interval ran at the top setting but for `slow_seconds`, in which a minibatch took `batch_seconds`."""
        top_seconds = self._model.batch_seconds(self._model.top) or 0.0
        work_seconds = interval.batches * top_seconds
        if batch_seconds and top_seconds:
            slow_seconds = min(slow_seconds, MOST_EXPLAINED * interval.batches * batch_seconds)
            seconds = interval.seconds - slow_seconds * (1 - top_seconds / batch_seconds) - work_seconds
        else:
            seconds = max(0.0, interval.seconds - slow_seconds - work_seconds)
        self._overhead.add(seconds, interval.done_before, interval.batches, top_seconds)

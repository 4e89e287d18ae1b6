"""The profiler: turns a round's progress reports and power readings into measurements.

An interval between two reports is steady if it holds nothing but minibatches at one setting. Steady intervals fill a
window, which goes to the cost model. Whatever time the cost model does not explain goes to the overhead model.
"""

import math
from collections.abc import Callable

from bofl.pacing.accounting import Usage
from bofl.pacing.cost_model import Estimate
from bofl.pacing.learnt import Learnt
from bofl.pacing.overhead import Extra, Overhead
from bofl.pacing.progress import Interval
from bofl.pacing.sizes import Sizes
from bofl.pacing.space import Cost, Setting
from bofl.pacing.stalls import Stall
from bofl.pacing.window import LEAST_ERROR, LEAST_INTERVALS, LEAST_STALL, Window

FRESH_SECONDS, RESTING_LAGS = 0.15, 2.0  # a reading from the last tick, of a load that had lasted so many lags


class Profiler:
    """Measures one round's minibatches.

    `verify` says whether the setting really held during a window, and `on_measured` is told each window's result.
    """

    def __init__(
        self,
        learnt: Learnt,
        overhead: Overhead,
        sizes: Sizes,
        verify: Callable[[], bool],
        on_measured: Callable[[Setting, Cost], None],
    ) -> None:
        self._model, self._jitter, self._sensor = learnt.model, learnt.jitter, learnt.sensor
        self._stalls, self._overhead, self._sizes = learnt.stalls, overhead, sizes
        self._verify, self._on_measured, self._usage = verify, on_measured, Usage()
        self.setting = learnt.space.top  # the one that is being measured
        self.steady = False  # the present interval is, so far
        self.last_reading = (-math.inf, 0.0)  # when, and watts
        self._window, self._load_changed_at = Window(math.inf), -math.inf
        self._raised: tuple[float, Setting] | None = None  # in this interval: when, and from which setting

    def add_reading(self, now: float, watts: float) -> None:
        self.last_reading = (now, watts)
        self._window.add_reading(now, watts)

    def add_interval(self, interval: Interval) -> None:
        """Take the interval that a report has just ended."""
        now = interval.began_at + interval.seconds
        if not self.steady:
            self.end_window()
            until, setting = self._raised or (now, self.setting)
            self._book(interval, setting, until - interval.began_at)
            self._change_load(now, steady=True)  # warm-up draws another power than minibatches do
        elif interval.seconds > 0:
            self._window.add_interval(interval)
        self.steady, self._raised = True, None

    def window_is_full(self, seconds: float) -> bool:
        return self._window.seconds >= seconds and len(self._window.intervals) >= self._jitter.least_intervals

    def end_window(self, spoilt: bool = False) -> bool:
        """File the window, and return whether it gave a cost. The next one follows on under the same load."""
        window, self._window = self._window, Window(self._window.changed_at)
        usual, waits, seconds, watts = [], dict[Interval, float](), None, None
        if not spoilt and len(window.intervals) >= LEAST_INTERVALS and self._verify():
            known_seconds = self._model.batch_seconds(self.setting)
            usual = self._jitter.usual(window.intervals, known_seconds)
            if len(usual) >= (1 if known_seconds else LEAST_INTERVALS):
                seconds = self._jitter.log_seconds(usual)
                watts, waits = self._measure_power(window, usual, math.exp(seconds.mean))
                self._model.add(self.setting, seconds, watts)
                self._sizes.add(self.setting, usual)
        for interval in window.intervals:
            self._book(interval, self.setting, interval.seconds, interval in usual, waits.get(interval))
        if seconds and watts:
            self._on_measured(self.setting, Cost(math.exp(seconds.mean), math.exp(seconds.mean + watts.mean)))
        if window.intervals and len(usual) < len(window.intervals):  # the sensor may still be settling after a stall
            self._window.changed_at = max(window.changed_at, (last := window.intervals[-1]).began_at + last.seconds)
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
            self._raised = (raised_at, self.setting)

    def usage(self) -> Usage:
        """The work so far. That of the open window counts as having no waits, until it is filed."""
        usage, window = Usage(self._usage), self._window
        if window.intervals:
            usage.add(self.setting, window.seconds, sum(one.size for one in window.intervals), self.last_reading[1])
        return usage

    def _measure_power(
        self, window: Window, usual: list[Interval], batch_seconds: float
    ) -> tuple[Estimate | None, dict[Interval, float]]:
        stalls = [Stall(one, one.seconds - one.size * batch_seconds) for one in window.intervals if one not in usual]
        stalls = [stall for stall in stalls if stall.seconds > 0]
        watts, waits = self._stalls.fit_power(self._sensor, window, stalls, batch_seconds)
        return watts and Estimate(watts.mean, watts.variance + LEAST_ERROR**2), waits

    def _change_load(self, now: float, steady: bool) -> None:
        """Begin a window, whose readings count from `now` if steady minibatches follow."""
        self._window, (read_at, watts) = Window(now if steady else math.inf), self.last_reading
        at_rest = now - self._load_changed_at > RESTING_LAGS * self._sensor.lag_seconds
        if steady and at_rest and 0 <= now - read_at < FRESH_SECONDS:
            self._window.readings.append((0.0, watts))  # where the step began, which alone shows a sensor with no lag
        self._load_changed_at = now

    def _book(
        self, interval: Interval, setting: Setting, seconds: float, usual: bool = False, waited: float | None = None
    ) -> None:
        """Share an interval out between its minibatches and the overhead.

        Args:
            seconds: of it ran at `setting`, and the rest at the top setting.
            usual: it is known to be no stall.
            waited: the seconds of it that no setting shortens, if its power has told.
        """
        model, size = self._model, interval.size
        top_seconds, own_seconds = model.batch_seconds(model.top) or 0.0, model.batch_seconds(setting)
        if own_seconds and top_seconds:
            explained = usual or seconds <= math.exp(LEAST_STALL) * size * own_seconds
            stall = 0.0 if explained else seconds - size * own_seconds
            if waited is None:
                waited = stall * (self._stalls.wait_share if interval.done_before else 1.0)
            waited, gain = min(waited, stall), 1 - top_seconds / own_seconds
            # The guard counts on no stall being shorter at the top setting. A plan counts on it for those that work.
            reserved = interval.seconds - (seconds - stall) * gain - size * top_seconds
            extra = Extra(reserved, waited, reserved - waited - (stall - waited) * gain)
        else:
            waited, rest = 0.0, interval.seconds - (0.0 if setting == model.top else seconds)
            extra = Extra.fixed(max(0.0, rest - size * top_seconds))
        self._overhead.add(extra, interval.done_before, interval.batches, top_seconds * size / (interval.batches or 1))
        if size:
            share = seconds / interval.seconds if interval.seconds else 1.0
            self._usage.add(setting, seconds - waited, share * size, self.last_reading[1])
            if share < 1:
                self._usage.add(model.top, interval.seconds - seconds, (1 - share) * size, self.last_reading[1])

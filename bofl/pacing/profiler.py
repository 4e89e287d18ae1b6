"""The profiler: turns a round's progress reports and power readings into measurements.

An interval between two reports is steady if it holds nothing but minibatches at one setting. Steady intervals fill a
window, which goes to the cost model. Whatever time the cost model does not explain goes to the overhead model.
"""

import math
import statistics
from collections.abc import Callable

import numpy as np

from bofl.pacing.accounting import Usage
from bofl.pacing.cost_model import Estimate
from bofl.pacing.learnt import Learnt
from bofl.pacing.overhead import Extra, Overhead
from bofl.pacing.progress import Interval
from bofl.pacing.sizes import Sizes
from bofl.pacing.space import Cost, Setting
from bofl.pacing.stalls import Stall, cycles, fit_power
from bofl.pacing.window import LEAST_ERROR, LEAST_INTERVALS, LEAST_STALL, Window

SUSPECT = 2.0  # times the usual pace: however much the minibatches vary, such an interval may hold a wait
LOADER_INTERVALS = 16  # a window that includes its waits must outlast the loader's buffer, of two batches a worker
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
        self._learnt, self._stalls, self._overhead, self._sizes = learnt, learnt.stalls, overhead, sizes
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
        least = LOADER_INTERVALS if self._stalls.waits_follow_setting else self._jitter.least_intervals
        return self._window.seconds >= seconds and len(self._window.intervals) >= least

    def end_window(self, spoilt: bool = False) -> bool:
        """File the window, and return whether it gave a cost. The next one follows on under the same load."""
        window, self._window = self._window, Window(self._window.changed_at)
        sound = not spoilt and len(window.intervals) >= LEAST_INTERVALS and self._verify()
        usual, stalls, cost = self._measure(window) if sound else ([], {}, None)
        for one in window.intervals:
            self._book(one, self.setting, one.seconds, one in usual, stalls[one].waited if one in stalls else None)
        if cost:
            self._on_measured(self.setting, cost)
        if stalls:  # the sensor may still be settling after one
            self._window.changed_at = max(window.changed_at, (last := window.intervals[-1]).began_at + last.seconds)
        return cost is not None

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

    def _measure(self, window: Window) -> tuple[list[Interval], dict[Interval, Stall], Cost | None]:
        """Give the cost model a window. Returns the intervals that its cost explains, its stalls, and that cost."""
        model, intervals, with_waits = self._model, window.intervals, self._stalls.waits_follow_setting
        known_seconds = model.batch_seconds(self.setting)
        usual = self._jitter.usual(intervals, None if with_waits else known_seconds)
        if len(usual) < (1 if known_seconds else LEAST_INTERVALS):
            return usual, {}, None
        pace = statistics.median_low(one.seconds / one.size for one in usual)
        long = [one for one in intervals if one.seconds > pace * one.size * (SUSPECT if one in usual else 1)]
        watts, stalls = fit_power(self._sensor, window, long, pace)
        usual = [one for one in usual if one not in stalls or not stalls[one].waited]
        if watts and self._stalls.add(self.setting, sum(one.batches for one in intervals), list(stalls.values())):
            model.doubt(math.inf)
            return [], stalls, None
        if with_waits and any(stall.waited for stall in stalls.values()):
            seconds, watts = self._with_waits(intervals, stalls, watts)
        else:
            seconds = self._jitter.log_seconds(usual)
            self._sizes.add(self.setting, usual)
        seconds = self._learnt.wander.widened(self.setting, seconds)
        model.add(self.setting, seconds, watts and Estimate(watts.mean, watts.variance + LEAST_ERROR**2))
        cost = watts and Cost(math.exp(seconds.mean), math.exp(seconds.mean + watts.mean))
        return intervals if with_waits else usual, stalls, cost

    def _with_waits(
        self, intervals: list[Interval], stalls: dict[Interval, Stall], watts: Estimate | None
    ) -> tuple[Estimate, Estimate | None]:
        """The time and power of a minibatch together with its share of the waits."""
        runs = cycles(intervals, stalls)
        joined = [Interval(0.0, *np.sum([one[1:] for one in run], axis=0).tolist()) for run in runs or [intervals]]
        seconds, total = self._jitter.log_seconds(joined), sum(one.seconds for one in joined)
        within = [stalls[one] for run in runs or [intervals] for one in run if one in stalls]
        # One wait does not show how often they come.
        doubt = 0.0 if runs else (sum(stall.waited for stall in within) / total) ** 2
        departure = max(-0.9, sum(stall.seconds * stall.departure for stall in within) / total)
        watts = watts and Estimate(watts.mean + math.log1p(departure), watts.variance + doubt + (departure / 20) ** 2)
        return Estimate(seconds.mean, seconds.variance + doubt), watts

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

"""One paced round: it runs the policy's segments, has the profiler measure them, and lets the guard overrule them.

A round is always in one state, which says who chose the setting in force:

    from               to                 when
    UNPLANNED          PROBING, PLANNED   a report comes with time to spare, and the policy names a segment
    PROBING            UNPLANNED          its window is full, it yields nothing for too long, or a pause begins
    PLANNED            UNPLANNED          its segments are done or out of date, or the top setting must be measured
    any                GUARDED            the spare time runs out
    GUARDED            UNPLANNED          enough time is spare again

Settings change at reports, so that each interval belongs to one setting. Only a rise to the top setting may come at a
tick, in mid-minibatch.
"""

import enum
import math
from collections.abc import Callable

from bofl.pacing.accounting import Baseline
from bofl.pacing.guard import REACTION_SECONDS, Guard, Outlook
from bofl.pacing.learnt import Learnt
from bofl.pacing.overhead import Overhead
from bofl.pacing.policies.base import Policy, Segment
from bofl.pacing.profiler import Profiler
from bofl.pacing.progress import Progress
from bofl.pacing.space import Cost, Setting

WINDOW_SECONDS, WINDOW_LAGS = 0.6, 2.0  # a probe: six readings, and long enough to see where a lagging sensor goes
PLANNED_WINDOW_SECONDS = 2.5  # outside probes: fewer fits, and still quick to show a change
# A probe is given up after this many windows, or minibatches at the top setting if those are longer.
# The slowest settings of real boards take 15 times as long as the top.
PROBE_PATIENCE = (4, 45)
RELIEF_SECONDS = 2 * REACTION_SECONDS  # of spare time, to leave the guard without coming straight back


class State(enum.Enum):
    """Who chose the setting in force."""

    UNPLANNED = "nobody: the top setting, in the warm-up, after the last step, and while it is measured"
    PROBING = "the policy, to measure it for one window"
    PLANNED = "the policy, for so many minibatches"
    GUARDED = "the guard: the top setting, since the deadline needs it"


class PacedRound:
    """Chooses the settings of one round. `ask_policy` is `Policy.next_segments`, with any search that it needs."""

    def __init__(
        self,
        progress: Progress,
        passes: int,
        learnt: Learnt,
        policy: Policy,
        ask_policy: Callable[[Outlook, float | None], list[Segment]],
        verify: Callable[[], bool],
    ) -> None:
        self.progress, self.state = progress, State.UNPLANNED
        self._learnt, self._model, self._policy, self._ask_policy = learnt, learnt.model, policy, ask_policy
        self._overhead = Overhead(learnt.overheads, progress)
        self._profiler = Profiler(learnt, self._overhead, verify, policy.measured)
        self._guard = Guard(progress, self._overhead, learnt.model, learnt.jitter)
        self._segments: list[Segment] = []
        self._segment_began = (0.0, 0)  # time, minibatches done
        # The first round shows what lies between its passes before any time is spent.
        first_pass = progress.batches // passes + 1 if passes > 1 else 1
        self._at_top_until = 0 if self._overhead.like_rounds else first_pass
        self._choose(progress.reported_at)

    @property
    def setting(self) -> Setting:
        """The setting that the device should be at."""
        return self._model.top if self.progress.paused else self._profiler.setting

    def tick(self, now: float, watts: float | None) -> None:
        """Take a power reading, and rise to the top setting if the deadline needs it or a probe has hung."""
        if self.progress.paused:
            return
        if watts is not None:
            self._profiler.add_reading(now, watts)
        if self.setting == self._model.top:
            return
        probing = self.state is State.PROBING
        out_of_time = self._guard.spare_seconds(now, self.setting) < 0
        if out_of_time or (probing and now - self._segment_began[0] > self._patience_seconds()):
            self._profiler.interrupt(raised_at=now)
            self._end_segments(blame_probe=probing)
            self._enter(now, State.GUARDED if out_of_time else State.UNPLANNED)

    def report(self, now: float, done: int, total: int | None) -> None:
        """Take a progress report, and choose the setting of the next interval."""
        self.resume(now)
        self._end_interval(now, done)
        if total is not None and total != self.progress.batches:
            self.progress.batches = max(1, total)
            self._end_segments()
        seconds = self._window_seconds()
        if self.state is State.PROBING:
            if self._profiler.window_is_full(seconds):
                self._end_segments(blame_probe=True)
        elif self._profiler.window_is_full(seconds if self._model.top_is_due else max(seconds, PLANNED_WINDOW_SECONDS)):
            self._profiler.end_window()
        self._choose(now)

    def pause(self, now: float, done: int) -> None:
        """Other work begins. A plan goes on after it, and a probe does not."""
        if not self.progress.paused:
            self._profiler.interrupt()
            self._end_interval(now, max(done, self.progress.done))
            self._profiler.interrupt()
            self.progress.paused = True
            if self.state is State.PROBING:
                self._end_segments()

    def resume(self, now: float) -> None:
        if self.progress.paused:
            self._overhead.add(now - self.progress.reported_at, self.progress.done)
            self.progress.reported_at, self.progress.paused = now, False
            self._choose(now)

    def discard_window(self) -> None:
        self._profiler.end_window(spoilt=True)
        self._profiler.interrupt()

    def plan_again(self) -> None:
        """The policy knows more, so it is asked again at the next report."""
        if self.state is State.PLANNED:
            self.state, self._segments = State.UNPLANNED, []

    def end(self, now: float) -> None:
        """File the last window, and keep the round's overhead."""
        self._end_segments()
        self._overhead.add(now - self.progress.reported_at, self.progress.done)
        self._overhead.end(self._model.batch_seconds(self._model.top))

    def baselines(self) -> dict[Baseline, Cost]:
        """How much more the round so far would have taken at each baseline that is known."""
        costs, top = self._policy.costs(), self._model.top
        slowed = [(costs.get(one) or costs[top], *spent) for one, spent in self._profiler.slowed.items()]
        seconds = sum(batches * costs[top].seconds - took for _, took, batches in slowed)
        joules = sum(batches * costs[top].joules - took * own.joules / own.seconds for own, took, batches in slowed)
        return {"top": Cost(seconds, joules)}

    def _choose(self, now: float) -> None:
        """Pick the state and the setting of the interval that starts now."""
        self._guard.review()
        spare = self._guard.spare_seconds(now, self.setting)
        out_of_time = -math.inf < spare < (RELIEF_SECONDS if self.state is State.GUARDED else 0.0)
        done, (_, done_at_start) = self.progress.done, self._segment_began
        if out_of_time or self._model.top_is_due or not self._at_top_until <= done < self.progress.batches:
            if self._segments:
                self._end_segments(blame_probe=out_of_time and self.state is State.PROBING)
            self._enter(now, State.GUARDED if out_of_time else State.UNPLANNED)
        elif not self._segments or done - done_at_start >= (self._segments[0].batches or math.inf):
            probe_seconds = self._window_seconds() if self._profiler.steady else None
            segments = self._segments[1:] or self._ask_policy(self._guard.outlook(now), probe_seconds)
            self._enter(now, State.PLANNED if segments[0].batches else State.PROBING, segments)

    def _enter(self, now: float, state: State, segments: list[Segment] | None = None) -> None:
        """Without segments, the setting is the top one."""
        self.state, self._segments, self._segment_began = state, segments or [], (now, self.progress.done)
        self._profiler.switch(now, segments[0].setting if segments else self._model.top)

    def _end_segments(self, blame_probe: bool = False) -> None:
        """Stop following the policy. A probe that is blamed, and gave no cost, is not tried again for now."""
        if not self._profiler.end_window() and blame_probe:
            self._learnt.record.failed.add(self._profiler.setting)
        if self._segments:
            self.state, self._segments = State.UNPLANNED, []

    def _end_interval(self, now: float, done: int) -> None:
        beyond_the_count = not self.progress.batches_left
        interval = self.progress.advance(now, done)
        if beyond_the_count:
            self._overhead.add(interval.seconds, interval.done_before)
        else:
            self._profiler.add_interval(interval)

    def _window_seconds(self) -> float:
        return self._policy.window_seconds or WINDOW_SECONDS + WINDOW_LAGS * self._learnt.sensor.lag_seconds

    def _patience_seconds(self) -> float:
        windows, minibatches = PROBE_PATIENCE
        return max(windows * self._window_seconds(), minibatches * (self._model.batch_seconds(self._model.top) or 0.0))

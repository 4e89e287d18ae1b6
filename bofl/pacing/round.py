"""One paced round: it runs the policy's segments, has the profiler measure them, and lets the guard overrule them.

A round's minibatches are always in one state, which says who chose their setting:

    from               to                 when
    UNPLANNED          PROBING, PLANNED   a report comes with time to spare, and the policy names a segment
    PROBING            UNPLANNED          its window is full, it yields nothing for too long, or a pause begins
    PLANNED            UNPLANNED          its segments are done or out of date, or the top setting must be measured
    any                GUARDED            the spare time runs out
    GUARDED            UNPLANNED          enough time is spare again

Settings change at reports, so that each interval belongs to one setting. Only a rise to the top setting may come at a
tick, in mid-minibatch. In a pause and after the last step, `OtherWork` chooses the setting.
"""

import enum
import math
from collections.abc import Callable, Mapping

import numpy as np

from bofl.pacing.accounting import Baseline
from bofl.pacing.guard import REACTION_SECONDS, Guard, Outlook
from bofl.pacing.learnt import Learnt, OtherStage
from bofl.pacing.other_work import OtherWork
from bofl.pacing.overhead import Extra, Overhead
from bofl.pacing.policies.base import Policy, Segment
from bofl.pacing.profiler import Profiler
from bofl.pacing.progress import Progress
from bofl.pacing.sizes import Sizes
from bofl.pacing.space import GOVERNORS, Cost, Setting
from bofl.pacing.window import Wander

WINDOW_SECONDS = 0.6  # of a probe under a sensor with no lag: six readings
PLANNED_WINDOW_SECONDS = 2.5  # outside probes: fewer fits, and still quick to show a change
# A probe is given up after this many windows, or minibatches at the top setting if those are longer.
# The slowest settings of real boards take 15 times as long as the top.
PROBE_PATIENCE = (4, 45)
RELIEF_SECONDS = 2 * REACTION_SECONDS  # of spare time, to leave the guard without coming straight back
CHECKED_ROUND_WINDOWS = 5  # a round with room for so many measures a known setting before any new one


class State(enum.Enum):
    """Who chose the minibatches' setting."""

    UNPLANNED = "nobody: the top setting while it is measured, and a fast one in the warm-up and in a hurry"
    PROBING = "the policy, to measure it for one window"
    PLANNED = "the policy, for so many minibatches"
    GUARDED = "the guard: the top setting, since the deadline needs it"


class PacedRound:
    """Chooses the settings of one round. `ask` is `Policy.next_segments`, with any search that it needs."""

    def __init__(
        self,
        progress: Progress,
        passes: int,
        learnt: Learnt,
        policy: Policy,
        other_work: Mapping[OtherStage, OtherWork],
        ask: Callable[[Policy, Outlook, float | None], list[Segment]],
        verify: Callable[[], bool],
    ) -> None:
        self.progress, self.state, self.paused = progress, State.UNPLANNED, False
        self._learnt, self._model, self._policy, self._ask, self._verify = learnt, learnt.model, policy, ask, verify
        self._other_work, self._other = other_work, None if progress.batches else other_work["wrap-up"]
        self._overhead = Overhead(learnt.overheads, progress)
        self._sizes = Sizes(learnt.sizes, max(1.0, progress.batches / passes))
        self._profiler = Profiler(learnt, self._overhead, self._sizes, verify, policy.measured)
        self._guard = Guard(progress, self._overhead, self._sizes, learnt.model, learnt.jitter)
        self._segments: list[Segment] = []
        self._guessed = False  # it is held back only on a guess, and runs the policy's fast setting
        self._segment_began = (0.0, 0)  # time, minibatches done
        # The first round shows what lies between its passes before any time is spent.
        first_pass = progress.batches // passes + 1 if passes > 1 else 1
        self._at_top_until = 0 if self._overhead.like_rounds else first_pass
        # The work may have grown since the last round, and at a new setting that would pass for the setting's fault.
        window = max(self._window_seconds(), learnt.jitter.least_intervals * self._top_seconds())
        self._model.checked = progress.batches * self._top_seconds() < CHECKED_ROUND_WINDOWS * window
        if self._other:
            self._begin_other_work(progress.reported_at)
        else:
            self._choose(progress.reported_at)

    @property
    def setting(self) -> Setting:
        """The setting that the device should be at."""
        return (self._other or self._profiler).setting

    @property
    def hurried(self) -> bool:
        """Whether the round has no time to spare."""
        return self.progress.hurry or self.state is State.GUARDED or bool(self._other and self._other.hurried)

    def add_reading(self, now: float, watts: float) -> None:
        if self._other:
            self._other.add_reading(now, watts)
            self._profiler.last_reading = (now, watts)
        else:
            self._profiler.add_reading(now, watts)

    def tick(self, now: float) -> None:
        """Rise to the top setting if the deadline needs it or a probe has hung."""
        if self._other:
            self._other.tick(now)
        elif self.setting != self._model.top:
            probing = self.state is State.PROBING
            unguarded = self._guessed and self._guard.only_guesses(now)
            out_of_time = self._guard.spare_seconds(now, self.setting) < 0 and not unguarded
            if out_of_time or (probing and now - self._segment_began[0] > self._patience_seconds()):
                self._profiler.interrupt(raised_at=now)
                self._end_segments(blame_probe=probing)
                self._enter(now, State.GUARDED if out_of_time else State.UNPLANNED)

    def report(self, now: float, done: int, total: int | None) -> None:
        """Take a progress report, and choose the setting of the next interval."""
        self.resume(now)
        if self._other:  # what seemed to be the wrap-up was more minibatches
            self._other.spoil()
            self._other.end(self.progress.reported_at, self._verify)
            self._other = None
            self._profiler.interrupt()
        had_left = self.progress.batches_left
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
        if had_left and done == self.progress.batches:
            self._begin_other_work(now)

    def pause(self, now: float, done: int) -> None:
        """Other work begins. A plan goes on after it, and a probe does not."""
        if done > self.progress.done or not self._other:
            self._profiler.interrupt()
            if self._other:
                self.report(now, done, None)
            else:
                self._end_interval(now, max(done, self.progress.done))
            if self.progress.done <= self.progress.batches:
                self._begin_other_work(now)
        self.paused = True

    def resume(self, now: float) -> None:
        """Minibatches go on after a pause, unless none is left."""
        if self.paused and self.progress.batches_left:
            self._end_other_work(now)
            self._choose(now)
        self.paused = False

    def discard_window(self) -> None:
        self._profiler.end_window(spoilt=True)
        self._profiler.interrupt()
        if self._other:
            self._other.spoil()

    def plan_again(self) -> None:
        """The policy knows more, so it is asked again at the next report."""
        if self.state is State.PLANNED:
            self.state, self._segments = State.UNPLANNED, []

    def end(self, now: float) -> None:
        """File the last measurement, and keep the round's overhead."""
        self._end_segments()
        if self._other and self.progress.batches_left:  # the loop broke off, so this was not its usual validation
            self._other.spoil()
        self._end_other_work(now)
        self._overhead.end(self._top_seconds())

    def learn_sizes(self) -> None:
        """Keep the ended round's sizes. That can put the costs in doubt, so it comes after `baselines`."""
        if change := self._sizes.end(self._learnt.jitter.variance):
            self._model.doubt(change)
            self._learnt.wander = Wander()

    def baselines(self, now: float) -> dict[Baseline, Cost]:
        """How much more the round so far would have taken at each baseline that is known."""
        works = [(self._profiler.usage(), training := self._policy.costs())]
        for work in self._other_work.values():
            costs, top = work.policy.costs(), self._model.top
            if GOVERNORS in training and top in costs:  # until it shows its own, its governors are like the training's
                like = np.multiply(costs[top], training[GOVERNORS]) / training[top]
                costs.setdefault(GOVERNORS, Cost(*like.tolist()))
            works.append((work.usage_until(now), costs))
        settings: dict[Baseline, Setting] = {"top": self._model.top, "governors": GOVERNORS}
        found = {}
        for name, setting in settings.items():
            parts = [more for usage, costs in works if (more := usage.more_at(setting, costs))]
            if len(parts) == len(works) and (name == "top" or any(setting in costs for _, costs in works)):
                found[name] = Cost(*map(sum, zip(*parts, strict=True)))
        return found

    def _begin_other_work(self, now: float) -> None:
        if self.state is State.PROBING:
            self._end_segments()
        self._profiler.end_window()
        self._profiler.interrupt()
        progress, guard = self.progress, self._guard
        work = self._other = self._other_work["validation" if progress.batches_left else "wrap-up"]
        due_at, slowdown = progress.due_at, math.inf
        if progress.batches_left and not progress.hurry:
            guard.review()
            slowdown = guard.outlook(now).slowdown if guard.spare_seconds(now) > 0 else 1.0
            guard.review(after_seconds=work.top_seconds)
            due_at -= guard.needed_seconds
        work.begin(now, due_at, slowdown, self._profiler.last_reading, self._learnt.sensor)

    def _end_other_work(self, now: float) -> None:
        extra = self._other.end(now, self._verify) if self._other else Extra.fixed(now - self.progress.reported_at)
        if self.progress.batches:
            self._overhead.add(extra, self.progress.done)
        self.progress.reported_at, self._other = now, None

    def _choose(self, now: float) -> None:
        """Pick the state and the setting of the interval that starts now."""
        progress, model = self.progress, self._model
        self._guard.review()
        spare = math.inf if progress.hurry else self._guard.spare_seconds(now, self.setting)
        out_of_time = -math.inf < spare < (RELIEF_SECONDS if self.state is State.GUARDED else 0.0)
        done, (_, done_at_start) = progress.done, self._segment_began
        held_back = out_of_time or done < self._at_top_until
        # A first round that is held back only on a guess need not cost more than the governors.
        was_guessed = self._guessed
        self._guessed = held_back and self._guard.only_guesses(now) and self._policy.fast_setting() != model.top
        if self._guessed and not was_guessed:
            self._end_segments()
        hurry = progress.hurry or self._guessed
        if (held_back and not hurry) or model.top_is_due or not progress.batches_left:
            if self._segments:
                self._end_segments(blame_probe=out_of_time and self.state is State.PROBING)
            self._enter(now, State.GUARDED if out_of_time else State.UNPLANNED)
        elif not self._segments or done - done_at_start >= (self._segments[0].batches or math.inf):
            segments = self._segments[1:] or self._next_segments(now, hurry)
            if segments[0].setting not in model.windows and not model.checked:
                segments = [Segment.probe(model.top)]
            self._enter(now, State.PLANNED if segments[0].batches else State.PROBING, segments)

    def _next_segments(self, now: float, hurry: bool) -> list[Segment]:
        if hurry:
            setting = self._policy.fast_setting()
            return [Segment.probe(setting) if self._profiler.steady else Segment(self._policy.fast_setting(False), 1)]
        probe_seconds = self._window_seconds() if self._profiler.steady else None
        return self._ask(self._policy, self._guard.outlook(now), probe_seconds)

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
        interval = self.progress.advance(now, done, self._sizes.between(self.progress.done, done))
        if beyond_the_count:
            self._overhead.add(Extra.fixed(interval.seconds), interval.done_before)
        else:
            self._profiler.add_interval(interval)

    def _top_seconds(self) -> float:
        return self._model.batch_seconds(self._model.top) or 0.0

    def _window_seconds(self) -> float:
        """A policy's own length holds, unless a slow meter could not fill it."""
        sensor, chosen = self._learnt.sensor, self._policy.window_seconds
        needed = WINDOW_SECONDS + sensor.settling_seconds
        return max(chosen or 0.0, needed if sensor.meter.averages or not chosen else 0.0)

    def _patience_seconds(self) -> float:
        windows, minibatches = PROBE_PATIENCE
        return max(windows * self._window_seconds(), minibatches * self._top_seconds())

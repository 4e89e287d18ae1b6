"""The deadline guard: how much time would be spare if everything left were run at the top setting.

While that is positive, any setting is safe until the next tick, however slow it turns out to be.
When it reaches zero, only the top setting can still meet the deadline.
"""

import math
from typing import NamedTuple

from bofl.pacing.cost_model import CostModel
from bofl.pacing.overhead import Forecast, Overhead
from bofl.pacing.progress import Progress
from bofl.pacing.sizes import Sizes
from bofl.pacing.space import Setting
from bofl.pacing.window import Jitter

# One 0.1 s tick, a clock switch (under 15 ms on an Orin Nano), and as much again for a tick that comes late.
REACTION_SECONDS = 0.25
LEAST_MARGIN_SECONDS = 0.02
JITTER_DEVIATIONS = 4.0  # of the time that the rest would take: one paced round in 30,000 is beyond it
STALL_MARGIN_DEVIATIONS = 2.0  # on top of one whole stall
ROOM = 1.1  # the least time, over what the minibatches need, in which a first round tries the governors
# A plan keeps the margin of this last share of the minibatches. The rest of the margin is spare again by then.
PLANNED_MARGIN_SHARE = 0.25


class Outlook(NamedTuple):
    """The rest of the round, as a policy sees it."""

    batches: int
    slowdown: float  # how many times as long as at the top setting the minibatches may take, on average
    spare_seconds: float  # what can be lost right now


class Guard:
    """Keeps one round's deadline: it knows how long the rest needs, and so how much time can be spent."""

    def __init__(self, progress: Progress, overhead: Overhead, sizes: Sizes, model: CostModel, jitter: Jitter) -> None:
        self._progress, self._overhead, self._sizes, self._model, self._jitter = (
            progress,
            overhead,
            sizes,
            model,
            jitter,
        )
        self._top_seconds = self._step_seconds = 0.0  # of an average minibatch, and of all that are left
        self._forecast, self._next_size = Forecast(0.0, 0.0, 0.0, 0.0, 0.0), 1.0
        self.needed_seconds = math.inf  # for the rest of the round, with its margin; infinite until the top is measured

    def review(self, after_seconds: float = 0.0) -> None:
        """Work out what the rest of the round needs, after a pause of so many seconds. Call it after each report."""
        progress, self._top_seconds = self._progress, self._model.batch_seconds(self._model.top) or 0.0
        if not self._top_seconds:
            return
        forecast = self._forecast = self._overhead.forecast(self._top_seconds, after_seconds)
        done, left = progress.done, progress.batches_left
        self._next_size = self._sizes.between(done, done + 1)
        size = self._sizes.between(done, done + left)
        self._step_seconds = max(size * self._top_seconds, left * forecast.batch_seconds)
        margin = max(self._margin_seconds(left), forecast.worst_seconds - forecast.usual_seconds)
        self.needed_seconds = self._step_seconds + forecast.usual_seconds + margin

    def spare_seconds(self, now: float, setting: Setting | None = None) -> float:
        """The time that can still be lost at `setting`, or at any setting. Minus infinity until the top is measured."""
        credit, lost_share = 0.0, 1.0
        if batch_seconds := None if setting is None else self._model.trusted_seconds(setting):
            # Work since the last report counts, but less and less of it once the next report is overdue.
            unreported = (now - self._progress.reported_at) / batch_seconds
            expected = self._progress.stride * self._next_size
            credit = max(0.0, min(unreported, 2 * expected - unreported)) * self._top_seconds
            # Until the guard can react, a known setting loses only what it lacks of top speed.
            lost_share = max(0.0, 1 - self._top_seconds / batch_seconds)
        return self._progress.due_at - now - self.needed_seconds + credit - REACTION_SECONDS * lost_share

    def only_guesses(self, now: float) -> bool:
        """Whether the minibatches come in good time and fit with room to spare, so the rest is held on a guess."""
        progress, has_room = self._progress, self._progress.due_at - now > ROOM * self._step_seconds > 0
        overdue = now - progress.reported_at > 2 * progress.stride * self._top_seconds + REACTION_SECONDS
        return has_room and not overdue and not self._overhead.seen_to_the_end

    def outlook(self, now: float) -> Outlook:
        """What a policy may plan with: an even share of the spare time. Ask only while there is some."""
        left, work = self._progress.batches_left, self._step_seconds + self._forecast.work_seconds
        margin = self._margin_seconds(max(1.0, PLANNED_MARGIN_SHARE * left))
        seconds = max(work, self._progress.due_at - now - self._forecast.wait_seconds - margin)
        seconds -= REACTION_SECONDS * (1 - work / seconds)
        return Outlook(left, seconds / work, self.spare_seconds(now))

    def _margin_seconds(self, batches: float) -> float:
        # Each minibatch varies on its own, and the error in the measured mean is common to them all.
        known, overhead = self._model.seconds, self._overhead
        error = known.at[self._model.top].variance + known.drift.variance
        batch_seconds = self._step_seconds / max(1, self._progress.batches_left)
        jitter = batch_seconds * math.sqrt(self._jitter.variance * batches + error * batches**2)
        stalls = overhead.stall_seconds + STALL_MARGIN_DEVIATIONS * math.sqrt(overhead.stall_variance * batches)
        return LEAST_MARGIN_SECONDS + max(JITTER_DEVIATIONS * jitter, stalls * bool(batches))

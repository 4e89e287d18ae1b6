"""The guard: how much time is spare if everything left were run at top clocks.

While that is positive, any setting is safe until the next tick, however slow it turns out to be.
When it reaches zero, only top clocks can still meet the deadline.
"""

from __future__ import annotations

import math
import statistics
from collections import deque
from typing import NamedTuple

from bofl.pacing.estimates import Estimates
from bofl.pacing.extras import Extras
from bofl.pacing.window import Jitter

# One 0.1 s tick, a clock switch (under 15 ms on an Orin Nano), and as much again for a tick that comes late.
REACTION_SECONDS = 0.25
LEAST_MARGIN_SECONDS = 0.02
JITTER_DEVIATIONS = 4.0  # of the time that the rest would take: one paced round in 30,000 is beyond it
STALL_MARGIN_DEVIATIONS = 2.0  # on top of one whole stall
RECENT_INTERVALS = 7  # their median ignores three stalls and follows a slowdown within four reports
# A plan keeps the margin of this last share of the minibatches. The rest of the margin is spare again by then.
PLANNED_MARGIN_SHARE = 0.25


class Outlook(NamedTuple):
    """The rest of the round, as a policy sees it."""

    batches: int
    slowdown: float  # how many times as long as at top clocks the minibatches may take, on average
    spare_seconds: float  # what can be lost right now


class Guard:
    def __init__(self, estimates: Estimates, jitter: Jitter) -> None:
        self.extras, self._estimates, self._jitter = Extras(), estimates, jitter
        self.begin(0.0, 1, 0.0)

    def begin(self, now: float, batches: int, seconds: float) -> None:
        self._due_at, self._round_seconds = now + seconds, seconds
        self._recent = deque([1.0] * RECENT_INTERVALS, maxlen=RECENT_INTERVALS)
        self.extras.begin(batches)
        self.review(0)

    def note_pace(self, times_expected: float) -> None:
        self._recent.append(times_expected)

    def review(self, done: int) -> None:
        """Work out what the rest needs, after each report."""
        self._batches_left = max(0, self.extras.batches - done)
        self._top_seconds = self._estimates.batch_seconds(self._estimates.top) or 0.0
        if not self._top_seconds:
            self._needed_seconds = math.inf
            return
        ahead = self.extras.ahead(done, self._top_seconds, self._round_seconds)
        self._work_seconds = self._batches_left * max(self._top_seconds, ahead.batch_seconds)
        self._extra_seconds = ahead.usual_extra_seconds
        unusual_seconds = ahead.worst_extra_seconds - ahead.usual_extra_seconds
        slowed = max(self._work_seconds, self._batches_left * self._top_seconds * statistics.median(self._recent))
        margin = max(self._margin_seconds(self._batches_left), unusual_seconds)
        self._needed_seconds = slowed + self._extra_seconds + margin

    def spare_seconds(self, now: float, batch_seconds: float | None, unreported_batches: float = 0.0) -> float:
        """`batch_seconds` is the present setting's, if known, and `unreported_batches` its work since the report."""
        # Until the guard can react, a known setting loses only what it lacks of top speed.
        lost_share = max(0.0, 1 - self._top_seconds / batch_seconds) if batch_seconds else 1.0
        credit = unreported_batches * self._top_seconds
        return self._due_at - now - self._needed_seconds + credit - REACTION_SECONDS * lost_share

    def outlook(self, now: float) -> Outlook:
        margin = self._margin_seconds(max(1.0, PLANNED_MARGIN_SHARE * self._batches_left))
        seconds = self._due_at - now - self._extra_seconds - margin
        seconds -= REACTION_SECONDS * max(0.0, 1 - self._work_seconds / seconds)
        return Outlook(self._batches_left, seconds / self._work_seconds, self.spare_seconds(now, None))

    def _margin_seconds(self, batches: float) -> float:
        # Each minibatch varies on its own, and the error in the measured mean is common to them all.
        known = self._estimates.seconds
        error = known.at[self._estimates.top].variance + known.drift.variance
        jitter = self._top_seconds * math.sqrt(self._jitter.variance * batches + error * batches**2)
        stalls = self.extras.stall_seconds + STALL_MARGIN_DEVIATIONS * math.sqrt(self.extras.stall_variance * batches)
        return LEAST_MARGIN_SECONDS + max(JITTER_DEVIATIONS * jitter, stalls)

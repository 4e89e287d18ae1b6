"""The guard: how much time is spare if everything left were run at top clocks.

While that is positive, any setting is safe until the next tick, however slow it turns out to be.
When it reaches zero, only top clocks can still meet the deadline.
"""

from __future__ import annotations

import math
import statistics
from collections import deque

from bofl.pacing.extras import Extras

# One 0.1 s tick, a clock switch (under 15 ms on an Orin Nano), and as much again for a tick that comes late.
REACTION_SECONDS = 0.25
DEVIATIONS = 3.0  # the margin, in standard deviations of the time that the rest would take
FIRST_SPREAD = 0.05  # assumed for one minibatch, and worth one observation
SPREAD_MEMORY = 200  # observations
LARGEST_JUMP = math.log(4)  # beyond this it is not jitter but other work, which Extras reserves for
DRIFT_INTERVALS = 7  # their median ignores three stalls and follows heat within four reports


class Guard:
    def __init__(self) -> None:
        self.extras = Extras()
        self._top_seconds: float | None = None
        self._top_batches = 0
        self._variance, self._variance_count = FIRST_SPREAD**2, 1
        self.begin(0.0, 1, 0.0)

    def begin(self, now: float, batches: int, seconds: float) -> None:
        self._deadline, self._round_seconds = now + seconds, seconds
        self._slowdowns = deque([1.0] * DRIFT_INTERVALS, maxlen=DRIFT_INTERVALS)
        self._previous: tuple[float, int] | None = None
        self.extras.begin(batches)

    def learn_top(self, seconds: float, batches: int) -> None:
        """A minibatch takes `seconds` at top clocks, as the mean of `batches`."""
        self._top_seconds, self._top_batches = seconds, batches

    def learn_interval(self, seconds: float, batches: int, expected_seconds: float | None) -> None:
        """`batches` ran at one setting, undisturbed."""
        if expected_seconds is not None:
            self._slowdowns.append(seconds / expected_seconds)
        # Neighbouring intervals are compared, so the spread needs no model and is blind to slow drift.
        if self._previous is not None:
            seconds_before, batches_before = self._previous
            jump = min(abs(math.log(seconds / batches * batches_before / seconds_before)), LARGEST_JUMP)
            self._variance_count = min(self._variance_count + 1, SPREAD_MEMORY)
            self._variance += (jump**2 / (1 / batches + 1 / batches_before) - self._variance) / self._variance_count
        self._previous = (seconds, batches)

    def clocks_changed(self) -> None:
        self._previous = None

    def spare_seconds(self, now: float, done: int, unreported_batches: float = 0.0) -> float:
        """`unreported_batches` is the work that known settings should have done since the last report."""
        if self._top_seconds is None:
            return -math.inf
        left = max(0, self.extras.batches - done)
        drift = max(1.0, statistics.median(self._slowdowns))
        extra_now, extra_later = self.extras.ahead(done, self._top_seconds, self._round_seconds)
        # No more than the present step is taken on trust: if it is overdue, it has stalled.
        credit = min(unreported_batches * self._top_seconds, self._top_seconds + extra_now)
        # Each minibatch varies on its own, and the error in the measured mean is common to them all.
        deviation = self._top_seconds * math.sqrt(self._variance * (left + left**2 / self._top_batches))
        needed = left * self._top_seconds * drift + extra_now + extra_later - credit + DEVIATIONS * deviation
        return self._deadline - now - needed - REACTION_SECONDS

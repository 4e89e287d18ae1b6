"""A window is one measurement: a stretch of steady minibatches at one setting.

Time comes from whole intervals between progress reports, less the stalls among them, and power from the
readings. The two need not cover the same moments: energy is their product.
"""

import math
from dataclasses import dataclass, field

from bofl.pacing.cost_model import Estimate
from bofl.pacing.progress import Interval

LEAST_INTERVALS = 2  # a stall cannot be told from a slow setting in one
FIRST_JITTER = 0.03  # assumed spread of a minibatch's time, worth one interval
JITTER_MEMORY = 300  # intervals
FEW_INTERVALS = 20  # until so many are seen, only a doubling counts as a stall
LEAST_ERROR = 0.0015  # of any window's time or power: neighbouring minibatches and readings are never independent
OVERDUE = (1.5, 0.1)  # a report is, after so many times the last interval and one tick's seconds
STALL_DEVIATIONS, LEAST_STALL = 5.0, 0.2  # above the lower quartile, as logarithms


@dataclass
class Window:
    """The intervals and the power readings that one measurement has gathered so far."""

    changed_at: float  # when the load last changed, which may be before this window; infinite while it is not steady
    readings: list[tuple[float, float]] = field(default_factory=list)  # seconds since then, and watts
    intervals: list[Interval] = field(default_factory=list)
    seconds: float = 0.0
    reported_readings: int = 0  # those that had come by the last report

    def add_reading(self, now: float, watts: float) -> None:
        if now > self.changed_at:
            self.readings.append((now - self.changed_at, watts))

    def add_interval(self, interval: Interval) -> None:
        self.intervals.append(interval)
        self.seconds += interval.seconds
        self.reported_readings = len(self.readings)

    def readings_under_load(self) -> list[tuple[float, float]]:
        """The readings, less those after the last report if the next is overdue: the minibatches may have stopped."""
        reported = self.readings[: self.reported_readings]
        silence = self.readings[-1][0] - reported[-1][0] if reported else 0.0
        times, seconds = OVERDUE
        return reported if silence > times * self.intervals[-1].seconds + seconds else self.readings


@dataclass
class Jitter:
    """The spread of a minibatch's time, stalls aside, pooled over windows."""

    variance: float = FIRST_JITTER**2
    intervals: int = 1

    def log_seconds(self, window: Window) -> Estimate | None:
        """The time of a minibatch in this window, which must have two intervals or more."""
        paces = sorted((math.log(one.seconds / one.batches), one.batches, one.seconds) for one in window.intervals)
        usual, batches, _ = paces[len(paces) // 4]
        least = LEAST_STALL if self.intervals > FEW_INTERVALS else math.log(2)
        limit = usual + max(least, STALL_DEVIATIONS * math.sqrt(self.variance / batches))
        kept = [pace for pace in paces if pace[0] <= limit]
        if len(kept) < LEAST_INTERVALS and self.intervals <= FEW_INTERVALS:
            return None
        batches = sum(count for _, count, _ in kept)
        mean = math.log(sum(seconds for _, _, seconds in kept) / batches)
        self.intervals = min(self.intervals + len(kept) - 1, max(JITTER_MEMORY, len(kept)))
        scatter = sum(count * (pace - mean) ** 2 for pace, count, _ in kept)
        self.variance += (scatter - (len(kept) - 1) * self.variance) / self.intervals
        return Estimate(mean, self.variance / batches + LEAST_ERROR**2)

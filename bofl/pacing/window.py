"""A window is one measurement: a stretch of minibatches at one setting.

Most of its intervals keep one pace, give or take the jitter, and those say how fast the setting is. The others are
stalls, such as a wait for the loader or a far longer minibatch. They come at every setting alike, so to count them in
would only add noise. Time comes from whole intervals and power from the readings: energy is their product.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field

from bofl.pacing.cost_model import Estimate
from bofl.pacing.progress import Interval
from bofl.pacing.sensor import Reading
from bofl.pacing.space import Setting

LEAST_INTERVALS, MOST_INTERVALS = 2, 10  # that a window must have. A stall cannot be told from a slow setting in one.
FIRST_JITTER = 0.03  # assumed spread of a minibatch's time, worth one interval
JITTER_MEMORY = 300  # intervals
FEW_INTERVALS = 20  # the most that a stored jitter is worth
LEAST_ERROR = 0.0015  # of any window's time or power: neighbouring minibatches and readings are never independent
OVERDUE = (1.5, 0.1)  # a report is, after so many times the last interval and one tick's seconds
STALL_DEVIATIONS, LEAST_STALL = 5.0, 0.2  # off the usual pace, as logarithms
# The spread is judged by this quantile of the gaps between neighbours, so that it is not the stalls' as long as over
# 40% of pairs have none. Of a normal variable, that quantile is so many deviations.
GAP_QUANTILE, GAP_DEVIATIONS = 0.4, 0.741
NEIGHBOURS = 3  # on each side, so that a stall at every third minibatch leaves enough pairs
WINDOWS_COMPARED, MEDIAN_SQUARE = 25, 0.455  # a median ignores a lasting change. That of a squared normal is so much.
RARE = 0.001  # the chance that is allowed for a window of nothing but stalls, and assumed for a far shorter minibatch


@dataclass
class Window:
    """The intervals and the power readings that one measurement has gathered so far."""

    changed_at: float  # when the load last changed, which may be before this window; infinite while it is not steady
    readings: list[Reading] = field(default_factory=list)  # timed from then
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

    def readings_under_load(self, batch_seconds: float) -> list[Reading]:
        """The readings, less those after the last report if the next is overdue: the minibatches may have stopped."""
        reported = self.readings[: self.reported_readings]
        silence = self.readings[-1][0] - reported[-1][0] if reported else 0.0
        times, seconds = OVERDUE
        return reported if silence > times * self.intervals[-1].size * batch_seconds + seconds else self.readings


class Jitter:
    """How a task's minibatches vary, pooled over windows: the spread of the usual ones, and how many stall."""

    def __init__(self) -> None:
        self.variance, self.intervals = FIRST_JITTER**2, 1  # of one minibatch's time, as a share of it
        self.stall_share, self._counted = 0.0, 0
        # Until there are real ones, only a doubling counts as a stall.
        self._gaps = deque([GAP_DEVIATIONS * math.log(2) / STALL_DEVIATIONS] * 2, maxlen=JITTER_MEMORY)

    @property
    def least_intervals(self) -> int:
        """How many a window needs, so that some of them are sure to keep the usual pace."""
        share = min(max(self.stall_share, RARE), 0.5)
        return min(max(LEAST_INTERVALS, math.ceil(math.log(RARE) / math.log(share))), MOST_INTERVALS)

    def usual(self, intervals: list[Interval], known_seconds: float | None) -> list[Interval]:
        """The intervals that are no stalls. A window that is too short to tell goes by `known_seconds` a minibatch."""
        paces = [(math.log(one.seconds / one.size), one.batches) for one in intervals]
        for place, (pace, count) in enumerate(paces):
            neighbours = paces[max(0, place - NEIGHBOURS) : place]
            self._gaps.extend(abs(pace - other) / math.sqrt(0.5 / count + 0.5 / more) for other, more in neighbours)
        spread = sorted(self._gaps)[int(GAP_QUANTILE * len(self._gaps))] / GAP_DEVIATIONS
        reach = max(LEAST_STALL, STALL_DEVIATIONS * spread / math.sqrt(min(count for _, count in paces)))
        share = min(max(self.stall_share, math.sqrt(RARE)), 0.5)

        def likelihood(usual: float) -> float:
            gaps = [pace - usual for pace, _ in paces]
            return sum(math.log(share if gap > reach else RARE if gap < -reach else 1 - share) for gap in gaps)

        ranked = sorted(pace for pace, _ in paces)
        usual = max((ranked[len(ranked) // 2], ranked[len(ranked) // 4], ranked[0]), key=likelihood)
        if known_seconds and len(intervals) < self.least_intervals:
            usual = math.log(known_seconds)
        kept = [one for one, (pace, _) in zip(intervals, paces, strict=True) if abs(pace - usual) <= reach]
        if len(intervals) >= LEAST_INTERVALS:
            stalls = sum(pace - usual > reach for pace, _ in paces)
            self._counted = min(self._counted + len(intervals), max(JITTER_MEMORY, len(intervals)))
            self.stall_share += (stalls - len(intervals) * self.stall_share) / self._counted
        return kept

    def log_seconds(self, intervals: list[Interval]) -> Estimate:
        """The time of a minibatch, from intervals at one setting."""
        batches = sum(one.batches for one in intervals)
        mean = sum(one.seconds for one in intervals) / sum(one.size for one in intervals)
        self.add(sum(one.batches * (one.seconds / one.size / mean - 1) ** 2 for one in intervals), len(intervals) - 1)
        # The logarithm of a noisy mean is too low by half its variance, which many short windows would not average out.
        return Estimate(math.log(mean) + self.variance / batches / 2, self.variance / batches + LEAST_ERROR**2)

    def add(self, squares: float, count: int) -> None:
        """Take the sum of so many squared deviations."""
        self.intervals = min(self.intervals + count, max(JITTER_MEMORY, count))
        self.variance += (squares - count * self.variance) / self.intervals


class Wander:
    """How much more the windows of one setting differ than their jitter explains.

    Lengths that drift up and down in no fixed place do that, as when data is sorted within shuffled groups. Each window
    then says less than it seems to, and two that differ do not contradict each other.
    """

    def __init__(self) -> None:
        self._last: dict[Setting, Estimate] = {}
        self._excesses = deque([0.0], maxlen=WINDOWS_COMPARED)

    def widened(self, setting: Setting, seen: Estimate) -> Estimate:
        """Take a window's time, and return it with its true variance."""
        if last := self._last.get(setting):
            # Less twice the jitter's part, so that chance alone seldom leaves anything.
            self._excesses.append((seen.mean - last.mean) ** 2 / 2 / MEDIAN_SQUARE - seen.variance - last.variance)
        self._last[setting] = seen
        return Estimate(seen.mean, seen.variance + max(0.0, statistics.median_low(self._excesses)))

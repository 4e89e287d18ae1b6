"""Sources of power readings: what every `Meter` offers, energy counters, and sums of meters.

A meter keeps nothing of who has read it. Whoever follows it takes a `reader` of their own, so that the agent's sampler
and its telemetry each see every new value once.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bofl_sysfs.files import BoardError, Files, read_number

COVERAGES = ("wall", "board", "package", "card")  # from the most of a machine to the least
SHORTEST_COUNT_SECONDS = 0.05  # RAPL's steps bear no time, so a shorter interval is mostly error
STOPPED_SECONDS = 2.0  # twenty of the slowest counter's steps: one that stands still for so long is not counting
MOST_WATTS = 2000.0  # of one processor or card: a count that rises faster has been set anew, or misread
COUNT_SLACK_SECONDS = 0.5  # by which a busy machine may be late in timing a count


class Reading(NamedTuple):
    """One new value of a meter."""

    watts: float
    at: float  # by `time.monotonic`
    seconds: float = 0.0  # a counter's: `watts` is the mean over so long before `at`


# Gives the next new reading, or None if there is none yet. Raises BoardError while the meter fails.
Reader = Callable[[], Reading | None]


class Meter(ABC):
    """A source of power readings. A subclass gives `name` and `watts`, and whichever of the rest differ."""

    name: str
    covers: str = "board"  # one of COVERAGES, or several joined by "+"
    period_seconds: float = 0.0  # between new values; 0 if each reading is new
    counts: bool = False  # it is an energy counter, so a reading is the mean power since the one before
    missed_watts: float = 0.0  # the allowance for the base power that it does not see

    @abstractmethod
    def watts(self) -> float:
        """The present power, for which it may wait. Raises BoardError if there is no reading."""

    def check(self) -> None:
        """Raise BoardError unless the meter works. It is asked before each round, so it should be quick."""
        self._read()

    def reader(self) -> Reader:
        """A stream of new readings, for one thread."""
        return self._read

    def _read(self) -> Reading:
        began = time.monotonic()
        return Reading(plausible(self.name, self.watts()), (began + time.monotonic()) / 2)


@dataclass
class FileMeter(Meter):
    """Power from one file that holds it, or as the product of two that hold a voltage and a current."""

    files: Files
    name: str
    paths: list[str]
    watts_per_unit: float  # 1e-3 for milliwatts; 1e-6 for microwatts, or for millivolts times milliamps

    def watts(self) -> float:
        return math.prod(read_number(self.files, path) for path in self.paths) * self.watts_per_unit


@dataclass
class UnusableMeter(Meter):
    """Stands for a meter that was found or chosen but cannot be used, so that the owner is told why."""

    name: str
    cause: str

    def watts(self) -> float:
        raise BoardError(self.cause)


class Standstill:
    """Tells, without a wait, a counter that can be read but never moves, as in many virtual machines."""

    def __init__(self) -> None:
        self._counts: Sequence[float] = ()
        self._since = 0.0

    def check(self, name: str, counts: Sequence[float]) -> None:
        """Raise BoardError if the counts are those of a check some time ago."""
        if counts != self._counts:
            self._counts, self._since = counts, time.monotonic()
        elif time.monotonic() - self._since >= STOPPED_SECONDS:
            raise BoardError(f"the {name} does not count")


class Counter(Meter):
    """A meter that counts energy. A subclass gives `name` and `joules`."""

    counts = True

    @abstractmethod
    def joules(self) -> float:
        """The count. Raises BoardError if it cannot be read."""

    def watts(self) -> float:
        return next_reading(self.reader()).watts

    def check(self) -> None:
        self._standstill.check(self.name, [self.joules()])

    @cached_property
    def _standstill(self) -> Standstill:
        return Standstill()

    def reader(self) -> Reader:
        return CountReader(self.name, lambda: [self.joules()], [None])


class CountReader:
    """Turns counts of energy into the mean power of their sum. A failed read loses nothing, since they count on.

    Args:
        ranges: for each count, the joules at which it returns to 0, if that is known.
        longest_seconds: between two readings. After a longer time a count may have gone all the way round.
    """

    def __init__(
        self,
        name: str,
        read_joules: Callable[[], Sequence[float]],
        ranges: Sequence[float | None],
        longest_seconds: float = math.inf,
    ) -> None:
        self._name, self._read_joules, self._ranges, self._longest_seconds = name, read_joules, ranges, longest_seconds
        self._counts: Sequence[float] = ()
        self._read_at, self._stopped = 0.0, False

    def __call__(self) -> Reading | None:
        before, counts, now = self._counts, self._read_joules(), time.monotonic()
        seconds = now - self._read_at
        if counts == before:
            self._stopped = seconds >= STOPPED_SECONDS
            if self._stopped:
                raise BoardError(f"the {self._name} does not count")
            return None
        if before and seconds < SHORTEST_COUNT_SECONDS:
            return None
        starts_afresh = not before or self._stopped or seconds > self._longest_seconds
        self._counts, self._read_at, self._stopped = counts, now, False
        if starts_afresh:
            return None
        steps = zip(before, counts, self._ranges, strict=True)
        gains = [new - old + (span if span and new < old else 0) for old, new, span in steps]
        if not all(0 <= gain < MOST_WATTS * (seconds + COUNT_SLACK_SECONDS) for gain in gains):
            raise BoardError(f"the {self._name}'s count jumped, so the energy of the last {seconds:.1f} s is unknown")
        return Reading(plausible(self._name, sum(gains) / seconds), now, seconds)


class MeterSum(Meter):
    """Meters of separate parts as one, such as a processor's and a card's. It fails when any of them does."""

    def __init__(self, parts: Sequence[Meter]) -> None:
        self.parts = parts
        self.name = " + ".join(dict.fromkeys(part.name for part in parts))
        covered = {one for part in parts for one in part.covers.split("+")}
        self.covers = "+".join(one for one in COVERAGES if one in covered)
        self.period_seconds = max(part.period_seconds for part in parts)
        self.counts = all(part.counts for part in parts)
        widest = self.covers.partition("+")[0]  # the allowance of a card alone is for the host, which is seen here
        self.missed_watts = max(part.missed_watts for part in parts if widest in part.covers)

    def watts(self) -> float:
        return next_reading(self.reader()).watts

    def check(self) -> None:
        for part in self.parts:
            part.check()

    def reader(self) -> Reader:
        """A reading is new once every part has had one."""
        readers = [part.reader() for part in self.parts]
        pending: list[Reading | None] = [None] * len(readers)
        summed: list[Reading] = []  # the parts of the last reading

        def read() -> Reading | None:
            failure = None
            for index, reader in enumerate(readers):
                try:
                    pending[index] = joined(pending[index], reader())
                except BoardError as error:
                    failure = error
            if failure:
                raise failure
            if len(parts := [one for one in pending if one]) < len(pending):
                return None
            pending[:] = [None] * len(pending)
            watts, at = sum(one.watts for one in parts), max(one.at for one in parts)
            # Counters step at different moments, so while none has lost time, the sum reaches back to its last reading.
            unbroken = summed and all(map(_follows, summed, parts))
            seconds = at - max(one.at for one in summed) if unbroken else min(one.seconds for one in parts)
            summed[:] = parts
            return Reading(watts, at, seconds)

        return read


def _follows(earlier: Reading, later: Reading) -> bool:
    """Whether both are a counter's, with no time missing between them."""
    return bool(earlier.seconds) and abs(later.at - later.seconds - earlier.at) < 1e-3


def joined(earlier: Reading | None, later: Reading | None) -> Reading | None:
    """One reading for two in a row: the mean of a counter's, if no time is missing between them, or else the later."""
    if not (earlier and later and _follows(earlier, later)):
        return later or earlier
    seconds = earlier.seconds + later.seconds
    return Reading((earlier.watts * earlier.seconds + later.watts * later.seconds) / seconds, later.at, seconds)


def next_reading(reader: Reader) -> Reading:
    """Wait for a new reading. It ends, since a meter that has none for long fails."""
    while (reading := reader()) is None:
        time.sleep(2 * SHORTEST_COUNT_SECONDS)
    return reading


def plausible(name: str, watts: float) -> float:
    """The reading, unless it is one that a failed meter gives."""
    if not 0 < watts < math.inf:
        raise BoardError(f"the {name} reads {watts:g} W, which no running board draws")
    return watts

"""Sources of power readings: what every `Meter` offers, energy counters, and sums of meters.

A meter keeps nothing of who has read it. Whoever follows it takes a `reader` of their own, so that the agent's sampler
and its telemetry each see every new value once.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bofl_sysfs.files import BoardError, Files, read_number

COVERAGES = ("wall", "board", "package", "card")
SHORTEST_COUNT_SECONDS = 0.05  # RAPL's steps bear no time, so a shorter interval is mostly error
STOPPED_SECONDS = 2.0  # twenty of the slowest counter's steps: one that stands still for so long is not counting
MOST_WATTS = 1000.0  # of one counter that wraps: twice the largest processor's. It bounds how soon that can happen.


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
        """Raise BoardError unless the meter works. It is asked before each round, and must not wait."""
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


class Counter(Meter):
    """A meter that counts energy. A subclass gives `name` and `joules`."""

    counts = True
    range_joules: float | None = None  # at which the count returns to 0, if it does and that is known

    @abstractmethod
    def joules(self) -> float:
        """The count. Raises BoardError if it cannot be read."""

    def watts(self) -> float:
        return next_reading(self.reader()).watts

    def check(self) -> None:
        self.joules()

    def reader(self) -> Reader:
        return _CountReader(self)


class _CountReader:
    """Turns a count into the mean power between readings. A failed read loses nothing, since the count goes on."""

    def __init__(self, counter: Counter) -> None:
        self._counter = counter
        self._last: tuple[float, float] | None = None  # when, and the count

    def __call__(self) -> Reading | None:
        name, span = self._counter.name, self._counter.range_joules
        count, now = self._counter.joules(), time.monotonic()
        if self._last is None or (span and now - self._last[0] > span / MOST_WATTS):  # it may have wrapped unseen
            self._last = now, count
            return None
        seconds, joules = now - self._last[0], count - self._last[1]
        if seconds < SHORTEST_COUNT_SECONDS or (joules == 0 and seconds < STOPPED_SECONDS):
            return None
        if joules == 0:
            self._last = now - STOPPED_SECONDS, count
            raise BoardError(f"the {name} has stopped counting")
        self._last = now, count
        if joules < 0 and not (span and 0 < (joules := joules + span) < MOST_WATTS * seconds):
            raise BoardError(f"the {name}'s count fell, so the energy of the last {seconds:.1f} s is unknown")
        return Reading(joules / seconds, now, seconds)


class MeterSum(Meter):
    """Meters of separate parts as one, such as a processor's and a card's. It fails when any of them does."""

    def __init__(self, parts: Sequence[Meter]) -> None:
        self.parts = parts
        self.name = " + ".join(dict.fromkeys(part.name for part in parts))
        covered = {one for part in parts for one in part.covers.split("+")}
        self.covers = "+".join(one for one in COVERAGES if one in covered)
        self.period_seconds = max(part.period_seconds for part in parts)
        self.counts = all(part.counts for part in parts)
        self.missed_watts = min(part.missed_watts for part in parts)  # together they miss no more than any one does

    def watts(self) -> float:
        return next_reading(self.reader()).watts

    def check(self) -> None:
        for part in self.parts:
            part.check()

    def reader(self) -> Reader:
        """A reading is new once every part has had one."""
        readers = [part.reader() for part in self.parts]
        pending: list[Reading | None] = [None] * len(readers)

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
            return Reading(
                sum(one.watts for one in parts), max(one.at for one in parts), min(one.seconds for one in parts)
            )

        return read


def joined(earlier: Reading | None, later: Reading | None) -> Reading | None:
    """One reading for two in a row: the mean of a counter's, if no time is missing between them, or else the later."""
    if not (earlier and later and earlier.seconds and abs(later.at - later.seconds - earlier.at) < 1e-3):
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

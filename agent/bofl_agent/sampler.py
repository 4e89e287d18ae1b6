"""Reads the device's power, and gives the agent its ticks."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from bofl.pacing.sensor import MeterTraits
from bofl_sysfs import BoardError
from bofl_sysfs.meters import Meter, Reader, Reading

SAMPLE_SECONDS = 0.1
LATE_SECONDS = 0.05  # the guard needs its tick, with or without a reading


def traits(meter: Meter | None) -> MeterTraits:
    """What the controller must know of a meter."""
    return MeterTraits(meter.period_seconds, meter.counts, meter.missed_watts) if meter else MeterTraits()


class Outcome(NamedTuple):
    """What came of asking a meter."""

    reading: Reading | None = None
    pending: bool = False  # it works, and has nothing new yet
    failure: str | None = None


class MeterFollower:
    """Reads whichever meter a device has at the time, for one thread."""

    def __init__(self, find_meter: Callable[[], Meter | None]) -> None:
        self.meter: Meter | None = None  # of the last outcome
        self._find_meter = find_meter
        self._reader: Reader | None = None

    def read(self) -> Outcome:
        if (meter := self._find_meter()) is not self.meter:
            self.meter, self._reader = meter, None
        if meter is None:
            return Outcome()
        try:
            self._reader = self._reader or meter.reader()
            return Outcome(reading := self._reader(), pending=reading is None)
        except BoardError as error:
            return Outcome(failure=str(error))


class MeterSampler:
    """Asks the meter ten times a second, in a thread of its own, since a read takes milliseconds and can hang.

    Args:
        find_meter: gives the device's meter, if it has one. The ticks come either way.
        on_reading: gets every new reading, however late it comes: that is enough to sum energy.
        on_tick: gets the watts of a new reading, and otherwise None. A glance that came late is left out, since it
            would be put down to the setting in force. When it returns False, the sampler sleeps until `wake` is called.
    """

    def __init__(
        self,
        find_meter: Callable[[], Meter | None],
        on_reading: Callable[[Reading], None],
        on_tick: Callable[[float | None], bool],
    ) -> None:
        self._follower, self._on_reading, self._on_tick = MeterFollower(find_meter), on_reading, on_tick
        self._awake, self._loop = threading.Event(), asyncio.get_running_loop()
        self._outcomes: deque[tuple[float, Outcome]] = deque()  # each with the time at which its read began
        self._latest = Outcome()
        self._overdue: asyncio.TimerHandle | None = None
        self._failure: asyncio.Future[None] = self._loop.create_future()

    @property
    def meter_failure(self) -> str | None:
        """Why the meter gave no reading when it was last asked."""
        return self._latest.failure

    def wake(self) -> None:
        """Sample until the meter has given one new reading, at least, or has failed."""
        if not self._awake.is_set():
            self._awake.set()
            self._overdue = self._loop.call_later(SAMPLE_SECONDS, self._tick, None)

    async def run(self) -> None:
        """Sample until cancelled, or raise the error of a tick."""
        ours, theirs = os.pipe()  # it wakes the loop for less than `call_soon_threadsafe` does
        threading.Thread(target=self._read_forever, args=[theirs], name="sampler", daemon=True).start()
        self._loop.add_reader(ours, self._take, ours)
        try:
            await self._failure
        finally:
            self._awake.clear()

    def _read_forever(self, pipe: int) -> None:
        while self._awake.is_set() or self._awake.wait():
            began = time.monotonic()
            self._outcomes.append((began, self._follower.read()))
            os.write(pipe, b".")
            time.sleep(max(0.0, began + SAMPLE_SECONDS - time.monotonic()))

    def _take(self, pipe: int) -> None:
        os.read(pipe, 1)
        began, self._latest = self._outcomes.popleft()
        if reading := self._latest.reading:
            self._on_reading(reading)
        if time.monotonic() - began < SAMPLE_SECONDS or (reading and traits(self._follower.meter).averages):
            self._tick(reading.watts if reading else None)

    def _tick(self, watts: float | None) -> None:
        if self._overdue is not None:
            self._overdue.cancel()
        try:
            if self._awake.is_set() and (self._on_tick(watts) or self._latest.pending):
                self._overdue = self._loop.call_later(SAMPLE_SECONDS + LATE_SECONDS, self._tick, None)
            else:
                self._awake.clear()
        except Exception as error:
            self._awake.clear()
            self._failure.set_exception(error)

"""Reads the device's power, and charges each joule once: to the rounds, to the search, or to nobody."""

import asyncio
import contextlib
import math
import os
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from bofl.pacing.accounting import SENSOR_LAG_SECONDS, EnergyIntegral
from bofl_agent.round import Round

SAMPLE_SECONDS = 0.1
LATE_SECONDS = 0.05  # the guard needs its tick, with or without a reading
# After work, the sensor needs 2 s to come to rest. The later readings see past an upload or an evaluation.
IDLE_READINGS_AFTER_SECONDS = (2.5, 5.0, 10.0)
FIRST_IDLE_READING_SECONDS = 3.5  # one more while the idle power is unknown, so that 5 s of rest show it
IDLE_READINGS_KEPT, LEAST_IDLE_READINGS = 60, 3
_READING = struct.Struct("ddd")  # when the read began and ended, and watts or NaN


class EnergyAccounts:
    """Shares the readings out among the open `rounds`, a list that the scheduler keeps, and learns the idle power."""

    def __init__(self, rounds: list[Round], take_reading: Callable[[], None]) -> None:
        self._rounds, self._take_reading = rounds, take_reading
        self.latest_reading: tuple[float, float] | None = None  # when, and watts
        self.search_joules = 0.0  # the whole device's, while it searched and no round was open
        self.lag_seconds = SENSOR_LAG_SECONDS  # until a pacer has found this sensor's own
        self._search: EnergyIntegral | None = None
        self._idle_readings: deque[float] = deque(maxlen=IDLE_READINGS_KEPT)
        self._timers: list[asyncio.TimerHandle] = []
        self.work_ended()

    @property
    def idle_watts(self) -> float | None:
        """The least of recent idle readings: too low a figure only forgoes some saving, too high wastes energy."""
        return min(self._idle_readings) if len(self._idle_readings) >= LEAST_IDLE_READINGS else None

    def add_reading(self, at: float, watts: float) -> None:
        """Charge it to the rounds that run, else to those that pause, else to the search."""
        self.latest_reading = (at, watts)
        charged = [round_ for round_ in self._rounds if round_.running(at)] or self._rounds
        for round_ in self._rounds:
            round_.account.meter.add(at, watts, 1 / len(charged) if round_ in charged else 0.0)
        if self._search:
            self._search.add(at, 0.0 if charged else watts)
        elif not charged and at >= self._rested_at:
            self._idle_readings.append(watts)

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        """Wraps one search."""
        search = self._search = EnergyIntegral(time.monotonic())
        try:
            yield
        finally:
            self._search = None
            self.search_joules += max(0.0, search.running_joules(time.monotonic()))
            self.work_ended()

    def work_ended(self) -> None:
        """Arrange for a few readings of the idle power."""
        for timer in self._timers:
            timer.cancel()
        self._rested_at, loop = time.monotonic() + IDLE_READINGS_AFTER_SECONDS[0], asyncio.get_running_loop()
        waits = [*IDLE_READINGS_AFTER_SECONDS, *([FIRST_IDLE_READING_SECONDS] if self.idle_watts is None else [])]
        self._timers = [loop.call_later(seconds, self._take_reading) for seconds in waits]


class PowerSampler:
    """Reads the power ten times a second, in a thread of its own, since a read takes milliseconds and can hang.

    Args:
        on_reading: gets every reading's time and watts, however late it comes: that is enough to sum energy.
        on_tick: gets only fresh readings, and otherwise None, since they are put down to the setting in force.
            When it returns False, the sampler sleeps until `wake` is called.
    """

    def __init__(
        self,
        read_watts: Callable[[], float | None],
        on_reading: Callable[[float, float], None],
        on_tick: Callable[[float | None], bool],
    ) -> None:
        self._read_watts, self._on_reading, self._on_tick = read_watts, on_reading, on_tick
        self._awake, self._loop = threading.Event(), asyncio.get_running_loop()
        self._overdue: asyncio.TimerHandle | None = None
        self._failure: asyncio.Future[None] = self._loop.create_future()

    def wake(self) -> None:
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
            began, watts = time.monotonic(), self._read_watts()
            os.write(pipe, _READING.pack(began, ended := time.monotonic(), math.nan if watts is None else watts))
            time.sleep(max(0.0, began + SAMPLE_SECONDS - ended))

    def _take(self, pipe: int) -> None:
        began, ended, watts = _READING.unpack(os.read(pipe, _READING.size))
        if (known := not math.isnan(watts)) and self._awake.is_set():
            self._on_reading((began + ended) / 2, watts)
        if time.monotonic() - began < SAMPLE_SECONDS:
            self._tick(watts if known else None)

    def _tick(self, watts: float | None) -> None:
        if self._overdue is not None:
            self._overdue.cancel()
        try:
            if self._awake.is_set() and self._on_tick(watts):
                self._overdue = self._loop.call_later(SAMPLE_SECONDS + LATE_SECONDS, self._tick, None)
            else:
                self._awake.clear()
        except Exception as error:
            self._awake.clear()
            self._failure.set_exception(error)

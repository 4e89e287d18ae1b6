"""Reads the device's power, and gives the agent its ticks."""

import asyncio
import math
import os
import struct
import threading
import time
from collections.abc import Callable

SAMPLE_SECONDS = 0.1
LATE_SECONDS = 0.05  # the guard needs its tick, with or without a reading
_READING = struct.Struct("ddd")  # when the read began and ended, and watts or NaN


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
        if known := not math.isnan(watts):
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

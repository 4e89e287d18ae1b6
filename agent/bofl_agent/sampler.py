"""Reads the power in a thread of its own, since a read takes milliseconds and can hang."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable

SAMPLE_SECONDS = 0.1
LATE_SECONDS = 0.05  # the guard needs its tick, with or without a reading


class Sampler:
    """Ticks ten times a second, and sleeps once `on_tick` returns False until it is woken.

    `on_reading` gets every reading with its time, however late a busy machine delivers it: that is enough to sum
    energy. `on_tick` gets only fresh ones, and otherwise None, since they are put down to the clocks in force.
    """

    def __init__(
        self,
        read_watts: Callable[[], float | None],
        on_reading: Callable[[float, float], None],
        on_tick: Callable[[float | None], bool],
    ) -> None:
        self._read_watts, self._on_reading, self._on_tick = read_watts, on_reading, on_tick
        self._needed, self._loop = threading.Event(), asyncio.get_running_loop()
        self._overdue: asyncio.TimerHandle | None = None
        self._failure: asyncio.Future[None] = self._loop.create_future()

    def wake(self) -> None:
        if not self._needed.is_set():
            self._needed.set()
            self._overdue = self._loop.call_later(SAMPLE_SECONDS, self._tick, None)

    async def run(self) -> None:
        """Ends only with the error of a tick."""
        threading.Thread(target=self._read_on, name="sampler", daemon=True).start()
        try:
            await self._failure
        finally:
            self._needed.clear()

    def _read_on(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while self._needed.wait():
                began = time.monotonic()
                watts = self._read_watts()
                self._loop.call_soon_threadsafe(self._take, began, time.monotonic(), watts)
                time.sleep(max(0.0, began + SAMPLE_SECONDS - time.monotonic()))

    def _take(self, began: float, ended: float, watts: float | None) -> None:
        if watts is not None and self._needed.is_set():
            self._on_reading((began + ended) / 2, watts)
        if time.monotonic() - began < SAMPLE_SECONDS:
            self._tick(watts)

    def _tick(self, watts: float | None) -> None:
        if self._overdue is not None:
            self._overdue.cancel()
        try:
            if self._needed.is_set() and self._on_tick(watts):
                self._overdue = self._loop.call_later(SAMPLE_SECONDS + LATE_SECONDS, self._tick, None)
            else:
                self._needed.clear()
        except Exception as error:
            self._needed.clear()
            self._failure.set_exception(error)

"""Reads the power in a thread of its own, since a read takes milliseconds and can hang."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

SAMPLE_SECONDS = 0.1


class Sampler:
    """Calls `on_tick` with each reading, or with None, and sleeps once that returns False until it is woken."""

    def __init__(self, read_watts: Callable[[], float | None], on_tick: Callable[[float | None], bool]) -> None:
        self._read_watts, self._on_tick = read_watts, on_tick
        self._needed = asyncio.Event()

    def wake(self) -> None:
        self._needed.set()

    async def run(self) -> None:
        thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="sampler")
        reading: asyncio.Future[float | None] | None = None
        while await self._needed.wait():
            began = time.monotonic()
            reading = reading or asyncio.get_running_loop().run_in_executor(thread, self._read_watts)
            await asyncio.wait([reading], timeout=SAMPLE_SECONDS / 2)  # the guard needs its tick regardless
            watts = None
            if reading.done():
                watts, reading = reading.result(), None
            if self._on_tick(watts):
                await asyncio.sleep(began + SAMPLE_SECONDS - time.monotonic())
            else:
                self._needed.clear()

"""The board's idle power, from a few readings after each round."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable

# The sensor needs 2 s to come to rest. Later readings see past an upload or an evaluation.
READ_AFTER_SECONDS = (2.5, 3.5, 5.0, 10.0)
READINGS_KEPT, LEAST_READINGS = 60, 3


class IdlePower:
    """The least of recent readings. Too low a figure only forgoes some saving, while too high a one wastes energy."""

    def __init__(self, take_reading: Callable[[], None]) -> None:
        self._take_reading = take_reading
        self._readings: deque[float] = deque(maxlen=READINGS_KEPT)
        self._timers: list[asyncio.TimerHandle] = []
        self.work_ended()

    @property
    def watts(self) -> float | None:
        return min(self._readings) if len(self._readings) >= LEAST_READINGS else None

    def work_ended(self) -> None:
        for timer in self._timers:
            timer.cancel()
        self._rested_at = time.monotonic() + READ_AFTER_SECONDS[0]
        self._timers = [asyncio.get_running_loop().call_later(wait, self._take_reading) for wait in READ_AFTER_SECONDS]

    def add_reading(self, now: float, watts: float) -> None:
        """One taken with no round and no search."""
        if now >= self._rested_at:
            self._readings.append(watts)

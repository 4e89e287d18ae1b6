"""Slows clients to the speed of an emulated board. Only the start-up of `--emulate` imports this."""

import asyncio
import math
import time

from bofl_agent.handlers import REPORT_SECONDS, KeepAlive, ReportSchedule
from bofl_sysfs.emulator import EmulatedBoard

KEEP_ALIVE_SECONDS = 0.5  # a quarter of the client's patience


class EmulatedSchedule(ReportSchedule):
    """Delays the reply to a report until the board, too, has run those minibatches.

    The board is let run one report ahead, so the client's own computing adds no time.
    """

    def __init__(self, board: EmulatedBoard) -> None:
        self._load, self._next = board.start_load(), 0

    async def wait_until_done(self, done: int, keep_alive: KeepAlive) -> None:
        # Only what the client was asked to run is waited for: `bofl doctor` loads the board by reporting a million.
        awaited, kept_alive_at = min(done, self._next), time.monotonic()
        self._next = done + math.ceil(REPORT_SECONDS / self._load.batch_seconds())
        self._load.allow(self._next)
        while (seconds := self._load.seconds_until(awaited)) > 0:
            await asyncio.sleep(min(seconds, REPORT_SECONDS))  # in slices, since the clocks may rise meanwhile
            if time.monotonic() >= kept_alive_at + KEEP_ALIVE_SECONDS:
                kept_alive_at = time.monotonic()
                await keep_alive()

    def next_report(self, now: float, done: int, sparse_until: int) -> dict[str, int]:
        return {"next": self._next}  # without a stride, the client waits for each reply

    def pause(self, done: int) -> None:
        self._next = done
        self._load.stop_at(done)

    def close(self) -> None:
        self._load.close()

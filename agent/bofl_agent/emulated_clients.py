"""Makes clients the load of an emulated board, and slows them to its speed. Only `--emulate` imports this."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import psutil

from bofl_agent.agent import Agent
from bofl_agent.round import LONGEST_SILENCE_SECONDS
from bofl_agent.schedule import REPORT_SECONDS, KeepAlive, ReportSchedule
from bofl_sysfs.emulator import EmulatedBoard

KEEP_ALIVE_SECONDS = 0.5  # a quarter of the client's patience
HOST_LOAD_SECONDS = 0.1  # between looks at Flower's processes: well within the sensor's lag
LAUNCHERS_KEPT = 4  # a board seldom has more than one SuperNode


class EmulatedSchedule(ReportSchedule):
    """Delays the reply to a request until the board, too, has done that work.

    The board is let run one report ahead, so the client's own computing adds no time to its minibatches.
    """

    def __init__(self, board: EmulatedBoard, pid: int = 0) -> None:
        self._load, self._next = board.start_load(pid), 0
        self._abandonment: asyncio.TimerHandle | None = None

    async def wait_until_done(self, done: int, keep_alive: KeepAlive) -> None:
        # Only what the client was asked to run is waited for: `bofl doctor` loads the board by reporting a million.
        awaited = min(done, self._next)
        self._next = done + math.ceil(REPORT_SECONDS / self._load.batch_seconds())
        self._load.allow(self._next)
        await _wait(lambda: self._load.seconds_until(awaited), keep_alive)

    async def wait_for_other_work(self, keep_alive: KeepAlive) -> None:
        self._cancel_abandonment()
        await _wait(self._load.end_other_work, keep_alive)

    def next_report(self, now: float, done: int, sparse_until: int) -> dict[str, int]:
        return {"next": self._next}  # without a stride, the client waits for each reply

    def pause(self, done: int, other_work: bool) -> None:
        self._next = done
        self._load.stop_at(done, other_work=other_work)
        self._cancel_abandonment()  # a loader that is kept in mid-round must not load the board for ever
        self._abandonment = asyncio.get_running_loop().call_later(LONGEST_SILENCE_SECONDS, self._load.end_other_work)

    def close(self) -> None:
        self._cancel_abandonment()
        self._load.close()

    def _cancel_abandonment(self) -> None:
        if self._abandonment:
            self._abandonment.cancel()


async def follow_host_load(board: EmulatedBoard, agent: Agent) -> None:
    """Load the board's CPU while a Flower handler runs, and while a message's process starts up or ends.

    Such a process tells the agent nothing until its handler is entered, so it is known by the parent of earlier ones.
    """
    launchers: deque[int] = deque(maxlen=LAUNCHERS_KEPT)
    while True:
        for call in agent.calls:
            with contextlib.suppress(psutil.Error):
                parent = psutil.Process(call.request.pid).ppid()
                if call.request.startup_seconds is not None and parent not in launchers:
                    launchers.append(parent)
        busy = bool(agent.calls) or any(map(_has_busy_child, launchers))
        if busy != board.physics.host_busy:
            with board.physics.now():
                board.physics.host_busy = busy
        await asyncio.sleep(HOST_LOAD_SECONDS)


def _has_busy_child(pid: int) -> bool:
    with contextlib.suppress(OSError, psutil.Error):  # psutil's own list of children reads all of /proc
        children = [
            int(one) for path in Path(f"/proc/{pid}/task").glob("*/children") for one in path.read_text().split()
        ]
        return any(psutil.Process(one).status() == psutil.STATUS_RUNNING for one in children)
    return False


async def _wait(seconds_left: Callable[[], float], keep_alive: KeepAlive) -> None:
    kept_alive_at = time.monotonic()
    while (seconds := seconds_left()) > 0:
        await asyncio.sleep(min(seconds, REPORT_SECONDS))  # in slices, since the clocks may rise meanwhile
        if time.monotonic() >= kept_alive_at + KEEP_ALIVE_SECONDS:
            kept_alive_at = time.monotonic()
            await keep_alive()

"""Runs the pacers' searches (Bayesian optimisation) in a worker, which lives only while some task needs it."""

import asyncio
import contextlib
import json
import logging
import time

from bofl_agent.energy import EnergyAccounts
from bofl_agent.profiles import Task, TaskRegistry
from bofl_agent.spans import Spans
from bofl_agent.workers import Worker

_log = logging.getLogger(__name__)
# A search takes 10 to 15 s on a Xavier or TX2, and far longer at low priority on a busy board.
LONGEST_SEARCH_SECONDS = 900.0
LONGEST_IDLE_SECONDS = 600.0  # a job that stopped in mid-search must not hold the worker's memory for ever
LARGEST_ANSWER_BYTES = 2**23


class SearchRunner:
    """Serves one search at a time, as `user`. Rounds go on meanwhile."""

    def __init__(self, tasks: TaskRegistry, energy: EnergyAccounts, spans: Spans, user: str) -> None:
        self._tasks, self._energy, self._spans = tasks, energy, spans
        self._worker = Worker("search", user, LARGEST_ANSWER_BYTES)
        self.busy, self._needed = False, asyncio.Event()
        self._searches, self._failed, self._idle_until = 0, False, 0.0

    def request_after_round(self) -> None:
        self._failed = False
        self._needed.set()

    def request_in_round(self) -> None:
        """For a policy's first search, and for rounds too long to wait out. It does not repeat one that failed."""
        if not self.busy and not self._failed:
            self._needed.set()

    def status(self) -> dict[str, object]:
        joules = self._energy.search_joules
        return {"pid": self._worker.pid, "busy": self.busy, "searches": self._searches, "joules": joules}

    async def run(self) -> None:
        """Serve until cancelled."""
        try:
            while True:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self._needed.wait(), LONGEST_IDLE_SECONDS if self._worker.pid else None)
                self._needed.clear()
                for task in self._tasks.loaded():
                    await self._search(task)
                more_to_come = any(task.pacer.phase == "construction" for task in self._tasks.loaded())
                if self._worker.pid and (not more_to_come or time.monotonic() >= self._idle_until):
                    await asyncio.to_thread(self._worker.stop)  # at the lowest priority, it can be slow to die
        finally:
            await asyncio.to_thread(self._worker.stop)

    async def _search(self, task: Task) -> None:
        """A failure costs only time: the request stands, and is tried again after the next round."""
        if (request := task.pacer.search_request()) is None:
            return
        self.busy = True
        self._spans.follow(time.monotonic(), "search")
        with self._energy.searching():
            try:
                answer = asyncio.to_thread(self._worker.exchange, json.dumps(request).encode())
                task.pacer.search_answer(json.loads(await asyncio.wait_for(answer, LONGEST_SEARCH_SECONDS)))
                self._searches += 1
                self._tasks.save(task)
            except (OSError, ValueError, LookupError, TypeError, asyncio.TimeoutError) as error:
                _log.warning("the search for %r failed and will be tried again: %r", task.header.task, error)
                self._failed = True
                await asyncio.to_thread(self._worker.stop)
            finally:
                self.busy, self._idle_until = False, time.monotonic() + LONGEST_IDLE_SECONDS
                self._spans.follow(time.monotonic(), None)

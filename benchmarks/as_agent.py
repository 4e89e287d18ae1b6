"""A replay with what the agent adds: a search that is late and costs energy, fewer reports, and time held back."""

from __future__ import annotations

import time
from typing import Any

from bofl.lab.replay import TICK_SECONDS, Outcome, Replay, Work
from bofl.pacing.search import search
from bofl_agent.round import EXCHANGE_SECONDS
from bofl_agent.schedule import ReportSchedule

# The published BoFL's search took 10 to 14 s and 54 to 65 J a call.
LATE_SECONDS = 10.0
JOULES_A_CPU_SECOND = 25.0  # of this machine's processor
START_CPU_SECONDS = 3.0  # importing torch and BoTorch


class AgentReplay(Replay):
    """Drives a pacer as the agent does, with the agent's own schedule of reports."""

    held_back_seconds = EXCHANGE_SECONDS
    inline_search = False
    _worker_up = False
    _answer: tuple[float, dict[str, Any]] | None = None  # when it arrives, and what it is

    def run(self, work: Work, rounds_left: int | None = None, subtracted_watts: float | None = None) -> Outcome:
        self._schedule, self._next_report = ReportSchedule(), 1
        return super().run(work, rounds_left, subtracted_watts)

    def _report_due(self, done: int, batches: int) -> bool:
        if done < self._next_report:
            return False
        sparse_until = batches if self.pacer.phase == "exploitation" else 0
        self._next_report = self._schedule.next_report(self.now, done, sparse_until)["next"]
        return True

    def _meanwhile(self) -> None:
        """One search at a time, no window while it runs, and no worker once the search is over."""
        if self._answer is not None:
            self.pacer.discard_window()
            if self.now >= self._answer[0] - TICK_SECONDS:
                self.pacer.search_answer(self._answer[1])
                self._answer = None
        elif request := self.pacer.search_request():
            began = time.process_time()
            self._answer = (self.now + LATE_SECONDS, search(request))
            cpu_seconds = time.process_time() - began + (0.0 if self._worker_up else START_CPU_SECONDS)
            self._joules += JOULES_A_CPU_SECOND * cpu_seconds
            self._worker_up = True
        self._worker_up &= self.pacer.phase == "construction"

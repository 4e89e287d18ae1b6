"""The board and the rounds that are open on it. After every event, `settle` gives it the clocks that they want."""

from __future__ import annotations

import logging
import time
from typing import Any

from bofl.hook.arguments import POLICIES
from bofl.pacing import DEFAULT_POLICY
from bofl.wire import WireError
from bofl_agent.live_round import LiveRound
from bofl_agent.peer import Peer
from bofl_agent.pins import Pins
from bofl_agent.sampler import Sampler
from bofl_agent.searcher import Searcher
from bofl_agent.tasks import Tasks
from bofl_sysfs import BoardError

_log = logging.getLogger(__name__)
_OVERLAP = "top clocks, since another round ran on this board at the same time"


class Station:
    def __init__(self, pins: Pins, window_seconds: float | None) -> None:
        self.pins, self.tasks = pins, Tasks(window_seconds)
        self.sampler = Sampler(self._read_watts, self._tick)
        self.searcher = Searcher(self.tasks)
        self._rounds: list[LiveRound] = []
        self._restore_failure: str | None = None

    def open(self, peer: Peer, request: dict[str, Any]) -> LiveRound:
        policy = request["policy"] or DEFAULT_POLICY
        if policy not in POLICIES:
            raise WireError(f"there is no policy {policy!r}: choose from {', '.join(POLICIES)}")
        round_ = LiveRound(peer, time.monotonic(), policy, request)
        self._rounds.append(round_)
        self.sampler.wake()
        return round_

    def close(self, round_: LiveRound, finished: bool) -> dict[str, Any]:
        self._rounds.remove(round_)
        now = time.monotonic()
        summary = round_.end(now, finished)
        self.settle()
        self.searcher.round_ended()
        joules = "unknown energy" if summary["joules"] is None else f"{summary['joules']:.1f} J"
        outcome = (summary["reason"] or summary["phase"]) if finished else "the client vanished"
        seconds = (round_.paused_at or now) - round_.began_at
        _log.info("%r: %d minibatches, %.1f s, %s; %s", round_.name, round_.done, seconds, joules, outcome)
        return summary

    def settle(self) -> None:
        now = time.monotonic()
        for round_ in self._rounds:
            if round_.ready:
                self._start_pacing(now, round_)
        running = self._running()
        if len(running) > 1:
            for round_ in running:
                round_.give_way(_OVERLAP)
        wishes = [clocks for round_ in self._rounds if (clocks := round_.wanted_clocks(now))]
        try:
            if wishes:
                self.pins.pin(max(wishes), now)
        except BoardError as error:
            _log.error("%s", error)
            for round_ in self._rounds:
                if round_.task is not None:
                    round_.leave_alone(str(error))
            wishes = []
        if not wishes:
            self._release()
        for round_ in self._rounds:
            round_.ledger.switch(now, self.pins.clocks if round_.paused_at is None else None)

    def status(self, uid: int) -> dict[str, Any]:
        """Root sees every user's rounds and tasks; others see their own."""
        now, board = time.monotonic(), self.pins.board
        return {
            "board": board.profile.name,
            "title": board.profile.title,
            "levels": self.pins.levels,
            "problems": [*board.problems, *filter(None, [self._restore_failure])],
            "pinned": self.pins.clocks and self.pins.clocks._asdict(),
            "saved_settings": str(self.pins.saved.path) if self.pins.owed else None,
            "rounds": [
                {
                    "pid": round_.peer.pid,
                    "task": round_.name,
                    "done": round_.done,
                    "batches": round_.batches,
                    "seconds_left": round_.deadline and round_.deadline - now,
                    "paused": round_.paused_at is not None,
                }
                for round_ in self._rounds
                if uid in (0, round_.peer.uid)
            ],
            "tasks": [task.status() for task in self.tasks.all() if uid in (0, task.uid)],
            "search": self.searcher.status(),
        }

    def _running(self) -> list[LiveRound]:
        return [round_ for round_ in self._rounds if round_.paused_at is None]

    def _start_pacing(self, now: float, round_: LiveRound) -> None:
        assert round_.name is not None
        try:
            self.pins.refresh()
            if self.pins.board.sensor is None or not any(self.pins.board.controls.values()):
                raise BoardError("; ".join(self.pins.board.problems))
        except BoardError as error:
            round_.leave_alone(str(error))
            return
        task = self.tasks.get(round_.peer.uid, round_.name, round_.policy, self.pins.levels)
        for other in self._rounds:
            if other.pacer is task.pacer:
                other.give_way(_OVERLAP)
        round_.pace(now, task)

    def _release(self) -> None:
        try:
            self.pins.release()
            self._restore_failure = None
        except BoardError as error:
            if str(error) != self._restore_failure:
                _log.error("cannot put the clocks back, and will keep trying: %s", error)
            self._restore_failure = str(error)

    def _read_watts(self) -> float | None:
        sensor = self.pins.board.sensor
        try:
            return (sensor.watts() or None) if sensor else None  # a running board never draws 0 W
        except BoardError:
            return None

    def _tick(self, watts: float | None) -> bool:
        """Returns whether more ticks are needed."""
        now = time.monotonic()
        if watts is not None:
            # Each joule is counted once: for the rounds that run, else for those that pause, else for the search.
            payers = self._running() or self._rounds
            for round_ in self._rounds:
                round_.ledger.meter.add(now, watts / len(payers) if round_ in payers else 0.0)
            self.searcher.add_reading(now, 0.0 if payers else watts)
        held = self.pins.holds(now)
        for round_ in self._rounds:
            if not held and round_.pacer is not None:
                round_.reason = "the clocks did not stay as they were set, so some measurements were discarded"
            round_.tick(now, watts, spoilt=self.searcher.busy or not held)
        self.settle()
        if any(round_.pacer and round_.pacer.searching for round_ in self._rounds):
            self.searcher.needed_in_a_round()
        return bool(self._rounds) or self.searcher.busy or self.pins.owed

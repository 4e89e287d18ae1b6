"""The agent's parts, wired together: what happens at a round's start, at each tick, and at its end."""

import logging
import os
import time
from pathlib import Path
from typing import Any

from bofl.telemetry.channel import Endpoint
from bofl_agent.accounting import RoundAccount
from bofl_agent.actuator import Actuator
from bofl_agent.config import Config
from bofl_agent.energy import EnergyAccounts, PowerSampler
from bofl_agent.profiles import ProfileStore, TaskRegistry
from bofl_agent.round import Round, RoundRequest
from bofl_agent.scheduler import Scheduler
from bofl_agent.search import SearchRunner
from bofl_agent.telemetry import Telemetry

_log = logging.getLogger(__name__)


class Agent:
    """All that connections share. Its parts run on one event loop, and leave whatever can block to threads."""

    def __init__(self, actuator: Actuator, state_dir: Path, config: Config, collector: Endpoint | None) -> None:
        self.actuator, self._config, self._store = actuator, config, ProfileStore(state_dir)
        self.telemetry = Telemetry(collector, actuator.device, state_dir, config) if collector else None
        self.tasks: TaskRegistry = TaskRegistry(
            self._store,
            actuator.device.name,
            in_use=lambda task: any(round_.task is task for round_ in self.scheduler.rounds),
            window_seconds=config.window_seconds,
            verify=lambda: self.scheduler.inspect(),
        )
        self.scheduler: Scheduler = Scheduler(actuator, self.tasks)
        self.energy: EnergyAccounts = EnergyAccounts(self.scheduler.rounds, lambda: self.sampler.wake())
        self.sampler: PowerSampler = PowerSampler(actuator.device.watts, self.energy.add_reading, self._tick)
        self.search = SearchRunner(self.tasks, self.energy, config.search_user)

    def begin_round(self, request: RoundRequest) -> Round:
        account = RoundAccount(time.monotonic(), self.energy.lag_seconds)
        self.scheduler.add(round_ := Round(request, account, self._config.silence_seconds, self.energy.idle_watts))
        self.sampler.wake()
        if self.telemetry:
            self.telemetry.follow(request.pid)
        return round_

    def end_round(
        self, round_: Round, finished: bool, shrunk: str | None = None, irregular: bool = False
    ) -> dict[str, Any]:
        """Restore the device, store and report what the round showed, and return its summary. See `Round.end`."""
        try:
            summary, record = round_.end(time.monotonic(), finished, shrunk, irregular)
        finally:
            self.scheduler.remove(round_)
        if task := round_.task:
            self.tasks.save(task)
            self.energy.lag_seconds = task.pacer.sensor_lag_seconds or self.energy.lag_seconds
        if self.telemetry:
            self.telemetry.record("training", record)
            if task:
                self.telemetry.record_front(task, summary["phase"])
        self.search.request_after_round()
        self.energy.work_ended()
        joules = "unknown energy" if summary["joules"] is None else f"{summary['joules']:.1f} J"
        outcome = (record["reason"] or summary["phase"]) if finished else "the client vanished"
        _log.info("%r: %d minibatches, %.1f s, %s; %s", round_.name, round_.done, record["seconds"], joules, outcome)
        return summary

    def status(self, uid: int) -> dict[str, Any]:
        """What `bofl status` shows this user: their own rounds and tasks, or everyone's if they are root."""
        actuator, now = self.actuator, time.monotonic()
        problems = [*actuator.problems, *filter(None, [self.scheduler.restore_failure]), *self.tasks.problems(uid)]
        return {
            "pid": os.getpid(),
            "board": actuator.device.name,
            "title": actuator.title,
            "emulated": actuator.device.emulated,
            "levels": actuator.space.levels,
            "units": actuator.device.units,
            "board_levels": actuator.device.levels,  # those below the floors too
            "problems": problems + (self.telemetry.problems() if self.telemetry else []),
            "collector": self.telemetry and self.telemetry.status(),
            "idle_watts": self.energy.idle_watts,
            "pinned": actuator.setting and actuator.setting.by_name(),
            "saved_settings": actuator.snapshot_path and str(actuator.snapshot_path),
            "rounds": [round_.status(now) for round_ in self.scheduler.rounds if uid in (0, round_.request.uid)],
            "tasks": [task for task in self.tasks.statuses() if uid in (0, task["uid"])],
            "search": self.search.status(),
        }

    def close(self) -> None:
        """Restore the device, and then finish writing and sending."""
        try:
            self.actuator.release()
        finally:
            self._store.close()
            if self.telemetry:
                self.telemetry.close()

    def _tick(self, watts: float | None) -> bool:
        """Returns whether more ticks are needed."""
        self.scheduler.tick(watts, self.search.busy)
        if any(round_.pacer and round_.pacer.searching for round_ in self.scheduler.rounds):
            self.search.request_in_round()
        return bool(self.scheduler.rounds or self.search.busy or self.actuator.snapshot_path)

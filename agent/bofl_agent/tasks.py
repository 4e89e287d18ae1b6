"""What the agent has learnt: one pacer for each user, task, policy and set of levels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import msgspec

from bofl.pacing import Pacer
from bofl.tables.profiles import Profile, Totals

MOST_TASKS_OF_A_USER = 64  # the least recently used is forgotten, so that careless names cannot fill the memory


@dataclass
class Task:
    uid: int
    name: str
    policy: str
    levels: dict[str, list[int]]
    pacer: Pacer
    totals: Totals = field(default_factory=Totals)

    def record(self, late: bool, summary: dict[str, Any]) -> None:
        totals = self.totals
        totals.rounds += 1
        totals.late_rounds += late
        if summary["joules"] and summary["top_joules"]:
            totals.joules = (totals.joules or 0.0) + summary["joules"]
            totals.top_joules = (totals.top_joules or 0.0) + summary["top_joules"]

    def profile(self, board: str) -> Profile:
        state = self.pacer.state()
        return Profile(
            board=board, task=self.name, policy=self.policy, levels=self.levels, totals=self.totals, state=state
        )

    def status(self) -> dict[str, Any]:
        joules, top_joules = self.totals.joules, self.totals.top_joules
        return {
            "uid": self.uid,
            "name": self.name,
            "policy": self.policy,
            **msgspec.structs.asdict(self.totals),
            "phase": self.pacer.phase,
            "settings_measured": len(self.pacer.costs),
            "saving_percent": 100 * (1 - joules / top_joules) if joules and top_joules else None,
        }


class Tasks:
    def __init__(self, window_seconds: float | None) -> None:
        self._window_seconds = window_seconds
        self._tasks: dict[tuple[object, ...], Task] = {}  # least recently used first

    def get(self, uid: int, name: str, policy: str, levels: dict[str, list[int]]) -> Task:
        key = (uid, name, policy, *map(tuple, levels.values()))
        if key not in self._tasks:
            pacer = Pacer(levels, policy, window_seconds=self._window_seconds, inline_search=False)
            self._tasks[key] = Task(uid, name, policy, levels, pacer)
        self._tasks[key] = self._tasks.pop(key)
        for old in [other for other, task in self._tasks.items() if task.uid == uid][:-MOST_TASKS_OF_A_USER]:
            del self._tasks[old]
        return self._tasks[key]

    def named(self, uid: int, name: str) -> list[Task]:
        """The most recently used comes last."""
        return [task for task in self._tasks.values() if (task.uid, task.name) == (uid, name)]

    def forget(self, uid: int, name: str) -> None:
        self._tasks = {key: task for key, task in self._tasks.items() if (task.uid, task.name) != (uid, name)}

    def all(self) -> list[Task]:
        return list(self._tasks.values())

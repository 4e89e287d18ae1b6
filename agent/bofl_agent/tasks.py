"""What the agent has learnt: one pacer for each user, task, policy and set of levels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from bofl.pacing import Pacer

MOST_TASKS_OF_A_USER = 64  # the least recently used is forgotten, so that careless names cannot fill the memory


@dataclass
class Task:
    uid: int
    name: str
    policy: str
    pacer: Pacer
    rounds: int = 0
    late_rounds: int = 0
    # Both are sums over the rounds for which both are known, and None before the first.
    joules: float | None = None
    top_joules: float | None = None

    def record(self, late: bool, summary: dict[str, Any]) -> None:
        self.rounds += 1
        self.late_rounds += late
        if summary["joules"] and summary["top_joules"]:
            self.joules = (self.joules or 0.0) + summary["joules"]
            self.top_joules = (self.top_joules or 0.0) + summary["top_joules"]

    def status(self) -> dict[str, Any]:
        names = ("uid", "name", "policy", "rounds", "late_rounds", "joules", "top_joules")
        return {
            **{name: getattr(self, name) for name in names},
            "phase": self.pacer.phase,
            "settings_measured": len(self.pacer.costs),
            "saving_percent": 100 * (1 - self.joules / self.top_joules) if self.joules and self.top_joules else None,
        }


class Tasks:
    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._tasks: dict[tuple[object, ...], Task] = {}  # least recently used first

    def get(self, uid: int, name: str, policy: str, levels: dict[str, list[int]]) -> Task:
        key = (uid, name, policy, *map(tuple, levels.values()))
        if key not in self._tasks:
            pacer = Pacer(levels, policy, window_seconds=self._window_seconds, inline_search=False)
            self._tasks[key] = Task(uid, name, policy, pacer)
        self._tasks[key] = self._tasks.pop(key)
        for old in [other for other, task in self._tasks.items() if task.uid == uid][:-MOST_TASKS_OF_A_USER]:
            del self._tasks[old]
        return self._tasks[key]

    def all(self) -> list[Task]:
        return list(self._tasks.values())

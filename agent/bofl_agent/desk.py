"""Answers the requests that are not part of a round."""

from __future__ import annotations

import os
from typing import Any

from bofl import wire
from bofl.pacing import Clocks
from bofl.tables import profiles
from bofl_agent.station import Station
from bofl_agent.tasks import Task
from bofl_sysfs.emulator import EmulatedBoard


def status(station: Station, uid: int) -> dict[str, Any]:
    return {"pid": os.getpid(), "emulated": isinstance(station.pins.board.files, EmulatedBoard), **station.status(uid)}


def export(station: Station, uid: int, task: str) -> dict[str, Any]:
    return {
        "profile": profiles.encode(_named(station, uid, task)[-1].profile(station.pins.board.profile.name)).decode()
    }


def forget(station: Station, uid: int, task: str) -> dict[str, Any]:
    forgotten = len(_named(station, uid, task))
    station.tasks.forget(uid, task)
    return {"forgotten": forgotten}


def survey(station: Station, uid: int, task: str, settings: list[list[int]]) -> dict[str, Any]:
    """The task's rounds are to measure these settings next. The reply says which of them are done."""
    pacer = station.tasks.get(uid, task, "survey", station.pins.levels).pacer
    try:
        pacer.search_answer({"probes": settings})
    except ValueError:
        raise wire.WireError("the board does not have all of those settings: has its power mode changed?") from None
    costs, failed, wanted = pacer.costs, pacer.failed, [Clocks(*clocks) for clocks in settings]
    return {
        "measured": [[*clocks, *costs[clocks]] for clocks in wanted if clocks in costs],
        "failed": [clocks for clocks in wanted if clocks in failed and clocks not in costs],
    }


def _named(station: Station, uid: int, name: str) -> list[Task]:
    if tasks := station.tasks.named(uid, name):
        return tasks
    raise wire.WireError(f"this user has no task named {name!r}; bofl status lists the tasks")


ANSWERS: dict[str, Any] = {"status": status, "export": export, "forget": forget, "survey": survey}

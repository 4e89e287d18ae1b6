"""The read-only check of a board."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from bofl_sysfs import Board, BoardError, Files, discover, identity, modes
from bofl_sysfs.power import find_rails
from bofl_sysfs.profiles import Profile
from bofl_sysfs.throttling import Throttling


def checkup(files: Files, agent: dict[str, Any] | None, why_no_agent: str | None) -> dict[str, Any]:
    """`agent` is the status of an agent on this machine."""
    problems, known = [], True
    try:
        profile = identity.identify(files)
    except BoardError as error:
        problems.append(str(error))
        profile, known = identity.by_rails(files) or Profile("", "", ["VDD_IN"]), False
    board = discover(files, profile)
    levels, watts, notes = board.levels, None, []
    if agent is not None and not agent["emulated"]:
        # It is root, so it sees debugfs, and under a pin only it knows the board's own limits.
        problems += agent["problems"]
        levels = agent["board_levels"] if agent["pinned"] or os.geteuid() else levels
        if agent["pinned"]:
            notes.append("the agent is pacing a round")
    elif known or board.sensor or any(board.controls.values()):
        problems += [*board.problems, *filter(None, [why_no_agent])]
    else:
        emulated = agent and f"the agent runs a {agent['title']}, which bofl status and bofl doctor --exercise show"
        notes.append(emulated or "to try BoFL without a board, run bofl demo or bofl-agent --emulate orin-nano")
    with contextlib.suppress(BoardError):
        watts = board.sensor.watts() if board.sensor else None
    throttling, mode = Throttling(files), modes.current_mode(files)
    if heat := throttling.heat():
        problems.append(
            f"the board is throttling for heat ({heat}), so its limits read low: check the fan, and let it cool"
        )
    if events := throttling.over_current_events():
        notes.append(
            f"{events} over-current throttling events since boot: they are routine at high clocks, "
            "and count as part of a setting's cost"
        )
    return {
        "board": profile.name if known else None,
        "title": profile.title if known else None,
        "l4t": identity.l4t_release(files),
        "power_mode": None if mode is None else modes.mode_name(files, mode) or str(mode),
        "levels": {domain: [hz for hz in rates if hz] for domain, rates in levels.items()},
        "power_watts": watts and round(watts, 6),
        "power_source": board.sensor and board.sensor.name,
        "rails": _rail_watts(files),
        "total_rails": profile.total_rails if board.sensor else [],
        "problems": problems,
        "notes": [*notes, *(() if agent and agent["pinned"] else _notes(board))],
    }


def _rail_watts(files: Files) -> dict[str, float | None]:
    """Every rail found, by name. The readings show which of them feeds the others."""
    watts: dict[str, float | None] = {}
    for name, rail in find_rails(files).items():
        try:
            watts[name] = round(rail.watts(files), 6)
        except BoardError:
            watts[name] = None
    return watts


def _notes(board: Board) -> Iterator[str]:
    with contextlib.suppress(BoardError):
        for domain, controls in board.controls.items():
            if any(len(one.levels) > 1 and one.slip(one.levels[-1]) is None for one in controls):
                yield f"the {domain} clock is held at its top, as by jetson_clocks, so it saves nothing between rounds"

"""Makes an emulated board from a profile or a bundle, and a formula or a table."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path
from typing import Any

from bofl_sysfs import profiles
from bofl_sysfs.board import discover
from bofl_sysfs.bundle import read_bundle
from bofl_sysfs.emulator.board import EmulatedBoard
from bofl_sysfs.emulator.layout import WATTS, Levels, board_levels, lay_out
from bofl_sysfs.emulator.workload import Workload, formula_workload
from bofl_sysfs.files import BoardError, SnapshotFiles

DEFAULT_WORKLOAD = "vit"


def names_a_file(word: str) -> bool:
    return "." in word or "/" in word


def emulate(board: str, workload: str | Workload = DEFAULT_WORKLOAD, **options: Any) -> EmulatedBoard:
    """`board` is a name, perhaps with @ and an L4T release, or a bundle's path. A table brings its own levels."""
    if names_a_file(board):
        snapshot, watts = read_bundle(Path(board)), float(WATTS)
        found = discover(SnapshotFiles(snapshot))
        profile = found.profile
        with contextlib.suppress(BoardError):
            watts = found.sensor.watts() if found.sensor else watts
    else:
        name, _, release = board.partition("@")
        if release and not release.isdecimal():
            raise BoardError(f"{release!r} is not an L4T release: pass one such as {name}@36")
        profile, watts = profiles.board_profile(name), WATTS
        levels: Levels = board_levels(profile)
        if not isinstance(workload, str):
            levels = dict(zip(levels, (sorted(set(rates)) for rates in zip(*workload, strict=True)), strict=True))
        snapshot = lay_out(profile, levels, int(release or 0))

    def rows(levels: Levels) -> Workload:
        if isinstance(workload, str):
            return formula_workload(workload, profile, levels)
        if not set(itertools.product(*levels.values())) <= workload.keys():
            raise BoardError(f"the table lacks rows for some levels of {board}")
        return workload

    return EmulatedBoard(snapshot, rows, watts, **options)

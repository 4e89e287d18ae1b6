"""An emulated Jetson: its files with the kernel's rules, and a workload that follows its clocks."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

from bofl_sysfs import profiles
from bofl_sysfs.bundle import RecordedFiles, read_bundle
from bofl_sysfs.emulator.board import EmulatedBoard
from bofl_sysfs.emulator.layout import WATTS, board_levels, lay_out
from bofl_sysfs.emulator.workload import CLOCKS, Formula, Levels, Workload, formula_workload, idle_watts
from bofl_sysfs.files import BoardError
from bofl_sysfs.platforms.jetson import Jetson

__all__ = ["EmulatedBoard", "Formula", "board_levels", "emulate", "formula_workload", "idle_watts"]
DEFAULT_WORKLOAD = "vit"


def names_a_file(word: str) -> bool:
    return "." in word or "/" in word


def emulate(board: str, workload: str | Workload = "", clock: Callable[[], float] = time.monotonic) -> EmulatedBoard:
    """Make an emulated board. Raises BoardError if either part is unknown or unsound.

    Args:
        board: a board profile's name, perhaps with @ and an L4T release, or a bundle's path.
        workload: a formula's name, or a table of seconds and joules by `Setting`, which brings its own levels.
        clock: gives the time in seconds.
    """
    if names_a_file(board):
        jetson = Jetson(RecordedFiles(contents := read_bundle(Path(board))))
        jetson.identify()
        jetson.refresh()
        profile, watts = jetson.profile, jetson.watts() or WATTS
    else:
        name, _, release = board.partition("@")
        if release and not release.isdecimal():
            raise BoardError(f"{release!r} is not an L4T release: pass one such as {name}@36")
        profile, watts = profiles.board_profile(name), WATTS
        levels = board_levels(profile) if isinstance(workload, str) else _table_levels(workload)
        contents = lay_out(profile, levels, int(release or 0))

    def rows(levels: Levels) -> Workload:
        if isinstance(workload, str):
            return formula_workload(workload or DEFAULT_WORKLOAD, profile, levels)
        clocks = list(_table_levels(workload))
        table = {tuple(getattr(setting, name) for name in clocks): cost for setting, cost in workload.items()}
        if clocks != list(levels) or not set(itertools.product(*levels.values())) <= table.keys():
            raise BoardError(f"the table lacks rows for some levels of {board}")
        return table

    return EmulatedBoard(contents, rows, watts, clock)


def _table_levels(table: Workload) -> Levels:
    first = next(iter(table))
    if strangers := [column for column in first.columns() if column.removesuffix("_hz") not in CLOCKS]:
        raise BoardError(f"the table has the knob {strangers[0]}, and an emulated Jetson only {', '.join(CLOCKS)}")
    return {name: sorted({getattr(one, name) for one in table}) for name in CLOCKS if hasattr(first, name)}

"""An emulated Jetson, Raspberry Pi or PC: its files with the kernel's rules, and a workload that follows its clocks."""

import dataclasses
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bofl_sysfs import profiles
from bofl_sysfs.bundle import Contents, RecordedFiles, read_bundle
from bofl_sysfs.emulator.board import EmulatedBoard
from bofl_sysfs.emulator.layout import WATTS, board_levels, lay_out
from bofl_sysfs.emulator.machine import EmulatedMachine
from bofl_sysfs.emulator.machine_layout import lay_out_machine
from bofl_sysfs.emulator.workload import DEFAULT_WORKLOAD, Formula, Levels, Workload, formula_workload, idle_watts
from bofl_sysfs.files import BoardError
from bofl_sysfs.platforms import discover
from bofl_sysfs.platforms.jetson import Jetson
from bofl_sysfs.platforms.linux import DeviceTreeBoard
from bofl_sysfs.profiles import BoardProfile

__all__ = ["EmulatedBoard", "EmulatedMachine", "Formula", "board_levels", "emulate", "formula_workload", "idle_watts"]
JETSON_CLOCKS, MACHINE_CLOCKS = ("cpu", "gpu", "emc"), ("cpu", "cpu_little", "gpu", "mem")
MEMORY_NAMES = {"emc": "mem", "mem": "emc"}  # a table may call the memory's clock by either


def names_a_file(word: str) -> bool:
    return "." in word or "/" in word


def emulate(board: str, workload: str | Workload = "", clock: Callable[[], float] = time.monotonic) -> EmulatedBoard:
    """Make an emulated board. Raises BoardError if either part is unknown or unsound.

    Args:
        board: a profile's name, a Jetson's perhaps with @ and an L4T release, or a bundle's path.
        workload: a formula's name, or a table of seconds and joules by `Setting`, which brings its own levels.
        clock: gives the time in seconds.
    """
    profile, contents, watts = _recorded(Path(board)) if names_a_file(board) else _laid_out(board, workload)

    def rows(levels: Levels) -> Workload:
        if isinstance(workload, str):
            return formula_workload(workload or DEFAULT_WORKLOAD, profile, levels)
        knobs = _table_knobs(workload, profile)
        table = {tuple(getattr(one, knobs[name]) for name in knobs): cost for one, cost in workload.items()}
        if list(knobs) != list(levels) or not set(itertools.product(*levels.values())) <= table.keys():
            raise BoardError(f"the table lacks rows for some levels of {board}")
        return table

    if _is_jetson(profile):
        return EmulatedBoard(contents, rows, watts, clock)
    return EmulatedMachine(contents, rows, watts, clock, profile.emulation)


def _is_jetson(profile: BoardProfile) -> bool:
    return "formula" not in profile.emulation


def _laid_out(board: str, workload: str | Workload) -> tuple[BoardProfile, Contents, float]:
    """A board's profile, its files, and the power at which their readings were taken."""
    name, _, release = board.partition("@")
    profile = profiles.board_profile(name)
    levels = board_levels(profile)
    if not isinstance(workload, str):
        knobs = _table_knobs(workload, profile)
        levels = {name: sorted({getattr(one, knobs[name]) for one in workload}) for name in knobs}
        if levels.get("cpu") != board_levels(profile)["cpu"]:
            profile = _with_true_rates(profile)
    if not _is_jetson(profile):
        if release:
            raise BoardError(f"only a Jetson has an L4T release: pass {name} without @{release}")
        return profile, lay_out_machine(profile, levels), WATTS
    if release and not release.isdecimal():
        raise BoardError(f"{release!r} is not an L4T release: pass one such as {name}@36")
    return profile, lay_out(profile, levels, int(release or 0)), WATTS


def _recorded(bundle: Path) -> tuple[BoardProfile, Contents, float]:
    """The same from a bundle. Any machine but a Jetson takes the formula of the emulated one that it is most like."""
    device = discover(RecordedFiles(contents := read_bundle(bundle)))
    if not device.known:
        raise BoardError(device.problems[0])
    watts = device.meter and not device.meter.counts and not device.meter.period_seconds and device.watts()
    if isinstance(device, Jetson):
        return device.profile, contents, watts or WATTS
    alike = "pc-gpu" if device.cards else "pi5" if isinstance(device, DeviceTreeBoard) else "pc"
    return _with_true_rates(profiles.board_profile(alike)), contents, watts or WATTS


def _with_true_rates(profile: BoardProfile) -> BoardProfile:
    """For levels that are not the profile's own: its CPU runs at whatever rate it is set to."""
    facts: dict[str, Any] = {key: value for key, value in profile.emulation.items() if key != "true_cpu_khz"}
    return dataclasses.replace(profile, emulation=facts)


def _table_knobs(table: Workload, profile: BoardProfile) -> dict[str, str]:
    """By the name of each of the board's clocks that the table has, the table's name for it."""
    clocks, knobs = JETSON_CLOCKS if _is_jetson(profile) else MACHINE_CLOCKS, {}
    for column in next(iter(table)).columns():
        name = column.removesuffix("_hz")
        clock = name if name in clocks else MEMORY_NAMES.get(name)
        if clock is None or clock in knobs:
            have = ", ".join(clocks)
            raise BoardError(f"the table has the knob {column}, and an emulated {profile.title} only {have}")
        knobs[clock] = name
    return {clock: knobs[clock] for clock in clocks if clock in knobs}

"""An emulated Jetson: its files with the kernel's rules, and a workload that follows its clocks."""

from bofl_sysfs.emulator.board import EmulatedBoard
from bofl_sysfs.emulator.layout import board_levels
from bofl_sysfs.emulator.load import Load
from bofl_sysfs.emulator.making import DEFAULT_WORKLOAD, emulate, names_a_file
from bofl_sysfs.emulator.workload import Formula, Workload, formula_workload, idle_watts

__all__ = [
    "DEFAULT_WORKLOAD",
    "EmulatedBoard",
    "Formula",
    "Load",
    "Workload",
    "board_levels",
    "emulate",
    "formula_workload",
    "idle_watts",
    "names_a_file",
]

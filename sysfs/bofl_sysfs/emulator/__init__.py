"""An emulated Jetson: its files with the kernel's rules, and a workload that follows its clocks."""

from bofl_sysfs.emulator.board import EmulatedBoard, board_levels
from bofl_sysfs.emulator.load import Load
from bofl_sysfs.emulator.workload import Formula, Workload, formula_workload

__all__ = ["EmulatedBoard", "Formula", "Load", "Workload", "board_levels", "formula_workload"]

"""Tables from the emulator's formulas, for trying things without a measured one."""

from bofl.pacing import Cost, Space
from bofl.tables.rows import Table
from bofl_sysfs import profiles
from bofl_sysfs.emulator import board_levels, formula_workload


def formula_table(board: str, workload: str) -> Table:
    """The full table of a board, such as "agx-xavier", under a workload, such as "vit"."""
    levels = board_levels(profile := profiles.board_profile(board))
    costs = formula_workload(workload, profile, levels)
    return {setting: Cost(*costs[setting]) for setting in Space.of(levels).settings}

"""The Jetson driver: find the board, pin its clocks, read its power, and put everything back."""

from bofl_sysfs.board import Board, ClockError, discover
from bofl_sysfs.files import BoardError, Files, RealFiles
from bofl_sysfs.saved import SavedSettings

__all__ = ["Board", "BoardError", "ClockError", "Files", "RealFiles", "SavedSettings", "discover"]

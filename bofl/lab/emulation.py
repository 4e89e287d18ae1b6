"""BOARD[:WORKLOAD], as `bofl-agent --emulate` and a job file name an emulated board."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from bofl.tables import TableError, read_full_table
from bofl_sysfs import BoardError, discover
from bofl_sysfs.emulator import EmulatedBoard, emulate, names_a_file


class Emulation(NamedTuple):
    """Which board to emulate, and what a minibatch costs on it."""

    board: str  # a name, perhaps with @ and an L4T release, or a bundle's path
    workload: str  # a formula's name, a table's path, or nothing

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> Emulation:
        """Read BOARD[:WORKLOAD]. Relative paths count from `folder`."""
        board, _, workload = text.strip().partition(":")
        return cls(_located(board, folder), _located(workload, folder))

    def __str__(self) -> str:
        return ":".join(filter(None, self))

    @property
    def device(self) -> str:
        """A short word for it, from which a board's name is made."""
        return Path(self.board).stem.partition("@")[0]

    def device_name(self) -> str:
        """What its agent calls the device. A PC's name, like a real one's, is made from its parts."""
        return discover(self.start()).name

    def start(self) -> EmulatedBoard:
        """Make the emulated board. Raises BoardError if either part is unknown or unsound."""
        try:
            workload = read_full_table(Path(self.workload)) if names_a_file(self.workload) else self.workload
        except TableError as error:
            raise BoardError(error) from error
        return emulate(self.board, workload)


def _located(part: str, folder: Path | None) -> str:
    return os.path.join(folder or "", os.path.expanduser(part)) if names_a_file(part) else part.lower()

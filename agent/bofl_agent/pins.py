"""Holds the board at one setting or hands it back, with its own settings on disk in between."""

from __future__ import annotations

import logging
from pathlib import Path

from bofl.pacing import Clocks
from bofl_sysfs import BoardError, Files, SavedSettings, discover

_log = logging.getLogger(__name__)
READ_BACK_DELAY_SECONDS = 0.05  # the slowest clock of an Orin Nano shows after 14 ms
READ_BACK_EVERY_SECONDS = 1.0  # several times in a window


class Pins:
    def __init__(self, files: Files, state_dir: Path) -> None:
        self.saved = SavedSettings(files, state_dir)
        if self.saved.restore():
            _log.warning("put back the settings that an earlier agent left pinned")
        self.board = discover(files)
        self.clocks: Clocks | None = None
        self.owed = False  # the board's own settings are on disk, not in force
        self._holds, self._check_at = True, 0.0

    def refresh(self) -> None:
        """Read the levels again, since the power mode may have changed. Under a pin, the limits are not the mode's."""
        if not self.owed:
            self.board = discover(self.board.files)

    @property
    def levels(self) -> dict[str, list[int]]:
        """The board's levels less the lowest memory clock, which can stall a board if it is locked under load."""
        levels = self.board.levels
        return {**levels, "emc": levels["emc"][1:] or levels["emc"]}

    def pin(self, clocks: Clocks, now: float) -> None:
        if clocks == self.clocks:
            return
        if self.clocks is None:
            self.saved.restore()  # in case the last attempt failed
            self.owed = False
            self.refresh()
            self.saved.save(self.board)
        before, self.clocks, self.owed = self.clocks, None, True
        self.board.pin({name: hz for name, hz in clocks._asdict().items() if not before or hz != getattr(before, name)})
        self.clocks, self._holds, self._check_at = clocks, True, now + READ_BACK_DELAY_SECONDS

    def release(self) -> None:
        """If this fails, the settings stay owed, and the next call tries again."""
        self.clocks = None
        if self.owed:
            self.saved.restore()
            self.owed = False

    def holds(self, now: float) -> bool:
        if self.clocks is not None and now >= self._check_at:
            try:
                self._holds = self.board.holds(self.clocks._asdict())
            except BoardError:
                self._holds = False
            self._check_at = now + READ_BACK_EVERY_SECONDS
        return self.clocks is None or self._holds

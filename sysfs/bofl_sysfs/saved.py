"""The board's own settings, kept in a file from before the first write until they are back.

They must outlive a killed agent, but never the boot, which resets the clocks. So nothing here is synced, and the
folder is best kept in memory: training waits for these writes at each start and resume.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from bofl_sysfs import storage
from bofl_sysfs.board import Board
from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.modes import current_mode
from bofl_sysfs.restoring import Written, foreign_limits, put_back

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
BOOT_ID = "/proc/sys/kernel/random/boot_id"
CLOCK_FILE = re.compile(r"/sys/(?!.*\.\.)[\w/.@:-]+(_freq|rate|mrq_rate_locked|bwmgr_halt|clk_state)")
# From kernel 5.10 a CPU limit shows some 3 ms after it is written.
READ_BACK_SECONDS, READ_BACK_TRIES = 0.002, 25
VALUES_KEPT = 3  # for each file: the one about to be written, the one in force, and one that a read may still show
JOURNAL_BYTES = 4096  # always this many, so that a full disk cannot stop an update


class SavedSettings:
    def __init__(self, files: Files, folder: Path) -> None:
        self._files = files
        self.path, self._journal = folder / "saved-settings.json", folder / "written.json"
        self._settings: dict[str, int] = {}
        self._written: dict[str, list[int]] = {}
        self._mode: int | None = None

    def save(self, board: Board) -> None:
        """Settings already saved are kept: the board's files may hold a pin by now."""
        if self.path.exists():
            return
        self._mode, self._settings, self._written = current_mode(self._files), board.settings(), {}
        record = {"version": FORMAT_VERSION, "boot_id": read_text(self._files, BOOT_ID), "mode": self._mode}
        text = json.dumps({**record, "settings": self._settings}, indent=1)
        self.note({})
        try:
            storage.write_atomically(self.path, text.encode(), sync=False)
        except OSError as error:
            raise self._cannot_save(error) from error

    def note(self, values: Mapping[str, int]) -> None:
        """Say what is about to be written."""
        for path, value in values.items():
            before = self._written.get(path, [self._settings.get(path, value)])
            self._written[path] = [*before, value][-VALUES_KEPT:]
        try:
            descriptor = os.open(self._journal, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, json.dumps(self._written).encode().ljust(JOURNAL_BYTES))
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._cannot_save(error) from error

    def mode_changed(self) -> bool:
        return current_mode(self._files) != self._mode

    def foreign_limits(self) -> dict[str, int]:
        return foreign_limits(self._files, self._written)

    def restore(self) -> bool:
        """Put saved settings back, and say if there were any. They stay saved if that fails."""
        try:
            return self._restore()
        except OSError as error:
            raise BoardError(f"cannot use {self.path}: {error.strerror}") from error

    def _restore(self) -> bool:
        try:
            record = json.loads(self.path.read_bytes())
            if record["version"] > FORMAT_VERSION:
                raise BoardError(f"{self.path} has format {record['version']}: restore with the release that wrote it")
            boot_id, mode = record["boot_id"], record["mode"]
            settings = {path: int(value) for path, value in record["settings"].items()}
            if not all(map(CLOCK_FILE.fullmatch, settings)):
                raise ValueError("it names a file that is no clock's")
        except FileNotFoundError:
            return False
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            kept = storage.set_aside(self.path)
            _log.error("%s is damaged (%s). If clocks were left pinned, reboot or run nvpmodel -m again", kept, error)
            return False
        # A reboot resets the clocks, perhaps into another power mode.
        this_boot: bool = boot_id == read_text(self._files, BOOT_ID)
        if this_boot:
            self._await_read_back(put_back(self._files, settings, self._read_journal(), mode))
        self.path.unlink()
        return this_boot

    def _read_journal(self) -> Written | None:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            return {path: set(values) for path, values in json.loads(self._journal.read_bytes()).items()}
        return None

    def _await_read_back(self, values: Mapping[str, int]) -> None:
        """Without this, the next save could read the old pin and keep it as the board's own."""
        limits = {path: str(value) for path, value in values.items() if "/cpufreq/" in path}
        for _ in range(READ_BACK_TRIES):
            if all(read_text(self._files, path) in (value, None) for path, value in limits.items()):
                return
            time.sleep(READ_BACK_SECONDS)

    def _cannot_save(self, error: OSError) -> BoardError:
        return BoardError(f"cannot save the board's settings in {self.path.parent}: {error.strerror}")

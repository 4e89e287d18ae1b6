"""The board's own settings, kept on disk from before the first write until they are back."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path

from bofl_sysfs.board import Board
from bofl_sysfs.controls import MemoryLock, write_back
from bofl_sysfs.files import BoardError, Files, read_text

FORMAT_VERSION = 1
BOOT_ID = "/proc/sys/kernel/random/boot_id"
# From kernel 5.10 a CPU limit shows some 3 ms after it is written.
READ_BACK_SECONDS, READ_BACK_TRIES = 0.002, 50


class SavedSettings:
    def __init__(self, files: Files, state_dir: Path) -> None:
        self._files = files
        self.path = state_dir / "saved-settings.json"

    def save(self, board: Board) -> None:
        """Settings already saved are kept: the board's files may hold a pin by now."""
        if self.path.exists():
            return
        record = {"version": FORMAT_VERSION, "boot_id": read_text(self._files, BOOT_ID), "settings": board.settings()}
        draft = self.path.with_suffix(".draft")
        try:
            with draft.open("w") as stream:
                json.dump(record, stream, indent=1)
                stream.flush()
                os.fsync(stream.fileno())
            # The folder needs no sync: a power cut that lost the rename would also reset the clocks.
            draft.replace(self.path)
        except OSError as error:
            raise BoardError(f"cannot save the board's settings in {self.path}: {error.strerror}") from error

    def restore(self) -> bool:
        """Put saved settings back, and say if there were any. They stay on disk if that fails."""
        try:
            record = json.loads(self.path.read_bytes())
            if record["version"] != FORMAT_VERSION:
                raise BoardError(f"{self.path} has format {record['version']}: restore with the release that wrote it")
            boot_id, settings = record["boot_id"], {path: int(value) for path, value in record["settings"].items()}
        except FileNotFoundError:
            return False
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise BoardError(
                f"cannot read {self.path} ({error}): reboot to reset the clocks, then delete it"
            ) from error
        # A reboot resets the clocks, perhaps into another power mode.
        this_boot: bool = boot_id == read_text(self._files, BOOT_ID)
        if this_boot:
            write_back(self._files, settings)
            self._await_read_back(settings)
        self.path.unlink()
        return this_boot

    def _await_read_back(self, settings: dict[str, int]) -> None:
        """Without this, the next save could read the old pin and keep it as the board's own."""
        lasting = {path: str(value) for path, value in settings.items() if path != MemoryLock.RATE}
        for _ in range(READ_BACK_TRIES):
            if all(read_text(self._files, path) == value for path, value in lasting.items()):
                return
            time.sleep(READ_BACK_SECONDS)

"""A device's own settings, kept in a file from before the first pin until they are back.

They must outlive a killed agent, but never the boot, which resets the hardware. So nothing here is synced, and the
folder is best kept in memory: training waits for these writes at each start and resume.
"""

import contextlib
import json
import logging
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from bofl_sysfs import storage
from bofl_sysfs.controls.tegra_memory import BPMP, NanoOverride
from bofl_sysfs.device import STALE_SECONDS, Control, Device, Interference, Values, Written
from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.platforms import platforms

_log = logging.getLogger(__name__)
FORMAT_VERSION = 2
BOOT_ID = "/proc/sys/kernel/random/boot_id"
SETTLE_SECONDS, SETTLE_TRIES = 0.002, 25
VALUES_KEPT = 3  # for each file: the one about to be written, the one in force, and one that a read may still show
JOURNAL_BYTES = 4096  # at least this many from the start, so that a full disk cannot stop an update


class Snapshot(NamedTuple):
    """What one control's files held before the first pin."""

    knob: str
    control: Control
    values: Values


class SavedSettings:
    """The snapshots of a device's controls, and a journal that tells the agent's writes from anyone else's."""

    def __init__(self, files: Files, folder: Path) -> None:
        self._files = files
        self.path, self._journal = folder / "saved-settings.json", folder / "written.json"
        self.mode: int | None = None  # the power mode at the save
        self._snapshots: list[Snapshot] = []
        self._written: dict[str, list[int]] = {}

    def save(self, device: Device) -> None:
        """Settings already saved are kept, since the device's files may hold a pin."""
        if self.path.exists():
            return
        self.mode, self._snapshots, self._written = device.power_mode(), take_snapshots(device), {}
        knobs: dict[str, dict[str, Values]] = {}
        for knob, control, values in self._snapshots:
            knobs.setdefault(knob, {})[control.address] = values
        record = {"version": FORMAT_VERSION, "boot_id": read_text(self._files, BOOT_ID), "mode": self.mode}
        text = json.dumps({**record, "platform": type(device).__name__, "knobs": knobs}, indent=1)
        self.record_writes({})
        try:
            storage.write_atomically(self.path, text.encode(), sync=False)
        except OSError as error:
            raise self._cannot_save(error) from error

    def record_writes(self, values: Values) -> None:
        """Add to the journal what is about to be written."""
        saved = {path: value for snapshot in self._snapshots for path, value in snapshot.values.items()}
        for path, value in values.items():
            self._written[path] = [*self._written.get(path, [saved.get(path, value)]), value][-VALUES_KEPT:]
        try:
            with open(os.open(self._journal, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as journal:
                size = max(JOURNAL_BYTES, os.fstat(journal.fileno()).st_size)
                journal.write(json.dumps(self._written).encode().ljust(size))
        except OSError as error:
            raise self._cannot_save(error) from error

    def foreign_paths(self) -> list[str]:
        """The files in which someone else has set a limit over a pin."""
        return [path for one in self._snapshots for path in one.control.foreign_values(self._written)]

    def restore(self) -> bool:
        """Put saved settings back, and say if there were any. They stay saved if that fails.

        It works from the files alone, so another process can do it, and on a device that is not recognised.
        """
        try:
            return self._restore()
        except OSError as error:
            raise BoardError(f"cannot use {self.path}: {error.strerror}") from error

    def _restore(self) -> bool:
        try:
            record = json.loads(self.path.read_bytes())
            if record["version"] > FORMAT_VERSION:
                raise BoardError(f"{self.path} has format {record['version']}: restore with the release that wrote it")
            record = _from_format_1(record) if record["version"] == 1 else record
            device, boot_id, mode = platforms()[record["platform"]](self._files), record["boot_id"], record["mode"]
            snapshots = [
                _checked(device, knob, address, values)
                for knob, controls in record["knobs"].items()
                for address, values in controls.items()
            ]
        except FileNotFoundError:
            return False
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            kept = storage.set_aside(self.path)
            _log.error("%s is damaged (%s). If clocks were left pinned, reboot or set the power mode", kept, error)
            return False
        # A reboot resets the hardware, perhaps into another power mode.
        this_boot: bool = boot_id == read_text(self._files, BOOT_ID)
        if this_boot:
            _put_back(device, snapshots, self._read_journal(), device.power_mode() != mode)
        self.path.unlink()
        return this_boot

    def _read_journal(self) -> Written | None:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            return {path: set(values) for path, values in json.loads(self._journal.read_bytes()).items()}
        return None

    def _cannot_save(self, error: OSError) -> BoardError:
        return BoardError(f"cannot save the board's settings in {self.path.parent}: {error.strerror}")


def take_snapshots(device: Device) -> list[Snapshot]:
    return [Snapshot(name, one, one.snapshot()) for name, knob in device.knobs.items() for one in knob.controls]


def _checked(device: Device, knob: str, address: str, values: dict[str, Any]) -> Snapshot:
    """Saved settings cannot choose what is written to: the platform's own code must name each file."""
    control = device.control_at(knob, address)
    if control is None or not values.keys() <= set(control.paths):
        raise ValueError("it names a file that is no knob's")
    return Snapshot(knob, control, {path: int(value) for path, value in values.items()})


def _put_back(device: Device, snapshots: list[Snapshot], written: Written | None, mode_changed: bool) -> None:
    """Restore the files that the journal lists, or all without one. One failure does not stop the rest."""

    def foreign_values() -> dict[Control, Values]:
        return {one.control: one.control.foreign_values(written or {}) for one in snapshots}

    foreign, hot = foreign_values(), False
    if any(foreign.values()):  # it may be only a thermal cap that is coming or going, so it is read again
        hot = device.throttling.heat() is not None
        time.sleep(STALE_SECONDS)
        foreign = foreign_values()
        hot |= device.throttling.heat() is not None
    restored, failures = {}, []
    for knob, control, saved in snapshots:
        values = {path: value for path, value in saved.items() if written is None or path in written}
        cap = device.mode_cap(knob, control) if mode_changed else None
        try:
            restored[control] = control.restore(values, Interference(foreign[control], hot, mode_changed, cap))
        except BoardError as error:
            failures.append(str(error))
    if failures:
        raise BoardError("; ".join(failures))
    # Without this wait, the next save could read the old pin and keep it as the device's own.
    for _ in range(SETTLE_TRIES):
        if not any(control.is_settling(values) for control, values in restored.items()):
            return
        time.sleep(SETTLE_SECONDS)


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 holds a Jetson's files in one flat mapping."""
    knobs: dict[str, dict[str, Values]] = {}
    for path, value in record["settings"].items():
        knob = "cpu" if "/cpufreq/" in path else "emc" if "emc" in path or "bwmgr" in path else "gpu"
        address = BPMP if path.startswith(BPMP) else path.rpartition("/")[0]
        if (path, value) != (NanoOverride.request, 1):  # the enable state, which its writer took for a rate
            knobs.setdefault(knob, {}).setdefault(address, {})[path] = value
    return {**record, "platform": "Jetson", "knobs": knobs}

"""A device's own settings, kept in a file from before the first pin until they are back.

They must outlive a killed agent, but never the boot, which resets the hardware. So nothing here is synced, and the
folder is best kept in memory: training waits for these writes at each start and resume.

A cluster that is offline takes no writes, and would come back pinned. Its part moves to a file of its own, which is
restored when the cluster returns.
"""

import contextlib
import json
import logging
import os
from pathlib import Path
from typing import Any

from bofl_sysfs import storage
from bofl_sysfs.controls.limits import Limits
from bofl_sysfs.controls.tegra_memory import BPMP, NanoOverride
from bofl_sysfs.device import Device, Values, Written
from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.own_limits import BOOT_ID, OwnLimits
from bofl_sysfs.platforms import platforms
from bofl_sysfs.restore import Snapshot, put_back

_log = logging.getLogger(__name__)
FORMAT_VERSION = 2
VALUES_KEPT = 3  # for each file: the one about to be written, the one in force, and one that a read may still show
JOURNAL_BYTES = 4096  # at least this many from the start, so that a full disk cannot stop an update


class SavedSettings:
    """The snapshots of a device's controls, and a journal that tells the agent's writes from anyone else's."""

    def __init__(self, files: Files, folder: Path) -> None:
        self._files = files
        self.path, self._journal = folder / "saved-settings.json", folder / "written.json"
        self.mode: int | None = None  # the power mode at the save
        self._own_limits = OwnLimits(files, folder)
        self._snapshots: list[Snapshot] = []
        self._shown: Values = {}  # by the files at the save
        self._written: dict[str, list[int]] = {}
        self._offline: dict[Path, Limits] = {}  # the clusters that are still pinned, by the file of their settings

    @property
    def waiting(self) -> list[str]:
        """The folders of the clusters that went offline under a pin, and have yet to be restored."""
        return [control.address for control in self._offline.values()]

    @property
    def is_behind(self) -> bool:
        """Whether `catch_up` has anything left to do."""
        return bool(self._offline) or self._own_limits.has_probes

    def observe(self, device: Device) -> None:
        """Learn the owner's limits while they show, since the kernel's may hide them at a save."""
        if not self.path.exists() and (tightened := self._note_limits(device)):
            with contextlib.suppress(BoardError):  # the save tries again, and reports it
                self._own_limits.behind(device, tightened)

    def save(self, device: Device) -> None:
        """Settings already saved are kept, since the device's files may hold a pin."""
        if self.path.exists():
            return
        self._note_limits(device)
        self.catch_up()
        self.mode, self._snapshots, self._written = device.power_mode(), take_snapshots(device), {}
        self._shown = {path: value for snapshot in self._snapshots for path, value in snapshot.values.items()}
        self.record_writes({})
        own = self._own_limits.behind(device, self._shown)
        knobs: dict[str, dict[str, Values]] = {}
        for knob, control, values in self._snapshots:
            knobs.setdefault(knob, {})[control.address] = {path: own.get(path, one) for path, one in values.items()}
        record = {"version": FORMAT_VERSION, "boot_id": read_text(self._files, BOOT_ID), "mode": self.mode}
        text = json.dumps({**record, "platform": type(device).__name__, "knobs": knobs}, indent=1)
        try:
            storage.write_atomically(self.path, text.encode(), sync=False)
        except OSError as error:
            raise self._cannot_save(error) from error

    def record_writes(self, values: Values) -> None:
        """Add to the journal what is about to be written."""
        for path, value in values.items():
            self._written[path] = [*self._written.get(path, [self._shown.get(path, value)]), value][-VALUES_KEPT:]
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
        paths = [*sorted(self.path.parent.glob("offline-*.json")), self.path]
        self._offline = {path: control for path, control in self._offline.items() if path in paths}
        return self._restore_all(paths)

    def catch_up(self) -> bool:
        """Restore the clusters that have come back online, and say if there were any. It leaves other pins alone."""
        return self._restore_all([path for path, control in self._offline.items() if not control.is_offline()])

    def _note_limits(self, device: Device) -> Values:
        controls, waiting = [one for knob in device.knobs.values() for one in knob.controls], self.waiting
        return self._own_limits.observe([one for one in controls if one.address not in waiting], device.power_mode())

    def _restore_all(self, paths: list[Path]) -> bool:
        """One failure does not stop the rest."""
        restored, failures = False, []
        try:
            self._own_limits.finish()
        except BoardError as error:
            failures.append(str(error))
        for path in paths:
            try:
                restored |= self._restore(path)
            except OSError as error:
                failures.append(f"cannot use {path}: {error.strerror}")
            except BoardError as error:
                failures.append(str(error))
        if failures:
            raise BoardError("; ".join(failures))
        return restored

    def _restore(self, path: Path) -> bool:
        try:
            record = json.loads(path.read_bytes())
            if record["version"] > FORMAT_VERSION:
                raise BoardError(f"{path} has format {record['version']}: restore with the release that wrote it")
            record = _from_format_1(record) if record["version"] == 1 else record
            device, boot_id, mode = platforms()[record["platform"]](self._files), record["boot_id"], record["mode"]
            snapshots = [
                _checked(device, knob, address, values)
                for knob, controls in record["knobs"].items()
                for address, values in controls.items()
            ]
            written = _as_journal(record["written"]) if record.get("written") is not None else None
        except FileNotFoundError:
            self._offline.pop(path, None)
            return False
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            self._offline.pop(path, None)
            kept = storage.set_aside(path)
            _log.error("%s is damaged (%s). If clocks were left pinned, reboot or set the power mode", kept, error)
            return False
        # A reboot resets the hardware, perhaps into another power mode.
        this_boot: bool = boot_id == read_text(self._files, BOOT_ID)
        offline: list[Snapshot] = []
        if this_boot:
            written = self._read_journal() if path == self.path else written
            offline = put_back(device, snapshots, written, mode, self._own_limits)
        kept_in = [self._keep_for_later(record, snapshot, written) for snapshot in offline]
        if path not in kept_in:
            self._offline.pop(path, None)
            path.unlink()
        return this_boot and (path == self.path or not offline)

    def _keep_for_later(self, record: dict[str, Any], snapshot: Snapshot, written: Written | None) -> Path:
        """Give an offline cluster's settings a file of their own, with their part of the journal."""
        knob, control, values = snapshot
        assert isinstance(control, Limits)
        path = self.path.with_name(f"offline-{control.address.rpartition('/')[2]}.json")
        journal = written and {one: sorted(written[one]) for one in values if one in written}
        if "written" not in record:  # it has no such file yet
            text = json.dumps({**record, "knobs": {knob: {control.address: values}}, "written": journal})
            storage.write_atomically(path, text.encode(), sync=False)
        if path not in self._offline:
            _log.warning("%s is offline and still pinned: the agent restores it when it returns", control.address)
        self._offline[path] = control
        return path

    def _read_journal(self) -> Written | None:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, OverflowError):
            return _as_journal(json.loads(self._journal.read_bytes()))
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


def _as_journal(record: dict[str, Any]) -> Written:
    return {path: {int(value) for value in values} for path, values in record.items()}


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 holds a Jetson's files in one flat mapping."""
    knobs: dict[str, dict[str, Values]] = {}
    for path, value in record["settings"].items():
        knob = "cpu" if "/cpufreq/" in path else "emc" if "emc" in path or "bwmgr" in path else "gpu"
        address = BPMP if path.startswith(BPMP) else path.rpartition("/")[0]
        if (path, value) != (NanoOverride.request, 1):  # the enable state, which its writer took for a rate
            knobs.setdefault(knob, {}).setdefault(address, {})[path] = value
    return {**record, "platform": "Jetson", "knobs": knobs}

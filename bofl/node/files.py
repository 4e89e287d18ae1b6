"""Keeps track of the files that warm imports came from, so that a change on disk leads to a cold start."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from typing import Any, Iterable

_NOT_ON_DISK = ("/proc/", "/sys/", "/dev/")
_INSTALLS = (".pth", ".dist-info", ".egg-info", ".egg-link")


class Files:
    """The files that imports have read, and the names that they have looked for on `sys.path`."""

    def __init__(self) -> None:
        self._versions: dict[str, tuple[int, ...] | None] = {}
        self._listings = {folder: _listing(folder) for folder in sys.path}
        self._names: set[str] = set()
        self.temporary_folders: list[str] = []  # that imports made

    def note(self, paths: Iterable[str], module_names: Iterable[str]) -> None:
        self._names.update(module_names)
        for path in paths:
            if path not in self._versions and not path.startswith((*_NOT_ON_DISK, *self.temporary_folders)):
                self._versions[path] = _version(path)

    def first_change(self) -> str | None:
        """A path that would make those imports come out differently, if there is one."""
        for folder, before in self._listings.items():
            for name in sorted(before ^ _listing(folder)):
                if name.partition(".")[0] in self._names or name.endswith(_INSTALLS):
                    return os.path.join(folder, name)
        return next((path for path, version in self._versions.items() if _version(path) != version), None)

    def adopt_temporary_folders(self, new_objects: Iterable[Any]) -> None:
        """Keep a library's temporary folder from being deleted when the first fork exits. PyTorch 2 makes one."""
        for folder in new_objects:
            if type(folder) is tempfile.TemporaryDirectory and (finalizer := vars(folder).get("_finalizer")):
                finalizer.detach()
                vars(folder)["_rmtree"] = lambda *_, **__: None
                self.temporary_folders.append(os.fsdecode(folder.name))

    def remove_temporary_folders(self) -> None:
        for folder in self.temporary_folders:
            shutil.rmtree(folder, ignore_errors=True)


def _version(path: str) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def _listing(folder: str) -> set[str]:
    with contextlib.suppress(OSError):
        return set(os.listdir(folder))
    return set()

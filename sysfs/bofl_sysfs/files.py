"""Access to a device's files, real or emulated. Paths are absolute, as they are on the device."""

import os
from pathlib import Path
from typing import Protocol

from bofl_sysfs import nvml
from bofl_sysfs.videocore import FIRMWARE, ask_firmware

LARGEST_FILE_BYTES = 2**16  # nvpmodel.conf is the largest, at some 20 kB


class BoardError(Exception):
    """The board is not as the driver needs it. The message names the cause."""


class Files(Protocol):
    """A device's file system. Reads and writes raise OSError as the kernel does."""

    is_this_machine: bool

    def read(self, path: str) -> str: ...

    def write(self, path: str, value: int) -> None: ...

    def names(self, folder: str) -> list[str]:
        """The folder's entries, sorted; none if it is missing or forbidden."""


class RealFiles:
    """The files of this machine, or of a copy of a device's under `root`."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root, self.is_this_machine = root, root.resolve() == Path("/")
        self._prefix = str(root).rstrip("/")  # a Path takes longer to join than a file takes to read

    # Both are unbuffered: a buffered write reports its error only at close, and a buffered read hides EAGAIN.
    def read(self, path: str) -> str:
        if self.is_this_machine and path.startswith(f"{FIRMWARE}/"):
            return ask_firmware(path.removeprefix(f"{FIRMWARE}/"))
        if self._is_nvmls(path):
            return nvml.read(path)
        descriptor = os.open(self._prefix + path, os.O_RDONLY)
        try:
            return os.read(descriptor, LARGEST_FILE_BYTES).decode("utf-8-sig", errors="replace").strip("\0\r\n ")
        finally:
            os.close(descriptor)

    def write(self, path: str, value: int) -> None:
        if self._is_nvmls(path):
            nvml.write(path, value)
            return
        descriptor = os.open(self._prefix + path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, f"{value}\n".encode())
        finally:
            os.close(descriptor)

    def names(self, folder: str) -> list[str]:
        try:
            return nvml.names(folder) if self._is_nvmls(folder) else sorted(os.listdir(self._prefix + folder))
        except OSError:
            return []

    def _is_nvmls(self, path: str) -> bool:
        return self.is_this_machine and path.startswith(nvml.NVML)


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def read_text(files: Files, path: str) -> str | None:
    """The text of a file that the device may lack, or None."""
    try:
        return files.read(path)
    except OSError:
        return None


def read_number(files: Files, path: str) -> int:
    try:
        return int(files.read(path))
    except OSError as error:
        raise BoardError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise BoardError(f"{path} does not hold a whole number") from error


def read_numbers(files: Files, path: str) -> list[int]:
    """The numbers listed in a file, ascending; none if it cannot be read."""
    return sorted({int(word) for word in (read_text(files, path) or "").split() if word.isdecimal()})


def write_number(files: Files, path: str, value: int) -> None:
    try:
        files.write(path, value)
    except OSError as error:
        fix = "; the agent must run as root" if isinstance(error, PermissionError) else ""
        raise BoardError(f"cannot write {value} to {path}: {error.strerror}{fix}") from error

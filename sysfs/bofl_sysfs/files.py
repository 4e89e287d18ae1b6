"""The board's files, real or emulated. Paths are absolute, as they are on a board."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Protocol


class BoardError(Exception):
    """The board is not as the driver needs it. The message names the cause."""


class Files(Protocol):
    """Reads and writes raise OSError as the kernel does."""

    def read(self, path: str) -> str: ...

    def write(self, path: str, value: int) -> None: ...

    def names(self, folder: str) -> list[str]:
        """The folder's entries, sorted; none if it is missing or forbidden."""


class RealFiles:
    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root

    # Both are unbuffered: a buffered write reports its error only at close, and a buffered read hides EAGAIN.
    def read(self, path: str) -> str:
        descriptor = os.open(self.root / path.lstrip("/"), os.O_RDONLY)
        try:
            return os.read(descriptor, 4096).decode(errors="replace").strip("\0\n ")
        finally:
            os.close(descriptor)

    def write(self, path: str, value: int) -> None:
        descriptor = os.open(self.root / path.lstrip("/"), os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, f"{value}\n".encode())
        finally:
            os.close(descriptor)

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.root / folder.lstrip("/")))
        except OSError:
            return []


def read_text(files: Files, path: str) -> str | None:
    """For files that a board may lack."""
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

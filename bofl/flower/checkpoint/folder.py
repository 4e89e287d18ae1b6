"""The files in a checkpoint's folder: each is whole or absent, outlives a power cut, and is checked when it is read.

A checkpoint is a ZIP file that holds `checkpoint.json` and the blobs that it names. `round-000012.zip` is written once
round 12's updates are aggregated. `round-000012-evaluated.zip` follows at the round's end, without the blobs that the
first has. The round before is kept too, for the case that these are damaged.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import threading
import weakref
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from bofl.flower.checkpoint.values import Blobs

_log = logging.getLogger("flwr.bofl")
FORMAT = 1
DOCUMENT, DRAFT, LOCK = "checkpoint.json", "checkpoint.draft", "checkpoint.lock"
_NAME = re.compile(r"round-(\d{6,18})(-evaluated)?\.zip")
_COUNT_DIGITS = 12
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError, RuntimeError, OSError)
_open_folders: weakref.WeakValueDictionary[Path, Folder] = weakref.WeakValueDictionary()


class CheckpointError(ValueError):
    """A job cannot use its checkpoint's folder. It is raised before any training."""


class Position(NamedTuple):
    """How far a job has come. A later position compares greater."""

    round: int
    evaluated: bool

    @property
    def file_name(self) -> str:
        return f"round-{self.round:06d}{'-evaluated' if self.evaluated else ''}.zip"


class Checkpoint(NamedTuple):
    position: Position
    document: dict[str, Any]
    blobs: Blobs


def saved_round(folder: str | os.PathLike[str]) -> int:
    """The latest round whose model is in a folder, or 0. It may be asked while a job runs."""
    return max((position.round for position in _positions(Path(folder))), default=0)


def _positions(folder: Path) -> list[Position]:
    """Of the checkpoints in a folder, the latest first."""
    names = filter(None, (_NAME.fullmatch(path.name) for path in folder.glob("round-*.zip")))
    return sorted((Position(int(name[1]), bool(name[2])) for name in names), reverse=True)


class Folder:
    """One job's hold on a folder. Raises CheckpointError if it cannot be written, or another job has it."""

    def __init__(self, path: Path) -> None:
        import fcntl  # it needs a POSIX system, which a server otherwise does not

        self.path, self._thread = path, threading.current_thread()
        self._kept: list[Position] = []  # the latest sound checkpoint, after the one that it takes blobs from
        self._base_blobs: set[str] = set()  # of the first of those
        in_use = CheckpointError(f"another job that still runs uses checkpoint={str(path)!r}: give each its own folder")
        # A job of an older strategy never says that it has ended. It has, if its thread has, or begins another.
        if earlier := _open_folders.get(path):
            if earlier.held_by_another_thread:
                raise in_use
            earlier.close()
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path / LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise CheckpointError(f"checkpoint={str(path)!r} is not a folder that can be written: {error}") from None
        self._unlock = weakref.finalize(self, os.close, self._lock)
        try:
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # unlike flock's, it stays with no forked child
        except (BlockingIOError, PermissionError):
            self._unlock()
            raise in_use from None
        _open_folders[path] = self
        with contextlib.suppress(OSError):
            self.releases = self.releases  # so that the file has its room before the disk can fill

    @property
    def held_by_another_thread(self) -> bool:
        return self._unlock.alive and self._thread is not threading.current_thread() and self._thread.is_alive()

    def close(self) -> None:
        if self._unlock.alive:
            del _open_folders[self.path]
            self._unlock()

    @property
    def releases(self) -> int:
        """How many aggregated models have gone out, saved or not. It is written in place, so a full disk takes it."""
        text = os.pread(self._lock, _COUNT_DIGITS, 0)
        return int(text) if text.isdigit() else 0

    @releases.setter
    def releases(self, count: int) -> None:
        self._check_held()
        os.pwrite(self._lock, b"%0*d\n" % (_COUNT_DIGITS, count), 0)
        os.fsync(self._lock)

    def load(self) -> Checkpoint | None:
        """The latest sound checkpoint. None if there is none, but CheckpointError if there are only damaged ones."""
        damaged = []
        for position in _positions(self.path):
            try:
                checkpoint = self._read(position)
            except CheckpointError:
                raise
            except PermissionError as error:
                raise CheckpointError(f"cannot read the checkpoint: {error}") from None
            except _DAMAGE as error:
                damaged.append(f"{position.file_name} ({error})")
            else:
                if damaged:
                    _log.warning("BoFL passes over damaged checkpoints in %s: %s", self.path, ", ".join(damaged))
                return checkpoint
        if damaged:
            advice = "Put back a copy, or empty the folder to begin anew"
            raise CheckpointError(f"every checkpoint in {self.path} is damaged: {', '.join(damaged)}. {advice}")
        return None

    def save(self, position: Position, document: dict[str, Any], blobs: Blobs) -> None:
        """Write a checkpoint. After an OSError, the latest sound one is still there."""
        self._check_held()
        base = self._kept[0] if self._kept and self._kept[0] == (position.round, False) else None
        if base is None:
            self.drop_earlier()  # first, so that the disk never holds three models
        own = {name: data for name, data in blobs.items() if base is None or name not in self._base_blobs}
        text = json.dumps({"format": FORMAT, "adds_to_round": base is not None, "blobs": list(own), **document})
        draft = self.path / DRAFT
        try:
            # A strategy's state may hold what no node is to see, such as updates with no noise on them.
            with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
                with zipfile.ZipFile(stream, "w") as archive:
                    archive.writestr(DOCUMENT, text, zipfile.ZIP_DEFLATED, compresslevel=1)
                    for name, data in own.items():
                        archive.writestr(name, data)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(self.path / position.file_name)
        finally:
            draft.unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
            os.fsync(descriptor)
        self._kept = [base, position] if base else [position]
        self._base_blobs = self._base_blobs if base else set(blobs)

    def drop_earlier(self) -> None:
        """Delete all but the latest sound checkpoint."""
        for position in _positions(self.path):
            if position not in self._kept:
                (self.path / position.file_name).unlink()

    def _check_held(self) -> None:
        if not self._unlock.alive:
            raise OSError("a later job has taken the folder over")

    def _read(self, position: Position) -> Checkpoint:
        document, blobs = self._read_file(position)
        base = Position(position.round, False) if document["adds_to_round"] else None
        base_blobs = self._read_file(base)[1] if base else blobs
        self._kept, self._base_blobs = [base, position] if base else [position], set(base_blobs)
        return Checkpoint(position, document, {**base_blobs, **blobs})

    def _read_file(self, position: Position) -> tuple[dict[str, Any], Blobs]:
        """Reading a member of a ZIP file checks it against its CRC."""
        with zipfile.ZipFile(path := self.path / position.file_name) as archive:
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] > FORMAT:
                raise CheckpointError(f"{path} has format {document['format']}, of a later BoFL: upgrade this one")
            return document, {name: archive.read(name) for name in document["blobs"]}

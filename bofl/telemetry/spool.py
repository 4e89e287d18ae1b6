"""Records wait here, on disk, until the collector confirms them.

A spool is a folder of numbered files of JSON lines, which are only ever appended to, since boards run on flash.
A file's first line names its stream, the number of its first record, and the clock that its times are on. Each
opening starts a stream, so no number is used twice whatever a power cut undoes.

This is a stored format: a change needs a new VERSION, and the old one must still be read. Versions 1 to 3 differ only
in their records, which the collector reads in each.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import uuid
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

FORMAT, VERSION = "bofl-spool", 3
WALL_CLOCK = "wall"  # the name of a server's clock
FILE_BYTES = 2**18
DEFAULT_MEGABYTES = 256  # over three days of samples at the default rate
OFFSET_STEP_SECONDS = 0.05  # a smaller change is not worth a write


class Batch(NamedTuple):
    """Consecutive records of one stream, from the one numbered `first`."""

    stream: str
    first: int
    offset_seconds: float  # from its times to the collector's
    lines: bytes


@dataclass
class _File:
    """One file of the spool, and how far the collector has confirmed it."""

    path: Path
    stream: str
    clock: str
    first: int  # the number of the first record not yet confirmed
    position: int  # where that record starts
    size: int
    announced: bool = False  # the collector knows of `first`


def boot_clock() -> str:
    """The name of this machine's monotonic clock."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Spool:
    """A queue of records on disk, for any thread. `clock` names the clock of new records, such as a boot's id."""

    def __init__(self, folder: Path, clock: str, megabytes: float = DEFAULT_MEGABYTES) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._clock, self._limit_bytes = folder, clock, megabytes * 2**20
        self.problems: dict[str, str] = {}  # by kind
        paths = sorted(path for path in folder.glob("*.jsonl") if path.stem.isdecimal())
        self._files = deque(file for file in map(self._recover, paths) if file)
        self._number = int(paths[-1].stem) if paths else 0
        self._stream, self._records = uuid.uuid4().hex, 0
        self._open: BinaryIO | None = None  # the last of the files
        self._offsets: dict[str, float] = {}
        with contextlib.suppress(OSError, ValueError):
            self._offsets = json.loads((folder / "clocks.json").read_text())
        self._saved_offsets, self._lock = dict(self._offsets), threading.Lock()

    @property
    def waiting_bytes(self) -> int:
        return sum(file.size - file.position for file in tuple(self._files))

    def append(self, record: dict[str, Any]) -> None:
        """Add a record. One that cannot be written still takes its number, so that the collector counts it as lost."""
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        with self._lock:
            try:
                if self._open is None or self._files[-1].size >= FILE_BYTES:
                    self._start_file()
                self._write(line)
                self.problems.pop("write", None)
            except OSError as error:
                self.problems["write"] = f"records are being lost: cannot write to {self._folder}: {error.strerror}"
                self._close_file()
            self._records += 1

    def set_offset(self, seconds: float) -> None:
        """Note the seconds from our clock to the collector's. A boot that never reached it goes before the next."""
        with self._lock:
            self._offsets[self._clock] = following = seconds
            for file in reversed(self._files):
                if file.clock not in self._offsets:
                    self._offsets[file.clock] = following - _last_time(file.path)
                following = self._offsets[file.clock]
            used = {clock: self._offsets[clock] for clock in (self._clock, *(file.clock for file in self._files))}
            if any(abs(self._saved_offsets.get(clock, 1e99) - used[clock]) > OFFSET_STEP_SECONDS for clock in used):
                with contextlib.suppress(OSError):
                    (draft := self._folder / "clocks.draft").write_text(json.dumps(used))
                    draft.replace(self._folder / "clocks.json")
                    self._saved_offsets = used

    def next_batch(self, wanted_bytes: int = FILE_BYTES) -> Batch | None:
        """The oldest records, up to the one that reaches `wanted_bytes`. Call `set_offset` first."""
        with self._lock:
            while self._files:
                file, data = self._files[0], b""
                with contextlib.suppress(FileNotFoundError), file.path.open("rb") as stream:
                    stream.seek(file.position)
                    data = stream.read(wanted_bytes - 1) + stream.readline()
                lines = data[: data.rfind(b"\n") + 1]  # a killed writer may have left half a line
                if lines or not file.announced:
                    return Batch(file.stream, file.first, self._offsets[file.clock], lines)
                if self._open is not None and len(self._files) == 1:
                    break
                self._drop_oldest()
        return None

    def confirm(self, batch: Batch) -> None:
        with self._lock:
            if self._files and ((file := self._files[0]).stream, file.first) == batch[:2]:
                file.first += batch.lines.count(b"\n")
                file.position, file.announced = file.position + len(batch.lines), True
            self.problems.pop("full", None)

    def close(self) -> None:
        with self._lock:
            self._close_file()
            while self._files and self._files[0].position == self._files[0].size and self._files[0].announced:
                self._drop_oldest()

    def _start_file(self) -> None:
        self._close_file()
        while sum(file.size for file in self._files) + FILE_BYTES > self._limit_bytes and self._make_room():
            megabytes = self._limit_bytes / 2**20
            self.problems["full"] = f"the spool is full at {megabytes:g} MB, so its oldest records are lost"
        self._number += 1
        line, path = _header(self._stream, self._clock, self._records), self._folder / f"{self._number:012}.jsonl"
        self._open = path.open("xb", buffering=0)
        self._files.append(_File(path, self._stream, self._clock, self._records, len(line), 0))
        try:
            self._write(line)
        except OSError:
            self._files.pop().path.unlink()
            raise

    def _make_room(self) -> bool:
        """Drop the oldest file. An earlier stream's last keeps its first line, so that the loss can be counted."""
        for file in self._files:
            if file.stream == self._stream or sum(other.stream == file.stream for other in self._files) > 1:
                self._files.remove(file)
                file.path.unlink(missing_ok=True)
                return True
            if file.size > file.position or file.announced:
                file.first += file.path.read_bytes().count(b"\n", file.position)
                file.position = file.size = file.path.write_bytes(_header(file.stream, file.clock, file.first))
                file.announced = False
                return True
        return False

    def _write(self, line: bytes) -> None:
        assert self._open is not None
        while line:
            written = self._open.write(line)
            self._files[-1].size += written
            line = line[written:]

    def _close_file(self) -> None:
        file, self._open = self._open, None
        if file is not None:
            with file, contextlib.suppress(OSError):
                os.fsync(file.fileno())

    def _drop_oldest(self) -> None:
        self._files.popleft().path.unlink(missing_ok=True)

    def _recover(self, path: Path) -> _File | None:
        with path.open("rb") as stream:
            line, size = stream.readline(FILE_BYTES), path.stat().st_size
        if size == 0:
            path.unlink()
            return None
        with contextlib.suppress(ValueError, LookupError, TypeError):
            header = json.loads(line)
            if header["format"] == FORMAT and 1 <= header["version"] <= VERSION:
                return _File(path, str(header["stream"]), str(header["clock"]), int(header["first"]), len(line), size)
        self.problems["foreign"] = f"{path} is damaged or from a later release, and is left as it is"
        return None


def _header(stream: str, clock: str, first: int) -> bytes:
    header = {"format": FORMAT, "version": VERSION, "stream": stream, "clock": clock, "first": first}
    return json.dumps(header).encode() + b"\n"


def _last_time(path: Path) -> float:
    for line in reversed(path.read_bytes().splitlines()):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            return float(json.loads(line)["at"])
    return 0.0

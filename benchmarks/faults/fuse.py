"""Serves an emulated board as real files, whose reads and writes can fail as the kernel's do."""

from __future__ import annotations

import errno
import stat
import subprocess
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

import mfusepy

from benchmarks.agents import wait_for
from bofl_sysfs.emulator import EmulatedBoard

PACE_FILE = "/batch_seconds"  # not a board's: it lets a client take as long as the clocks say


class FuseBoard(mfusepy.Operations):  # type: ignore[misc]
    """The board's files, mounted at `root`. A fault sets `before_read` or `before_write`."""

    use_ns = True

    def __init__(self, board: EmulatedBoard, root: Path) -> None:
        self.root, self.writes = root, 0
        self.latest_values: deque[int] = deque(maxlen=100)  # that were written, to any file
        self.before_write: Callable[[str], None] = lambda path: None  # both may raise OSError
        self.before_read: Callable[[str], None] = lambda path: None
        self.swap(board)
        root.mkdir()
        cached = dict.fromkeys(("attr_timeout", "entry_timeout", "negative_timeout"), 3600)  # no file comes or goes
        options = {"foreground": True, "direct_io": True, **cached}
        threading.Thread(target=mfusepy.FUSE, args=(self, str(root)), kwargs=options, daemon=True).start()
        wait_for(root.is_mount)

    def swap(self, board: EmulatedBoard) -> None:
        """Serve another board, as after a reboot."""
        board.start_load().allow(10**12)
        self.board, self._files = board, {*board.contents, PACE_FILE}
        self._folders = {str(folder): board.names(str(folder)) for path in self._files for folder in Path(path).parents}

    def close(self) -> None:
        subprocess.run(["fusermount3", "-uz", self.root], check=True)

    def getattr(self, path: str, fh: int | None = None) -> dict[str, int]:
        if path in self._folders:
            return {"st_mode": stat.S_IFDIR | 0o755, "st_nlink": 2}
        if path in self._files:
            return {"st_mode": stat.S_IFREG | 0o644, "st_nlink": 1, "st_size": 4096}
        raise OSError(errno.ENOENT, "")

    def readdir(self, path: str, fh: int) -> list[str]:
        return [".", "..", *self._folders[path]]

    def read(self, path: str, size: int, offset: int, fh: int) -> bytes:
        if offset:
            return b""  # as sysfs does, so that two values are never spliced
        self.before_read(path)
        text = self.board.physics.batch_seconds() if path == PACE_FILE else self.board.read(path)
        return f"{text}\n".encode()[:size]

    def write(self, path: str, data: bytes, offset: int, fh: int) -> int:
        self.before_write(path)
        self.writes += 1
        self.latest_values.append(int(data))
        self.board.write(path, int(data))
        return len(data)

    def truncate(self, path: str, length: int, fh: int | None = None) -> int:
        return 0

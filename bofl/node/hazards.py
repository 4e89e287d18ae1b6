"""Finds what an import has done to its process that a fork would lose, or share with other forks."""

from __future__ import annotations

import contextlib
import os
import signal
import warnings
from pathlib import Path
from typing import Collection, Iterator

from bofl.testbed.processes import living_processes

SAFE_THREADS = ("jemalloc_bg_thd",)  # PyArrow's allocator, which does without it in a fork
SAFE_FILES = ("/dev/null", "/dev/random", "/dev/urandom")  # which keep no state for a reader


def survey() -> list[str]:
    """Each thing about this process that matters to a fork, in words that follow "importing it".

    A CUDA context shows as threads, open devices and shared memory.
    """
    handlers = {number: signal.getsignal(number) for number in signal.Signals}
    return [
        *(f"leaves {name} open" for name in _open_files() if name not in SAFE_FILES),
        *(f"starts a thread ({name})" for name in _lasting_threads() if name not in SAFE_THREADS),
        *(f"starts a process ({pid})" for _, pid, parent, _ in living_processes() if parent == os.getpid()),
        *(f"shares memory ({name})" for permissions, name in mappings() if permissions[1::2] == "ws"),
        *(f"handles {number.name} ({handler!r})" for number, handler in handlers.items()),
        f"moves to the folder {os.getcwd()}",
    ]


def first_new(before: Collection[str], after: list[str]) -> str | None:
    return next((one for one in after if after.count(one) > list(before).count(one)), None)


def mappings() -> Iterator[tuple[str, str]]:
    """The permissions and the name of each file in this process's memory."""
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        if len(fields := line.split(maxsplit=5)) == 6 and fields[5].startswith("/"):
            yield fields[1], fields[5]


def _open_files() -> Iterator[str]:
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # the listing's own
            yield os.readlink(f"/proc/self/fd/{descriptor}")


def _lasting_threads() -> list[str]:
    """The threads beside this one that stay through a fork. OpenBLAS ends its own before one, and so is safe."""
    if any(name not in SAFE_THREADS for name in _other_threads()):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
            if (trial := os.fork()) == 0:
                os._exit(0)
        os.waitpid(trial, 0)
    return list(_other_threads())


def _other_threads() -> Iterator[str]:
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with contextlib.suppress(OSError):  # it has just ended
            yield Path(f"/proc/self/task/{thread}/comm").read_text(errors="replace").strip()

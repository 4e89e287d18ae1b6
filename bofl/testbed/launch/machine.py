"""What a launch does both on its own machine and on a board: find ports and versions, and gather a job's files.

It runs on Python 3.8, with no dependencies.
"""

from __future__ import annotations

import contextlib
import functools
import platform
import shutil
import socket
import stat
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator

from bofl import protocol
from bofl.telemetry.provenance import packages
from bofl.testbed.processes import output_of, own_path
from bofl.version import version

LOOPBACK = "127.0.0.1"
EVERY_INTERFACE = ("0.0.0.0", "::")
OFFLINE_FLOWER = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
SUPEREXEC = "flower-superexec"  # starts the apps of a SuperLink or a SuperNode, neither of which notices its end


def free_ports(count: int) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        return iter([stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)])


def listening(port: int, host: str = LOOPBACK) -> bool:
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        return probe.connect_ex((host, port)) == 0


@functools.lru_cache(maxsize=None)
def flower_has_one_port() -> bool | None:
    """Whether Flower serves all on one port, as 1.42 does, or each part on its own, as 1.30 does. None without it."""
    if (program := shutil.which("flower-supernode", path=own_path())) is None:
        return None
    return b"--host" in output_of([program, "--help"], OFFLINE_FLOWER)


def software() -> dict[str, Any]:
    """The versions of Python, of BoFL and of every package in this environment."""
    return {"python": platform.python_version(), "bofl": version(), "packages": packages()}


def agent_facts(socket_path: str) -> dict[str, Any]:
    """What an agent says of its `board` and its `collector`, or else the `problem`."""
    try:
        status = protocol.ask_once(socket_path, "status")
    except protocol.AgentError as error:
        return {"problem": str(error)}
    board = {"device": status["board"], "title": status.get("title"), "emulated": status.get("emulated")}
    board.update({name: status.get("facts", {}).get(name) for name in ("power_mode", "software")})
    return {"board": board, "collector": status["collector"]}


def files_in(folder: Path, skipped: Callable[[Path], bool] = lambda _: False) -> Iterator[Path]:
    """Regular files and links, which are not followed. Sockets and Python's compiled files are no one's results."""
    for path in sorted(folder.iterdir()):
        if path.name == "__pycache__" or skipped(path):
            continue
        with contextlib.suppress(FileNotFoundError):  # another program's, which came and went
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                yield from files_in(path, skipped)
            elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                yield path


def versions(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    """For each file, figures that differ once it has been written to or replaced."""
    found: dict[Path, tuple[int, ...]] = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            found[path] = (status.st_mtime_ns, status.st_size, status.st_ino)
    return found


def copy_files(paths: Iterable[Path], source: Path, target: Path) -> None:
    """Copy each of these files below `source` to the same place below `target`."""
    for path in paths:
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(path, copy, follow_symlinks=False)


def keep_temporary_files(temporary: Path, job_folder: Path) -> None:
    """Move what a job left in its TMPDIR to its folder. It cannot be there all along: a socket's path must be short."""
    copy_files(files_in(temporary), temporary, job_folder / "tmp")
    shutil.rmtree(temporary, ignore_errors=True)

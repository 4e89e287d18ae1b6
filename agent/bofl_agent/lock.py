"""Admits one agent to a board, a state folder and a socket. The kernel drops the locks when the agent dies."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path

from bofl_agent.errors import StartError


def hold_lock(path: Path, what: str) -> None:
    """Lock a file, made if need be, or a folder, for the rest of the process's life."""
    flags = os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    descriptor = os.open(path, flags, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise StartError(f"another agent is already running with {what}: stop it first") from None

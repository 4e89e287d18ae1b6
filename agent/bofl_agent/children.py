"""How the agent's two child processes, the search worker and the relay, are started and give up root."""

from __future__ import annotations

import os
import pwd
import sys
from collections.abc import Callable
from typing import Any


def command(module: str, user_name: str) -> list[str]:
    return [sys.executable, "-m", module, user_name]


def surroundings(**env: str) -> dict[str, Any]:
    """For `Popen`. From "/", since `-m` would import from the folder that the agent was started in, as root."""
    return {"cwd": "/", "env": {**os.environ, **env, "NOTIFY_SOCKET": ""}}


def leave_root(user_name: str, load_code: Callable[[], object]) -> None:
    """`load_code` is called first if that user cannot read this Python, as when it lies under /root."""
    if os.geteuid() != 0:
        return
    user = pwd.getpwnam(user_name)
    os.setgroups([])
    os.setgid(user.pw_gid)
    folders = [folder for folder in sys.path if os.path.isdir(folder)]
    os.seteuid(user.pw_uid)
    readable = all(os.access(folder, os.R_OK | os.X_OK, effective_ids=True) for folder in folders)
    os.seteuid(0)
    if not readable:
        load_code()
    os.setuid(user.pw_uid)

"""Ends a launch's processes when the launcher is killed outright, and so cannot. It needs only the standard library.

Left alone, they would train on without the real boards, whose links end with the launcher, and save that as a
checkpoint. Each has the variable LAUNCH_MARK, which all that it starts inherits.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from bofl.telemetry import LAUNCH_MARK
from bofl.testbed.processes import GRACE_SECONDS, POLL_SECONDS, living_processes, strings_of


@contextlib.contextmanager
def watching(mark: str, lock: int) -> Iterator[None]:
    """Have a process of its own wait for this one's end. It holds the descriptor `lock` until its work is done."""
    _end_marked(mark)  # of an earlier launch, whose watchdog was killed too
    command = [sys.executable, "-m", __name__, mark]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[lock], start_new_session=True):
        yield


def _end_marked(mark: str) -> None:
    """With no warning: a server that saw its nodes leave could save a round that lacks their updates."""
    until = time.monotonic() + GRACE_SECONDS
    while time.monotonic() < until:
        marked = [
            pid for _, pid, _, _ in sorted(living_processes()) if f"{LAUNCH_MARK}={mark}" in strings_of(pid, "environ")
        ]
        if not marked:
            return
        for pid in marked:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    sys.stdin.read()
    _end_marked(sys.argv[1])

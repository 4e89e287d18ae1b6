"""Starts programs, and ends them with all that they started. It runs on Python 3.8, with no dependencies."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sysconfig
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator, Mapping, Sequence

from bofl.testbed.signals import stops_held_back

if TYPE_CHECKING:
    from typing_extensions import Self

POLL_SECONDS = 0.1
START_SECONDS = 180.0  # for a program to come up
GRACE_SECONDS = 5.0  # for it to end, each time that it is asked
LOG_LINES_SHOWN = 15


class ProcessError(Exception):
    """A program ended or never came up. The message ends with the last of its log."""


class Children:
    """Programs with the variables in `env` that end with a `with` block: by their input's end, SIGTERM, or SIGKILL."""

    def __init__(self, env: Mapping[str, str], grace_seconds: float = GRACE_SECONDS) -> None:
        self.env, self._grace_seconds = {**os.environ, "PATH": own_path(), **env}, grace_seconds
        self._children: list[subprocess.Popen[bytes]] = []
        self._sessions: set[int] = set()
        self._descendants: dict[int, int] = {}  # each pid's start time, since a pid can be given out again

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with stops_held_back():
            for stdin in filter(None, (child.stdin for child in self._children)):
                with contextlib.suppress(BrokenPipeError):
                    stdin.close()
            self._wait_while(lambda: any(child.stdin and child.poll() is None for child in self._children))
            for number in (signal.SIGTERM, signal.SIGKILL):
                for pid in self._note_descendants():
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
                self._wait_while(self._note_descendants)
            self._wait_while(lambda: [child for child in self._children if child.poll() is None])

    def spawn(self, command: Sequence[object], **how: Any) -> subprocess.Popen[bytes]:
        """Start a program as `Popen` does, but in a session of its own, so that Ctrl-C reaches the caller alone."""
        how = {"env": self.env, "stdin": subprocess.DEVNULL, "start_new_session": True, **how}
        self._children.append(child := subprocess.Popen(list(map(str, command)), **how))
        self._sessions.add(child.pid)
        return child

    def _wait_while(self, condition: Callable[[], object]) -> None:
        until = time.monotonic() + self._grace_seconds
        while condition() and time.monotonic() < until:
            time.sleep(POLL_SECONDS)

    def _note_descendants(self) -> dict[int, int]:
        """Note descendants as they appear. Once their parent has died, only their session shows whose they are."""
        known, self._descendants = self._descendants, {}
        children, living = {child.pid for child in self._children if child.poll() is None}, sorted(living_processes())
        for started, pid, parent, session in living:
            if pid in children or known.get(pid) == started or parent in self._descendants or session in self._sessions:
                self._descendants[pid] = started
        self._sessions &= {session for *_, session in living}
        return self._descendants


class Processes(Children):
    """Named children, each with a log in `log_dir`."""

    def __init__(self, log_dir: Path, env: Mapping[str, str]) -> None:
        super().__init__(env)
        log_dir.mkdir(parents=True, exist_ok=True)
        self._log_dir = log_dir
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._may_end: set[str] = set()

    def start(
        self,
        name: str,
        command: Sequence[object],
        env: Mapping[str, str] | None = None,
        *,
        cwd: str | None = None,
        stdin: bytes | None = None,
        may_end: bool = False,
    ) -> None:
        """Start a program. Its input stays open after `stdin`. With `may_end`, an exit status of 0 is no failure."""
        with self.log_path(name).open("ab") as log:  # what an earlier program of that name said is kept
            pipe, env = subprocess.DEVNULL if stdin is None else subprocess.PIPE, {**self.env, **(env or {})}
            child = self.running[name] = self.spawn(command, env=env, cwd=cwd, stdin=pipe, stdout=log, stderr=log)
        if may_end:
            self._may_end.add(name)
        if child.stdin and stdin:
            with contextlib.suppress(BrokenPipeError):  # its log says why
                child.stdin.write(stdin)
                child.stdin.flush()

    def wait_until(self, condition: Callable[[], object], seconds: float, name: str) -> None:
        """Wait for something that the program `name` should bring about. No program may fail first."""
        until = time.monotonic() + seconds
        while True:
            statuses = {other: child.poll() for other, child in self.running.items()}
            ended = [other for other, code in statuses.items() if code or (code == 0 and other not in self._may_end)]
            if condition():
                return
            if ended:
                raise self.error(ended[0], f"ended with status {self.running[ended[0]].returncode}")
            if time.monotonic() > until:
                raise self.error(name, f"made no progress for {seconds:.0f} s")
            self._note_descendants()
            time.sleep(POLL_SECONDS * 2)

    def wait_for_log(self, name: str, words: bytes) -> None:
        self.wait_until(lambda: words in self.log_path(name).read_bytes(), START_SECONDS, name)

    def log_path(self, name: str) -> Path:
        return self._log_dir / f"{name}.log"

    def error(self, name: str, what: str) -> ProcessError:
        tail = self.log_path(name).read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return ProcessError("\n".join([f"{name} {what}. The end of {self.log_path(name)}:", *tail]))


def output_of(command: Sequence[object], env: Mapping[str, str]) -> bytes:
    with Children(env) as children:
        return children.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).communicate()[0]


def own_path() -> str:
    """A PATH with this environment's commands first, activated or not, since Flower starts its own by name."""
    return sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]


def living_processes() -> Iterator[tuple[int, int, int, int]]:
    """Each one's start time, pid, parent and session."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stream:
            state, parent, _, session, *rest = stream.read().rpartition(b")")[2].split()
            if state != b"Z":
                yield int(rest[15]), int(pid), int(parent), int(session)

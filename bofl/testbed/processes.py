"""Starts programs, and ends them with all that they started. It runs on Python 3.8, with no dependencies."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Collection, Iterator, Mapping, Sequence

from bofl.testbed.signals import stops_held_back

if TYPE_CHECKING:
    from typing_extensions import Self

    Child = subprocess.Popen[bytes]

POLL_SECONDS = 0.1
START_SECONDS = 180.0  # for a program to come up
GRACE_SECONDS = 5.0  # for it to end, each time that it is asked
LOG_LINES_SHOWN = 15
LOG_END_BYTES = 2**16  # in which a program's last words are sought


class ProcessError(Exception):
    """A program ended or never came up. The message ends with the last of its log."""


class Children:
    """Programs with the variables in `env` that end with a `with` block: by their input's end, SIGTERM, or SIGKILL."""

    def __init__(self, env: Mapping[str, str], grace_seconds: float = GRACE_SECONDS) -> None:
        self.env, self._grace_seconds = {**os.environ, "PATH": own_path(), **env}, grace_seconds
        self._children: list[Child] = []
        self._sessions: dict[int, Child] = {}
        # By pid, oldest first: its start time, since a pid can be given out again, and the child that it stems from.
        self._descendants: dict[int, tuple[int, Child]] = {}
        self._parts: dict[tuple[Child, str], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end(self._children)

    def spawn(self, command: Sequence[object], **how: Any) -> Child:
        """Start a program as `Popen` does, but in a session of its own, so that Ctrl-C reaches the caller alone."""
        how = {"env": self.env, "stdin": subprocess.DEVNULL, "start_new_session": True, **how}
        self._children.append(child := subprocess.Popen(list(map(str, command)), **how))
        self._sessions[child.pid] = child
        return child

    def end(self, children: Collection[Child], grace_seconds: float | None = None) -> None:
        """End these children, and all that they started."""
        with stops_held_back():
            for stdin in filter(None, (child.stdin for child in children)):
                with contextlib.suppress(BrokenPipeError):
                    stdin.close()
            self._wait_while(lambda: any(child.stdin and child.poll() is None for child in children), grace_seconds)
            self._signal(lambda pid: self._descendants[pid][1] in children, grace_seconds)
            self._wait_while(lambda: [child for child in children if child.poll() is None])

    def end_part(self, child: Child, program: str) -> None:
        """End only that descendant of the child which runs `program`."""
        self.note_descendants()
        if not self.has_lost(child, program):
            with stops_held_back():
                self._signal(lambda pid: pid == self._parts.get((child, program)))

    def has_lost(self, child: Child, program: str) -> bool:
        """Whether the child's first descendant to run `program` has ended, as of the latest `note_descendants`."""
        family = [pid for pid, (_, root) in self._descendants.items() if root is child]
        if (child, program) in self._parts:
            return self._parts[child, program] not in family
        if part := next((pid for pid in family if program in map(os.path.basename, strings_of(pid, "cmdline"))), 0):
            self._parts[child, program] = part
        return False

    def note_descendants(self) -> Collection[int]:
        """Note descendants as they appear. Once their parent has died, only their session shows whose they are."""
        known, self._descendants = self._descendants, {}
        children = {child.pid: child for child in self._children if child.poll() is None}
        living = sorted(living_processes())
        for started, pid, parent, session in living:
            if pid in known and known[pid][0] == started:
                self._descendants[pid] = known[pid]
            elif parent in self._descendants:
                self._descendants[pid] = (started, self._descendants[parent][1])
            elif root := children.get(pid) or self._sessions.get(session):
                self._descendants[pid] = (started, root)
        sessions = {session for *_, session in living}
        self._sessions = {session: child for session, child in self._sessions.items() if session in sessions}
        return self._descendants

    def _signal(self, chosen: Callable[[int], bool], grace_seconds: float | None = None) -> None:
        for number, seconds in ((signal.SIGTERM, grace_seconds), (signal.SIGKILL, None)):
            for pid in filter(chosen, self.note_descendants()):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            self._wait_while(lambda: any(map(chosen, self.note_descendants())), seconds)

    def _wait_while(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        until = time.monotonic() + (self._grace_seconds if seconds is None else seconds)
        while condition() and time.monotonic() < until:
            time.sleep(POLL_SECONDS)


class Processes(Children):
    """Named children, each with a log in `log_dir`."""

    def __init__(self, log_dir: Path, env: Mapping[str, str]) -> None:
        super().__init__(env)
        log_dir.mkdir(parents=True, exist_ok=True)
        self._log_dir = log_dir
        self.running: dict[str, Child] = {}  # the latest of each name, which may have ended
        self._may_end: set[str] = set()
        self._logged_from: dict[str, int] = {}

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
            self._logged_from[name] = log.tell()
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
            self.note_descendants()
            time.sleep(POLL_SECONDS * 2)

    def stop(self, names: Collection[str], grace_seconds: float | None = None) -> None:
        """End the programs of these names, if they were ever started."""
        self.end([self.running[name] for name in names if name in self.running], grace_seconds)

    def wait_for_log(self, name: str, words: bytes) -> None:
        self.wait_until(lambda: words in self.log_of(name), START_SECONDS, name)

    def log_of(self, name: str, last_bytes: int = sys.maxsize) -> bytes:
        """What the latest program of that name has written, or the end of that."""
        with self.log_path(name).open("rb") as log:
            log.seek(max(self._logged_from[name], log.seek(0, os.SEEK_END) - last_bytes))
            return log.read()

    def log_path(self, name: str) -> Path:
        return self._log_dir / f"{name}.log"

    def error(self, name: str, what: str) -> ProcessError:
        tail = self.log_of(name, LOG_END_BYTES).decode(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        return ProcessError("\n".join([f"{name} {what}. The end of {self.log_path(name)}:", *tail]))


def output_of(command: Sequence[object], env: Mapping[str, str], seconds: float = START_SECONDS) -> bytes:
    """What a program prints, or nothing if it has not ended within `seconds`."""
    with Children(env) as children, contextlib.suppress(subprocess.TimeoutExpired):
        return children.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).communicate(None, seconds)[0]
    return b""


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


def strings_of(pid: int, part: str) -> list[str]:
    """A process's "cmdline" or "environ". It is empty for one that has ended, or is another user's."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{part}", "rb") as stream:
        return os.fsdecode(stream.read()).split("\0")
    return []

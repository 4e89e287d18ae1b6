"""Child processes that do without root what root should not, such as to use the network.

`ChildWorker` is the parent's end. The child runs `python -m MODULE JOB USER`, and that module calls `serve`. It reads
its job's options as the first message, so that no process list shows them, and then answers each message with one.
"""

import contextlib
import json
import os
import pwd
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

START_SECONDS = 10.0  # for a new child's imports, on a small board that is busy


class ChildWorker:
    """A child process that starts when it is first asked, and again after it has ended.

    It runs the `job` with the `options`, as `user` if the parent is root. A reply over `largest_reply` bytes ends it.
    A child that leads a process group is ended together with that.
    """

    module: str  # which serves the job

    def __init__(self, job: str, user: str, largest_reply: int, **options: Any) -> None:
        self._job, self._user, self._largest_reply, self._options = job, user, largest_reply, options
        self._child: subprocess.Popen[bytes] | None = None
        self._pipe: Connection
        self._starting, self._closed = threading.Lock(), False

    @property
    def pid(self) -> int | None:
        """None unless the child runs."""
        return self._child.pid if self._child and self._child.poll() is None else None

    def exchange(self, request: bytes, seconds: float | None = None) -> bytes:
        """Block until the reply comes. Raises ConnectionError if the child ends first, as when it is stopped.

        A child that takes longer than `seconds` is ended, with a TimeoutError.
        """
        with self._starting:
            if self._closed:
                raise ConnectionError(f"the {self._job} worker has been closed")
            running = self._child if self.pid else None
            child, pipe = (running, self._pipe) if running else self._start()
        try:
            pipe.send_bytes(request)
            if seconds is None or pipe.poll(seconds if running else seconds + START_SECONDS):
                return pipe.recv_bytes(self._largest_reply)
        except (OSError, EOFError) as error:
            _kill(child)
            raise ConnectionError(f"the {self._job} worker ended: {error!r}") from error
        _kill(child)
        raise TimeoutError(f"the {self._job} worker gave no answer in {seconds:g} s")

    def stop(self) -> None:
        """Kill the child and wait for its end. Any thread may call this."""
        with self._starting:
            if self._child:
                _kill(self._child)

    def close(self) -> None:
        """Stop for good, though another thread may be about to ask."""
        self._closed = True
        self.stop()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        self._pipe, theirs = Pipe()
        command, env = [sys.executable, "-m", self.module, self._job, self._user], {**os.environ, "NOTIFY_SOCKET": ""}
        with theirs:  # from "/", since -m would import from the parent's working folder, as root
            self._child = subprocess.Popen(command, stdin=theirs.fileno(), cwd="/", env=env)
            self._pipe.send_bytes(json.dumps(self._options).encode())
        return self._child, self._pipe


def _kill(child: subprocess.Popen[bytes]) -> None:
    if child.returncode is None:  # or else its number may have gone to another process
        _kill_group(child.pid)
    child.kill()
    child.wait()


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def drop_root(user_name: str, load_code: Callable[[], object]) -> None:
    """Become the user. `load_code` is called first if they cannot read this Python, as when it lies under /root."""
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


def serve(jobs: Mapping[str, Callable[..., Callable[[bytes], bytes]]]) -> None:
    """Be the child. Each of `jobs` takes the user and its options, drops root, and returns what answers a message."""
    job, user = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends its children
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError), Connection(0) as pipe:
        answer = jobs[job](user, **json.loads(pipe.recv_bytes()))
        while True:
            pipe.send_bytes(answer(pipe.recv_bytes()))
    _exit()


def _exit_with_parent() -> None:
    """Even in mid-import or mid-request: systemd restores a killed agent's device only once its children have ended."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    _exit()


def _exit() -> NoReturn:
    _kill_group(os.getpid())
    os._exit(0)

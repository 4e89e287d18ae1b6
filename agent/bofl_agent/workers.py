"""Child processes that do without root what root should not: run torch for the search, and talk to the collector.

`Worker` is the agent's end. The child runs `python -m bofl_agent.workers JOB USER`, reads its job's options as the
first message, and then answers each message with one of its own.
"""

import contextlib
import importlib
import json
import os
import pwd
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from bofl.telemetry.channel import Channel, Endpoint

LOWEST_PRIORITY = 19


class Worker:
    """A child process that starts when it is first asked, and again after it has ended.

    It runs `JOBS[job]` with the `options`, as `user` if the agent is root. A reply over `largest_reply` bytes ends it.
    """

    def __init__(self, job: str, user: str, largest_reply: int, **options: Any) -> None:
        self._job, self._user, self._largest_reply, self._options = job, user, largest_reply, options
        self._child: subprocess.Popen[bytes] | None = None
        self._pipe: Connection
        self._starting = threading.Lock()

    @property
    def pid(self) -> int | None:
        """None unless the child runs."""
        return self._child.pid if self._child and self._child.poll() is None else None

    def exchange(self, request: bytes) -> bytes:
        """Block until the reply comes. Raises ConnectionError if the child ends first, as when it is stopped."""
        with self._starting:
            child, pipe = (self._child, self._pipe) if self._child and self.pid else self._start()
        try:
            pipe.send_bytes(request)
            return pipe.recv_bytes(self._largest_reply)
        except (OSError, EOFError) as error:
            child.kill()
            child.wait()
            raise ConnectionError(f"the {self._job} worker ended: {error!r}") from error

    def stop(self) -> None:
        """Kill the child and wait for its end. Any thread may call this."""
        with self._starting:
            if self._child:
                self._child.kill()
                self._child.wait()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        self._pipe, theirs = Pipe()
        command, env = [sys.executable, "-m", __name__, self._job, self._user], {**os.environ, "NOTIFY_SOCKET": ""}
        with theirs:  # from "/", since -m would import from the agent's working folder, as root
            self._child = subprocess.Popen(command, stdin=theirs.fileno(), cwd="/", env=env)
            self._pipe.send_bytes(json.dumps(self._options).encode())
        return self._child, self._pipe


def _search(user: str) -> Callable[[bytes], bytes]:
    """Answers a pacer's search requests, on one thread at the lowest priority."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    os.nice(LOWEST_PRIORITY)
    _drop_root(user, lambda: importlib.import_module("bofl.pacing.search").rehearse())
    from bofl.pacing.search import search  # last, since importing torch is most of the work

    return lambda request: json.dumps(search(json.loads(request))).encode()


def _relay(user: str, **endpoint: Any) -> Callable[[bytes], bytes]:
    """Passes bytes to the collector and back: the agent's only contact with the network."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # when the service stops, the agent has one last push to make
    _drop_root(user, lambda: importlib.import_module("zmq"))
    channel = Channel(Endpoint(**endpoint))

    def relay(request: bytes) -> bytes:
        try:
            return channel.exchange(request)
        except ConnectionError as error:
            return json.dumps({"error": str(error)}).encode()

    return relay


JOBS: dict[str, Callable[..., Callable[[bytes], bytes]]] = {"search": _search, "relay": _relay}


def _drop_root(user_name: str, load_code: Callable[[], object]) -> None:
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


def _exit_with_agent() -> None:
    """Even in mid-import or mid-request: systemd restores a killed agent's device only once its children have ended."""
    hang_up = select.poll()
    hang_up.register(0, select.POLLHUP)
    hang_up.poll()
    os._exit(0)


def _main(job: str, user: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the agent, which then ends its children
    threading.Thread(target=_exit_with_agent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError), Connection(0) as pipe:
        answer = JOBS[job](user, **json.loads(pipe.recv_bytes()))
        while True:
            pipe.send_bytes(answer(pipe.recv_bytes()))


if __name__ == "__main__":
    _main(*sys.argv[1:])

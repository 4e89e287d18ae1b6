"""What `bofl launch` runs on a real board over SSH, in the training environment: Python 3.8, with no dependencies.

The action is the one argument, and the request is a line of JSON on standard input. A job takes `probe`, `run`, `send`
and `discard` in turn. A node works in a folder of its own on the board, which stays there until the launcher has all of
its files, whatever becomes of the job, the link or the board's power. A node that is started again finds them.
"""

from __future__ import annotations

import base64
import contextlib
import fcntl
import io
import json
import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from typing import Any, Iterator, Mapping

from bofl import protocol
from bofl.testbed.launch import machine
from bofl.testbed.processes import POLL_SECONDS, Children, own_path
from bofl.testbed.signals import on_stop

VERSION = 5  # of requests and replies
GRACE_SECONDS = 3.0  # for a node to end, which is less than the launcher waits for this program
WATCH_SECONDS = 1.0  # between looks at the node's processes, which cost the board energy
STARTED = b"bofl: started on the board\n"  # the reply follows it; a login script may print before it
# A run's last words, before its status. ssh outlives the run as long as the agent reports through its tunnel.
ENDED = "bofl: ended on the board with status "
PID_FILE = ".pid"  # in a node's folder, and locked while the node runs


def probe(request: Mapping[str, Any]) -> int:
    """Print what the launcher must know of the board, its agent, and the folders that earlier jobs left."""
    facts: dict[str, Any] = {"ports": list(machine.free_ports(2)), "one_port": None}
    if request["flower"]:
        facts["one_port"] = machine.flower_has_one_port()
    ended = [path.parent.name for path in _folders().glob(f"*/{PID_FILE}") if not _locked(path)]
    facts.update(machine.agent_facts(protocol.socket_path()))
    facts.update(folders=str(_folders()), unfetched=ended, software=machine.software())
    print(json.dumps(facts))
    return 0


def run(request: Mapping[str, Any]) -> int:
    """Run a node. It and its children end when standard input does, however the launcher or the link ended."""
    stopped = threading.Event()
    on_stop(lambda *_: stopped.set())
    with _workplace(_folders() / request["folder"], request["app"]) as (cwd, env):
        env = {**env, **request["env"], "PATH": own_path()}
        with Children(env, GRACE_SECONDS) as children:
            node = children.spawn(request["command"], cwd=cwd)
            while node.poll() is None and not stopped.is_set() and not select.select([0], [], [], WATCH_SECONDS)[0]:
                children.note_descendants()
                if children.has_lost(node, machine.SUPEREXEC):
                    node.kill()
    status = node.returncode or 0
    with contextlib.suppress(OSError):  # the link may be what ended
        os.write(2, f"\n{ENDED}{status}\n".encode())
    return status


def send(request: Mapping[str, Any]) -> int:
    """Print a node's files: for each a line of JSON, and then its bytes unless it is a link."""
    folder, out = _folders() / request["folder"], sys.stdout.buffer
    if not (pid_file := folder / PID_FILE).exists():
        return 0
    _end_run(pid_file)
    for path in machine.files_in(folder, lambda path: path == pid_file):
        status, link = path.lstat(), os.readlink(path) if path.is_symlink() else None
        about = {"size": status.st_size, "mode": status.st_mode, "modified_at": status.st_mtime}
        out.write(json.dumps({"name": str(path.relative_to(folder)), "link": link, **about}).encode() + b"\n")
        if link is None:
            with path.open("rb") as stream:
                shutil.copyfileobj(stream, out)
    out.flush()
    return 0


def discard(request: Mapping[str, Any]) -> int:
    """Delete a node's folder."""
    shutil.rmtree(_folders() / request["folder"], ignore_errors=True)
    return 0


def _folders() -> Path:
    """Where nodes work. It is not under /tmp, which a reboot empties."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "bofl/jobs"


def _end_run(pid_file: Path) -> None:
    """End the run that works in a folder. A board may not have noticed that the link ended."""
    while _locked(pid_file):
        with contextlib.suppress(ProcessLookupError, ValueError):
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
        time.sleep(POLL_SECONDS)


def _locked(pid_file: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), pid_file.open() as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextlib.contextmanager
def _workplace(folder: Path, packed_app: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """A node's working directory, and the variables that bring its other files into `folder`."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    _end_run(folder / PID_FILE)
    with (folder / PID_FILE).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        print(os.getpid(), file=lock, flush=True)
        (app := folder / "app").mkdir(exist_ok=True)
        kept = set(machine.files_in(app))  # by an earlier run of this node
        if packed_app:
            archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(packed_app)))
            for member in (one for one in archive.infolist() if app / one.filename not in kept):
                path = Path(archive.extract(member, app))
                path.chmod(0o700 if member.external_attr >> 16 & 0o100 else 0o600)
                os.utime(path, (time.time() - 1,) * 2)  # so that a write within the clock's present tick still shows
        unpacked, temporary = machine.versions(set(machine.files_in(app)) - kept), tempfile.mkdtemp(prefix="bofl-")
        try:
            yield app, {"FLWR_HOME": str(folder), "TMPDIR": temporary}
        finally:
            for path, _ in unpacked.items() & machine.versions(unpacked).items():
                path.unlink()
            machine.keep_temporary_files(Path(temporary), folder)


if __name__ == "__main__":
    asked = json.loads(sys.stdin.readline())
    if asked.get("version") != VERSION:
        sys.exit("this is another release of BoFL than the launcher's")
    os.environ.update(asked["env"])
    os.write(1, b"\n" + STARTED)
    try:
        sys.exit({"probe": probe, "run": run, "send": send, "discard": discard}[sys.argv[1]](asked))
    except OSError as failure:
        sys.exit(str(failure))

"""What `bofl launch` runs on a real board over SSH, in the training environment: `probe`, and then `run`."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
import zipfile
from typing import Any, Callable, Iterator, Mapping

from bofl import wire

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 3.0


def own_path() -> str:
    """Flower starts its own commands by name, so this environment's must come first, activated or not."""
    return sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]


def free_ports(count: int) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        return iter([stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)])


def flower_has_one_port() -> bool | None:
    """Flower 1.42 serves everything on one port. 1.30, the last for Python 3.10, has an address for each part."""
    if (program := shutil.which("flower-supernode", path=own_path())) is None:
        return None
    env = {**os.environ, "FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    return b"--host" in subprocess.run([program, "--help"], env=env, capture_output=True).stdout


def probe(_: Mapping[str, Any]) -> int:
    facts: dict[str, Any] = {"ports": list(free_ports(2)), "one_port": flower_has_one_port()}
    try:
        status = wire.ask_once(wire.socket_path(), "status")
        facts.update(device=status["board"], collector=status["collector"])
    except wire.AgentError as error:
        facts.update(problem=str(error))
    print("\n" + json.dumps(facts))
    return 0


def run(request: Mapping[str, Any]) -> int:
    """The command and all its children end when standard input does, however the launcher or the link ended."""
    over = threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: over.set())
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch:
        folder = os.path.join(scratch, "app")
        os.mkdir(folder)
        if request["app"]:
            archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(request["app"])))
            for member in archive.infolist():
                os.chmod(archive.extract(member, folder), 0o700 if member.external_attr >> 16 & 0o100 else 0o600)
        env = {**os.environ, "PATH": own_path(), "FLWR_HOME": os.path.join(scratch, "flower")}
        child = subprocess.Popen(
            request["command"], cwd=folder, env=env, stdin=subprocess.DEVNULL, start_new_session=True
        )
        for wait in (child.wait, lambda: os.read(0, 1)):
            threading.Thread(target=end_after, args=(wait,), daemon=True).start()
        over.wait()
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
        return child.returncode or 0


if __name__ == "__main__":
    asked = json.loads(sys.stdin.readline())
    os.environ.update(asked["env"])
    sys.exit({"probe": probe, "run": run}[sys.argv[1]](asked))

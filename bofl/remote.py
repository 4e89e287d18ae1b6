"""What `bofl launch` runs on a real board over SSH, in the training environment: `probe`, and then `run`."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import zipfile
from typing import Any, Callable, Mapping

from bofl import wire
from bofl.machine import flower_has_one_port, free_ports, own_path

GRACE_SECONDS = 3.0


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

"""A real `bofl-agent` process, for the benchmarks and the tests."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from bofl import protocol
from bofl.pacing import Pacer, Space
from bofl.tables import profiles
from bofl_sysfs.emulator import EmulatedBoard

Value = TypeVar("Value")
_FLICKER = """
import os, random, sys, time
file, parent = os.open(sys.argv[1], os.O_RDWR), os.getppid()
milliamps, limit, share = int(os.read(file, 99)), sys.argv[2:] and os.open(sys.argv[2], os.O_RDONLY), 1
top = limit and int(os.pread(limit, 99, 0))
while os.getppid() == parent:
    if text := limit and os.pread(limit, 99, 0):  # it is empty for a moment in each write
        share = (1 + int(text) / top) / 2
    os.pwrite(file, b"%8d" % (share * milliamps + random.choice([-8, 0, 8])), 0)
    time.sleep(0.1)
"""


def wait_for(condition: Callable[[], Value | None], seconds: float = 60) -> Value:
    """Poll until the condition gives a true value, and return that."""
    until = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > until:
            raise TimeoutError(f"{condition.__qualname__} did not come true in {seconds:g} s")
        time.sleep(0.02)
    return result


def write_tree(board: EmulatedBoard, root: Path) -> Path:
    """Plain files that hold what the emulated board's files hold now."""
    for path in board.contents:
        target = root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):  # a sensor that is powered down
            if not path.endswith("pto_counter"):  # it would not follow the rate
                target.write_text(board.read(path) + "\n")
    return root


@contextlib.contextmanager
def flickering(root: Path, limit: Path | None = None) -> Iterator[None]:
    """Keeps the last step of a plain-file board's current moving, since a sensor that never moves counts as stuck.

    The current also falls with the upper `limit` of a clock, if one is given: with nothing to save, no search starts.
    """
    files = filter(None, [min(root.rglob("curr1_input")), limit])
    with subprocess.Popen([sys.executable, "-c", _FLICKER, *files]) as process:
        try:
            yield
        finally:
            process.kill()


def profile_of(pacer: Pacer, levels: Space | dict[str, list[int]], task: str, covers: str = "board") -> bytes:
    """What an adaptive pacer has learnt, as a file for `Agent.import_profile`."""
    fields: dict[str, Any] = {"board": "replay", "task": task, "policy": "adaptive", "knobs": Space.of(levels).knobs}
    return profiles.encode(
        profiles.LearntProfile(**fields, covers=covers, totals=profiles.TaskTotals(), state=pacer.state())
    )


class Agent:
    """Starts an agent whose socket, state, config and log lie in `folder`, and waits until it answers."""

    def __init__(self, folder: Path, *options: object, config: str = "", env: Mapping[str, str] | None = None) -> None:
        self.socket, self.state, self.log = folder / "agent.sock", folder / "state", folder / "agent.log"
        (folder / "agent.toml").write_text(config)  # never this machine's own
        self.options = ["--socket", self.socket, "--state-dir", self.state, "--config", folder / "agent.toml", *options]
        self.command = [sys.executable, "-m", "bofl_agent", *map(str, self.options)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stderr=log, env={**os.environ, **(env or {})})
        wait_for(self._answers)

    def connect(self) -> contextlib.closing[protocol.Connection]:
        return contextlib.closing(protocol.Connection(str(self.socket)))

    def status(self) -> dict[str, Any]:
        return protocol.ask_once(str(self.socket), "status")

    def import_profile(self, profile: bytes) -> None:
        command = [str(Path(sys.executable).with_name("bofl")), "profiles", "import", "/dev/stdin"]
        subprocess.run([*command, f"--socket={self.socket}"], input=profile, check=True, capture_output=True)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()

    def _answers(self) -> dict[str, Any] | None:
        if self.process.poll() is not None:
            raise ChildProcessError(self.log.read_text())
        with contextlib.suppress(protocol.AgentError):
            return self.status()
        return None

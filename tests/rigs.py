"""Real agents, emulated boards and tables for the tests."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bofl import wire
from bofl.pacing import Cost
from bofl.tables import formulas, table_levels
from bofl_sysfs import profiles
from bofl_sysfs.emulator import EmulatedBoard

REPOSITORY = Path(__file__).parent.parent
MEASUREMENTS = REPOSITORY.parent / "shared/measurements/bofl"
needs_measurements = pytest.mark.skipif(not MEASUREMENTS.is_dir(), reason="the BoFL authors' tables are not here")


def formula_table(board="agx-xavier", workload="vit", every=1, scale=1.0):
    """A table from the emulator's formula, with each `every`th level from the top down, `scale` times as slow."""
    table = formulas.formula_table(board, workload)
    kept = [set(rates[::-every]) for rates in table_levels(table).values()]
    return {
        clocks: Cost(seconds * scale, joules * scale)
        for clocks, (seconds, joules) in table.items()
        if all(hz in rates for hz, rates in zip(clocks, kept, strict=True))
    }


def emulated_board(name, **options):
    return EmulatedBoard(profiles.board_profile(name), formula_table(name), **options)


def write_tree(board, root):
    """Plain files that hold what the emulated board's files hold now."""
    for path in board.paths():
        target = root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(board.read(path) + "\n")
    return root


def read_tree(root):
    return {path: path.read_text() for path in root.rglob("*") if path.is_file()}


def wait_for(condition, seconds=60):
    until = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < until, "the condition never came true"
        time.sleep(0.02)
    return result


def python(*arguments, **options):
    """Run Python to its successful end, and return what it printed."""
    options["env"] = {**os.environ, **options.get("env", {})}
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def command(name, *arguments, **options):
    program = Path(sys.executable).with_name(name)
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)


class Agent:
    """A real `bofl-agent` process."""

    def __init__(self, folder, *options):
        self.socket, self.state, self.log = folder / "agent.sock", folder / "state", folder / "agent.log"
        self.options = ["--socket", self.socket, "--state-dir", self.state, *options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen([sys.executable, "-m", "bofl_agent", *map(str, self.options)], stderr=log)
        wait_for(self._answers)

    def connect(self):
        return contextlib.closing(wire.Connection(str(self.socket)))

    def status(self):
        with self.connect() as connection:
            return connection.ask("status")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(wire.AgentError):
            return self.status()

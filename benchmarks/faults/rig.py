"""An agent on a FUSE board with a small disk, and clients to disturb."""

from __future__ import annotations

import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.agents import Agent, profile_of, wait_for
from benchmarks.faults.fuse import PACE_FILE, FuseBoard
from benchmarks.variations import LITTLE_WARM_UP, Variation
from bofl.pacing import Pacer, Space
from bofl.pacing.sensor import MeterTraits
from bofl.tables import Table, with_batch_seconds
from bofl.tables.formulas import formula_table
from bofl_sysfs import discover
from bofl_sysfs.emulator import EmulatedMachine, emulate

BATCHES, BATCH_SECONDS, DEADLINE = 80, 0.02, 8.0
SILENCE_SECONDS = 0.5
CONFIG = f"silence_seconds = {SILENCE_SECONDS}\nwindow_seconds = 1\n"
ALL_MEMORY_LEVELS = "[floors]\nemc_mhz = 0"  # of a Jetson
TASK = "known"


def board_table(name: str) -> Table:
    return with_batch_seconds(formula_table(name, "vit"), BATCH_SECONDS)


def trained_profile(name: str) -> bytes:
    """With it, a round leaves top clocks after a second, so that faults meet every kind of pin."""
    device, table = discover(emulate(name)), board_table(name)
    assert device.meter
    floors = {"emc": 0}
    space = Space.of({name: device.usable_levels(knob, floors.get(name)) for name, knob in device.knobs.items()})
    table = {setting: table[setting] for setting in space.settings}
    pacer = Pacer(space, meter=MeterTraits(missed_watts=device.meter.missed_watts))
    Variation(conditions=LITTLE_WARM_UP, rounds=12, ratios=(4, 5)).run_with(pacer, table, 500, seed=0)
    return profile_of(pacer, space, TASK, device.meter.covers)


class Rig:
    """One emulated board with its agent, on which faults are tried one after another."""

    def __init__(self, board: str, profile: bytes, draw: random.Random) -> None:
        self.name, self.draw, self._profile = board, draw, profile
        self._cleanup = contextlib.ExitStack()
        self._clients: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Rig:
        with self._cleanup as cleanup:
            self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bofl-fault-")))
            (self.folder / "state").mkdir()
            subprocess.run(
                ["mount", "-t", "tmpfs", "-o", "size=2m,mode=700", "none", self.folder / "state"], check=True
            )
            cleanup.callback(lambda: subprocess.run(["umount", "-l", self.folder / "state"]))
            self.fuse = FuseBoard(emulate(self.name, board_table(self.name)), self.folder / "board")
            cleanup.callback(self.fuse.close)
            self.first = self.files()
            self.start_agent()
            cleanup.callback(self._stop_all)
            self.agent.import_profile(self._profile)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start_agent(self, env: dict[str, str] | None = None) -> None:
        config = CONFIG if self.machine else CONFIG + ALL_MEMORY_LEVELS
        self.agent = Agent(self.folder, "--root", self.fuse.root, config=config, env=env)

    @property
    def machine(self) -> EmulatedMachine | None:
        """The board, unless it is a Jetson."""
        return board if isinstance(board := self.fuse.board, EmulatedMachine) else None

    def start_client(
        self, task: str = TASK, batches: int = BATCHES, deadline: float = DEADLINE, env: dict[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        program = [sys.executable, Path(__file__).with_name("client.py"), f"{self.fuse.root}{PACE_FILE}"]
        env = {**os.environ, **(env or {}), "BOFL_SOCKET": str(self.agent.socket)}
        command = [*map(str, program), task, str(batches), str(deadline)]
        self._clients.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        for card in self.machine.cards if self.machine else ():
            card.pids.add(self._clients[-1].pid)
        return self._clients[-1]

    def train_a_while(self, **options: Any) -> subprocess.Popen[bytes]:
        """Returns at a random moment of a round."""
        client = self.start_client(**options)
        self.wait_for_round()
        time.sleep(self.draw.uniform(0, 0.8 * BATCHES * BATCH_SECONDS))
        return client

    def wait_for_round(self) -> None:
        """The files cannot tell: the governors, turbo and an unlocked card all leave them as they were."""
        wait_for(lambda: any(one["state"] != "waiting" or one["done"] > 1 for one in self.agent.status()["rounds"]), 20)

    def report_of(self, client: subprocess.Popen[bytes], batches: int = BATCHES) -> dict[str, Any]:
        output, errors = client.communicate(timeout=60)
        assert client.returncode == 0, f"training ended with status {client.returncode}: {errors.decode()}"
        report: dict[str, Any] = json.loads(output)
        assert report["batches"] == batches, report
        return report

    def files(self) -> dict[str, str]:
        return self.fuse.board.settings()

    @property
    def untouched(self) -> bool:
        return self.files() == self.first

    def is_at_rest(self) -> bool:
        """Whether no round is open and the board is back as it was."""
        return self.untouched and not ((status := self.agent.status())["rounds"] or status["saved_settings"])

    def check_all_is_well(self) -> None:
        with contextlib.suppress(TimeoutError):
            wait_for(self.is_at_rest, 2.0)
        changed = {path: (self.first[path], value) for path, value in self.files().items() if value != self.first[path]}
        assert not changed, changed
        assert self.agent.status()["rounds"] == []
        assert "Traceback" not in self.agent.log.read_text()

    def _stop_all(self) -> None:
        for client in self._clients:
            client.kill()
            client.communicate()
        self.agent.stop()

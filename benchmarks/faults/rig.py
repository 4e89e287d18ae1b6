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
from bofl.pacing import Pacer
from bofl.tables import Table, table_levels, with_batch_seconds
from bofl.tables.formulas import formula_table
from bofl_sysfs.emulator import emulate

BATCHES, BATCH_SECONDS, DEADLINE = 80, 0.02, 8.0
CONFIG = "silence_seconds = 0.5\nwindow_seconds = 1\n[floors]\nemc_mhz = 0"
TASK = "known"


def board_table(name: str) -> Table:
    return with_batch_seconds(formula_table(name, "vit"), BATCH_SECONDS)


def trained_profile(name: str) -> bytes:
    """With it, a round leaves top clocks after a second, so that faults meet every kind of pin."""
    table = board_table(name)
    pacer = Pacer(table_levels(table))
    Variation(conditions=LITTLE_WARM_UP, rounds=12, ratios=(4, 5)).run_with(pacer, table, 500, seed=0)
    return profile_of(pacer, table_levels(table), TASK)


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
        self.agent = Agent(self.folder, "--root", self.fuse.root, config=CONFIG, env=env)

    def start_client(
        self, task: str = TASK, batches: int = BATCHES, deadline: float = DEADLINE, env: dict[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        program = [sys.executable, Path(__file__).with_name("client.py"), f"{self.fuse.root}{PACE_FILE}"]
        env = {**os.environ, **(env or {}), "BOFL_SOCKET": str(self.agent.socket)}
        command = [*map(str, program), task, str(batches), str(deadline)]
        self._clients.append(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        return self._clients[-1]

    def train_a_while(self, **options: Any) -> subprocess.Popen[bytes]:
        """Returns at a random moment of a round."""
        client = self.start_client(**options)
        self.wait_for_round()
        time.sleep(self.draw.uniform(0, 0.8 * BATCHES * BATCH_SECONDS))
        return client

    def wait_for_round(self) -> None:
        """Until the clocks are pinned, or minibatches run under the governors, which a pacer may choose."""
        wait_for(lambda: not self.untouched or any(one["done"] > 1 for one in self.agent.status()["rounds"]), 20)

    def report_of(self, client: subprocess.Popen[bytes], batches: int = BATCHES) -> dict[str, Any]:
        output, errors = client.communicate(timeout=60)
        assert client.returncode == 0, f"training ended with status {client.returncode}: {errors.decode()}"
        report: dict[str, Any] = json.loads(output)
        assert report["batches"] == batches, report
        return report

    def files(self) -> dict[str, str]:
        return {path: self.fuse.board.read(path) for path in self.fuse.board.writers}

    @property
    def untouched(self) -> bool:
        return self.files() == self.first

    def check_all_is_well(self) -> None:
        with contextlib.suppress(TimeoutError):
            wait_for(lambda: self.untouched and not self.agent.status()["saved_settings"], 2.0)
        changed = {path: (self.first[path], value) for path, value in self.files().items() if value != self.first[path]}
        assert not changed, changed
        assert self.agent.status()["rounds"] == []
        assert "Traceback" not in self.agent.log.read_text()

    def _stop_all(self) -> None:
        for client in self._clients:
            client.kill()
            client.communicate()
        self.agent.stop()

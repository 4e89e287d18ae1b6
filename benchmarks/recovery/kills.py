"""Runs a job under `bofl launch`, and kills its processes at random moments."""

from __future__ import annotations

import contextlib
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from bofl.testbed.launch.machine import free_ports

APP = Path(__file__).with_name("app")
BOARDS = ("agx-orin", "xavier-nx")
ROUNDS, LAST_ROUNDS = 14, 3  # no kill is aimed at the last rounds, lest the job end before it falls
KILL = "kill"  # its line in the log of messages
DURING_RECOVERY = 0.2  # the share of kills that follow the one before within three rounds' time, wherever the job is
LONGEST_SECONDS = 3600.0


@dataclass(frozen=True)
class Outcome:
    """How a job went."""

    status: int | None  # the launcher's; None if it never ended
    result: dict[str, Any] | None  # as the ServerApp wrote it
    repeated: list[int]  # for each kill: the rounds in which a node then began a message a second time
    recovery_seconds: list[float]  # for each kill: until a node began on a message that none had begun before
    round_seconds: float


class KilledJob:
    """One job, in a folder of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._log = folder, folder / "messages.log"
        self._first_seen: dict[tuple[str, ...], float] = {}  # by round and stage
        self._killed_at: list[float] = []

    def run(self, victims: Sequence[str], round_seconds: float, draw: random.Random) -> Outcome:
        """Kill each of `victims`, "node", "ServerApp" or "SuperLink", some time into a round that is drawn by lot."""
        self._folder.mkdir()
        self._log.touch()
        port, web_port = free_ports(2)
        job = {
            "app": str(APP),
            "config": {"num-server-rounds": ROUNDS, "out": str(self._folder)},
            "boards": [{"emulate": name} for name in BOARDS],
            "restarts": len(victims) + 1,
            "collector": {"database": str(self._folder / "testbed.db"), "port": port, "web_port": web_port},
        }
        (self._folder / "job.yaml").write_text(json.dumps(job))
        rounds = sorted(draw.sample(range(1, ROUNDS - LAST_ROUNDS + 1), len(victims)))
        self._until = time.monotonic() + LONGEST_SECONDS
        command = [str(Path(sys.executable).with_name("bofl")), "launch", "job.yaml"]
        with (self._folder / "launch.log").open("w") as log:
            self._launcher = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        try:
            for victim, round_ in zip(victims, rounds, strict=True):
                self._kill_in(round_, victim, round_seconds, draw)
            self._wait(lambda: False)
            status = self._launcher.poll()
        finally:
            self._launcher.terminate()
            self._launcher.wait()
        return self._outcome(status)

    def _kill_in(self, round_: int, victim: str, round_seconds: float, draw: random.Random) -> None:
        if self._killed_at and draw.random() < DURING_RECOVERY:
            round_seconds *= 3
        else:
            self._wait(lambda: (str(round_), "train") in self._first_seen)
        due_at, node = time.monotonic() + draw.uniform(0, round_seconds), draw.randrange(len(BOARDS))
        self._wait(lambda: time.monotonic() > due_at and self._kill(victim, node))

    def _kill(self, victim: str, node: int) -> bool:
        """Returns whether the process was there."""
        with contextlib.suppress(OSError, StopIteration, ValueError, KeyError, psutil.Error):
            pids = json.loads(next(self._folder.glob("bofl-logs/*/pids.json")).read_text())
            process = psutil.Process(pids[f"node-{node}" if victim == "node" else "superlink"])
            if victim == "ServerApp":
                process = next(one for one in process.children(True) if "flwr-serverapp" in " ".join(one.cmdline()))
            if process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                self._killed_at.append(time.monotonic())
                with self._log.open("a") as log:
                    log.write(f"{KILL} {victim}\n")
                return True
        return False

    def _wait(self, done: Callable[[], bool]) -> None:
        """Until `done`, or the launcher's end."""
        while self._launcher.poll() is None and time.monotonic() < self._until and not done():
            time.sleep(0.05)
            for line in self._log.read_text().splitlines():
                if not line.startswith(KILL):
                    self._first_seen.setdefault(tuple(line.split()[:2]), time.monotonic())

    def _outcome(self, status: int | None) -> Outcome:
        result, times = self._folder / "result.json", sorted(self._first_seen.values())
        return Outcome(
            status,
            json.loads(result.read_text()) if result.exists() else None,
            repeated_rounds(self._log.read_text().splitlines()),
            [next((at for at in times if at > killed_at), float("inf")) - killed_at for killed_at in self._killed_at],
            (times[-1] - times[2]) / (ROUNDS - 1.5) if len(times) > 2 else float("nan"),  # the first is slow
        )


def repeated_rounds(lines: Sequence[str]) -> list[int]:
    """For each kill in a log of messages, how many rounds were then begun again, in whole or in part."""
    seen: set[str] = set()
    by_kill: list[set[str]] = []
    for line in lines:
        if line.startswith(KILL):
            by_kill.append(set())
        elif line in seen:
            by_kill[-1].add(line.split()[0])
        seen.add(line)
    return list(map(len, by_kill))

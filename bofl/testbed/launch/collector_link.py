"""The launcher's collector, and the delivery to it of the records that a job's processes had not sent when they ended.

Those stay in their spools, beside the job's logs, until this launch or a later one has delivered them.
"""

import contextlib
import json
import shutil
import sys
import time
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bofl.telemetry.channel import DEFAULT_PORT, Channel, Endpoint, url_of
from bofl.telemetry.sender import PUSH_SECONDS, VERSION, Sender
from bofl.telemetry.spool import WALL_CLOCK, Spool, boot_clock
from bofl.testbed import store
from bofl.testbed.errors import TestbedError
from bofl.testbed.keys import SERVER_KEY, Keys
from bofl.testbed.launch.job import Collector
from bofl.testbed.launch.machine import EVERY_INTERFACE, LOOPBACK, listening
from bofl.testbed.processes import START_SECONDS, Processes
from bofl.testbed.signals import stops_held_back
from bofl_sysfs.storage import write_atomically

LEFTOVER_MARK = "sender.json"  # in a spool whose own process has ended
ANSWER_SECONDS = 20.0
MOST_MESSAGES = 200  # of a round
_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def options_of(settings: Collector) -> list[str]:
    """The options of `bofl collector` for these settings, all but the database."""
    given = settings.model_dump(exclude={"database"}, exclude_defaults=True)
    return [f"--{key.replace('_', '-')}={value}" for key, value in given.items()]


class CollectorLink:
    """Uses the collector that is running on this machine, or else starts its `own` among `processes`."""

    def __init__(self, settings: Collector, processes: Processes) -> None:
        self._keys = keys = Keys(Path(settings.keys)) if settings.keys else None
        self.port = settings.port or (keys.port if keys else DEFAULT_PORT)
        self._host = LOOPBACK if settings.host in EVERY_INTERFACE else settings.host
        self._web = url_of("http", self._host, settings.web_port)
        self.dashboard = url_of("http", keys.host_for(settings.host), settings.web_port) if keys else self._web
        self._settings, self._processes = settings, processes
        self.own, self._answered = not self.answers, True
        if self.own:
            self._start()
        found = self._ask("about")
        if found is None or (found["port"], found["keys"]) != (self.port, bool(keys)):
            fix = "set collector.web_port and .port to free ones, or collector.keys and .port to that collector's"
            raise TestbedError(f"what answers at {self._web} is not the collector that the job describes: {fix}")
        # It would refuse all of the job's records, or lack some of its figures.
        if found.get("version", 1) < VERSION or found.get("database_version", 1) < store.VERSION:
            raise TestbedError(f"the collector at {self._web} is from an earlier release of BoFL: stop or upgrade it")

    @property
    def answers(self) -> bool:
        return listening(self._settings.web_port, self._host)

    def watch(self, say: Callable[[str], None]) -> None:
        """Restart our own collector if it has ended, or say when another's goes away or comes back."""
        if self.own and self._processes.running["collector"].poll() is not None:
            say(f"The collector ended, and is started again. See {self._processes.log_path('collector')}.")
            self._start()
        elif not self.own and self._answered != (answers := self.answers):
            self._answered = answers
            say(f"The collector is {'back' if answers else 'away. The job goes on, and its records wait'}.")

    def live_boards(self) -> set[str]:
        fleet = self._ask("fleet") or {"boards": []}
        return {board["board"] for board in fleet["boards"] if board["seen_at"] > fleet["now"] - PUSH_SECONDS * 1.5}

    def endpoint_of(self, role: str, name: str) -> str:
        """What one of the "boards" or "servers" is to report to: its key file, or the collector's address."""
        return str(self._keys.issue(role, name)) if self._keys else url_of("tcp", self._host, self.port)

    def job(self, job_id: str) -> dict[str, Any] | None:
        return self._ask("job", id=job_id)

    def messages(self, job_id: str, round_: int) -> list[dict[str, Any]]:
        """What came of each node's message in a round, the late ones first."""
        found = self._ask("round", id=job_id, round=str(round_), limit=str(MOST_MESSAGES))
        deadline = found and found["deadline"]
        return [{**row, "deadline": deadline} for row in found["nodes"]["rows"] if row["node"]] if found else []

    def comparison(self, sweep_id: str) -> dict[str, Any] | None:
        return self._ask("compare", id=sweep_id)

    def mark_leftover(self, spool: Path, about: dict[str, Any]) -> None:
        """Have `deliver_leftovers` send what a spool still holds, as the sender that `about` describes."""
        if any(spool.glob("*.jsonl")):
            write_atomically(spool / LEFTOVER_MARK, json.dumps({"port": self.port, "about": about}).encode())

    def record(self, folder: Path, job_id: str, kind: str, **fields: object) -> None:
        """Spool one of the launcher's own records of a job, for `deliver_leftovers`."""
        with stops_held_back():
            with contextlib.closing(Spool(folder, WALL_CLOCK)) as spool:
                spool.append({"kind": kind, "at": time.time(), "job": job_id, **fields})
            self.mark_leftover(folder, {"name": SERVER_KEY})

    def deliver_leftovers(self, log_dir: Path) -> bool:
        """Send the marked spools of every job in `log_dir`, and return whether none is left for this collector."""
        for path in sorted(log_dir.glob(f"*/records/**/{LEFTOVER_MARK}")):
            mark = json.loads(path.read_text())
            if mark["port"] != self.port:
                continue
            if "device" in (about := mark["about"]):
                role, spool, clock = "boards", Spool(path.parent, boot_clock()), time.monotonic
            else:
                role, spool, clock = "servers", Spool(path.parent, WALL_CLOCK), time.time
            with contextlib.closing(Channel(Endpoint.named(self.endpoint_of(role, about["name"])))) as channel:
                if not (self.answers and Sender(spool, channel.exchange, about, clock).push_all()):
                    return False
            if not spool.problems:  # or it holds a file that this release cannot read
                shutil.rmtree(path.parent)
        return True

    def _start(self) -> None:
        settings = self._settings
        # A URL may hold a password, which any user could read among a process's arguments.
        env = {"BOFL_DATABASE": settings.database} if settings.database else {}
        self._processes.start("collector", [sys.executable, "-m", "bofl", "collector", *options_of(settings)], env)
        self._processes.wait_until(lambda: self.answers, START_SECONDS, "collector")

    def _ask(self, view: str, **query: str) -> dict[str, Any] | None:
        headers = {"Authorization": f"Bearer {self._keys.token}"} if self._keys else {}
        request = urllib.request.Request(f"{self._web}/api/{view}?{urllib.parse.urlencode(query)}", headers=headers)
        try:
            with _WITHOUT_PROXY.open(request, timeout=ANSWER_SECONDS) as answer:
                return dict(json.load(answer))
        except (OSError, ValueError):
            return None

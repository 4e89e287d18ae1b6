"""The launcher's collector: the one that is running on this machine, or else one of its own."""

from __future__ import annotations

import json
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from bofl.remote import LOOPBACK
from bofl.testbed.errors import TestbedError
from bofl.testbed.keys import Keys
from bofl.testbed.launch.deployment import START_SECONDS, listening
from bofl.testbed.launch.job import Collector
from bofl.testbed.processes import Processes
from bofl.uplink.channel import DEFAULT_PORT, url_of

ANSWER_SECONDS = 20.0


class CollectorLink:
    def __init__(self, settings: Collector, processes: Processes) -> None:
        self._keys = keys = Keys(Path(settings.keys)) if settings.keys else None
        self.port = settings.port or (keys.port if keys else DEFAULT_PORT)
        everywhere = settings.host in ("0.0.0.0", "::")
        self._host = LOOPBACK if everywhere else settings.host
        self._web = url_of("http", self._host, settings.web_port)
        self.dashboard = url_of("http", keys.host, settings.web_port) if keys and everywhere else self._web
        self.own = not listening(settings.web_port, self._host)
        if self.own:
            options = {"host": settings.host, "port": self.port, "web-port": settings.web_port, "keys": settings.keys}
            command = [
                sys.executable,
                "-m",
                "bofl",
                "collector",
                *(f"--{key}={one}" for key, one in options.items() if one),
            ]
            # A URL may hold a password, which any user could read among a process's arguments.
            processes.start("collector", command, {"BOFL_DATABASE": settings.database} if settings.database else {})
            processes.wait_until(lambda: listening(settings.web_port, self._host), START_SECONDS, "collector")
        found = self._ask("about")
        if found is None or (found["port"], found["keys"]) != (self.port, bool(keys)):
            fix = "give the job its collector's keys and port, or other ports for one of its own"
            raise TestbedError(f"what answers at {self._web} is not the collector that the job describes: {fix}")

    def endpoint_of(self, role: str, name: str) -> str:
        return str(self._keys.issue(role, name)) if self._keys else url_of("tcp", self._host, self.port)

    def job(self, job_id: str) -> dict[str, Any] | None:
        return self._ask("job", id=job_id)

    def _ask(self, view: str, **query: str) -> dict[str, Any] | None:
        headers = {"Authorization": f"Bearer {self._keys.token}"} if self._keys else {}
        request = urllib.request.Request(f"{self._web}/api/{view}?{urllib.parse.urlencode(query)}", headers=headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=ANSWER_SECONDS
            ) as answer:
                return dict(json.load(answer))
        except (OSError, ValueError):
            return None

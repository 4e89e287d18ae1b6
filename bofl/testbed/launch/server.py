"""A job's server, on loopback: a SuperLink with its ServerApp, or the app's own command."""

import abc
import contextlib
import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import machine
from bofl.testbed.launch.job import Job
from bofl.testbed.launch.machine import LOOPBACK, SUPEREXEC, listening
from bofl.testbed.processes import Processes, output_of

SERVER, SUPERLINK = "server", "superlink"  # the first is the process that ends when the job does
SERVERAPP = "flwr-serverapp"
LAST_LINES_SECONDS = 30.0  # for `flwr run` to bring the rest of the ServerApp's log
ANSWER_SECONDS = 90.0  # for a `flwr` command, which takes 2 s on a quiet machine
_SIGNALLED = 128  # a shell adds the signal's number to it


class Ending(NamedTuple):
    """How a process ended. One that "failed" did so by itself, and may well do it again."""

    name: str
    how: Literal["ended", "failed", "killed", "cut off"]
    words: str

    @classmethod
    def of(cls, name: str, status: int) -> "Ending":
        if status < 0 or _SIGNALLED < status <= _SIGNALLED + 64:
            return cls(name, "killed", f"was killed by signal {-status if status < 0 else status - _SIGNALLED}")
        return cls(name, "failed" if status else "ended", f"ended with status {status}")


class Server(abc.ABC):
    """Starts, watches and stops the server, as often as need be. `new_port` gives a port that is free."""

    def __init__(self, job: Job, processes: Processes, scratch: Path, new_port: Callable[[], int]) -> None:
        self._job, self._processes, self._scratch, self._new_port = job, processes, scratch, new_port
        self.ports: list[int] = []  # nodes connect to the first
        self.running = False  # the job itself has been started

    @abc.abstractmethod
    def start(self, env: Mapping[str, str]) -> str:
        """Start what nodes connect to, and return that process's name."""

    @abc.abstractmethod
    def ending(self) -> Ending | None:
        """How it ended, or None while it runs."""

    @abc.abstractmethod
    def stop_rounds(self) -> None:
        """End the strategy's process. It goes before the nodes, or it would save a round that lacks their updates."""

    def listens(self) -> bool:
        return all(map(listening, self.ports))

    def _start(self, name: str, command: list[str], env: Mapping[str, str]) -> str:
        if listening(self.ports[0]):
            raise TestbedError(f"something else is listening on port {self.ports[0]}")
        env = {**env, "COLEXT_SERVER_ADDRESS": f"{LOOPBACK}:{self.ports[0]}"}
        self._processes.start(name, command, env, cwd=self._job.app)
        return name


class CommandServer(Server):
    """The command of an app that runs under `start_server`."""

    def start(self, env: Mapping[str, str]) -> str:
        assert self._job.commands is not None
        self.ports, self.running = [self._job.commands.port or self._new_port()], True
        return self._start(SERVER, ["sh", "-c", self._job.commands.server], env)

    def ending(self) -> Ending | None:
        status = self._processes.running[SERVER].poll()
        return None if status is None else Ending.of(SERVER, status)

    def stop_rounds(self) -> None:
        self._processes.stop([SERVER])


class SuperLink(Server):
    """A SuperLink, and the `flwr run` that has it start the ServerApp and then follows that one's log."""

    def start(self, env: Mapping[str, str]) -> str:
        if machine.flower_has_one_port():
            self.ports = [self._new_port()]
            flags = ["--host", LOOPBACK, "--port", str(self.ports[0]), "--disable-runtime-dependency-installation"]
        else:
            ports = {part: self._new_port() for part in ("fleet", "serverappio", "control")}
            self.ports = [ports["fleet"], ports["control"]]
            flags = [f"--{part}-api-address={LOOPBACK}:{port}" for part, port in ports.items()]
        (self._scratch / "flower").mkdir(exist_ok=True)
        connection = f'[superlink.loopback]\naddress = "{LOOPBACK}:{self.ports[-1]}"\ninsecure = true\n'
        (self._scratch / "flower/config.toml").write_text(connection)
        self.running = False
        return self._start(SUPERLINK, ["flower-superlink", "--insecure", *flags], env)

    def run(self, app: Path) -> None:
        """Start the job, with the nodes that are connected."""
        (config := self._scratch / "run.toml").write_text(toml(self._job.config, "\n"), encoding="utf-8")
        options = ["--run-config", config] if self._job.config else []
        self._processes.start(SERVER, ["flwr", "run", app, "loopback", "--stream", *options], may_end=True)
        self.running = True

    def ending(self) -> Ending | None:
        """Flower would take a minute to miss a ServerApp, and the status of `flwr run` does not tell how one ended."""
        if (broken := self._superlink_ending()) or not self.running:
            return broken
        superlink, stream = (self._processes.running[name] for name in (SUPERLINK, SERVER))
        if stream.poll() is None and not self._processes.has_lost(superlink, SERVERAPP):
            return None
        status = next((run["status"] for run in self._ask("list").get("runs", [])), None)
        until = time.monotonic() + LAST_LINES_SECONDS
        while str(status).startswith("finished") and stream.poll() is None and time.monotonic() < until:
            time.sleep(0.1)
        if status == "finished:completed":
            return Ending(SERVER, "ended", "ended")
        if status == "finished:failed" or (status is None and (stream.returncode or 0) > 0):
            return self._superlink_ending() or Ending(SERVER, "failed", "failed")
        return self._superlink_ending() or Ending(SERVER, "killed", "was killed")

    def stop_rounds(self) -> None:
        if superlink := self._processes.running.get(SUPERLINK):
            self._processes.end_part(superlink, SERVERAPP)

    def forget(self, node_id: str) -> None:
        """Say that a node is gone, so that its messages fail now, and not when its heartbeat is missed."""
        self._ask("supernode", "unregister", node_id)

    def offline(self) -> set[str]:
        """The ids of the nodes whose heartbeat has stopped."""
        nodes = self._ask("supernode", "list").get("nodes", [])
        return {str(node["node-id"]) for node in nodes if node["status"] == "offline"}

    def _superlink_ending(self) -> Ending | None:
        superlink = self._processes.running[SUPERLINK]
        if (status := superlink.poll()) is not None:  # it ends with 0 only at a signal
            return Ending.of(SUPERLINK, status) if status else Ending(SUPERLINK, "killed", "was stopped")
        return (
            Ending(SUPERLINK, "killed", "lost its SuperExec")
            if self._processes.has_lost(superlink, SUPEREXEC)
            else None
        )

    def _ask(self, *words: str) -> dict[str, Any]:
        """The answer of a `flwr` command. It is empty if the SuperLink gives none."""
        output = output_of(["flwr", *words, "loopback", "--format", "json"], self._processes.env, ANSWER_SECONDS)
        with contextlib.suppress(ValueError):
            return dict(json.loads(output))
        return {}


def toml(values: Mapping[str, object], between: str) -> str:
    return between.join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())

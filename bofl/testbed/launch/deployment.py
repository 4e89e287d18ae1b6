"""One job's processes: Flower's server on loopback, a node for each board, and an agent for each emulated one."""

import concurrent.futures
import dataclasses
import functools
import json
import math
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bofl.flower.checkpoint import saved_round
from bofl.lab.emulation import Emulation
from bofl.protocol import JOB_ID
from bofl.telemetry.channel import is_loopback, split_address
from bofl.testbed.errors import TestbedError
from bofl.testbed.keys import SERVER_KEY
from bofl.testbed.launch import machine
from bofl.testbed.launch.app_folder import AppFolder, packed
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.launch.machine import LOOPBACK, OFFLINE_FLOWER, SUPEREXEC, free_ports
from bofl.testbed.launch.server import SERVER, SUPERLINK, CommandServer, Ending, SuperLink, toml
from bofl.testbed.launch.ssh import SSH_FAILED, RealBoard, status_in
from bofl.testbed.processes import LOG_END_BYTES, START_SECONDS, Processes

__all__ = ["SERVER", "Deployment", "Node"]
PROBES_AT_ONCE = 16  # of real boards, over SSH
RESTART_GRACE_SECONDS = 2.0  # a SuperNode whose SuperLink is dead would use all of any longer time
_EVERYWHERE = {**OFFLINE_FLOWER, "PYTHONUNBUFFERED": "1"}


@dataclasses.dataclass(eq=False)
class Node:
    """A board of the job. Its `number` names its logs and files, and standby boards count on from the others."""

    number: int
    board: Board
    real: RealBoard | None
    partition: int | None  # None while it stands by
    node_config: Mapping[str, Any]
    flower_id: str | None = None  # of its present SuperNode, once that has connected

    @property
    def name(self) -> str:
        return f"node-{self.number}"

    @property
    def agent(self) -> str:
        return f"agent-{self.number}"

    def __str__(self) -> str:
        return f"{self.name} ({self.board.ssh or self.board.name})"


class Deployment:
    """Starts and stops a job's processes, and keeps what they write beside their logs.

    `start` starts them all once. A `Supervisor` takes the same steps one by one, and again after a failure.

    Args:
        processes: runs them, and its folder of logs is the job's folder.
        scratch: a folder for settings and the agents' sockets, so its path must be short.
        endpoint_of: as in `CollectorLink`.
        say: takes warnings and news.
    """

    NODE: Sequence[str] = ("bofl", "node")
    # How often a node looks for a message to start: the one poll that Flower has a setting for, and 1.30 has none.
    # A look takes 3 ms of a PC's processor. On a board, a shorter poll would cost more than it saves in a 30 s round.
    POLLS: Mapping[str, str] = {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.5"}

    def __init__(
        self,
        job: Job,
        job_id: str,
        processes: Processes,
        scratch: Path,
        endpoint_of: Callable[[str, str], str],
        say: Callable[[str], None],
    ) -> None:
        self.job, self.processes, self._scratch = job, processes, scratch
        self._endpoint_of, self._say = endpoint_of, say
        self._job_id, self._job_folder = job_id, processes.log_path(SERVER).resolve().parent
        self.records = self._job_folder / "records"  # spools, which must outlast it
        self.checkpoint = job.checkpoint_in(self._job_folder)
        self._app: AppFolder | None = None
        self._packed_app, self._ports_given = "", set[int]()
        self._collector_port: int | None = None
        self._temporary = scratch / "tmp"
        self._temporary.mkdir(exist_ok=True)
        self._env = {**_EVERYWHERE, "COLEXT_JOB_ID": job_id, "COLEXT_N_CLIENTS": str(len(job.boards))}
        self._env.update(_text({**job.env, "BOFL_SEED": job.seed or 0}))
        self.nodes = [self._node(number, board) for number, board in enumerate([*job.boards, *job.standby])]
        self.server = (CommandServer if job.commands else SuperLink)(job, processes, scratch, self._new_port)
        here = {"FLWR_HOME": str(scratch / "flower"), "TMPDIR": str(self._temporary), "no_grpc_proxy": LOOPBACK}
        processes.env["no_proxy"] = ",".join(filter(None, [LOOPBACK, processes.env.get("no_proxy")]))
        processes.env.update({**here, **self._env})
        if any(node.board.emulate for node in self.nodes):  # they share this machine
            processes.env.setdefault("OMP_NUM_THREADS", "1")

    def start(self) -> None:
        """Start the job. Nothing is saved or started again, and `processes` raises at the first failure."""
        self.checkpoint = None
        for error in self.prepare().values():
            raise error
        emulated, wait_until = [node for node in self.nodes if not node.real], self.processes.wait_until
        for node in emulated:
            self.start_agent(node)
        for node in emulated:
            wait_until(self.socket_of(node.number).exists, START_SECONDS, node.agent)
        wait_until(self.server.listens, START_SECONDS, self.start_server())
        for node in (nodes := self.nodes[: len(self.job.boards)]):
            self.start_node(node)
        for node in nodes:
            wait_until(functools.partial(self.connected, node), START_SECONDS, node.name)
        self.start_run()

    def prepare(self, collector_port: int | None = None, private: Collection[Path] = ()) -> dict[Node, TestbedError]:
        """Look at the app and the real boards, and return why each of those that cannot be used cannot.

        `collector_port` is forwarded to real boards, and files that are `private` go to no node.
        """
        real = {node: node.real for node in self.nodes if node.real}
        with concurrent.futures.ThreadPoolExecutor(PROBES_AT_ONCE) as pool:
            probes = {node: pool.submit(self.probe, node) for node in real}
        errors = {node: error for node, probe in probes.items() if (error := probe.result())}
        reached = [board for node, board in real.items() if node not in errors]
        for board in reached:
            self._fetch_earlier_jobs(board)
            if "problem" in board.facts:
                self._say(f"{board.ssh} will be neither paced nor measured: {board.facts['problem']}")
            elif board.facts["collector"] is None:
                self._say(f"{board.ssh} will not be on the dashboard: set collector in its /etc/bofl/agent.toml")
        collectors = filter(None, (board.facts.get("collector") for board in reached))
        names = [collector["name"] for collector in collectors if not collector["keyed"]]
        if twice := {name for name in names if names.count(name) > 1}:
            raise TestbedError(f"two boards are called {min(twice)!r}: set name in each one's /etc/bofl/agent.toml")
        self._packed_app = packed(Path(self.job.app), private) if real and self.job.commands else ""
        self._app, self._collector_port = AppFolder(Path(self.job.app), private), collector_port
        return errors

    def probe(self, node: Node) -> TestbedError | None:
        """Ask a real board for its facts and for free ports, in any thread. Returns why it cannot be used."""
        assert node.real is not None
        try:
            node.real.probe(flower=not self.job.commands)
        except TestbedError as error:
            return error
        if self.job.commands or node.real.facts["one_port"] == machine.flower_has_one_port():
            return None
        return TestbedError(
            f"{node.board.ssh} needs the same release of Flower as this machine, beside {node.board.python}"
        )

    def start_agent(self, node: Node) -> None:
        """Start an emulated board's agent. It is ready once its socket exists."""
        name, socket = node.board.name, self.socket_of(node.number)
        settings = {"name": name or f"board-{node.number}", "collector": self._endpoint_of("boards", name or "")}
        (config := self._scratch / f"{node.agent}.toml").write_text(toml(settings, "\n"), encoding="utf-8")
        options = ["--emulate", node.board.emulate, "--socket", socket, "--config", config]
        options += ["--state-dir", self.records / node.agent]
        socket.unlink(missing_ok=True)
        self.processes.start(node.agent, [sys.executable, "-m", "bofl_agent", *options])

    def start_server(self) -> str:
        """Start what nodes connect to, and return that process's name."""
        env = {
            "BOFL_JOB": self._job_id,
            "BOFL_JOB_NAME": self.job.name or "",
            "BOFL_SPOOLS": str(self.records / "server"),
            "BOFL_PACED": json.dumps({**self.job.pacing, "checkpoint": self.checkpoint and str(self.checkpoint)}),
            "BOFL_COLLECTOR": self._endpoint_of("servers", SERVER_KEY),
        }
        return self.server.start(env | self._flower_home(SERVER))

    def start_node(self, node: Node) -> None:
        """Start a node. A real one takes the ports of its latest `probe`."""
        node.flower_id, may_end = None, bool(self.job.commands)
        if node.real is None:
            command, env = self._node_command(node, _device(node.board), self.server.ports[0], self._new_port())
            env.update(self._flower_home(node.name), BOFL_SOCKET=str(self.socket_of(node.number)))
            self.processes.start(node.name, command, env, cwd=self.job.app, may_end=may_end)
            return
        facts = node.real.facts
        tunnels = {facts["ports"][0]: self.server.ports[0]}
        if self._collector_port and facts.get("collector"):
            host, port = split_address(facts["collector"]["address"])
            tunnels.update({port: self._collector_port} if is_loopback(host) else {})
        command, env = self._node_command(node, facts.get("board", {}).get("device", "unknown"), *facts["ports"])
        request = node.real.request(env=env, command=command, app=self._packed_app, folder=self._folder_of(node))
        self.processes.start(node.name, node.real.command("run", tunnels), stdin=request, may_end=may_end)

    def connected(self, node: Node) -> bool:
        """Whether a SuperNode has reached the SuperLink. Nothing shows that of a command, so it counts as connected."""
        if not (self.job.commands or node.flower_id):
            found = re.search(rb"SuperNode ID: (\d+)\s", self.processes.log_of(node.name))
            node.flower_id = found[1].decode() if found else None
        return bool(self.job.commands or node.flower_id)

    def start_run(self) -> None:
        """Start a Flower app. Its nodes must all be connected, or the first round would go ahead without some."""
        if isinstance(self.server, SuperLink) and self._app is not None:
            self.server.run(self._app.for_flower(self._job_folder))

    def ending_of(self, node: Node) -> Ending | None:
        """How a node ended, or None while it runs. A real one's ssh stays while the agent reports through it."""
        process = self.processes.running[node.name]
        status = process.poll()
        if node.real and (own := status_in(self.processes.log_of(node.name, LOG_END_BYTES))) is not None:
            return Ending.of(node.name, own)
        if node.real and status == SSH_FAILED:
            return Ending(node.name, "cut off", "lost its connection")
        if status is None and self.processes.has_lost(process, SUPEREXEC):
            return Ending(node.name, "killed", "lost its SuperExec")
        return None if status is None else Ending.of(node.name, status)

    def stop_node(self, node: Node) -> None:
        """End what is left of a node, and have the server wait for it no longer."""
        self.processes.stop([node.name], 0.0)
        if isinstance(self.server, SuperLink) and self.connected(node):
            self.server.forget(str(node.flower_id))

    def stop_flower(self) -> None:
        """End the server and every node, but no agent."""
        self.server.stop_rounds()
        self.processes.stop([SERVER, SUPERLINK, *(node.name for node in self.nodes)], RESTART_GRACE_SECONDS)

    def running_clients(self) -> list[str]:
        """The job's own commands that have yet to end. A SuperNode never does by itself."""
        started = [node for node in self.nodes if self.job.commands and node.name in self.processes.running]
        return [node.name for node in started if self.ending_of(node) is None]

    def saved_round(self) -> int:
        """The round of the latest checkpoint, or 0."""
        return saved_round(self.checkpoint) if self.checkpoint else 0

    def socket_of(self, node: int) -> Path:
        return self._scratch / f"agent-{node}.sock"

    def server_spools(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The spools that the server has left, each with what its sender says of itself."""
        return ((folder, {"name": SERVER_KEY}) for folder in self.records.glob("server/*/*"))

    def agent_spools(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The same for the emulated boards."""
        for node in (one for one in self.nodes if not one.real):
            about = {"name": node.board.name, "device": _device(node.board), "emulated": True}
            yield self.records / node.agent / "spool", about

    def keep_local_files(self, since: float = math.inf) -> list[str]:
        """Once all have ended, copy what they wrote here to the job's folder and delete `scratch`. Returns problems.

        `since` is when an earlier launch began this job, if it was killed before it could do this.
        """
        try:
            machine.keep_temporary_files(self._temporary, self._job_folder)
            if self._app is not None:
                self._app.keep_changes(self._job_folder / "app", since)
        except OSError as error:
            places = f"{self.job.app} or {self._scratch}"
            return [f"some of the job's files could not be copied, and stay in {places} ({error})"]
        shutil.rmtree(self._scratch, ignore_errors=True)
        return []

    def fetch_board_files(self) -> list[str]:
        """Once all have ended, fetch what they wrote on real boards. Returns a problem for each that kept its files."""
        problems = []
        for node in self.nodes:
            real, folder = node.real, self._folder_of(node)
            if real and (node.name in self.processes.running or folder in real.facts.get("unfetched", ())):
                self._say(f"Fetching the files of {node.name} from {real.ssh}:{real.facts['folders']}/{folder}")
                try:
                    real.fetch(folder, self._job_folder / node.name)
                except TestbedError as error:
                    problems.append(str(error))
        return problems

    def _node(self, number: int, board: Board) -> Node:
        real = RealBoard(board, self._env_of(board)) if board.ssh else None
        return Node(number, board, real, number if number < len(self.job.boards) else None, board.node_config)

    def _folder_of(self, node: Node) -> str:
        """The name of the folder in which a node works on a real board."""
        return f"{self._job_id}_{node.name}"

    def _new_port(self) -> int:
        """A free port, and none that a process which is still starting is about to take."""
        while (port := next(free_ports(1))) in self._ports_given:
            pass
        self._ports_given.add(port)
        return port

    def _fetch_earlier_jobs(self, real: RealBoard) -> None:
        """Fetch what is still on the board of the jobs beside this one. Its own nodes go on with their files."""
        for name in (one for one in real.facts["unfetched"] if not one.startswith(f"{self._job_id}_")):
            job_id, _, node = name.rpartition("_")
            if re.fullmatch(rf"{JOB_ID}_node-\d+", name) and (folder := self._job_folder.with_name(job_id)).is_dir():
                try:
                    real.fetch(name, folder / node)
                    self._say(f"Fetched {folder / node}, which an earlier launch left on {real.ssh}")
                except TestbedError as error:
                    self._say(f"Of {job_id}, {error}")

    def _flower_home(self, name: str) -> dict[str, str]:
        """A home for Flower in the job's folder. It runs a copy of the app there, beside which the app may save."""
        return {"FLWR_HOME": str(self._job_folder / name)}

    def _node_command(
        self, node: Node, device: str, server_port: int, own_port: int
    ) -> tuple[list[str], dict[str, str]]:
        address = f"{LOOPBACK}:{server_port}"
        env = {"COLEXT_CLIENT_ID": str(node.partition), "COLEXT_DEVICE_TYPE": device, "COLEXT_SERVER_ADDRESS": address}
        env.update(self._env_of(node.board), no_grpc_proxy=LOOPBACK)
        if self.job.commands:
            return ["sh", "-c", self.job.commands.client], env
        own = ["--host", LOOPBACK, "--port", str(own_port)]
        flags = own if machine.flower_has_one_port() else [f"--clientappio-api-address={LOOPBACK}:{own_port}"]
        config = {"partition-id": node.partition, "num-partitions": len(self.job.boards), **node.node_config}
        flags += ["--superlink", address, "--node-config", toml(config, " ")]
        return [*self.NODE, "--insecure", *flags], {**self.POLLS, **env}

    def _env_of(self, board: Board) -> dict[str, str]:
        return {**self._env, **_text(board.env)}


def _device(board: Board) -> str:
    return _device_name(Emulation.parse(str(board.emulate)))


_device_name = functools.cache(Emulation.device_name)  # it makes the whole board, and a job may have 64 of one kind


def _text(values: Mapping[str, object]) -> dict[str, str]:
    return {key: json.dumps(value) if isinstance(value, bool) else str(value) for key, value in values.items()}

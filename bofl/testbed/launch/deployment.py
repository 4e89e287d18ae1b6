"""One job's processes: Flower's server on loopback, a node for each board, and an agent for each emulated one."""

import concurrent.futures
import functools
import json
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bofl.lab.emulation import Emulation
from bofl.protocol import JOB_ID
from bofl.telemetry.channel import is_loopback, split_address
from bofl.testbed.errors import TestbedError
from bofl.testbed.keys import SERVER_KEY
from bofl.testbed.launch import machine
from bofl.testbed.launch.app_folder import AppFolder, packed
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.launch.machine import LOOPBACK, OFFLINE_FLOWER, free_ports, listening
from bofl.testbed.launch.ssh import RealBoard, status_in
from bofl.testbed.processes import START_SECONDS, Processes, output_of

SERVER = "server"  # the process that ends when the job does
PROBES_AT_ONCE = 16  # of real boards, over SSH
_EVERYWHERE = {**OFFLINE_FLOWER, "PYTHONUNBUFFERED": "1"}


class Deployment:
    """Starts a job's processes, and keeps what they write beside their logs.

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
        self._job, self._processes, self._scratch = job, processes, scratch
        self._endpoint_of, self._say = endpoint_of, say
        self._job_id, self._job_folder = job_id, processes.log_path(SERVER).resolve().parent
        self.records = self._job_folder / "records"  # spools, which must outlast it
        self._app: AppFolder | None = None
        self._temporary = scratch / "tmp"
        self._temporary.mkdir()
        self._env = {**_EVERYWHERE, "COLEXT_JOB_ID": job_id, "COLEXT_N_CLIENTS": str(len(job.boards)), **_text(job.env)}
        self._real = {node: RealBoard(one, self._env_of(one)) for node, one in enumerate(job.boards) if one.ssh}
        self._ports = free_ports(3 + len(job.boards))
        self._one_port = not job.commands and machine.flower_has_one_port()
        self._port = (job.commands and job.commands.port) or next(self._ports)  # that nodes connect to
        self._server_env = {
            "BOFL_JOB": job_id,
            "BOFL_JOB_NAME": job.name or "",
            "BOFL_SPOOLS": str(self.records / "server"),
            "BOFL_PACED": json.dumps(job.pacing),
            "BOFL_COLLECTOR": endpoint_of("servers", SERVER_KEY),
            "COLEXT_SERVER_ADDRESS": f"{LOOPBACK}:{self._port}",
        }
        here = {"FLWR_HOME": str(scratch / "flower"), "TMPDIR": str(self._temporary), "no_grpc_proxy": LOOPBACK}
        processes.env["no_proxy"] = ",".join(filter(None, [LOOPBACK, processes.env.get("no_proxy")]))
        processes.env.update({**here, **self._env})
        if any(board.emulate for board in job.boards):  # they share this machine
            processes.env.setdefault("OMP_NUM_THREADS", "1")

    def socket_of(self, node: int) -> Path:
        return self._scratch / f"agent-{node}.sock"

    def spools(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The spools of the server and the emulated boards, each with what its sender says of itself."""
        yield from ((folder, {"name": SERVER_KEY}) for folder in self.records.glob("server/*/*"))
        for node, board in enumerate(self._job.boards):
            if board.emulate:
                about = {"name": board.name, "device": _device(board), "emulated": True}
                yield self.records / f"agent-{node}/spool", about

    def failed(self) -> bool:
        """Whether a Flower app's run failed, which the exit status of `flwr run` does not tell."""
        if self._job.commands:
            return False
        return b'"finished:failed"' in output_of(["flwr", "list", "loopback", "--format", "json"], self._processes.env)

    def start(self, collector_port: int | None = None, private: Collection[Path] = ()) -> None:
        """Start the job. `collector_port` is forwarded to real boards, and files that are `private` go to no node."""
        self._probe_real_boards()
        app = packed(Path(self._job.app), private) if self._real and self._job.commands else ""
        self._app = AppFolder(Path(self._job.app), private)
        emulated = [node for node, board in enumerate(self._job.boards) if board.emulate]
        for node in emulated:
            self._start_agent(node, self._job.boards[node])
        for node in emulated:  # or the first round could begin before their samples do, and its energy be unknown
            self._processes.wait_until(self.socket_of(node).exists, START_SECONDS, f"agent-{node}")
        self._start_server()
        for node, board in enumerate(self._job.boards):
            if board.emulate:
                self._start_emulated_node(node, board)
            else:
                self._start_real_node(node, board, app, collector_port)
        if not self._job.commands:
            self._start_flower_run(self._app)

    def running_clients(self) -> list[str]:
        """The job's own commands that have yet to end. A SuperNode never does by itself."""
        names = [f"node-{node}" for node in range(len(self._job.boards))] if self._job.commands else []
        ended = self._ended_real_nodes()
        return [name for name in names if name not in ended and self._processes.running[name].poll() is None]

    def check_real_nodes(self) -> None:
        """Raises ProcessError if a node on a real board has failed, which its ssh may not show by ending."""
        for name, status in self._ended_real_nodes().items():
            if status or not self._job.commands:
                raise self._processes.error(name, f"ended with status {status}")

    def _ended_real_nodes(self) -> dict[str, int]:
        statuses = {f"node-{node}": status_in(self._processes.log_path(f"node-{node}")) for node in self._real}
        return {name: status for name, status in statuses.items() if status is not None}

    def keep_local_files(self) -> list[str]:
        """Once all have ended, copy what they wrote here to the job's folder and delete `scratch`. Returns problems."""
        try:
            machine.keep_temporary_files(self._temporary, self._job_folder)
            if self._app is not None:
                self._app.keep_changes(self._job_folder / "app")
        except OSError as error:
            places = f"{self._job.app} or {self._scratch}"
            return [f"some of the job's files could not be copied, and stay in {places} ({error})"]
        shutil.rmtree(self._scratch, ignore_errors=True)
        return []

    def fetch_board_files(self) -> list[str]:
        """Once all have ended, fetch what they wrote on real boards. Returns a problem for each that kept its files."""
        problems = []
        for node, real in self._real.items():
            if (name := f"node-{node}") in self._processes.running:
                self._say(f"Fetching the files of {name} from {real.ssh}:{real.facts['folders']}/{self._job_id}_{name}")
                try:
                    real.fetch(f"{self._job_id}_{name}", self._job_folder / name)
                except TestbedError as error:
                    problems.append(str(error))
        return problems

    def _probe_real_boards(self) -> None:
        with concurrent.futures.ThreadPoolExecutor(PROBES_AT_ONCE) as pool:
            list(pool.map(RealBoard.probe, self._real.values()))
        for real in self._real.values():
            self._fetch_earlier_jobs(real)
        collectors = filter(None, (real.facts.get("collector") for real in self._real.values()))
        names = [collector["name"] for collector in collectors if not collector["keyed"]]
        if twice := {name for name in names if names.count(name) > 1}:
            raise TestbedError(f"two boards are called {min(twice)!r}: set name in each one's /etc/bofl/agent.toml")

    def _fetch_earlier_jobs(self, real: RealBoard) -> None:
        """Fetch what is still on the board of the jobs whose folders are beside this one's."""
        for name in real.facts["unfetched"]:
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

    def _start_agent(self, node: int, board: Board) -> None:
        settings = {"name": board.name or f"board-{node}", "collector": self._endpoint_of("boards", board.name or "")}
        (config := self._scratch / f"agent-{node}.toml").write_text(_toml(settings, "\n"), encoding="utf-8")
        options = ["--emulate", board.emulate, "--socket", self.socket_of(node), "--config", config]
        options += ["--state-dir", self.records / f"agent-{node}"]
        self._processes.start(f"agent-{node}", [sys.executable, "-m", "bofl_agent", *options])

    def _start_server(self) -> None:
        ports, name = [self._port], SERVER if self._job.commands else "superlink"
        if listening(self._port):
            raise TestbedError(f"something else is listening on port {self._port}")
        if self._job.commands:
            command = ["sh", "-c", self._job.commands.server]
        elif self._one_port:
            flags = ["--host", LOOPBACK, "--port", str(self._port), "--disable-runtime-dependency-installation"]
            command = ["flower-superlink", "--insecure", *flags]
        else:
            ports.append(next(self._ports))
            addresses = {"fleet": self._port, "control": ports[-1], "serverappio": next(self._ports)}
            flags = [f"--{part}-api-address={LOOPBACK}:{port}" for part, port in addresses.items()]
            command = ["flower-superlink", "--insecure", *flags]
        (self._scratch / "flower").mkdir()
        connection = f'[superlink.loopback]\naddress = "{LOOPBACK}:{ports[-1]}"\ninsecure = true\n'
        (self._scratch / "flower/config.toml").write_text(connection)
        self._processes.start(name, command, self._server_env | self._flower_home(SERVER), cwd=self._job.app)
        self._processes.wait_until(lambda: all(map(listening, ports)), START_SECONDS, name)

    def _start_emulated_node(self, node: int, board: Board) -> None:
        command, env = self._node_command(node, board, _device(board), self._port, next(self._ports))
        env.update(self._flower_home(f"node-{node}"), BOFL_SOCKET=str(self.socket_of(node)))
        self._processes.start(f"node-{node}", command, env, cwd=self._job.app, may_end=bool(self._job.commands))

    def _start_real_node(self, node: int, board: Board, app: str, collector_port: int | None) -> None:
        real, facts = self._real[node], self._real[node].facts
        if not self._job.commands and facts["one_port"] != self._one_port:
            raise TestbedError(f"{board.ssh} needs the same release of Flower as this machine, beside {board.python}")
        tunnels = {facts["ports"][0]: self._port}
        if "problem" in facts:
            self._say(f"{board.ssh} will be neither paced nor measured: {facts['problem']}")
        elif facts["collector"] is None:
            self._say(f"{board.ssh} will not be on the dashboard: set collector in its /etc/bofl/agent.toml")
        elif collector_port and is_loopback((address := split_address(facts["collector"]["address"]))[0]):
            tunnels[address[1]] = collector_port
        command, env = self._node_command(node, board, facts.get("device", "unknown"), *facts["ports"])
        request = real.request(env=env, command=command, app=app, folder=f"{self._job_id}_node-{node}")
        over_ssh = real.command("run", tunnels)
        self._processes.start(f"node-{node}", over_ssh, stdin=request, may_end=bool(self._job.commands))

    def _start_flower_run(self, app: AppFolder) -> None:
        for node in range(len(self._job.boards)):  # or the first round would go ahead without some
            self._processes.wait_for_log(f"node-{node}", b"SuperNode ID")
        (config := self._scratch / "run.toml").write_text(_toml(self._job.config, "\n"), encoding="utf-8")
        options = ["--run-config", config] if self._job.config else []
        command = ["flwr", "run", app.without_results(), "loopback", "--stream", *options]
        self._processes.start(SERVER, command, may_end=True)

    def _node_command(
        self, node: int, board: Board, device: str, server_port: int, own_port: int
    ) -> tuple[list[str], dict[str, str]]:
        address = f"{LOOPBACK}:{server_port}"
        env = {"COLEXT_CLIENT_ID": str(node), "COLEXT_DEVICE_TYPE": device, "COLEXT_SERVER_ADDRESS": address}
        env.update(self._env_of(board), no_grpc_proxy=LOOPBACK)
        if self._job.commands:
            return ["sh", "-c", self._job.commands.client], env
        own = ["--host", LOOPBACK, "--port", str(own_port)]
        flags = own if self._one_port else [f"--clientappio-api-address={LOOPBACK}:{own_port}"]
        config = {"partition-id": node, "num-partitions": len(self._job.boards), **board.node_config}
        flags += ["--superlink", address, "--node-config", _toml(config, " ")]
        return [*self.NODE, "--insecure", *flags], {**self.POLLS, **env}

    def _env_of(self, board: Board) -> dict[str, str]:
        return {**self._env, **_text(board.env)}


def _device(board: Board) -> str:
    return _device_name(Emulation.parse(str(board.emulate)))


_device_name = functools.cache(Emulation.device_name)  # it makes the whole board, and a job may have 64 of one kind


def _text(values: Mapping[str, object]) -> dict[str, str]:
    return {key: json.dumps(value) if isinstance(value, bool) else str(value) for key, value in values.items()}


def _toml(values: Mapping[str, object], between: str) -> str:
    return between.join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())

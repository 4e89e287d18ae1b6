"""A real Flower deployment on loopback: a SuperLink, and a SuperNode with an agent for each emulated board."""

from __future__ import annotations

import contextlib
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from bofl.lab.processes import Processes

HOST = "127.0.0.1"
START_SECONDS = 120.0


class Deployment:
    def __init__(self, processes: Processes, folder: Path) -> None:
        """`folder` takes Flower's state and the agents' sockets, so its path must be short."""
        self.processes, self._folder = processes, folder
        processes.env.update(
            FLWR_HOME=str(folder / "flower"),
            FLWR_TELEMETRY_ENABLED="0",
            FLWR_DISABLE_UPDATE_CHECK="1",
            OMP_NUM_THREADS="1",
            PYTHONUNBUFFERED="1",
            TMPDIR=str(folder),
            no_proxy=HOST,
            no_grpc_proxy=HOST,
        )

    def socket_of(self, node: int) -> Path:
        return self._folder / f"agent-{node}.sock"

    def start(self, boards: Sequence[str], agent_options: Sequence[object] = ()) -> None:
        """Each of `boards` is what `bofl-agent --emulate` takes."""
        for node, board in enumerate(boards):
            command = [sys.executable, "-m", "bofl_agent", "--emulate", board, "--socket", self.socket_of(node)]
            self.processes.start(f"agent-{node}", [*command, *agent_options])
        # Flower 1.42 serves everything on one port. 1.30, the last for Python 3.10, has an address for each part.
        usage = subprocess.run(["flower-superlink", "--help"], env=self.processes.env, capture_output=True).stdout
        one_port = b"--host" in usage
        ports = free_ports(3 + len(boards))
        control = fleet = next(ports)
        if one_port:
            flags = ["--host", HOST, "--port", str(control), "--disable-runtime-dependency-installation"]
        else:
            fleet = next(ports)
            addresses = {"control": control, "fleet": fleet, "serverappio": next(ports)}
            flags = [f"--{part}-api-address={HOST}:{port}" for part, port in addresses.items()]
        self.processes.start("superlink", ["flower-superlink", "--insecure", *flags])
        (self._folder / "flower").mkdir(exist_ok=True)
        (self._folder / "flower/config.toml").write_text(
            f'[superlink.loopback]\naddress = "{HOST}:{control}"\ninsecure = true\n'
        )
        self.processes.wait_until(lambda: listening(control) and listening(fleet), START_SECONDS, "superlink")
        for node, port in zip(range(len(boards)), ports, strict=False):
            self.processes.wait_until(self.socket_of(node).exists, START_SECONDS, f"agent-{node}")
            flags = ["--host", HOST, "--port", str(port)] if one_port else [f"--clientappio-api-address={HOST}:{port}"]
            config = f"partition-id={node} num-partitions={len(boards)}"
            self.processes.start(
                f"supernode-{node}",
                ["flower-supernode", "--insecure", "--superlink", f"{HOST}:{fleet}", *flags, "--node-config", config],
                env={"BOFL_SOCKET": str(self.socket_of(node))},
            )

    def run_app(self, app: Path, *options: str) -> None:
        """Start the app as the process "run", which ends when the run does."""
        self.processes.start("run", ["flwr", "run", app, "loopback", "--stream", *options])


def free_ports(count: int) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        return iter([stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

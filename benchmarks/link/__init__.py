"""`compress=` under a real SuperLink, with a ResNet-18's 45 MB over links that the kernel throttles. It needs root."""

import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.targets import Scoreboard
from bofl.testbed.launch.machine import LOOPBACK, OFFLINE_FLOWER
from bofl.testbed.processes import START_SECONDS, Processes

APP = Path(__file__).with_name("app")
UPLINKS_MBITS, DOWNLINK_MBITS = (10, 100), 100  # a node for each
RUNS = [(None, 2), ("int8", 2), ("topk", 2), ("auto", 5)]  # with the rounds of each
SETTLED_ROUNDS = 2  # the last of a run, which its figures are of
PORT, NODE_PORT = 18000, 18001  # in namespaces of their own
MOST_WIRE_SHARES = {"int8": 0.27, "topk": 0.12}  # of a whole upload's bytes; the codecs' own are 0.251 and 0.094
LEAST_TIME_SHARE = 0.9  # of the time that the bytes saved take on the slow link, by which its upload must be shorter


def link(scores: Scoreboard) -> None:
    rows, table = run_throttled(), []
    for number, mbits in enumerate(UPLINKS_MBITS):
        whole = None
        for compress, rounds in RUNS:
            own = [row for row in rows if (row["link"], row["compress"]) == (number, compress)]
            mean = _means(settled := [row for row in own if row["round"] > rounds - SETTLED_ROUNDS])
            whole, codec = whole or mean, own[-1]["codec"]
            wire, upload = f"{mean['wire_bytes'] / 1e6:.1f}", f"{mean['upload_seconds']:.1f}"
            for row in (one for one in settled if one["codec"]):  # under "auto", each round has a codec of its own
                wire = scores.check(row["wire_bytes"] <= MOST_WIRE_SHARES[row["codec"]] * whole["wire_bytes"], wire)
            if mbits == min(UPLINKS_MBITS) and compress:
                due = LEAST_TIME_SHARE * 8e-6 * (whole["upload_bytes"] - mean["upload_bytes"]) / mbits
                upload = scores.check(bool(codec) and whole["upload_seconds"] - mean["upload_seconds"] >= due, upload)
            chosen = ": " + ", ".join(row["codec"] or "full" for row in own) if compress == "auto" else ""
            figures = [f"{mean['upload_bytes'] / 1e6:.1f}", wire, upload, f"{mean['seconds']:.1f}"]
            table.append([f"{mbits} Mbit/s", f"{compress or 'none'}{chosen}", *figures])
    title = f"A ResNet-18's update over a throttled uplink, under Flower {importlib.metadata.version('flwr')}"
    headings = ["Uplink", "`compress`", "Reply, MB", "On the wire, MB", "Return to arrival, s", "Send to arrival, s"]
    scores.table(title, headings, table)


def run_throttled() -> list[dict[str, Any]]:
    """A row for each reply. The server and each node have a network namespace, which reaches nothing but the others."""
    with tempfile.TemporaryDirectory(prefix="bofl-") as name:
        scratch, env = Path(name), {**OFFLINE_FLOWER, "no_proxy": "*", "OMP_NUM_THREADS": "1", "TMPDIR": name}
        with Processes(scratch / "logs", {**env, "FLWR_HOME": name}) as processes:
            server = _namespace(processes, "server-net")
            nodes = [_namespace(processes, f"node-{number}-net") for number in range(len(UPLINKS_MBITS))]
            flags = ["--insecure", "--host", "0.0.0.0", "--port", PORT, "--disable-runtime-dependency-installation"]
            processes.start("superlink", [*_inside(server), "flower-superlink", *flags])
            listener = f":{PORT:04X} 00000000:0000 0A"
            sockets = Path(f"/proc/{server}/net/tcp")
            processes.wait_until(lambda: listener in sockets.read_text(), START_SECONDS, "superlink")
            for number, node in enumerate(nodes):
                flags = ["--insecure", "--superlink", f"{_connect(server, node, number)}:{PORT}"]
                flags += ["--host", LOOPBACK, "--port", NODE_PORT, "--node-config", f"link={number}"]
                home = {"FLWR_HOME": str(scratch / f"node-{number}")}
                processes.start(f"node-{number}", [*_inside(node), "flower-supernode", *flags], home)
            (scratch / "config.toml").write_text(f'[superlink.own]\naddress = "{LOOPBACK}:{PORT}"\ninsecure = true\n')
            plan = json.dumps({"runs": RUNS, "pids": nodes, "out": str(out := scratch / "rows.json")})
            (scratch / "run.toml").write_text(f"plan = {json.dumps(plan)}")
            run = ["flwr", "run", shutil.copytree(APP, scratch / "app"), "own", "--stream"]
            processes.start("server", [*_inside(server), *run, "--run-config", scratch / "run.toml"])
            processes.wait_until(out.exists, 3600, "server")
            return list(json.loads(out.read_text()))


def _namespace(processes: Processes, name: str) -> int:
    """The pid of a process that holds a new network namespace, which ends with it."""
    processes.start(name, ["unshare", "--net", "sleep", "infinity"])
    pid, own = processes.running[name].pid, os.readlink("/proc/self/ns/net")
    processes.wait_until(lambda: os.readlink(f"/proc/{pid}/ns/net") != own, START_SECONDS, name)
    _run(pid, "ip link set lo up")
    return pid


def _connect(server: int, node: int, number: int) -> str:
    """Join two namespaces by a throttled link. Returns the server's address on it."""
    downlink = f"downlink{number}"
    _run(server, f"ip link add name {downlink} type veth peer name uplink netns {node}")
    for pid, name, host, mbits in ((server, downlink, 1, DOWNLINK_MBITS), (node, "uplink", 2, UPLINKS_MBITS[number])):
        _run(pid, f"ip address add 10.0.{number}.{host}/24 dev {name}")
        _run(pid, f"ip link set {name} up")
        _run(pid, f"tc qdisc add dev {name} root tbf rate {mbits}mbit burst 64kb latency 200ms")
    return f"10.0.{number}.1"


def _inside(pid: int) -> list[str]:
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]


def _run(pid: int, command: str) -> None:
    subprocess.run([*_inside(pid), *command.split()], check=True)


def _means(rows: list[dict[str, Any]]) -> dict[str, float]:
    names = ("upload_bytes", "wire_bytes", "seconds", "until_return_seconds")
    means = {name: statistics.mean(row[name] for row in rows) for name in names}
    return {**means, "upload_seconds": means["seconds"] - means["until_return_seconds"]}

import getpass
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest
import yaml

from benchmarks.collector import postgresql, rig
from bofl.telemetry.channel import Channel, Endpoint
from bofl.telemetry.sender import Sender
from bofl.telemetry.spool import Spool
from bofl.testbed.launch.machine import free_ports, listening
from bofl.testbed.processes import Processes
from rigs import TRAINING_PYTHON, lacks


@pytest.fixture
def report(tmp_path):
    """Spool and push records as a board, or with no device as a server, whose clock is `skew` seconds off."""

    def push(collector, name, records, device="orin-nano", skew=0.0):
        spool, channel = Spool(tmp_path / uuid.uuid4().hex, "clock"), Channel(Endpoint(collector.address))
        for record in records:
            spool.append({**record, "at": record["at"] + skew})
        sender = Sender(spool, channel.exchange, {"name": name, "device": device}, lambda: time.time() + skew)
        assert sender.push_all(), sender.problem
        spool.close()
        channel.close()

    return push


@pytest.fixture
def report_job(report):
    def push(collector, job="job", boards=("a", "b"), scale=1.0, name=None, task="resnet50", ago=400):
        began_at, accuracies = time.time() - ago, [0.5, 0.91, 0.85, 0.9, 0.92, 0.93, 0.94]
        report(collector, boards[0], rig.board_records(job, began_at, 7, task, scale), skew=3600)
        report(collector, "server", rig.server_records(job, name or job, began_at, accuracies, len(boards)), None, 77)
        for node, board in enumerate(boards[1:], 1):
            report(collector, board, rig.board_records(job, began_at, 7, task, 2 * scale, node), "tx2", skew=-(10**9))
        return began_at

    return push


@pytest.fixture(scope="session")
def postgres():
    """Makes an empty database and returns its URL."""
    if not postgresql.PROGRAMS:
        lacks("PostgreSQL")
    with postgresql.server() as database:
        yield database


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, short_dir):
    return request.getfixturevalue("postgres")() if request.param == "postgresql" else str(short_dir / "collector.db")


@pytest.fixture
def sshd(tmp_path, short_dir):
    """A board's entry for a job file."""
    program, port = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or lacks("sshd"), next(free_ports(1))
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={tmp_path}/host",
        f"AuthorizedKeysFile={tmp_path}/user.pub",
    ]
    settings += ["StrictModes=no", "PidFile=none", "PasswordAuthentication=no", "KbdInteractiveAuthentication=no"]
    with Processes(tmp_path, {}) as processes:
        processes.start("sshd", [program, "-D", "-e", "-f", "/dev/null", *(f"-o{one}" for one in settings)])
        processes.wait_until(lambda: listening(port), 30, "sshd")
        options = ["-F", "/dev/null", "-p", port, "-i", f"{tmp_path}/user", f"-oUserKnownHostsFile={tmp_path}/known"]
        env = {"BOFL_SOCKET": str(short_dir / "agent.sock"), "XDG_STATE_HOME": str(tmp_path / "board")}
        yield {"ssh": f"{getpass.getuser()}@127.0.0.1", "ssh_options": options, "python": TRAINING_PYTHON, "env": env}


@pytest.fixture
def job_file(tmp_path):
    def write(**job):
        collector = dict(zip(("port", "web_port"), free_ports(2), strict=True))
        (tmp_path / "job.yaml").write_text(
            yaml.safe_dump({"collector": collector, "env": {"BOFL_TEST_LAUNCH": str(tmp_path)}, **job})
        )
        return ["launch", tmp_path / "job.yaml", "--logs", tmp_path / "logs"]

    return write

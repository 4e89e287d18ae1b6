import os
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from benchmarks.collector import rig
from bofl.machine import free_ports
from bofl.uplink.channel import Channel, Endpoint
from bofl.uplink.sender import Sender
from bofl.uplink.spool import Spool
from rigs import lacks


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
        for board in boards[1:]:
            report(collector, board, rig.board_records(job, began_at, 7, task, 2 * scale), "tx2", skew=-(10**9))
        return began_at

    return push


@pytest.fixture(scope="session")
def postgres():
    """Makes an empty database and returns its URL."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path(shutil.which("initdb") or "/none").parent)
    if not (programs / "initdb").exists():
        lacks("PostgreSQL")
    with tempfile.TemporaryDirectory(prefix="bofl-pg-") as folder:
        port, user = next(free_ports(1)), "nobody" if os.geteuid() == 0 else None
        shutil.chown(folder, user or os.geteuid())

        def run(program, *arguments):
            subprocess.run(
                [programs / program, *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL
            )

        def database():
            run("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "bofl", name := f"d{uuid.uuid4().hex}")
            return f"postgresql://bofl:secret@127.0.0.1:{port}/{name}"

        run("initdb", "-D", "data", "-U", "bofl", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "-D", "data", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield database
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, short_dir):
    return request.getfixturevalue("postgres")() if request.param == "postgresql" else str(short_dir / "collector.db")

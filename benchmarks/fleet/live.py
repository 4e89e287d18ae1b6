"""Runs the light app under a real SuperLink, on emulated boards."""

from __future__ import annotations

import csv
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.processes import Processes

APP = Path(__file__).with_name("app")
Rows = list[dict[str, str]]


def run_live(boards: Sequence[str], batches: int, runs: Sequence[dict[str, Any]], out: Path) -> dict[str, Rows]:
    """Each run's report, by its name. app/regression/server_app.py reads `runs`."""
    plan = json.dumps([{"nodes": len(boards), **run} for run in runs])
    job = Job(
        app=str(APP),
        boards=[Board(emulate=one) for one in boards],
        config={"runs": plan, "batches": batches, "out": str(out)},
    )
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, Processes(out, {}) as processes:
        Deployment(job, "fleet", processes, Path(scratch), lambda *_: "", print).start()
        processes.wait_until((out / f"{runs[-1]['name']}.txt").exists, 3600, SERVER)
    return {run["name"]: list(csv.DictReader((out / f"{run['name']}.csv").read_text().splitlines())) for run in runs}

"""Runs the light app under a real SuperLink, on emulated boards."""

from __future__ import annotations

import csv
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bofl.lab.deployment import Deployment
from bofl.lab.processes import Processes

APP = Path(__file__).with_name("app")
Rows = list[dict[str, str]]


def run_live(boards: Sequence[str], batches: int, runs: Sequence[dict[str, Any]], out: Path) -> dict[str, Rows]:
    """Each run's report, by its name. app/regression/server_app.py reads `runs`."""
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, Processes(out, {}) as processes:
        deployment, config = Deployment(processes, Path(scratch)), Path(scratch) / "run.toml"
        deployment.start(boards)
        plan = json.dumps([{"nodes": len(boards), **run} for run in runs])
        config.write_text(f"runs = {json.dumps(plan)}\nbatches = {batches}\nout = {json.dumps(str(out))}\n")
        deployment.run_app(APP, "--run-config", str(config))
        processes.wait_until((out / f"{runs[-1]['name']}.txt").exists, 3600, "run")
    return {run["name"]: list(csv.DictReader((out / f"{run['name']}.csv").read_text().splitlines())) for run in runs}

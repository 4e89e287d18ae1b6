"""The savings that `Paced` reports, against those measured from real baseline jobs under Flower on emulated boards.

The measured ones rest on the collector's samples of each job, and so on nothing that the server works out.
"""

import concurrent.futures
import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

from benchmarks.fleet.live import APP
from benchmarks.targets import Scoreboard
from bofl.cli.output import figure
from bofl.figures import saving_percent
from bofl.testbed.launch.machine import free_ports

BOARDS, BATCHES, ROUNDS = ("xavier-nx", "orin-nano"), 50, 15
EVALUATION_SECONDS = 2.0  # at top clocks
POLICIES = {"paced": "adaptive", "governors": "governor", "top": "max"}
BASELINES = {"governors": "the governors", "top": "top clocks"}
SAVINGS = {"job": ("The whole job's", "joules"), "training": ("The training's", "train_joules")}
MOST_POINTS = 2.0


def saving(scores: Scoreboard) -> None:
    """The three jobs run side by side, so that all meet the same load."""
    with tempfile.TemporaryDirectory(prefix="bofl-") as out:
        jobs = run_jobs(Path(out))
    paced, rows = jobs["paced"], []
    for name, (title, energy) in SAVINGS.items():
        for baseline, words in BASELINES.items():
            reported = paced[f"{name}_saving_{baseline}_percent"]
            measured = saving_percent(paced[energy], jobs[baseline][energy])
            if reported is None or measured is None:
                off = scores.check(False, "unknown")
            else:
                off = scores.at_most(abs(reported - measured), MOST_POINTS, "{:.2f}")
            rows.append([title, words, *(figure(one, "{:.1f}%") for one in (reported, measured)), off])
    scores.table("One saving", ["Saving", "Against", "Reported", "Measured", "Points apart"], rows)
    foreseen = {"paced": "job", **{baseline: f"job_{baseline}" for baseline in BASELINES}}
    rows = [
        [
            f"`{POLICIES[name]}`",
            *(figure(one, "{:.0f} s") for one in (paced[f"{prefix}_seconds"], jobs[name]["seconds"])),
            *(figure(one, "{:,.0f} J") for one in (paced[f"{prefix}_joules"], jobs[name]["joules"])),
        ]
        for name, prefix in foreseen.items()
    ]
    scores.table("The three jobs", ["Policy", "Time, as reported", "Measured", "Energy, as reported", "Measured"], rows)


def run_jobs(out: Path) -> dict[str, dict[str, Any]]:
    """What `bofl launch` gives for each job, by its name."""
    ports = free_ports(2 * len(POLICIES))
    for name, policy in POLICIES.items():
        (folder := out / name).mkdir()
        runs = [{"name": name, "nodes": len(BOARDS), "rounds": ROUNDS, "evaluate": 1}]
        job = {
            "app": str(APP),
            "policy": policy,
            "config": {
                "runs": json.dumps(runs),
                "batches": BATCHES,
                "evaluation-seconds": EVALUATION_SECONDS,
                "out": str(folder),
            },
            "boards": [{"emulate": board} for board in BOARDS],
            "collector": {"database": "collector.db", "port": next(ports), "web_port": next(ports)},
        }
        (folder / "job.yaml").write_text(yaml.safe_dump(job))
    with concurrent.futures.ThreadPoolExecutor(len(POLICIES)) as pool:
        return dict(zip(POLICIES, pool.map(functools.partial(_launch, out), POLICIES), strict=True))


def _launch(out: Path, name: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "bofl", "launch", "job.yaml", "--json"]
    result = subprocess.run(command, cwd=out / name, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"the job {name!r} failed:\n{result.stderr}")
    (figures,) = json.loads(result.stdout)["jobs"]
    return dict(figures)

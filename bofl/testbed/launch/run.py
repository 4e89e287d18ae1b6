"""Runs jobs one after another, follows them through the collector, and stops all that it started."""

from __future__ import annotations

import math
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bofl.flower.journal import new_job_id
from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Job
from bofl.testbed.launch.link import CollectorLink
from bofl.testbed.processes import Processes

LOOK_SECONDS = 1.0
LAST_RECORDS_SECONDS = 12.0  # for the boards' samples to pass the job's end; they push every 2 s
Figures = dict[str, Any]


class Watcher:
    """Is told how a launch goes. This one says it in lines."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say

    def round_ended(self, row: Figures) -> None:
        accuracy = "" if row["accuracy"] is None else f", accuracy {row['accuracy']:.3f}"
        updates = f"{row['chosen'] - row['lost']} of {row['chosen']} updates"
        self.say(f"Round {row['round']}: {row['seconds']:.0f} s, {updates}{accuracy}")

    def tick(self, deployment: Deployment) -> None:
        pass


def launch(jobs: Sequence[Job], log_dir: Path, watcher: Watcher) -> tuple[list[Figures], bool]:
    """Each job's figures, and whether the collector was started for them and so has stopped."""
    ids = [new_job_id(job.name or "") for job in jobs]
    with Processes(log_dir, {}) as processes:
        collector = CollectorLink(jobs[0].collector, processes)
        if len(jobs) > 1:
            watcher.say(f"All jobs   {collector.dashboard}/#compare?{urllib.parse.urlencode({'id': ids}, doseq=True)}")
        results = []
        for job, job_id in zip(jobs, ids, strict=True):
            watcher.say(f"\nJob        {job.name}\nDashboard  {collector.dashboard}/#job?id={job_id}")
            watcher.say(f"Logs       {log_dir / job_id}")
            results.append(_run(job, job_id, log_dir / job_id, collector, watcher))
        return results, collector.own


def _run(job: Job, job_id: str, log_dir: Path, collector: CollectorLink, watcher: Watcher) -> Figures:
    figures: Figures = {}
    looked_at = 0.0

    def look() -> None:
        nonlocal figures, looked_at
        if time.monotonic() > looked_at + LOOK_SECONDS:
            told, figures = len(figures.get("by_round", ())), collector.job(job_id) or figures
            for row in figures.get("by_round", ())[told:]:
                watcher.round_ended(row)
            watcher.tick(deployment)
            looked_at = time.monotonic()

    def over() -> bool:
        look()
        return processes.running[SERVER].poll() is not None

    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, Processes(log_dir, {}) as processes:
        deployment = Deployment(job, job_id, processes, Path(scratch), collector.endpoint_of, watcher.say)
        deployment.start(collector.port)
        processes.wait_until(over, math.inf, SERVER)
        if status := processes.running[SERVER].returncode:
            raise processes.error(SERVER, f"ended with status {status}")
        until = time.monotonic() + LAST_RECORDS_SECONDS
        while time.monotonic() < until and not (figures.get("outcome") and not figures["boards_with_gaps"]):
            time.sleep(LOOK_SECONDS / 4)
            look()
        if not figures:
            raise processes.error(SERVER, "reported no job: it failed first, or does not use bofl.flower.Paced")
        if figures["outcome"] == "failed":
            raise processes.error(SERVER, "failed")
    return figures

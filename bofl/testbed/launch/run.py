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
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import leftovers
from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Job
from bofl.testbed.launch.link import CollectorLink
from bofl.testbed.processes import Processes
from bofl.testbed.store import default_database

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


def launch(
    jobs: Sequence[Job], log_dir: Path, watcher: Watcher, private: Sequence[Path] = ()
) -> tuple[list[Figures], bool]:
    """Each job's figures, and whether the collector was started for them and so has stopped.

    Files that are `private` are never copied to a board.
    """
    ids = [new_job_id(job.name or "") for job in jobs]
    with Processes(log_dir, {}) as processes:
        collector = CollectorLink(jobs[0].collector, processes)
        database = jobs[0].collector.database or default_database()
        private = [*private, log_dir, *(Path(database + end) for end in ("", "-wal", "-shm"))]
        names = {board.name for job in jobs for board in job.boards}
        if not collector.own and (taken := collector.live_boards() & names):
            raise TestbedError(f"a board called {min(taken)!r} is reporting already: give this job's another name")
        leftovers.deliver(log_dir, collector)
        if len(jobs) > 1:
            watcher.say(f"All jobs   {collector.dashboard}/#compare?{urllib.parse.urlencode({'id': ids}, doseq=True)}")
        results = []
        for job, job_id in zip(jobs, ids, strict=True):
            watcher.say(f"\nJob        {job.name}\nDashboard  {collector.dashboard}/#job?id={job_id}")
            watcher.say(f"Logs       {log_dir / job_id}")
            results.append(_run(job, job_id, log_dir / job_id, collector, watcher, private))
        return results, collector.own


def _run(
    job: Job, job_id: str, log_dir: Path, collector: CollectorLink, watcher: Watcher, private: Sequence[Path]
) -> Figures:
    figures: Figures = {}
    looked_at = 0.0

    def look() -> None:
        nonlocal figures, looked_at
        if time.monotonic() > looked_at + LOOK_SECONDS:
            collector.keep_up(watcher.say)
            told, figures = len(figures.get("by_round", ())), collector.job(job_id) or figures
            for row in figures.get("by_round", ())[told:]:
                watcher.round_ended(row)
            watcher.tick(deployment)
            looked_at = time.monotonic()

    def over() -> bool:
        look()
        return processes.running[SERVER].poll() is not None

    outcome, processes = "failed", Processes(log_dir, {})
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch:
        deployment = Deployment(job, job_id, processes, Path(scratch), collector.endpoint_of, watcher.say)
        try:
            with processes:
                deployment.start(collector.port, private)
                processes.wait_until(over, math.inf, SERVER)
                if processes.running[SERVER].returncode or deployment.failed():
                    raise processes.error(SERVER, "failed")
                until = time.monotonic() + LAST_RECORDS_SECONDS
                while time.monotonic() < until and not (figures.get("outcome") and not figures["boards_with_gaps"]):
                    time.sleep(LOOK_SECONDS / 4)
                    look()
                if figures.get("outcome") == "failed":
                    raise processes.error(SERVER, "reported that the job failed")
            outcome = "ended"
        except KeyboardInterrupt:
            outcome = "stopped"
            raise
        finally:
            for spool, about in deployment.spools():
                leftovers.mark(spool, about, collector)
            if figures and outcome != "ended":
                leftovers.record_end(deployment.records / "the-end", job_id, outcome, collector)
            delivered = leftovers.deliver(log_dir.parent, collector)
    if not delivered:
        raise TestbedError(
            f"the collector is away, so the job's records wait in {deployment.records} for the next launch"
        )
    if not (figures := collector.job(job_id) or {}):
        raise processes.error(SERVER, "reported no job: its strategy must be wrapped in bofl.flower.Paced")
    return figures

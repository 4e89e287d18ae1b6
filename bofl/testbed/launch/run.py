"""Runs jobs one after another, follows them through the collector, and stops all that it started."""

from __future__ import annotations

import math
import shutil
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bofl.flower.journal import new_job_id
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import leftovers, lost_rounds
from bofl.testbed.launch.app_folder import make_job_folder
from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Job
from bofl.testbed.launch.link import CollectorLink
from bofl.testbed.processes import ProcessError, Processes
from bofl.testbed.signals import stops_held_back
from bofl.testbed.store import default_database

LOOK_SECONDS = 1.0
LAST_RECORDS_SECONDS = 12.0  # for the boards' samples to pass the job's end; they push every 2 s
LAST_WORK_SECONDS = 60.0  # for a client's command to save its results once the server has let it go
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
    ids = _new_ids(jobs, log_dir)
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
            watcher.say(f"Folder     {log_dir / job_id}")
            results.append(_run(job, job_id, log_dir / job_id, collector, watcher, private))
        return results, collector.own


def _new_ids(jobs: Sequence[Job], log_dir: Path) -> list[str]:
    """Two jobs with one id would share a folder and their rows, and a sweep's ids may differ only by chance."""
    ids: list[str] = []
    for job in jobs:
        while (job_id := new_job_id(job.name or "")) in ids or (log_dir / job_id).exists():
            pass
        ids.append(job_id)
    return ids


def _run(
    job: Job, job_id: str, log_dir: Path, collector: CollectorLink, watcher: Watcher, private: Sequence[Path]
) -> Figures:
    figures: Figures = {}
    looked_at = 0.0
    warned: str | None = None

    def look() -> None:
        nonlocal figures, looked_at, warned
        if time.monotonic() > looked_at + LOOK_SECONDS:
            collector.keep_up(watcher.say)
            told, figures = len(figures.get("by_round", ())), collector.job(job_id) or figures
            for row in figures.get("by_round", ())[told:]:
                watcher.round_ended(row)
            if not warned and (warned := lost_rounds.explain(figures, still_running=True)):
                watcher.say(warned)
            watcher.tick(deployment)
            looked_at = time.monotonic()

    def over() -> bool:
        look()
        return processes.running[SERVER].poll() is not None

    def wait(done: Callable[[], object], seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not done():
            time.sleep(LOOK_SECONDS / 4)
            look()

    make_job_folder(log_dir)
    outcome, processes, scratch = "failed", Processes(log_dir, {}), Path(tempfile.mkdtemp(prefix="bofl-"))
    deployment = Deployment(job, job_id, processes, scratch, collector.endpoint_of, watcher.say)
    try:
        with processes:
            deployment.start(collector.port, private)
            processes.wait_until(over, math.inf, SERVER)
            if processes.running[SERVER].returncode or deployment.failed():
                raise processes.error(SERVER, "failed")
            wait(lambda: figures.get("outcome") and not figures["boards_with_gaps"], LAST_RECORDS_SECONDS)
            wait(lambda: not deployment.running_clients(), LAST_WORK_SECONDS)
            for name in deployment.running_clients():
                watcher.say(f"{name} is stopped: it still ran {LAST_WORK_SECONDS:g} s after the server had ended.")
            if figures.get("outcome") == "failed" and not lost_rounds.deadline_was_too_short(figures):
                raise processes.error(SERVER, "reported that the job failed")
        outcome = "failed" if lost_rounds.explain(figures) else "ended"
    except KeyboardInterrupt:
        outcome = "stopped"
        raise
    except ProcessError as error:  # an app may well raise when it has no update to work with
        if why := lost_rounds.explain(collector.job(job_id) or figures):
            raise ProcessError(f"{error}\n\n{why}") from None
        raise
    finally:
        with stops_held_back():
            for spool, about in deployment.spools():
                leftovers.mark(spool, about, collector)
            if figures and outcome != "ended":
                leftovers.record_end(deployment.records / "the-end", job_id, outcome, collector)
            problems = _keep_local_files(deployment, job, scratch)
        if not leftovers.deliver(log_dir.parent, collector):
            where = deployment.records
            problems.append(f"the collector is away, so the job's records wait in {where} for the next launch")
        problems += deployment.fetch_board_files()
        for problem in problems if outcome != "ended" else ():  # beside the failure, which they must not hide
            watcher.say(f"Also, {problem}.")
    if problems and outcome == "ended":
        raise TestbedError("; and ".join(problems))
    if not (figures := collector.job(job_id) or figures):
        raise processes.error(SERVER, "reported no job: its strategy must be wrapped in bofl.flower.Paced")
    return figures


def _keep_local_files(deployment: Deployment, job: Job, scratch: Path) -> list[str]:
    """What went wrong, if anything. `scratch` goes only once nothing of the job's is in it."""
    try:
        deployment.keep_local_files()
    except OSError as error:
        return [f"some of the job's files could not be copied, and stay in {job.app} or {scratch} ({error})"]
    shutil.rmtree(scratch, ignore_errors=True)
    return []

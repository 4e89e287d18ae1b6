"""Runs jobs one after another, follows them through the collector, and stops all that it started."""

import math
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bofl.telemetry.recorder import new_job_id
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import lost_rounds
from bofl.testbed.launch.app_folder import JOB_MARK
from bofl.testbed.launch.collector_link import CollectorLink
from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Job
from bofl.testbed.processes import ProcessError, Processes
from bofl.testbed.signals import stops_held_back
from bofl.testbed.store import default_database

POLL_SECONDS = 1.0
LAST_RECORDS_SECONDS = 12.0  # for the boards' samples to pass the job's end; they push every 2 s
LAST_WORK_SECONDS = 60.0  # for a client's command to save its results once the server has let it go
Figures = dict[str, Any]


class Watcher:
    """Is told how a launch goes, and passes each line of news to `say`. A subclass can show more."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.say = say

    def round_ended(self, row: Figures) -> None:
        accuracy = "" if row["accuracy"] is None else f", accuracy {row['accuracy']:.3f}"
        updates = f"{row['chosen'] - row['lost']} of {row['chosen']} updates"
        self.say(f"Round {row['round']}: {row['seconds']:.0f} s, {updates}{accuracy}")

    def tick(self, deployment: Deployment) -> None:
        """Called about once a second while a job runs."""


def launch(
    jobs: Sequence[Job], log_dir: Path, watcher: Watcher, private: Sequence[Path] = ()
) -> tuple[list[Figures], bool]:
    """Run the jobs, each with a folder in `log_dir`. Files that are `private` are never copied to a board.

    Returns each job's figures as `views.job` gives them, and whether the collector was our own and so has stopped.
    """
    ids = _new_ids(jobs, log_dir)
    with Processes(log_dir, {}) as processes:
        collector = CollectorLink(jobs[0].collector, processes)
        database = jobs[0].collector.database or default_database()
        private = [*private, log_dir, *(Path(database + end) for end in ("", "-wal", "-shm"))]
        names = {board.name for job in jobs for board in job.boards}
        if not collector.own and (taken := collector.live_boards() & names):
            raise TestbedError(f"a board called {min(taken)!r} is reporting already: give this job's another name")
        collector.deliver_leftovers(log_dir)
        if len(jobs) > 1:
            watcher.say(f"All jobs   {collector.dashboard}/#compare?{urllib.parse.urlencode({'id': ids}, doseq=True)}")
        results = []
        for job, job_id in zip(jobs, ids, strict=True):
            watcher.say(f"\nJob        {job.name}\nDashboard  {collector.dashboard}/#job?id={job_id}")
            watcher.say(f"Folder     {log_dir / job_id}")
            results.append(_JobRun(job, job_id, log_dir / job_id, collector, watcher).run(private))
        return results, collector.own


def _new_ids(jobs: Sequence[Job], log_dir: Path) -> list[str]:
    """An unused id for each job. A sweep's may differ only by chance, and two with one would share their rows."""
    ids: list[str] = []
    for job in jobs:
        while (job_id := new_job_id(job.name or "")) in ids or (log_dir / job_id).exists():
            pass
        ids.append(job_id)
    return ids


class _JobRun:
    """One job from its start to its outcome: ended, failed, or stopped by a signal."""

    def __init__(self, job: Job, job_id: str, folder: Path, collector: CollectorLink, watcher: Watcher) -> None:
        folder.mkdir(parents=True)
        (folder / JOB_MARK).touch()
        self._id, self._log_dir, self._collector, self._watcher = job_id, folder.parent, collector, watcher
        self._processes, scratch = Processes(folder, {}), Path(tempfile.mkdtemp(prefix="bofl-"))
        self._deployment = Deployment(job, job_id, self._processes, scratch, collector.endpoint_of, watcher.say)
        self._figures: Figures = {}  # the collector's latest
        self._polled_at, self._warned = 0.0, False

    def run(self, private: Sequence[Path]) -> Figures:
        outcome = "failed"
        try:
            with self._processes:
                self._deployment.start(self._collector.port, private)
                self._wait_for_end()
            outcome = "failed" if lost_rounds.explain(self._figures) else "ended"
        except KeyboardInterrupt:
            outcome = "stopped"
            raise
        except ProcessError as error:  # an app may well raise when it has no update to work with
            if why := lost_rounds.explain(self._collector.job(self._id) or self._figures):
                raise ProcessError(f"{error}\n\n{why}") from None
            raise
        finally:
            problems = self._gather(outcome)
            for problem in problems if outcome != "ended" else ():  # beside the failure, which they must not hide
                self._watcher.say(f"Also, {problem}.")
        if problems and outcome == "ended":
            raise TestbedError("; and ".join(problems))
        if not (figures := self._collector.job(self._id) or self._figures):
            raise self._processes.error(SERVER, "reported no job: its strategy must be wrapped in bofl.flower.Paced")
        return figures

    def _wait_for_end(self) -> None:
        """Wait for the server, then for the boards' last records, and then for the clients' last work."""
        self._processes.wait_until(self._server_ended, math.inf, SERVER)
        if self._processes.running[SERVER].returncode or self._deployment.failed():
            raise self._processes.error(SERVER, "failed")
        self._wait(lambda figures: figures.get("outcome") and not figures["boards_with_gaps"], LAST_RECORDS_SECONDS)
        self._wait(lambda _: not self._deployment.running_clients(), LAST_WORK_SECONDS)
        for name in self._deployment.running_clients():
            self._watcher.say(f"{name} is stopped: it still ran {LAST_WORK_SECONDS:g} s after the server had ended.")
        if self._figures.get("outcome") == "failed" and not lost_rounds.deadline_was_too_short(self._figures):
            raise self._processes.error(SERVER, "reported that the job failed")

    def _server_ended(self) -> bool:
        self._poll()
        if not (ended := self._processes.running[SERVER].poll() is not None):
            self._deployment.check_real_nodes()
        return ended

    def _wait(self, done: Callable[[Figures], object], seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not done(self._poll()):
            time.sleep(POLL_SECONDS / 4)

    def _poll(self) -> Figures:
        """The job's figures. When they are due, ask the collector again, and tell the watcher what is new."""
        if time.monotonic() > self._polled_at + POLL_SECONDS:
            self._collector.watch(self._watcher.say)
            told, self._figures = len(self._figures.get("by_round", ())), self._collector.job(self._id) or self._figures
            for row in self._figures.get("by_round", ())[told:]:
                self._watcher.round_ended(row)
            if not self._warned and (warning := lost_rounds.explain(self._figures, still_running=True)):
                self._warned = True
                self._watcher.say(warning)
            self._watcher.tick(self._deployment)
            self._polled_at = time.monotonic()
        return self._figures

    def _gather(self, outcome: str) -> list[str]:
        """Bring the job's last records to the collector and its files into its folder. Returns the problems."""
        records = self._deployment.records
        with stops_held_back():
            for spool, about in self._deployment.spools():
                self._collector.mark_leftover(spool, about)
            if self._figures and outcome != "ended":
                self._collector.record_end(records / "the-end", self._id, outcome)
            problems = self._deployment.keep_local_files()
        if not self._collector.deliver_leftovers(self._log_dir):
            problems.append(f"the collector is away, so the job's records wait in {records} for the next launch")
        return problems + self._deployment.fetch_board_files()

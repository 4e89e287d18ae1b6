"""Runs a sweep's jobs one after another, and stops all that it started."""

import math
import os
import tempfile
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bofl.telemetry import LAUNCH_MARK
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import lost_rounds, provenance, watchdog
from bofl.testbed.launch.app_folder import JOB_MARK, AppFolder
from bofl.testbed.launch.collector_link import CollectorLink
from bofl.testbed.launch.deployment import Deployment
from bofl.testbed.launch.job import Job
from bofl.testbed.launch.job_run import Figures, JobRun, Watcher
from bofl.testbed.launch.progress import Entry, Progress
from bofl.testbed.processes import ProcessError, Processes
from bofl.testbed.signals import stops_held_back
from bofl.testbed.store import default_database

__all__ = ["Figures", "Results", "Watcher", "launch", "launch_one", "progress_of"]


class Results(NamedTuple):
    """What came of a launch."""

    sweep: str  # its id
    jobs: list[Figures]  # as `views.job` gives them, with those that an earlier launch finished
    failures: dict[str, str]  # by job, each a sentence that names it
    comparison: Figures | None  # as `comparison.compare` gives it, if there are several jobs
    own_collector: bool  # which has therefore stopped


def launch(
    jobs: Sequence[Job], log_dir: Path, watcher: Watcher, file: Path | None = None, *, resume: bool = False
) -> Results:
    """Run the jobs of a job `file`, each with a folder in `log_dir`. The next runs even if one fails.

    With `resume`, go on with that file's latest launch: pass over the jobs that ended, and begin the others at their
    checkpoints.
    """
    private, progress = _private(jobs, log_dir, file), progress_of(jobs, log_dir, file, resume=resume)
    with (
        progress.locked(log_dir) as (mark, lock),
        watchdog.watching(mark, lock),
        Processes(log_dir, {LAUNCH_MARK: mark}) as processes,
    ):
        collector = CollectorLink(jobs[0].collector, processes)
        names = {board.name for job in jobs for board in (*job.boards, *job.standby)}
        if not (collector.own or resume) and (taken := collector.live_boards() & names):
            raise TestbedError(f"a board called {min(taken)!r} is reporting already: give this job's another name")
        collector.deliver_leftovers(log_dir)
        return _Launch(progress, log_dir, collector, watcher, private, mark).run(jobs)


def progress_of(jobs: Sequence[Job], log_dir: Path, file: Path | None, *, resume: bool) -> Progress:
    """Where such a `launch` would begin. It changes nothing."""
    code = {app: AppFolder(Path(app), _private(jobs, log_dir, file)).code() for app in {job.app for job in jobs}}
    return Progress.resumed(jobs, file, code, log_dir) if resume and file else Progress.new(jobs, file, code, log_dir)


def _private(jobs: Sequence[Job], log_dir: Path, file: Path | None) -> list[Path]:
    """The launcher's own files, which go to no node and are no job's result."""
    database = jobs[0].collector.database or default_database()
    checkpoints = {Path(job.checkpoint) for job in jobs if isinstance(job.checkpoint, str)}
    return [log_dir, *(Path(database + end) for end in ("", "-wal", "-shm")), *checkpoints, *([file] if file else [])]


def launch_one(job: Job, log_dir: Path, watcher: Watcher) -> Figures:
    """Run one job, and return its figures. Raises TestbedError if it fails."""
    results = launch([job], log_dir, watcher)
    for why in results.failures.values():
        raise TestbedError(why)
    return results.jobs[0]


class _Launch:
    """Runs the jobs that are still to run, and keeps `progress` up to date."""

    def __init__(
        self,
        progress: Progress,
        log_dir: Path,
        collector: CollectorLink,
        watcher: Watcher,
        private: Sequence[Path],
        mark: str,
    ) -> None:
        self._progress, self._log_dir, self._collector, self._watcher = progress, log_dir, collector, watcher
        self._private, self._mark = private, mark

    def run(self, jobs: Sequence[Job]) -> Results:
        progress, say, dashboard = self._progress, self._watcher.say, self._collector.dashboard
        progress.save(self._log_dir)
        if len(jobs) > 1:
            say(f"All jobs   {dashboard}/#compare?{urllib.parse.urlencode({'id': progress.id})}")
        figures, failures = [], {}
        for number, (job, entry) in enumerate(zip(jobs, progress.entries, strict=True), 1):
            say(f"\nJob        {job.name}{f' ({number} of {len(jobs)})' if len(jobs) > 1 else ''}")
            own: Figures | None = None
            try:
                if entry.outcome == "ended":
                    say(f"It has ended already, as {entry.id}.")
                else:
                    own = self._run_job(job, entry)
                    if entry.outcome == "failed":
                        failures[entry.id] = f"{entry.id} failed. {lost_rounds.explain(own)}"
            except (ProcessError, TestbedError, OSError) as error:
                failures[entry.id] = f"{entry.id} {'ended, but' if entry.outcome == 'ended' else 'failed:'} {error}"
                if number < len(jobs):
                    say(f"{failures[entry.id]}\nThe sweep goes on.")
            figures.append(own or self._collector.job(entry.id))
        comparison = self._collector.comparison(progress.id) if len(jobs) > 1 else None
        return Results(progress.id, list(filter(None, figures)), failures, comparison, self._collector.own)

    def _run_job(self, job: Job, entry: Entry) -> Figures:
        if entry.began_at and not job.checkpoint:  # it starts from round 1, and must not share the rows of its last try
            entry.id, entry.began_at = self._progress.new_id(job, self._log_dir), None
        resumed, folder = entry.began_at is not None, self._log_dir / entry.id
        ungathered_since = entry.began_at if entry.began_at and not entry.outcome else math.inf
        self._watcher.say(f"Dashboard  {self._collector.dashboard}/#job?id={entry.id}\nFolder     {folder}")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / JOB_MARK).touch()
        code = AppFolder(Path(job.app), self._private).code()
        if edited := self._progress.edited(job.app, code):
            self._watcher.say(f"{edited[0]} has changed since the sweep began, so its jobs run unlike code.")
        about = provenance.of_job(job, self._progress.id, code)
        entry.began_at, entry.outcome = entry.began_at or time.time(), None
        if not (entry.scratch and _is_own_folder(Path(entry.scratch))):  # a killed launch's holds the job's files
            entry.scratch = tempfile.mkdtemp(prefix="bofl-")
        self._progress.save(self._log_dir)
        processes = Processes(folder, {LAUNCH_MARK: self._mark})
        deployment = Deployment(
            job, entry.id, processes, Path(entry.scratch), self._collector.endpoint_of, self._watcher.say
        )
        run = JobRun(entry.id, deployment, self._collector, self._watcher)
        try:
            return run.run(about, self._private, resumed, ungathered_since)
        finally:
            with stops_held_back():
                entry.outcome, entry.scratch = run.outcome, None
                self._progress.save(self._log_dir)


def _is_own_folder(path: Path) -> bool:
    """Anyone could have made one of its name since, after a reboot."""
    return path.is_dir() and path.lstat().st_uid == os.geteuid()

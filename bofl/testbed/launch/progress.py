"""A launch's record of its jobs and how far each got, from which `--resume` goes on.

It is the file sweeps/ID.json in the folder of logs, and a stored format: a change needs a new VERSION.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from bofl.telemetry.recorder import new_job_id
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import redaction
from bofl.testbed.launch.job import Job
from bofl.testbed.processes import GRACE_SECONDS, POLL_SECONDS
from bofl_sysfs.storage import write_atomically

VERSION = 1
FOLDER = "sweeps"
MOST_NAMED = 5  # of the differences that refuse a job
# What may differ when a job goes on, since no result depends on it. The database may not: it has the earlier jobs.
_FREE = {
    "name": True,
    "restarts": True,
    "standby": True,
    "sweep": True,
    "collector": {"host", "port", "web_port", "keys"},
}
Code = Mapping[str, Mapping[str, str]]  # by app: as `AppFolder.code` gives it


class Entry(msgspec.Struct):
    """One job. Once started it has `began_at`, and an `outcome` unless it runs or its launcher was killed."""

    id: str
    name: str
    key: str  # names its case and repeat
    settings: dict[str, str]  # each a digest, since any may be a secret
    began_at: float | None = None
    outcome: str | None = None
    scratch: str | None = None


class Progress(msgspec.Struct):
    """A sweep, even of one job."""

    version: int
    id: str
    file: str | None  # the job file
    code: dict[str, dict[str, str]]
    entries: list[Entry]

    @classmethod
    def new(cls, jobs: Sequence[Job], file: Path | None, code: Code, log_dir: Path) -> "Progress":
        while _path(log_dir, sweep_id := new_job_id(f"sweep {jobs[0].sweep.name}")).exists():
            pass
        progress = cls(VERSION, sweep_id, str(file.resolve()) if file else None, {}, [])
        progress._take(jobs, code, log_dir)
        return progress

    @classmethod
    def resumed(cls, jobs: Sequence[Job], file: Path, code: Code, log_dir: Path) -> "Progress":
        """The latest launch of these jobs from that file. It gains those that are new, such as more repeats."""
        paths = sorted((log_dir / FOLDER).glob("*.json"), key=os.path.getmtime, reverse=True)
        earlier = [one for one in map(_read, paths) if one.file == str(file.resolve())]
        if not earlier:
            raise TestbedError(f"nothing to resume: {log_dir} has no launch of {file}; give the same --logs as before")
        if (progress := next((one for one in earlier if not one._differences(jobs, code)), None)) is None:
            found = earlier[0]._differences(jobs, code)
            more = f"; and {len(found) - MOST_NAMED} more" if len(found) > MOST_NAMED else ""
            raise TestbedError(
                f"cannot resume {earlier[0].id}, since the job has changed: {'; '.join(found[:MOST_NAMED])}{more}. "
                "Put that back, with the same KEY=VALUE arguments, or leave out --resume to begin anew"
            )
        progress._take(jobs, code, log_dir)
        return progress

    def save(self, log_dir: Path) -> None:
        write_atomically(_path(log_dir, self.id), msgspec.json.format(msgspec.json.encode(self)))

    @contextlib.contextmanager
    def locked(self, log_dir: Path) -> Iterator[tuple[str, int]]:
        """Keep any other launcher from this sweep. Gives the lock's path and its descriptor."""
        (path := _path(log_dir.resolve(), self.id).with_suffix(".lock")).parent.mkdir(0o700, True, True)
        until = time.monotonic() + GRACE_SECONDS  # for the watchdog of one that was killed
        with path.open("w") as lock:
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > until:
                    raise TestbedError(f"{self.id} is still running, under another bofl launch")
                time.sleep(POLL_SECONDS)
            yield str(path), lock.fileno()

    def new_id(self, job: Job, log_dir: Path) -> str:
        """An unused id. A sweep's may differ only by chance, and two jobs with one would share their rows."""
        taken = {entry.id for entry in self.entries}
        while (job_id := new_job_id(job.name or "")) in taken or (log_dir / job_id).exists():
            pass
        return job_id

    def edited(self, app: str, code: Mapping[str, str]) -> list[Path]:
        """The app's files that differ from the sweep's start. A new one has no part in it unless an old one changed."""
        return [Path(app, name) for name, digest in self.code.get(app, {}).items() if code.get(name) != digest]

    def _take(self, jobs: Sequence[Job], code: Code, log_dir: Path) -> None:
        """Have one entry for each job, in their order."""
        known, keys = {entry.key: entry for entry in self.entries}, _keys(jobs)
        for job, key in zip(jobs, keys, strict=True):
            if key not in known:
                known[key] = Entry(self.new_id(job, log_dir), job.name or "", key, self._settings(job))
                self.entries.append(known[key])  # so that its id is taken
        self.entries = [known[key] for key in keys]
        self.code = {app: dict(files) for app, files in code.items()} | self.code

    def _differences(self, jobs: Sequence[Job], code: Code) -> list[str]:
        now, found = dict(zip(_keys(jobs), jobs, strict=True)), []
        for entry in self.entries:
            if entry.key not in now:
                found.append(f"there is no longer a job {entry.name!r}")
            else:
                found += [f"{key} differs" for key in _unlike(entry.settings, self._settings(now[entry.key]))]
        found += [f"{path} differs" for app, files in code.items() for path in self.edited(app, files)]
        return list(dict.fromkeys(found))

    def _settings(self, job: Job) -> dict[str, str]:
        data = job.model_dump(exclude=_FREE, exclude_defaults=True)  # type: ignore[arg-type]
        data["baseline"] = job.sweep.baseline and json.dumps(job.sweep.baseline, sort_keys=True)
        return {key: hashlib.sha256(f"{self.id}{value!r}".encode()).hexdigest()[:16] for key, value in _flat(data)}


def _path(log_dir: Path, sweep_id: str) -> Path:
    return log_dir / FOLDER / f"{sweep_id}.json"


def _read(path: Path) -> Progress:
    with contextlib.suppress(msgspec.MsgspecError):
        if (progress := msgspec.json.decode(path.read_bytes(), type=Progress)).version == VERSION:
            return progress
    raise TestbedError(f"{path} is damaged or from a later release of BoFL: move it away to resume another launch")


def _keys(jobs: Sequence[Job]) -> list[str]:
    """A sweep may list one value twice, so like jobs are numbered."""
    seen, keys = Counter[str](), []
    for job in jobs:
        seen[key := json.dumps([job.sweep.case, job.sweep.repeat], sort_keys=True)] += 1
        keys.append(f"{key} {seen[key]}")
    return keys


def _unlike(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [key for key in {**before, **now} if before.get(key) != now.get(key)]


def _flat(value: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value under its key, as an argument would name it. A secret may be renewed, so those are left out."""
    if isinstance(value, dict | list):
        for key, one in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(one, f"{prefix}{key}.")
    elif value is not None:
        yield prefix[:-1], None if isinstance(value, str) and redaction.is_secret(prefix, "") else value

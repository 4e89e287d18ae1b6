"""A job's recorder: on the server, it spools the job's records and has them sent to the collector."""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import logging
import os
import re
import shutil
import socket
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Mapping

from bofl.protocol import JOB_ID, LONGEST_REASON, plain_text
from bofl.telemetry.channel import Channel, Endpoint
from bofl.telemetry.provenance import redacted, server_provenance
from bofl.telemetry.sender import ALIVE_SECONDS, Sender
from bofl.telemetry.spool import WALL_CLOCK, Spool

_log = logging.getLogger("flwr.bofl")
LAST_PUSH_SECONDS = 5.0
_jobs_begun = itertools.count(1)


class JobRecorder:
    """One job's records, in a spool of their own. Making it records the job's start, with its `settings`."""

    def __init__(self, endpoint: Endpoint, settings: Mapping[str, object]) -> None:
        name = plain_text(os.environ.get("BOFL_JOB_NAME") or str(settings["strategy"]))
        job, count = os.environ.get("BOFL_JOB") or new_job_id(name), next(_jobs_begun)
        if not re.fullmatch(JOB_ID, job):
            raise ValueError(f"BOFL_JOB={job!r} is not an id: use up to 80 letters, digits, dots and hyphens")
        self.job = job if count == 1 or "BOFL_JOB" not in os.environ else f"{job[:70]}.{count}"
        self._endpoint, self._folder = endpoint, _spools(endpoint) / uuid.uuid4().hex
        self._spool, self._lock = Spool(self._folder, WALL_CLOCK), _lock(self._folder)
        self._sender = _sender(self._spool, endpoint)
        words = {key: plain_text(str(value)) for key, value in settings.items()}
        self.write("job", name=name, settings=words, provenance=server_provenance())
        self._closed, self._closing = threading.Event(), threading.Lock()
        threading.Thread(target=self._show_life, name="alive", daemon=True).start()
        self._sender.start(first=lambda: _push_leftovers(endpoint))  # those of this job's killed server, above all

    def write(self, kind: str, at: float | None = None, **fields: Any) -> None:
        """Add a record. `at` is on the wall clock, and now by default."""
        if reason := fields.get("reason"):  # an error may quote a URL or a command
            fields["reason"] = plain_text(redacted(reason[: 2 * LONGEST_REASON]))
        self._spool.append({"kind": kind, "at": at or time.time(), "job": self.job, **fields})

    def close(self, outcome: str, reason: str | None = None) -> None:
        """Record the job's end, as "ended", "stopped" or "failed", and send what is left."""
        with self._closing:
            self._closed.set()
        self.write("end", outcome=outcome, reason=reason)
        if self._sender.stop(LAST_PUSH_SECONDS):
            shutil.rmtree(self._folder)
            _push_leftovers(self._endpoint)
        else:
            _log.warning("BoFL keeps this job's records in %s, and sends them with the next job's", self._folder)
        os.close(self._lock)

    def _show_life(self) -> None:
        while not self._closed.wait(ALIVE_SECONDS):
            with self._closing:
                if not self._closed.is_set():
                    self.write("alive")


def new_job_id(name: str) -> str:
    stem = re.sub("[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "job"
    return f"{stem}-{time.strftime('%y%m%d-%H%M')}-{uuid.uuid4().hex[:4]}"


def _spools(endpoint: Endpoint) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return Path(os.environ.get("BOFL_SPOOLS") or state / "bofl/spools") / re.sub(r"\W+", "-", endpoint.address)


def _lock(folder: Path) -> int:
    """Lock a spool's folder. Raises OSError if a running job holds it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _sender(spool: Spool, endpoint: Endpoint) -> Sender:
    return Sender(spool, Channel(endpoint).exchange, {"name": socket.gethostname()}, time.time)


def _push_leftovers(endpoint: Endpoint) -> None:
    """Send the spools of jobs that were killed, or that ended while the collector was away."""
    for folder in _spools(endpoint).iterdir():
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            if any(folder.glob("*.jsonl")):  # a job that is starting has none, and no lock yet
                cleanup.callback(os.close, _lock(folder))
                spool = Spool(folder, WALL_CLOCK)
                if _sender(spool, endpoint).push_all() and not spool.problems:
                    shutil.rmtree(folder)

"""Follows a job through its servers' and its launcher's records, which may come in any order.

A job whose server is restarted keeps its id. The new server's first step says where the job goes on, and *undoes* what
earlier servers recorded from there. A round keeps one row. If a restart fell into it, it reaches back to the end of the
round before, so that it is charged the outage and the work that was undone. A *pause*, from a stop until the job is
resumed, is no part of it.
"""

import bisect
import itertools
import json
from typing import Any

from sqlalchemy import Connection, text

from bofl.figures import LONGEST_OUTAGE_SECONDS
from bofl.testbed import store
from bofl.testbed.collector import records
from bofl.testbed.store import Row

RESUMED = "resumed"  # the event by which a launcher says that the time before it was a pause
TRAINING_STEPS = ("configure_train", "train", "aggregate_train")
_UNDONE = "WHERE job = :job AND {} < :began_at AND 2 * round + CASE WHEN {} THEN 0 ELSE 1 END >= :first_step"
_UNDONE_MESSAGES = _UNDONE.format("at", "stage = 'train'")
_MESSAGE_COLUMNS = ", ".join(store.undone_messages.c.keys())
_UNDO = [
    f"INSERT INTO undone_messages ({_MESSAGE_COLUMNS}) SELECT {_MESSAGE_COLUMNS} FROM messages {_UNDONE_MESSAGES}",
    f"DELETE FROM messages {_UNDONE_MESSAGES}",
    f"DELETE FROM replies {_UNDONE_MESSAGES}",
    f"DELETE FROM steps {_UNDONE.format('ended_at', f'name IN {TRAINING_STEPS}')}",
    f"DELETE FROM rounds {_UNDONE.format('ended_at', 'FALSE')}",
]
_STALE_TRAFFIC = text("DELETE FROM traffic WHERE job = :job AND round >= :round")
_TRAFFIC = text("SELECT job, round, stage FROM traffic WHERE job = :job AND round >= :round")
_STRETCH = text("""
    UPDATE rounds SET began_at = :began_at, restarts = :restarts, pauses = :pauses, paused_seconds = :paused_seconds
    WHERE job = :job AND round = :round""")


class JobHistory:
    """One job's row and its servers' during a transaction. The caller writes `row` and `servers` back."""

    def __init__(self, connection: Connection, job: str) -> None:
        self._connection, self._job = connection, job
        stored = store.rows(connection, "SELECT * FROM jobs WHERE job = :job", job=job)
        self.row: Row = stored[0] if stored else {**dict.fromkeys(store.jobs.c.keys()), "job": job}
        self.servers = store.rows(connection, "SELECT * FROM servers WHERE job = :job ORDER BY began_at", job=job)

    @property
    def restarted(self) -> bool:
        return len(self.servers) > 1

    def add(self, record: records.ServerRecord) -> None:
        """Take what any record says of the job as a whole. Of those that open or end it, the latest holds."""
        row = self.row
        row["seen_at"] = max(record.at, row["seen_at"] or 0.0)
        if isinstance(record, records.Job):
            row.update(name=row["name"] or record.name, settings=json.dumps(record.settings))
            row["began_at"] = min(record.at, row["began_at"] or record.at)
            server = {"job": self._job, "began_at": record.at, "seen_at": record.at, "first_step": None}
            bisect.insort(self.servers, server, key=lambda one: one["began_at"])
        elif isinstance(record, records.Launch):
            row.update(name=record.name, **_sweep(record.provenance.get("sweep")))
        elif isinstance(record, records.Host):
            row["emulated"] = bool(row["emulated"] or record.facts.get("emulated"))
        elif not isinstance(record, records.Event | records.End) and (server_ := self._server(record)):
            server_["seen_at"] = max(record.at, server_["seen_at"])
        if isinstance(record, records.Job | records.Launch | records.End) and record.at >= (row["outcome_at"] or 0.0):
            row.update({name: getattr(record, name, None) for name in ("outcome", "reason")}, outcome_at=record.at)

    def is_latest(self, record: records.ServerRecord) -> bool:
        """Whether the last server to start wrote it."""
        return not self.restarted or record.at >= self.servers[-1]["began_at"]

    def is_undone(self, record: records.InRound) -> bool:
        """Whether a later server has gone back to before this record."""
        firsts = (one["first_step"] for one in self.servers if one["began_at"] > record.at)
        return any(first is not None and first <= _position(record) for first in firsts)

    def goes_on_at(self, step: records.Step) -> bool:
        """Note a step, and return whether it is the first of a restarted server, which calls for `undo`."""
        server = self._server(step)
        if server is None or server["first_step"] is not None or step.round == 0:
            return False
        server["first_step"] = _position(step)
        return server is not self.servers[0]

    def undo(self, step: records.Step) -> set[tuple[object, ...]]:
        """Take out what earlier servers stored of this step and those after it. Returns the traffic to sum anew."""
        stale = set(map(tuple, self._connection.execute(_TRAFFIC, since := {"job": self._job, "round": step.round})))
        self._connection.execute(_STALE_TRAFFIC, since)
        for statement in _UNDO:
            self._connection.execute(text(statement), self._server(step))
        return stale

    def stretch_rounds(self) -> list[int]:
        """Have each round into which a restart fell reach back over it. Returns the rounds that have changed."""
        query = "SELECT round, began_at, ended_at, restarts, pauses FROM rounds WHERE job = :job ORDER BY round"
        since, pauses, changed = self.servers[0]["began_at"], self._pauses(), []
        for row in store.rows(self._connection, query, job=self._job):
            until = row["ended_at"]
            if restarts := sum(since < server["began_at"] < until for server in self.servers[1:]):
                inside = [(max(since, began), ended) for began, ended in pauses if since < ended < until]
                new = {"began_at": since, "restarts": restarts, "pauses": json.dumps(inside)}
                if any(row[name] != value for name, value in new.items()):
                    paused_seconds = sum(ended - began for began, ended in inside)
                    changed.append({**new, "paused_seconds": paused_seconds, "job": self._job, "round": row["round"]})
            since = until
        if changed:
            self._connection.execute(_STRETCH, changed)
        return [row["round"] for row in changed]

    def _pauses(self) -> list[tuple[float, float]]:
        query = "SELECT at FROM events WHERE job = :job AND what = :what"
        resumed = [row["at"] for row in store.rows(self._connection, query, job=self._job, what=RESUMED)]
        return [
            (before["seen_at"], after["began_at"])
            for before, after in itertools.pairwise(self.servers)
            if after["began_at"] - before["seen_at"] > LONGEST_OUTAGE_SECONDS
            or any(before["seen_at"] < at < after["began_at"] for at in resumed)
        ]

    def _server(self, record: records.ServerRecord) -> Row | None:
        """The server that wrote a record."""
        return next((one for one in reversed(self.servers) if one["began_at"] <= record.at), None)


def _position(record: records.InRound) -> int:
    """A place in the job's order, in which each round has a training and then an evaluation."""
    if isinstance(record, records.Step):
        return 2 * record.round + (record.name not in TRAINING_STEPS)
    return 2 * record.round + (getattr(record, "stage", None) != "train")


def _sweep(sweep: Any) -> Row:
    """A job's place in its sweep, for lists of jobs, which have no use for every other case."""
    if not isinstance(sweep, dict) or not records.is_job_id(sweep.get("id")):
        return {"sweep_id": None, "sweep": None}
    return {"sweep_id": sweep["id"], "sweep": json.dumps({name: sweep[name] for name in sweep if name != "cases"})}

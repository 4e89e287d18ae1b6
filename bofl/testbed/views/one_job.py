"""One job: its totals, how it was made, what befell it, and its figures by round, board and device type."""

import itertools
import json
from typing import Any

from sqlalchemy import Connection, text

from bofl.figures.coverage import Coverage
from bofl.testbed import store
from bofl.testbed.store import Row
from bofl.testbed.sums import TRAINING_AMOUNTS, TRAINING_COUNTS
from bofl.testbed.views import causes, figures, metrics, paging, rounds, summaries

MOST_EVENTS = 500  # the latest
MOST_HOSTS = 200  # in a job's provenance, where it comes without its boards
_AS_THEN = ("device", "emulated")  # a member that an earlier release stored lacks them
_DEVICE = "COALESCE(m.device, b.device)"
_MEMBERS = (
    "members m JOIN boards b ON b.board = m.board LEFT JOIN board_trainings t ON t.job = m.job AND t.board = m.board"
)
_TRAINED = [*TRAINING_COUNTS, *TRAINING_AMOUNTS]
_MEMBER = ", ".join(
    [
        *(f"m.{name}" for name in store.members.c.keys() if name not in (*_AS_THEN, "gaps")),  # noqa: SIM118
        # The rounds that its samples have not reached are unknown too.
        "m.gaps + (SELECT COUNT(*) FROM rounds r WHERE r.job = m.job AND r.round > m.settled) AS gaps",
        *(f"COALESCE(m.{name}, b.{name}) AS {name}" for name in _AS_THEN),
        *(f"t.{name} AS t_{name}" for name in _TRAINED),
        f"t.covers AS train_covers, t.power_modes, b.number, {figures.LEFT_OUT} AND m.covers IS NULL AS no_meter",
    ]
)
_ORDER = "m.client NULLS FIRST, m.board"
_DEVICES = f"""
    SELECT {_DEVICE} AS device, t.covers,
        {", ".join(f"CAST(SUM(t.{name}) AS BIGINT) AS {name}" for name in TRAINING_COUNTS)},
        {", ".join(f"SUM(t.{name}) AS {name}" for name in TRAINING_AMOUNTS)},
        COUNT(CASE WHEN COALESCE(m.emulated, b.emulated) THEN 1 END) AS emulated
    FROM {_MEMBERS} WHERE m.job = :job GROUP BY 1, 2"""
_LAST_STEP = text("SELECT name FROM steps WHERE job = :job ORDER BY round DESC, ended_at DESC LIMIT 1")
_PARTS = """
    SELECT part, facts FROM provenance WHERE job = :job ORDER BY part NOT IN ('launch', 'server'), LENGTH(part), part"""
_EVENTS = f"SELECT at, what, board, text FROM events WHERE job = :job ORDER BY at DESC LIMIT {MOST_EVENTS}"


def job(connection: Connection, job_id: str, boards: bool = True, stalled: bool = False) -> Row:
    """A job's figures in all and by round, device type and, with `boards`, by board."""
    summary = summaries.summary(connection, job_id, stalled)
    traffic, initial = rounds.traffic(connection, job_id), metrics.initial(connection, job_id)
    by_round = rounds.by_round(connection, summary, traffic)
    causes.add_to(connection, job_id, by_round)
    groups = sorted(store.rows(connection, _DEVICES, job=job_id), key=lambda group: group["device"])
    if not summary["has_totals"]:  # an earlier server sent none, so the boards' own records are all that there is
        summary.update({name: one for name, one in figures.training(groups).items() if name in summary})
    members = f"SELECT {_MEMBER} FROM {_MEMBERS} WHERE m.job = :job ORDER BY {_ORDER}"
    parts = _provenance(connection, job_id, boards)
    return {
        **summary,
        "provenance": _joined(parts),
        "events": _events(connection, job_id, launched="launch" in parts),
        "last_step": connection.scalar(_LAST_STEP, {"job": job_id}),
        "initial": initial,
        "metrics": {name: one for row in [initial, *by_round] if row for name, one in row["metrics"].items()},
        "by_round": by_round,
        "by_board": list(map(_board, store.rows(connection, members, job=job_id))) if boards else None,
        "by_device": [_device(name, list(own)) for name, own in itertools.groupby(groups, lambda one: one["device"])],
        "traffic": traffic,
    }


def job_boards(connection: Connection, job_id: str, search: str = "", offset: int = 0, limit: int = paging.ROWS) -> Row:
    """A page of the job's boards whose name or type holds `search`, as `by_board` has them."""
    summaries.require(connection, job_id)
    source = f"{_MEMBERS} WHERE m.job = :job AND {paging.holds_search('m.board', _DEVICE)}"
    found = paging.page(connection, _MEMBER, source, _ORDER, offset, limit, job=job_id, search=paging.pattern(search))
    return {**found, "rows": list(map(_board, found["rows"]))}


def _board(row: Row) -> Row:
    trained, power_modes = [{name: row.pop(f"t_{name}") for name in _TRAINED}], row.pop("power_modes")
    return {
        **row,
        **figures.training(trained),
        **figures.edp(trained),
        **figures.energy(row),
        **{name: bool(row[name]) for name in ("emulated", "no_meter")},
        "meter": figures.meter(row["covers"], row["joules"]),
        "power_mode": power_modes or row["power_mode"],
    }


def _device(device: str, groups: list[Row]) -> Row:
    """The training of a job's boards of one type."""
    covers = Coverage.of(group["covers"] for group in groups if group["joules"]).covers
    own = {**figures.training(groups), **figures.edp(groups), "emulated": any(group["emulated"] for group in groups)}
    return {"device": device, **own, "covers": covers, "meter": figures.meter(covers, own["train_joules"])}


def _provenance(connection: Connection, job_id: str, every_host: bool) -> dict[str, Any]:
    rows = store.rows(connection, _PARTS if every_host else f"{_PARTS} LIMIT {2 + MOST_HOSTS}", job=job_id)
    return {row["part"]: json.loads(row["facts"]) for row in rows}


def _joined(parts: dict[str, Any]) -> Row:
    """How a job was made. Its launcher outranks its server, but for the versions: a command may run another Python."""
    hosts = [facts for part, facts in parts.items() if part.startswith("host ")]
    found, launch = parts.get("server", {}), parts.get("launch", {})
    software = {**launch.get("server", {}), **found.get("server", {})}
    return {**found, **launch, **{name: one for name, one in (("server", software), ("boards", hosts)) if one}}


def _events(connection: Connection, job_id: str, launched: bool) -> list[Row]:
    """What befell a job, in order. With no launcher to tell of its restarts, its servers' starts do."""
    events = store.rows(connection, _EVENTS, job=job_id)
    starts = store.rows(connection, "SELECT began_at FROM servers WHERE job = :job ORDER BY began_at", job=job_id)
    restart = {"what": "server restart", "board": None, "text": "The server was started again."}
    events += [] if launched else [{"at": row["began_at"], **restart} for row in starts[1:]]
    return sorted(events, key=lambda event: event["at"])

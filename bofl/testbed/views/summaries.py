"""Lists of jobs, each with its state and totals."""

import json
import math
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from bofl.figures.coverage import Coverage
from bofl.testbed import store
from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row
from bofl.testbed.timeline import JOULES, SECONDS
from bofl.testbed.views import accuracy, figures, paging, states
from bofl.testbed.views.figures import LEFT_OUT, counted
from bofl.testbed.views.rounds import ROUND_SECONDS, UNDONE_UPDATES

MOST_JOBS = 200  # the latest, in a list that is not paged
JOBS_AT_ONCE = 500  # in one query
# The server's totals, under their names here where the collector has a figure of its own by that name.
_RENAMED = {"joules": "train_joules", "unmeasured_nodes": "job_unmeasured_nodes", "covers": "train_covers"}
_TOTALS = ", ".join(f"t.{name} AS {_RENAMED.get(name, name)}" for name in store.totals.c.keys()[1:])
# A stage's time is that of the boards that have an energy, so that the two give its power, or with none of all.
_STAGE_SUMS = [f"SUM({name}) AS {name}" for name in JOULES] + [
    f"COALESCE(SUM(CASE WHEN m.joules > 0 THEN {name} END), SUM({name})) AS {name}" for name in SECONDS
]
_BYTES = ", ".join(
    f"""(SELECT CAST(SUM({name}) AS BIGINT) FROM (SELECT {name} FROM traffic WHERE job = j.job
        UNION ALL SELECT {name} FROM undone_messages WHERE job = j.job) AS sent) AS {name}"""
    for name in ("download_bytes", "upload_bytes")
)
_JOBS = f"""
    SELECT j.*, {_TOTALS}, t.job IS NOT NULL AS has_totals, {_BYTES},
        (SELECT MAX(began_at) FROM servers s WHERE s.job = j.job) AS served_at,
        (SELECT COUNT(*) FROM servers s WHERE s.job = j.job) AS servers
    FROM jobs j LEFT JOIN totals t ON t.job = j.job WHERE j.job IN :jobs"""
_ROUNDS = f"""
    SELECT job, COUNT(*) AS rounds, CAST(SUM(lost) AS BIGINT) AS lost_updates, MAX(chosen) AS most_chosen,
        CAST(SUM(past_deadline) AS BIGINT) AS past_deadline, SUM({ROUND_SECONDS}) AS seconds,
        CAST(SUM({UNDONE_UPDATES}) AS BIGINT) AS undone_updates
    FROM rounds r WHERE job IN :jobs GROUP BY job"""
_MEMBERS = f"""
    SELECT m.job, COUNT(*) AS boards, SUM(m.joules) AS joules, {", ".join(_STAGE_SUMS)},
        COUNT(CASE WHEN COALESCE(m.emulated, (SELECT emulated FROM boards b WHERE b.board = m.board)) THEN 1 END)
            AS emulated_boards,
        COUNT(CASE WHEN m.gaps > 0 AND NOT {LEFT_OUT} OR m.settled < r.latest THEN 1 END) AS boards_with_gaps,
        {counted("unknown", f"m.gaps > 0 AND NOT {LEFT_OUT}")}, {counted("unreported", "m.settled < r.latest")},
        {counted("bridged", "m.bridged_seconds > 0.001")}, SUM(m.bridged_seconds) AS bridged_seconds
    FROM members m LEFT JOIN (SELECT job, MAX(round) AS latest FROM rounds WHERE job IN :jobs GROUP BY job) r
    ON r.job = m.job WHERE m.job IN :jobs GROUP BY m.job"""
_METERS = f"""
    SELECT job, covers, CASE WHEN {LEFT_OUT} THEN board END AS left_out, COUNT(*) AS boards FROM members m
    WHERE job IN :jobs AND (joules > 0 OR {LEFT_OUT}) GROUP BY 1, 2, 3 ORDER BY 3"""
_REPLIED = """
    SELECT node, MIN(round) AS first, MAX(round) AS last FROM messages
    WHERE job = :job AND outcome IN ('used', 'late') GROUP BY node"""
_ON_A_BOARD = "SELECT DISTINCT node FROM stages WHERE job = :job"
_NO_ROUNDS = {
    "rounds": 0,
    "undone_updates": 0,
    **dict.fromkeys(("lost_updates", "most_chosen", "past_deadline", "seconds")),
}
_NO_MEMBERS: Row = {
    **dict.fromkeys(("boards", "emulated_boards", "boards_with_gaps"), 0),
    **dict.fromkeys(("joules", "bridged_seconds", *JOULES, *SECONDS)),
}


def jobs(connection: Connection, now: float | None = None, sweep: str | None = None) -> list[Row]:
    """The latest jobs or, in the order in which they began, all those of a sweep."""
    which = (
        "WHERE sweep_id = :sweep ORDER BY COALESCE(began_at, seen_at)"
        if sweep
        else f"ORDER BY seen_at DESC LIMIT {MOST_JOBS}"
    )
    ids = [row["job"] for row in store.rows(connection, f"SELECT job FROM jobs {which}", sweep=sweep)]
    return _summaries(connection, ids, now or time.time(), False)


def jobs_page(
    connection: Connection,
    now: float,
    search: str = "",
    offset: int = 0,
    limit: int = paging.ROWS,
    stalled: bool = False,
) -> Row:
    """A page of the jobs whose id, name or sweep holds `search`. One that is running keeps its place in the order."""
    source, order = (
        f"jobs WHERE {paging.holds_search('job', 'name', 'sweep_id')}",
        "COALESCE(began_at, seen_at) DESC, job",
    )
    found = paging.page(connection, "job", source, order, offset, limit, search=paging.pattern(search))
    return {**found, "rows": _summaries(connection, [row["job"] for row in found["rows"]], now, stalled)}


def summary(connection: Connection, job_id: str, stalled: bool = False) -> Row:
    """One job, as a list has it."""
    require(connection, job_id)
    return _summaries(connection, [job_id], time.time(), stalled)[0]


def require(connection: Connection, job_id: str) -> None:
    if not store.rows(connection, "SELECT job FROM jobs WHERE job = :job", job=job_id):
        raise TestbedError(f"no job {job_id!r} has reported: bofl export lists the ids")


def _summaries(connection: Connection, ids: Sequence[str], now: float, stalled: bool) -> list[Row]:
    found = []
    for some in (ids[first : first + JOBS_AT_ONCE] for first in range(0, len(ids), JOBS_AT_ONCE)):
        own, rounds, members = (
            {row["job"]: row for row in store.rows(connection, query, jobs=some)}
            for query in (_JOBS, _ROUNDS, _MEMBERS)
        )
        meters = defaultdict(list)
        for group in store.rows(connection, _METERS, jobs=some):
            meters[group["job"]].append(group)
        accuracies = accuracy.of_jobs(connection, list(some))
        for job in some:
            row = {**own[job], **rounds.get(job, _NO_ROUNDS), **states.job_state(own[job], now, stalled)}
            boards = members.get(job, _NO_MEMBERS)
            row.update(accuracies[job], unmeasured_nodes=_unmeasured_nodes(connection, row, boards["boards"]))
            found.append(_summary(row, boards, meters[job]))
    return found


def _unmeasured_nodes(connection: Connection, job: Row, boards: int) -> int:
    """The fewest nodes that a job's energy leaves out, since they have no agent, or one that is cut off."""
    # Only the server's `nodes` counts those that share a machine as one.
    fewest = max(0, min(job["most_chosen"] or 0, job["nodes"] or math.inf) - boards)
    # But it may count twice a node that was started again, so any more must be shown to be others.
    if (most := (job["nodes"] or 0) - boards) > fewest:
        fewest = max(fewest, min(most, _unheard_at_once(connection, job["job"])))
    return int(fewest)


def _unheard_at_once(connection: Connection, job_id: str) -> int:
    """The most nodes that were sending updates over the same rounds, and of which no board has told."""
    heard = {row["node"] for row in store.rows(connection, _ON_A_BOARD, job=job_id)}
    unheard = [row for row in store.rows(connection, _REPLIED, job=job_id) if row["node"] not in heard]
    firsts, lasts = (sorted(row[end] for row in unheard) for end in ("first", "last"))
    return max((bisect_right(firsts, one) - bisect_left(lasts, one) for one in firsts), default=0)


def _summary(row: Row, members: Row, meters: list[Row]) -> Row:
    counted_ = (group["covers"] for group in meters if group["left_out"] is None for _ in range(group["boards"]))
    coverage = Coverage.of(counted_, filter(None, (group["left_out"] for group in meters)))
    unmeasured = f"Energy leaves out at least {row['unmeasured_nodes']:,} of the nodes, which have sent no data."
    restarts = max(0, row.pop("servers") - 1)
    return {
        **row,
        **{name: members[name] for name in ("boards", "boards_with_gaps")},
        **figures.energy(members),
        "emulated": bool(members["emulated_boards"] or row["emulated"]),
        "restarts": restarts,
        "lost_updates": row["lost_updates"] + row["undone_updates"] if row["rounds"] else None,
        "lower_bound": bool(row["unmeasured_nodes"] or members["boards_with_gaps"] or coverage.left_out),
        "bridged_seconds": round(members["bridged_seconds"] or 0.0, 3),
        "energy_note": figures.energy_note(members),
        "unmeasured_note": unmeasured if row["unmeasured_nodes"] else None,
        "covers": coverage.covers,
        "unlike_meters": coverage.unlike,
        "meters": dict(coverage.meters),
        "left_out": list(coverage.left_out),
        "coverage": coverage.sentence(),
        "has_totals": bool(row["has_totals"]),
        "saving_percent": row["training_saving_top_percent"],
        "settings": json.loads(row["settings"] or "{}"),
        "sweep": json.loads(row["sweep"] or "null"),
    }

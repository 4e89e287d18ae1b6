"""The fleet, and one board with its history."""

import itertools
import json
import time
from collections import Counter

from sqlalchemy import Connection

from bofl.figures import sum_of_known
from bofl.figures.coverage import Coverage, in_words
from bofl.testbed import metering, store, version_1
from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row
from bofl.testbed.views import causes, figures, paging, states

MOST_ROUNDS, MOST_FRONTS = 300, 20  # the latest that a board's plots show
POINTS = 600  # on a plot over time
_PRESENT = ("watts", "celsius", "cpu_percent", "gpu_percent")  # true only while the board reports
_COLUMNS = [*store.boards.c.keys(), "state"]
_WITH_STATES = f"(SELECT *, {states.BOARD_STATE} AS state FROM boards) AS b"
_WORK = "began_at, ended_at, job, round"
_TRAINING = (
    f"{_WORK}, task, phase, batches, deadline, late, joules, governors_joules, top_joules, top_seconds, reason, covers"
)
_HANDLER = f"{_WORK}, stage, joules, returned, outcome, download_bytes, upload_bytes, codec"
# Of a handler `s`: a later server went back to before it, so the stored message of its round is another attempt's.
_UNDONE = """EXISTS (SELECT 1 FROM servers v WHERE v.job = s.job AND v.began_at > s.began_at
    AND v.first_step <= 2.0 * s.round + CASE WHEN s.stage = 'train' THEN 0 ELSE 1 END)"""
_HANDLERS = f"""(
    SELECT s.*, CASE WHEN {_UNDONE} THEN 'undone' ELSE m.outcome END AS outcome,
        m.download_bytes, m.upload_bytes, m.codec
    FROM stages s LEFT JOIN messages m
    ON m.job = s.job AND m.round = s.round AND m.stage = s.stage AND m.node = s.node AND NOT {_UNDONE}) AS handlers"""


def fleet(connection: Connection, now: float | None = None) -> list[Row]:
    """The state and latest figures of every board."""
    now = now or time.time()
    rows = store.rows(connection, f"SELECT * FROM {_WITH_STATES} ORDER BY board", **states.board_clock(now, False))
    return [_summary(row, now) for row in rows]


def fleet_page(
    connection: Connection,
    now: float,
    search: str = "",
    state: str | None = None,
    offset: int = 0,
    limit: int = paging.ROWS,
    stalled: bool = False,
) -> Row:
    """A page of the boards in a `state` whose name, type or task holds `search`, with the whole fleet's totals."""
    if state and state not in states.BOARD_STATES:
        raise ValueError(f"a board's state is one of: {', '.join(states.BOARD_STATES)}")
    clock = states.board_clock(now, stalled)
    chosen = (
        f"{_WITH_STATES} WHERE {paging.holds_search('board', 'device', 'task')} {'AND state = :state' * bool(state)}"
    )
    found = paging.page(
        connection, "*", chosen, "board", offset, limit, search=paging.pattern(search), state=state, **clock
    )
    query = f"SELECT board, state, watts, covers, emulated, lost_records FROM {_WITH_STATES} ORDER BY board"
    every = store.rows(connection, query, **clock)
    return {
        **found,
        "rows": [_summary(row, now) for row in found["rows"]],
        "counts": dict(Counter(row["state"] for row in every)),
        "power": _power(every),
        "emulated": sum(bool(row["emulated"]) for row in every),
        "lost_records": sum(row["lost_records"] for row in every),
    }


def _power(boards: list[Row]) -> Row:
    """The power of those boards that are reporting, and what that covers."""
    live = [row for row in boards if row["state"] == "reporting"]
    powered, others = [row for row in live if row["watts"]], [row["board"] for row in live if not row["watts"]]
    coverage = Coverage.of((row["covers"] for row in powered), others)
    return {"watts": sum_of_known(row["watts"] for row in powered), "coverage": coverage.sentence("power")}


def board(connection: Connection, name: str, seconds: float, until: float | None, stalled: bool = False) -> Row:
    """A board's figures, with its samples and rounds of the `seconds` up to `until`, or up to its last sample."""
    found = _find(connection, name, now := time.time(), stalled)
    until = until or found["sampled_at"] or found["seen_at"]
    span = {"name": name, "since": until - seconds, "until": until}

    def during(table: str, columns: str, condition: str = "") -> list[Row]:
        """The rows that end in the span, and one that may run on past it."""
        select = f"SELECT {columns} FROM {table} WHERE board = :name {condition}"
        inside = f"{select} AND ended_at BETWEEN :since AND :until ORDER BY ended_at DESC LIMIT {MOST_ROUNDS}"
        after = store.rows(connection, f"{select} AND ended_at > :until ORDER BY ended_at LIMIT 1", **span)
        return [row for row in after if row["began_at"] < until] + store.rows(connection, inside, **span)

    query = f"SELECT task, policy, points FROM fronts WHERE board = :name ORDER BY at DESC LIMIT {MOST_FRONTS}"
    fronts = store.rows(connection, query, name=name)
    thinned = store.rows(connection, "SELECT until FROM thinned WHERE number = :number", number=found["number"])
    return {
        **_summary(found, now),
        **span,
        "thinned_until": thinned[0]["until"] if thinned else None,
        "series": _series(connection, found["number"], until - seconds, until),
        "trainings": [_training(row, found) for row in during("trainings", _TRAINING)],
        "evaluations": during("stages", f"{_WORK}, joules", "AND stage = 'evaluate'"),
        "messages": during(_HANDLERS, _HANDLER),
        "fronts": [{**row, "points": list(map(version_1.point, json.loads(row["points"])))} for row in fronts],
    }


def board_trainings(
    connection: Connection,
    name: str,
    since: float | None = None,
    until: float | None = None,
    offset: int = 0,
    limit: int = paging.ROWS,
) -> Row:
    """A page of a board's trainings that ran between two times, the latest first."""
    own = _find(connection, name, time.time(), False)
    found = _work(connection, _TRAINING, "trainings", name, since, until, offset, limit)
    return {**found, "rows": [_training(row, own) for row in found["rows"]]}


def board_messages(
    connection: Connection,
    name: str,
    since: float | None = None,
    until: float | None = None,
    offset: int = 0,
    limit: int = paging.ROWS,
) -> Row:
    """As `board_trainings`, for the calls of its Flower handlers, each with its message."""
    _find(connection, name, time.time(), False)
    return _work(connection, _HANDLER, _HANDLERS, name, since, until, offset, limit)


def _work(
    connection: Connection,
    columns: str,
    table: str,
    name: str,
    since: float | None,
    until: float | None,
    offset: int,
    limit: int,
) -> Row:
    source = f"{table} WHERE board = :name AND ended_at >= :since AND began_at <= :until"
    span = {"name": name, "since": since or 0.0, "until": until or 1e12}
    return paging.page(connection, columns, source, "ended_at DESC", offset, limit, **span)


def _find(connection: Connection, name: str, now: float, stalled: bool) -> Row:
    query = f"SELECT * FROM {_WITH_STATES} WHERE board = :name"
    if not (found := store.rows(connection, query, name=name, **states.board_clock(now, stalled))):
        raise TestbedError(f"no board named {name!r} has reported")
    return found[0]


def _summary(row: Row, now: float) -> Row:
    reporting = row["state"] == "reporting"
    return {
        **{name: row[name] for name in _COLUMNS},  # and none that only version 1 has
        **({} if reporting else dict.fromkeys(_PRESENT)),
        "knobs": store.knobs_of(row) if reporting else {},
        "emulated": bool(row["emulated"]),
        "state_reason": states.board_state_reason(row, now),
        "total_joules": row["total_joules"] or None,  # a board with no meter
        "meter": figures.meter(row["covers"], row["watts"]),
        **figures.saving({**row, "joules_beside_top": row["joules"]}),
    }


def _training(row: Row, own: Row) -> Row:
    """A row of the board's trainings. Its meter is in words only where it is not what the page says of the board."""
    return {
        **row,
        "meter": in_words(row["covers"]) if row["joules"] and row["covers"] != own["covers"] else None,
        "deadline": row["deadline"] and max(0.0, row["deadline"]),
        "late_cause": causes.of_training(row) if row["late"] else None,
    }


def _series(connection: Connection, number: int, since: float, until: float) -> list[Row]:
    """A plot's points: every sample or, if they are many, evenly spaced ones with the mean power between them."""
    query = (
        f"SELECT * FROM samples WHERE number = :number AND at BETWEEN :since AND :until ORDER BY at LIMIT {2 * POINTS}"
    )
    rows = store.rows(connection, query, number=number, since=since, until=until)
    if spaced := len(rows) == 2 * POINTS:
        step = (until - rows[0]["at"]) / POINTS
        times = [rows[0]["at"] + point * step for point in range(POINTS + 1)]
        rows = [row for row in metering.samples_after(connection, number, times) if row["at"] <= until + step]
    series = []
    for before, row in itertools.pairwise(rows):
        earlier, later = (metering.Sampled(one["total_joules"], one["total_seconds"]) for one in (before, row))
        watts = later.since(earlier).mean_watts(row["at"] - before["at"])
        if watts is None and row["watts"]:  # the board was away, which must show as a break in the lines
            series.append({"at": (before["at"] + row["at"]) / 2, "rails": {}, "knobs": {}})
        point = {name: row[name] for name in ("at", "cpu_percent", "gpu_percent", "celsius")}
        point["watts"] = watts if spaced and watts else row["watts"]
        point.update(rails=json.loads(row["rails"]), knobs=store.knobs_of(row))
        series.append(point)
    return series

"""The queries behind the dashboard's pages, /metrics and the exports. docs/testbed.md defines each figure.

No query's cost grows with the number of samples.
"""

import itertools
import json
import math
from typing import Any

from sqlalchemy import Connection

from bofl.figures import reached_at, sum_if_all_known, sum_of_known
from bofl.figures.coverage import Coverage, in_words
from bofl.figures.savings import Energy, Saving, training_saving
from bofl.telemetry.sender import QUIET_SECONDS
from bofl.testbed import metering, store, version_1
from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row
from bofl.testbed.sums import PHASES, TRAINING_AMOUNTS, TRAINING_COUNTS
from bofl.testbed.timeline import JOULES, SECONDS

MOST_JOBS, MOST_ROUNDS, MOST_FRONTS = 200, 300, 20  # the latest that a page shows
POINTS = 600  # on a plot over time
OVERRUN_SECONDS = 0.5  # past a round's end; less may be the error between two machines' clocks
# The server's totals, under their names here where the collector has a figure of its own by that name.
_RENAMED = {"joules": "train_joules", "unmeasured_nodes": "job_unmeasured_nodes", "covers": "train_covers"}
_TOTALS = ", ".join(f"t.{name} AS {_RENAMED.get(name, name)}" for name in store.totals.c.keys()[1:])
_NO_METER = "(m.covers IS NULL AND m.joules = 0 AND m.settled >= 0)"  # of a member, which the job's energy leaves out
# A stage's time is that of the boards that have an energy, so that the two give its power, or with none of all.
_STAGE_SUMS = [f"SUM({name}) AS {name}" for name in JOULES] + [
    f"COALESCE(SUM(CASE WHEN joules > 0 THEN {name} END), SUM({name})) AS {name}" for name in SECONDS
]
_JOBS = f"""
    WITH j AS (SELECT * FROM jobs {{}})
    SELECT j.*, {_TOTALS}, t.job IS NOT NULL AS has_totals,
        (SELECT COUNT(*) FROM rounds r WHERE r.job = j.job) AS rounds,
        (SELECT CAST(SUM(lost) AS BIGINT) FROM rounds r WHERE r.job = j.job) AS lost_updates,
        (SELECT CAST(SUM(past_deadline) AS BIGINT) FROM rounds r WHERE r.job = j.job) AS past_deadline,
        (SELECT SUM(ended_at - began_at) FROM rounds r WHERE r.job = j.job) AS seconds,
        (SELECT accuracy FROM rounds r WHERE r.job = j.job AND accuracy IS NOT NULL ORDER BY round DESC LIMIT 1)
            AS accuracy,
        (SELECT MAX(chosen) FROM rounds r WHERE r.job = j.job) AS most_chosen,
        (SELECT CAST(SUM(download_bytes) AS BIGINT) FROM traffic b WHERE b.job = j.job) AS download_bytes,
        (SELECT CAST(SUM(upload_bytes) AS BIGINT) FROM traffic b WHERE b.job = j.job) AS upload_bytes,
        (SELECT COUNT(*) FROM members m WHERE m.job = j.job
            AND (gaps > 0 AND NOT {_NO_METER} OR settled < (SELECT MAX(round) FROM rounds r WHERE r.job = j.job))
        ) AS boards_with_gaps,
        COALESCE(m.boards, 0) AS boards, m.joules, {", ".join(f"m.{name}" for name in JOULES + SECONDS)}
    FROM j LEFT JOIN totals t ON t.job = j.job LEFT JOIN (
        SELECT job, COUNT(*) AS boards, SUM(joules) AS joules, {", ".join(_STAGE_SUMS)}
        FROM members WHERE job IN (SELECT job FROM j) GROUP BY job
    ) m ON m.job = j.job ORDER BY seen_at DESC"""
_METERS = f"""
    SELECT job, covers, CASE WHEN {_NO_METER} THEN board END AS left_out, COUNT(*) AS boards FROM members m
    WHERE job IN (SELECT job FROM jobs {{}}) AND (joules > 0 OR {_NO_METER}) GROUP BY 1, 2, 3 ORDER BY 3"""
_ROUNDS = """
    SELECT r.*, s.began_at AS sent_at, s.ended_at - s.began_at AS reply_seconds FROM rounds r
    LEFT JOIN steps s ON s.job = r.job AND s.round = r.round AND s.name = 'train' WHERE r.job = :job ORDER BY r.round"""
# The quickest comes last. Only rounds with no update are looked up, since no index holds these columns.
_LOST_HANDLERS = """
    SELECT s.round, s.board, s.began_at, s.ended_at FROM stages s WHERE s.job = :job AND s.stage = 'train'
    AND s.round IN (SELECT round FROM rounds WHERE job = :job AND lost = chosen) ORDER BY s.ended_at DESC"""
_MEMBERS = f"""
    SELECT m.*, {_NO_METER} AS no_meter, b.device, b.emulated, b.number
    FROM members m JOIN boards b ON b.board = m.board WHERE m.job = :job ORDER BY m.client, m.board"""
_TRAFFIC = "SELECT * FROM traffic WHERE job = :job ORDER BY round, stage DESC"
_HANDLERS_WITH_MESSAGES = """(
    SELECT s.*, m.outcome, m.download_bytes, m.upload_bytes FROM stages s LEFT JOIN messages m
    ON m.job = s.job AND m.round = s.round AND m.stage = s.stage AND m.node = s.node) AS handlers"""


def fleet(connection: Connection) -> list[Row]:
    """The latest figures of every board."""
    return list(map(_board_summary, store.rows(connection, "SELECT * FROM boards ORDER BY board")))


def fleet_power(boards: list[Row], now: float) -> Row:
    """The power of those rows of `fleet` that have a fresh sample, and what that covers."""
    fresh = [row for row in boards if (row["sampled_at"] or 0.0) > now - QUIET_SECONDS]
    powered, others = [row for row in fresh if row["watts"]], [row["board"] for row in fresh if not row["watts"]]
    coverage = Coverage.of((row["covers"] for row in powered), others)
    return {"watts": sum_of_known(row["watts"] for row in powered), "coverage": coverage.sentence("power")}


def board(connection: Connection, name: str, seconds: float, until: float | None) -> Row:
    """A board's figures, with its samples and rounds of the `seconds` up to `until`, or up to its last sample."""
    found = store.rows(connection, "SELECT * FROM boards WHERE board = :name", name=name)
    if not found:
        raise TestbedError(f"no board named {name!r} has reported")
    until = until or found[0]["sampled_at"] or found[0]["seen_at"]
    span = {"name": name, "since": until - seconds, "until": until}

    def during(table: str, columns: str, condition: str = "") -> list[Row]:
        """The rows that end in the span, and one that may run on past it."""
        select = f"SELECT began_at, ended_at, job, round, {columns} FROM {table} WHERE board = :name {condition}"
        inside = f"{select} AND ended_at BETWEEN :since AND :until ORDER BY ended_at DESC LIMIT {MOST_ROUNDS}"
        after = store.rows(connection, f"{select} AND ended_at > :until ORDER BY ended_at LIMIT 1", **span)
        return [row for row in after if row["began_at"] < until] + store.rows(connection, inside, **span)

    query = f"SELECT task, policy, points FROM fronts WHERE board = :name ORDER BY at DESC LIMIT {MOST_FRONTS}"
    fronts = store.rows(connection, query, name=name)
    trainings = during(
        "trainings", "task, phase, batches, deadline, late, joules, governors_joules, top_joules, reason, covers"
    )
    for row in trainings:  # in words only where it is not what the page says of the board
        row["meter"] = in_words(row["covers"]) if row["joules"] and row["covers"] != found[0]["covers"] else None
    return {
        **_board_summary(found[0]),
        **span,
        "series": _series(connection, found[0]["number"], until - seconds, until),
        "trainings": trainings,
        "evaluations": during("stages", "joules", "AND stage = 'evaluate'"),
        "messages": during(_HANDLERS_WITH_MESSAGES, "stage, joules, returned, outcome, download_bytes, upload_bytes"),
        "fronts": [{**row, "points": list(map(version_1.point, json.loads(row["points"])))} for row in fronts],
    }


def _board_summary(row: Row) -> Row:
    return {
        **{column.name: row.get(column.name) for column in store.boards.c},  # and none that only version 1 has
        "knobs": store.knobs_of(row),
        "total_joules": row["total_joules"] or None,  # a board with no meter
        "meter": _meter(row["covers"], row["watts"]),
        **_training_saving({**row, "joules_beside_top": row["joules"]}),
    }


def _meter(covers: str | None, measured: float | None) -> str | None:
    """What a board's meter covers, in words, or None if it has none."""
    return " or ".join(map(in_words, (covers or "").split(", "))) if covers or measured else None


def _coverage(coverage: Coverage) -> Row:
    """What a total covers: as a list, by count of boards, and in a sentence."""
    return {
        "covers": coverage.covers,
        "unlike_meters": coverage.unlike,
        "meters": dict(coverage.meters),
        "left_out": list(coverage.left_out),
        "coverage": coverage.sentence(),
    }


def _training_saving(sums: Row) -> Row:
    """The training's saving, from each baseline's sum and the measured joules of the same trainings."""
    saving = training_saving(
        [
            Energy(sums["joules_beside_governors"], sums["governors_joules"], None),
            Energy(sums["joules_beside_top"], None, sums["top_joules"]),
        ]
    )
    return {**saving.columns("training"), "saving_percent": saving.top}


def _series(connection: Connection, number: int, since: float, until: float) -> list[Row]:
    """A plot's points: every sample or, if they are many, evenly spaced ones with the mean power between them."""
    query = (
        f"SELECT * FROM samples WHERE number = :number AND at BETWEEN :since AND :until ORDER BY at LIMIT {2 * POINTS}"
    )
    rows = store.rows(connection, query, number=number, since=since, until=until)
    if thinned := len(rows) == 2 * POINTS:
        step = (until - rows[0]["at"]) / POINTS
        spaced = (
            metering.sample_after(connection, number, rows[0]["at"] + point * step) for point in range(POINTS + 1)
        )
        rows = list({one.at: one._asdict() for one in spaced if one and one.at <= until + step}.values())
    series = []
    for before, row in itertools.pairwise(rows):
        earlier, later = (metering.Sampled(one["total_joules"], one["total_seconds"]) for one in (before, row))
        watts = later.since(earlier).mean_watts(row["at"] - before["at"])
        if watts is None and row["watts"]:  # the board was away, which must show as a break in the lines
            series.append({"at": (before["at"] + row["at"]) / 2, "rails": {}, "knobs": {}})
        point = {name: row[name] for name in ("at", "cpu_percent", "gpu_percent", "celsius")}
        point["watts"] = watts if thinned and watts else row["watts"]
        point.update(rails=json.loads(row["rails"]), knobs=store.knobs_of(row))
        series.append(point)
    return series


def jobs(connection: Connection) -> list[Row]:
    """The totals of the latest jobs."""
    return _job_summaries(connection, f"ORDER BY seen_at DESC LIMIT {MOST_JOBS}")


def job(connection: Connection, job_id: str, target: float | None = None) -> Row:
    """A job's figures in all and by round, board and device type, with its time and energy to a `target` accuracy."""
    found = _job_summaries(connection, "WHERE job = :job", job=job_id)
    if not found:
        raise TestbedError(f"no job {job_id!r} has reported: bofl export lists the ids")
    boards = store.rows(connection, _MEMBERS, job=job_id)
    trained = _by(connection, "board_trainings", job_id, "board")
    traffic = store.rows(connection, _TRAFFIC, job=job_id)
    rounds = _rounds(connection, job_id, [board for board in boards if not board["no_meter"]], traffic)
    by_device = dict[str, list[Row]]()
    for board in boards:
        own = [trained[board["board"]]] if board["board"] in trained else []
        by_device.setdefault(board["device"], []).append(board)
        board.update(_training(own), **_edp(own), **_sums(board), emulated=bool(board["emulated"]))
        board.update(no_meter=bool(board["no_meter"]), meter=_meter(board["covers"], board["joules"]))
        board["train_covers"] = own[0]["covers"] if own else None
    reached = None if target is None else reached_at([one["accuracy"] for one in rounds], target)
    summary = found[0]
    if not summary["has_totals"]:  # an earlier server sent none, so the boards' own records are all that there is
        summary.update({name: one for name, one in _training(list(trained.values())).items() if name in summary})
    return {
        **summary,
        "target": target,
        "round_at_target": None if reached is None else rounds[reached]["round"],
        "seconds_to_accuracy": None if reached is None else rounds[reached]["total_seconds"],
        "joules_to_accuracy": None if reached is None else rounds[reached]["total_joules_above_idle"],
        "by_round": rounds,
        "by_board": boards,
        "by_device": [_device(device, own, trained) for device, own in sorted(by_device.items())],
        "traffic": traffic,
    }


def _device(device: str, boards: list[Row], trained: dict[str, Row]) -> Row:
    """The training of a job's boards of one type."""
    own = [trained[board["board"]] for board in boards if board["board"] in trained]
    covers = Coverage.of(group["covers"] for group in own if group["joules"]).covers
    figures = {**_training(own), **_edp(own)}
    return {"device": device, **figures, "covers": covers, "meter": _meter(covers, figures["train_joules"])}


def _job_summaries(connection: Connection, which: str, **values: object) -> list[Row]:
    """The totals of the jobs that the clause `which` selects."""
    meters = dict[str, list[Row]]()
    for group in store.rows(connection, _METERS.format(which), **values):
        meters.setdefault(group["job"], []).append(group)
    rows = store.rows(connection, _JOBS.format(which), **values)
    return [_job_summary(row, meters.get(row["job"], [])) for row in rows]


def _job_summary(row: Row, meters: list[Row]) -> Row:
    counted = (group["covers"] for group in meters if group["left_out"] is None for _ in range(group["boards"]))
    coverage = Coverage.of(counted, filter(None, (group["left_out"] for group in meters)))
    # Nodes with no agent, or one that is cut off. Only the server's `nodes` counts those that share a machine as one.
    unmeasured = max(0, min(row["most_chosen"] or 0, row["nodes"] or math.inf) - row["boards"])
    lower_bound = bool(unmeasured or row["boards_with_gaps"] or coverage.left_out)
    row = {**row, "unmeasured_nodes": unmeasured, "lower_bound": lower_bound, **_coverage(coverage)}
    row.update(_sums(row), has_totals=bool(row["has_totals"]), saving_percent=row["training_saving_top_percent"])
    return {**row, "settings": json.loads(row["settings"] or "{}")}


def _sums(row: Row) -> Row:
    """The energy that `members` sums. A stage from which all was moved to another may keep an error of rounding."""
    return {
        "joules": row["joules"] or None,
        **{name: row[name] and round(row[name], 6) + 0.0 for name in JOULES + SECONDS},
    }


def _by(connection: Connection, table: str, job_id: str, key: str = "round") -> dict[Any, Row]:
    """A job's rows in one of the tables of `SUMS`."""
    return {row[key]: row for row in store.rows(connection, f"SELECT * FROM {table} WHERE job = :job", job=job_id)}


def _rounds(connection: Connection, job_id: str, boards: list[Row], traffic: list[Row]) -> list[Row]:
    """Each round's figures. Its energy is that of these boards, chosen or not, and unknown unless all have one."""
    whole, evaluated, trained = (
        _by(connection, f"round_{name}", job_id) for name in ("energies", "evaluations", "trainings")
    )
    quickest_lost = {row["round"]: row for row in store.rows(connection, _LOST_HANDLERS, job=job_id)}
    rounds = store.rows(connection, _ROUNDS, job=job_id)
    totals: dict[str, float | None] = dict.fromkeys(("seconds", "joules", "joules_above_idle"), 0.0)
    sent = {round_: list(rows) for round_, rows in itertools.groupby(traffic, lambda row: row["round"])}
    idle_watts, trained_until = sum_if_all_known(board["idle_watts"] for board in boards), -math.inf
    for row in rounds:
        energy, own = whole.get(row["round"], {}), trained.get(row["round"])
        joules = energy["joules"] if energy.get("measured") == len(boards) else None
        row.update(_training([own] if own else []), seconds=row["ended_at"] - row["began_at"], joules=joules)
        row["phase"] = PHASES[own["phase"]] if own and own["phase"] is not None else None
        row["evaluate_joules"] = evaluated.get(row["round"], {"joules": 0.0 if own else None})["joules"]
        row.update({name: None if joules is None else energy[name] for name in JOULES})
        for name in ("download_bytes", "upload_bytes"):
            row[name] = sum_of_known(one[name] for one in sent.get(row["round"], ()))
        # The energy of a round's trainings is no part of the round's own if one ran into this round, or out of it.
        overrun = trained_until > row["began_at"] + OVERRUN_SECONDS
        trained_until = max(trained_until, own["ended_at"] if own else trained_until)
        overrun |= trained_until > row["ended_at"] + OVERRUN_SECONDS
        row["wait_joules"] = None if overrun else _remainder(joules, row["train_joules"], row["evaluate_joules"])
        row["quickest_lost"] = quickest_lost.get(row["round"])
        row["joules_above_idle"] = _remainder(joules, idle_watts and idle_watts * row["seconds"])
        for name, total in totals.items():
            row[f"total_{name}"] = totals[name] = None if total is None or row[name] is None else total + row[name]
    return rounds


def _training(groups: list[Row]) -> Row:
    """Sum rows of `board_trainings` or `round_trainings`."""
    sums = groups[0] if len(groups) == 1 else {one: _total(groups, one) for one in TRAINING_COUNTS | TRAINING_AMOUNTS}
    return {
        "trainings": sums["trainings"] or 0,
        "measured_trainings": sums["measured"] or 0,
        "late_trainings": sums["late"] or 0,
        "train_seconds": sums["seconds"],
        "train_joules": sums["joules"] if sums["measured"] == sums["metered"] else None,
        **{
            f"{baseline}_joules": sums[f"{baseline}_joules"] if _covers_all(sums, baseline) else None
            for baseline in Saving._fields
        },
        **_training_saving(sums),
    }


def _covers_all(sums: Row, baseline: str) -> bool:
    """Whether every measured training has that baseline. A sum over fewer would be taken for that of the same work."""
    return math.isclose(sums[f"joules_beside_{baseline}"] or 0.0, sums["joules"] or 0.0)


def _edp(groups: list[Row]) -> Row:
    """The mean energy-delay products in rows of `board_trainings`: of a training, and of its minibatch."""
    measured, stepped = _total(groups, "measured"), _total(groups, "stepped")
    return {
        "edp_joule_seconds": _total(groups, "edp") / measured if measured else None,
        "batch_edp_joule_seconds": _total(groups, "batch_edp") / stepped if stepped else None,
    }


def _total(groups: list[Row], name: str) -> Any:
    return sum_of_known(group[name] for group in groups)


def _remainder(whole: float | None, *parts: float | None) -> float | None:
    taken = sum_if_all_known(parts)
    return None if whole is None or taken is None else max(0.0, whole - taken)

"""A job's rounds, each with its time, energy, traffic and metrics, and the totals up to its end."""

import json
import math
from collections import defaultdict

from sqlalchemy import Connection

from bofl.figures import sum_if_all_known, sum_of_known
from bofl.testbed import store
from bofl.testbed.store import Row
from bofl.testbed.sums import PHASES
from bofl.testbed.timeline import JOULES
from bofl.testbed.views import accuracy, figures, metrics
from bofl.testbed.views.figures import LEFT_OUT, counted

CLOCK_ERROR_SECONDS = 0.5  # between two machines; a smaller difference of their times says nothing
ROUND_SECONDS = "r.ended_at - r.began_at - COALESCE(r.paused_seconds, 0)"
# Of a round `r`: the trainings that nodes began for a server whose work on that round a restart undid.
UNDONE_UPDATES = """CASE WHEN r.restarts > 0 THEN (
    SELECT COUNT(*) FROM stages u WHERE u.job = r.job AND u.stage = 'train' AND u.round = r.round AND u.began_at < (
        SELECT began_at FROM steps t WHERE t.job = r.job AND t.round = r.round AND t.name = 'configure_train')
    ) ELSE 0 END"""
_ROUNDS = f"""
    SELECT r.job, r.round, r.began_at, r.ended_at, r.chosen, r.lost, r.past_deadline, r.deadline,
        {ROUND_SECONDS} AS seconds, COALESCE(r.restarts, 0) AS restarts, {UNDONE_UPDATES} AS undone_updates,
        c.began_at AS tried_at, r.pauses, s.began_at AS sent_at, s.ended_at - s.began_at AS reply_seconds
    FROM rounds r LEFT JOIN steps s ON s.job = r.job AND s.round = r.round AND s.name = 'train'
    LEFT JOIN steps c ON c.job = r.job AND c.round = r.round AND c.name = 'configure_train'
    WHERE r.job = :job ORDER BY r.round"""
# The quickest comes last. Only rounds with no update are looked up, since no index holds these columns.
_LOST_HANDLERS = """
    SELECT s.round, s.board, s.began_at, s.ended_at FROM stages s WHERE s.job = :job AND s.stage = 'train'
    AND s.round IN (SELECT round FROM rounds WHERE job = :job AND lost = chosen) ORDER BY s.ended_at DESC"""
# The boards that the job's energy counts, by the last round that their samples have passed.
_METERED = f"""
    SELECT settled, COUNT(*) AS boards, MIN(board) AS board, COUNT(idle_watts) AS idles, SUM(idle_watts) AS idle_watts
    FROM members m WHERE job = :job AND NOT {LEFT_OUT} GROUP BY settled ORDER BY settled"""
_BRIDGED = "e.joules IS NOT NULL AND e.unsampled_seconds > 0"
# Of each round, the few boards whose samples do not cover it, and their idle power over the time that it lacks of them.
_GAPS = f"""
    SELECT e.round, {counted("unknown", "e.joules IS NULL")}, {counted("bridged", _BRIDGED)},
        SUM(CASE WHEN {_BRIDGED} THEN e.unsampled_seconds END) AS bridged_seconds, SUM(m.idle_watts) AS idle_watts,
        SUM(CASE WHEN e.joules IS NOT NULL THEN m.idle_watts * e.seconds END) AS idle_joules
    FROM (SELECT * FROM energies WHERE job = :job AND {store.UNSAMPLED}) e
    JOIN members m ON m.job = e.job AND m.board = e.board WHERE NOT {LEFT_OUT} GROUP BY e.round"""
_BYTES = ("download_bytes", "upload_bytes")
_UNDONE_TRAFFIC = f"""
    SELECT round, {", ".join(f"CAST(SUM({name}) AS BIGINT) AS {name}" for name in _BYTES)}
    FROM undone_messages WHERE job = :job GROUP BY round"""


def traffic(connection: Connection, job_id: str) -> list[Row]:
    """The count and bytes of the messages of each round's training and evaluation."""
    return store.rows(connection, "SELECT * FROM traffic WHERE job = :job ORDER BY round, stage DESC", job=job_id)


def by_round(connection: Connection, job: Row, traffic_: list[Row]) -> list[Row]:
    """The rounds of a job from `summaries`."""
    job_id = job["job"]
    rounds, reported = store.rows(connection, _ROUNDS, job=job_id), metrics.by_round(connection, job_id)
    quickest_lost = {row["round"]: row for row in store.rows(connection, _LOST_HANDLERS, job=job_id)}
    sent = defaultdict(list)
    for row in traffic_ + store.rows(connection, _UNDONE_TRAFFIC, job=job_id):
        sent[row["round"]].append(row)
    for row in rounds:
        row.update({name: sum_of_known(one[name] for one in sent[row["round"]]) for name in _BYTES})
        row.update(metrics=reported[row["round"]], quickest_lost=quickest_lost.get(row["round"]))
        row["repeated_seconds"] = _repeated_seconds(row)
    accuracy.add_to(connection, job, rounds)
    _add_energy(connection, job, rounds)
    _add_work(connection, job_id, rounds)
    return rounds


def _repeated_seconds(row: Row) -> float:
    """A round's time before the attempt that counted."""
    tried_at, pauses = row.pop("tried_at"), json.loads(row.pop("pauses") or "[]")
    if not (row["restarts"] and tried_at):
        return 0.0
    return float(tried_at - row["began_at"] - sum(ended - began for began, ended in pauses if ended <= tried_at))


def _add_energy(connection: Connection, job: Row, rounds: list[Row]) -> None:
    """Add each round's energy, which is that of all the job's boards, chosen or not, and the totals so far.

    `joules` is unknown unless every board's is known. The stages and the totals are of the part that is.
    """
    sums, metered = (
        figures.by_round(connection, "round_energies", job["job"]),
        store.rows(connection, _METERED, job=job["job"]),
    )
    gaps_of = {row["round"]: row for row in store.rows(connection, _GAPS, job=job["job"])}
    lacks_boards, idle_known = (
        job["unmeasured_nodes"] or job["left_out"],
        all(one["idles"] == one["boards"] for one in metered),
    )
    totals: Row = {
        "total_seconds": 0.0,
        "total_joules": None,
        "total_joules_above_idle": None,
        "total_lower_bound": False,
    }
    for row in rounds:
        energy, gaps = sums.get(row["round"], {}), gaps_of.get(row["round"], {})
        behind = [group for group in metered if group["settled"] < row["round"]]
        gaps.update(unreported=sum(one["boards"] for one in behind), unreported_board=behind and behind[0]["board"])
        whole, known = not (gaps.get("unknown") or behind), energy.get("joules")
        idle_watts = sum(one["idle_watts"] or 0.0 for one in metered[len(behind) :]) - (gaps.get("idle_watts") or 0.0)
        above_idle = _remainder(
            known, idle_watts * row["seconds"] + (gaps.get("idle_joules") or 0.0) if idle_known else None
        )
        row.update({name: energy.get(name) for name in JOULES}, known_joules=known)
        row.update(joules=known if whole else None, joules_above_idle=above_idle if whole else None)
        row.update(lower_bound=bool(lacks_boards) or not whole, energy_note=figures.energy_note(gaps))
        row["bridged_seconds"] = gaps.get("bridged_seconds") or 0.0
        for name, more in {"seconds": row["seconds"], "joules": known, "joules_above_idle": above_idle}.items():
            totals[f"total_{name}"] = sum_of_known((totals[f"total_{name}"], more))
        totals["total_lower_bound"] |= row["lower_bound"]
        row.update(totals)


def _add_work(connection: Connection, job_id: str, rounds: list[Row]) -> None:
    """Add the figures of each round's trainings and evaluations, whenever they ran, and the rest of its energy."""
    evaluated, trained = (
        figures.by_round(connection, f"round_{name}", job_id) for name in ("evaluations", "trainings")
    )
    trained_until = -math.inf
    for row in rounds:
        own = trained.get(row["round"])
        row.update(figures.training([own] if own else []))
        # A board's budget holds time back, so its training can be late while its reply is not. The server's word holds.
        row["late"] = row["late_trainings"] if row["past_deadline"] is None else row["past_deadline"]
        row["phase"] = PHASES[own["phase"]] if own and own["phase"] is not None else None
        row["evaluate_joules"] = evaluated.get(row["round"], {"joules": 0.0 if own else None})["joules"]
        # The energy of a round's trainings is no part of the round's own if one ran into this round, or out of it.
        overrun = trained_until > row["began_at"] + CLOCK_ERROR_SECONDS
        trained_until = max(trained_until, own["ended_at"] if own else trained_until)
        overrun |= trained_until > row["ended_at"] + CLOCK_ERROR_SECONDS
        row["wait_joules"] = None if overrun else _remainder(row["joules"], row["train_joules"], row["evaluate_joules"])


def _remainder(whole: float | None, *parts: float | None) -> float | None:
    taken = sum_if_all_known(parts)
    return None if whole is None or taken is None else max(0.0, whole - taken)

"""Makes room in the database: old samples are merged into one for each minute, or whatever time is asked for.

No job's figure changes. A round's energy is worked out once, while its samples are fresh, and is stored. A merged
sample keeps the joules and seconds of those that it stands for, and never reaches over a gap or a change of meter.
The samples around the ends of a round's training and evaluation stay, since CoLExT's files split its energy there.
"""

import bisect
import json
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine, text

from bofl.testbed import store
from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row

DAY_SECONDS, DEFAULT_SECONDS = 86_400, 60.0
SAMPLES_AT_ONCE = 20_000  # in one transaction, for which a collector on SQLite waits
MOST_DRIFT_SECONDS = 0.2  # between a merged sample's seconds and the time that it spans; more is a gap
# A board or job that was heard so recently may still send what needs its latest samples as they are.
ACTIVE_SECONDS = 3600.0
_BOARDS = """
    SELECT b.board, b.number, b.seen_at, b.sampled_at, t.until, t.seconds FROM boards b
    LEFT JOIN thinned t ON t.number = b.number WHERE b.sampled_at IS NOT NULL"""
_OPEN_ROUNDS = text("""
    SELECT MIN(COALESCE((SELECT MAX(ended_at) FROM rounds r WHERE r.job = j.job), began_at))
    FROM jobs j WHERE outcome IS NULL AND seen_at > :since""")
_SAMPLES = text(f"""
    SELECT at, seconds, watts, joules, cpu_percent, gpu_percent, celsius, rails, covers FROM samples
    WHERE number = :number AND at > :since AND at < :until ORDER BY at LIMIT {SAMPLES_AT_ONCE}""")
_NEXT_SAMPLE = text("SELECT MIN(at) FROM samples WHERE number = :number AND at > :at")
# A round's training and its evaluation each begin with the step that configures them, and end with a later one.
_EDGES = text("""
    SELECT CASE WHEN s.name LIKE 'configure%' THEN s.began_at ELSE s.ended_at END
    FROM members m JOIN jobs j ON j.job = m.job JOIN steps s ON s.job = m.job
    WHERE m.board = :board AND j.seen_at > :since AND s.name NOT IN ('train', 'evaluate')
    AND s.ended_at > :since AND s.began_at <= :until""")
_DELETE = text("DELETE FROM samples WHERE number = :number AND at >= :first_at AND at < :at")
_MERGE = text("""
    UPDATE samples SET seconds = :seconds, watts = :watts, joules = :joules, cpu_percent = :cpu_percent,
    gpu_percent = :gpu_percent, celsius = :celsius, rails = :rails WHERE number = :number AND at = :at""")
_NOTE = text("""
    INSERT INTO thinned (number, until, seconds) VALUES (:number, :until, :seconds)
    ON CONFLICT (number) DO UPDATE SET until = excluded.until, seconds = excluded.seconds""")


class Thinned(NamedTuple):
    """How many samples a thinning went over, and how many of them it took out."""

    samples: int = 0
    removed: int = 0


def thin(engine: Engine, now: float, days: float, seconds: float = DEFAULT_SECONDS, dry_run: bool = False) -> Thinned:
    """Leave one sample in so many `seconds`, of those over `days` old. It may be stopped at any time, and run again."""
    done = list(thinning(engine, now, days, seconds, dry_run))
    return Thinned(sum(one.samples for one in done), sum(one.removed for one in done))


def thinning(engine: Engine, now: float, days: float, seconds: float, dry_run: bool = False) -> Iterator[Thinned]:
    """As `thin`, one transaction at a time."""
    with engine.connect() as connection:
        _require_settled(connection)
        open_since = connection.scalar(_OPEN_ROUNDS, {"since": now - ACTIVE_SECONDS})
        boards = store.rows(connection, _BOARDS)
    for board in boards:
        kept_since = board["sampled_at"] - (ACTIVE_SECONDS if board["seen_at"] > now - ACTIVE_SECONDS else 0.0)
        until = min(now - days * DAY_SECONDS, kept_since, (open_since or math.inf) - ACTIVE_SECONDS)
        yield from _thin_board(engine, board, until, seconds, dry_run)


def _require_settled(connection: Connection) -> None:
    """An earlier release's jobs get their stages from their samples, once a collector has migrated the database."""
    earlier = connection.scalar(text("SELECT version FROM bofl")) < store.VERSION
    if earlier or store.rows(connection, "SELECT job FROM members WHERE staged IS NULL LIMIT 1"):
        raise TestbedError("the database is from an earlier release: run bofl collector on it for a while first")


def _thin_board(engine: Engine, board: Row, until: float, seconds: float, dry_run: bool) -> Iterator[Thinned]:
    number, done_until = board["number"], board["until"] or 0.0
    # Its last merged sample may be of only the first part of its time.
    since = done_until // seconds * seconds if board["seconds"] == seconds else 0.0
    while True:
        with engine.begin() as connection:
            samples = connection.execute(_SAMPLES, {"number": number, "since": since, "until": until}).all()
            kept = _at_edges(connection, board, since, [sample.at for sample in samples]) if samples else ()
            runs, more = list(_runs(samples, seconds, kept)), len(samples) == SAMPLES_AT_ONCE
            if more and len(runs) > 1:  # the last may go on in the next samples
                runs.pop()
            since = runs[-1][-1].at if runs else since
            if (merged := [{"number": number, **_merged(run)} for run in runs if len(run) > 1]) and not dry_run:
                connection.execute(_DELETE, merged)
                connection.execute(_MERGE, merged)
                # Until all that was thinned before has this spacing, a later run must start from the beginning.
                spacing = seconds if since >= done_until else None
                connection.execute(_NOTE, {"number": number, "until": max(since, done_until), "seconds": spacing})
        yield Thinned(sum(map(len, runs)), sum(len(run) - 1 for run in runs))
        if not more:
            return


def _at_edges(connection: Connection, board: Row, since: float, times: list[float]) -> set[float]:
    """The times of those samples that lie just before or after an end of a round's training or evaluation."""
    until = connection.scalar(_NEXT_SAMPLE, {"number": board["number"], "at": times[-1]}) or times[-1]
    edges = connection.scalars(_EDGES, {"board": board["board"], "since": since, "until": until})
    places = {bisect.bisect_left(times, at) for at in edges if since < at <= until}
    return {at for place in places for at in times[max(0, place - 1) : place + 1]}


def _runs(samples: Sequence[Any], seconds: float, kept: Container[float]) -> Iterator[list[Any]]:
    """The samples in groups that one can stand for. Those of the times in `kept` stay alone."""
    run: list[Any] = []
    sampled_seconds = 0.0  # since the run's first
    for sample in samples:
        sampled_seconds += sample.seconds
        if run:
            first = run[0]
            alike = (sample.covers, sample.seconds > 0) == (first.covers, first.seconds > 0)
            unbroken = not sample.seconds or abs(sample.at - first.at - sampled_seconds) <= MOST_DRIFT_SECONDS
            free = sample.at not in kept and first.at not in kept
            if alike and unbroken and free and sample.at // seconds == first.at // seconds:
                run.append(sample)
                continue
            yield run
        run, sampled_seconds = [sample], 0.0
    if run:
        yield run


def _merged(run: list[Any]) -> Row:
    """The last of the samples, with their energy, mean power and load, and highest temperature."""
    seconds = sum(one.seconds for one in run)
    joules = sum(one.seconds * (one.watts or 0.0) if one.joules is None else one.joules for one in run)
    weights, rails = [one.seconds or 1.0 for one in run], [json.loads(one.rails) for one in run]

    def mean(values: Iterable[float | None]) -> float | None:
        known = [(value, weight) for value, weight in zip(values, weights, strict=True) if value is not None]
        return round(sum(value * weight for value, weight in known) / sum(w for _, w in known), 3) if known else None

    return {
        "first_at": run[0].at,
        "at": run[-1].at,
        "seconds": seconds,
        "joules": joules if seconds else None,
        "watts": joules / seconds if seconds else run[-1].watts,
        "cpu_percent": mean(one.cpu_percent for one in run),
        "gpu_percent": mean(one.gpu_percent for one in run),
        "celsius": max((one.celsius for one in run if one.celsius is not None), default=None),
        "rails": json.dumps({name: mean(one.get(name) for one in rails) for name in rails[-1]}, separators=(",", ":")),
    }

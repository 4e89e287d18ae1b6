"""Works out each board's energy in each round, by stage, and keeps it in the table `energies`.

That needs the round's times from the server, and samples past its end from the board, which come in either order. The
round is *settled* for the board as soon as both are stored. A span is reported when it ends, so one that overruns its
round comes later than that. The rounds that it touches are then settled again, which moves joules between their stages
and leaves their sum as it is.

A short gap in the samples is *bridged* with the board's mean power around it, and a long one makes the energy unknown.
"""

import bisect
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from sqlalchemy import Connection, text

from bofl.figures.coverage import Coverage
from bofl.testbed import metering, store
from bofl.testbed.metering import Sampled
from bofl.testbed.store import Row
from bofl.testbed.timeline import JOULES, SECONDS, STAGES, Span, board_timeline, column

BOARDS_AT_ONCE = 500  # of a job whose round has ended; each takes 2 ms, for which pushes wait
Stretch = tuple[float, float]  # of time: its beginning and its end
_BY_STAGE = [*JOULES, *SECONDS]
_KNOWN_WITHOUT_SPANS = ("training", "evaluation", "other")
_ROUNDS = "SELECT m.job, m.board, m.has_spans, m.covers, m.joined_at, r.round, r.began_at, r.ended_at, r.pauses"
_UNSETTLED = f"{_ROUNDS} FROM members m JOIN rounds r ON r.job = m.job AND r.round > m.settled WHERE m.{{}} IN :names"
# A cross join has SQLite begin with the few rounds that match, and not with all that a board ever took part in.
_SETTLED = f"""
    {_ROUNDS}, {", ".join(f"e.{name}" for name in _BY_STAGE)} FROM rounds r CROSS JOIN members m CROSS JOIN energies e
    WHERE m.job = r.job AND e.job = r.job AND e.round = r.round AND e.board = m.board AND m.board IN :names AND {{}}"""
_ADD_ROUNDS = text("""
    UPDATE members SET settled = :round, gaps = gaps + :gap, joules = joules + :known, covers = :covers,
    idle_watts = COALESCE(:idle_watts, idle_watts), bridged_seconds = COALESCE(bridged_seconds, 0) + :bridged
    WHERE job = :job AND board = :board""")
_TAKE_ROUNDS = text("""
    UPDATE members SET settled = :round - 1, gaps = gaps - :gap, joules = joules - :known,
    bridged_seconds = bridged_seconds - :bridged WHERE job = :job AND board = :board""")
_FROM_ROUND = "WHERE job = :job AND round >= :round"
_FIRST_ROUND = text("SELECT began_at, ended_at FROM rounds WHERE job = :job ORDER BY round LIMIT 1")
# Thinned samples would give a round another energy than it has.
_UNTHINNED = """r.began_at > COALESCE(
    (SELECT t.until FROM boards b JOIN thinned t ON t.number = b.number WHERE b.board = m.board), 0)"""
_ADD_STAGES = text(f"""
    UPDATE members SET {", ".join(f"{name} = COALESCE({name} + :{name}, :{name}, {name})" for name in _BY_STAGE)}
    WHERE job = :job AND board = :board""")
_STAGED = text("UPDATE members SET staged = TRUE WHERE job = :job AND board = :board")


class Settlement:
    """Gathers the rounds that are due on each board, and then settles them. `boards` holds every board's row."""

    def __init__(self, connection: Connection, boards: Mapping[str, Row]) -> None:
        self._connection, self._boards = connection, boards
        self._due: dict[tuple[str, str], dict[int, Row]] = defaultdict(dict)  # by job and board, then by round

    def add_unsettled(self, boards: Collection[str], jobs: Collection[str]) -> set[str]:
        """Add what can be settled of these boards, and of some of these jobs' others. Returns the jobs with more."""
        self._add(self._unsettled("board", boards))
        left, most = set(), len(self._due) + BOARDS_AT_ONCE
        for row in self._unsettled("job", jobs):
            if len(self._due) < most or (row["job"], row["board"]) in self._due:
                self._add([row])
            else:
                left.add(row["job"])
        return left

    def add_changed(self, changed_since: Mapping[str, float]) -> None:
        """Add the settled rounds of each board that end after the time from which it has new spans."""
        earliest = min(changed_since.values(), default=0.0)
        rows = self._select(_SETTLED.format(f"r.ended_at > :since AND {_UNTHINNED}"), changed_since, since=earliest)
        self._add(row for row in rows if row["ended_at"] > changed_since[row["board"]])

    def add_unstaged(self, job: str, board: str) -> None:
        """Add the rounds that an earlier release settled, with no stages."""
        self._add(self._select(_SETTLED.format("r.job = :job"), [board], job=job))
        self._connection.execute(_STAGED, {"job": job, "board": board})

    def unsettle(self, job: str, round_: int) -> None:
        """Take back a job's energies from this round on, since a restart has changed the rounds' times."""
        since = {"job": job, "round": round_}
        if rows := store.rows(self._connection, f"SELECT * FROM energies {_FROM_ROUND}", **since):
            taken = [{**row, **{name: row[name] and -row[name] for name in _BY_STAGE}} for row in rows]
            self._connection.execute(_ADD_STAGES, taken)
            self._connection.execute(_TAKE_ROUNDS, [{"board": row["board"], **since, **_counts(row)} for row in rows])
            for table in ("energies", "round_energies"):
                self._connection.execute(text(f"DELETE FROM {table} {_FROM_ROUND}"), since)

    def settle(self) -> list[Row]:
        """Bring the members' sums up to date, and return the rows for `energies`."""
        energies, new_rounds, changes = [], [], []
        for (job, name), by_round in self._due.items():
            board, rounds = self._boards[name], [by_round[number] for number in sorted(by_round)]
            change: Row = {"job": job, "board": name, **dict.fromkeys(_BY_STAGE)}
            covers = rounds[0]["covers"]
            for before, energy in zip(rounds, self._measured(job, board, rounds), strict=True):
                key = {"job": job, "board": name, "round": before["round"]}
                energies.append({**key, **energy})
                if _BY_STAGE[0] not in before:  # it is settled for the first time
                    covers = Coverage.of(filter(None, (covers, energy["covers"]))).covers
                    new_rounds.append({**key, **_counts(energy), "idle_watts": board["idle_watts"], "covers": covers})
                for part in _BY_STAGE:
                    if energy[part] is not None:
                        change[part] = (change[part] or 0.0) + energy[part] - (before.get(part) or 0.0)
            changes.append(change)
        for statement, rows in ((_ADD_ROUNDS, new_rounds), (_ADD_STAGES, changes)):
            if rows:
                self._connection.execute(statement, rows)
        return energies

    def _unsettled(self, key: str, names: Collection[str]) -> Iterator[Row]:
        rows = self._select(_UNSETTLED.format(key), names)
        return (row for row in rows if (self._boards[row["board"]]["sampled_at"] or 0.0) >= row["ended_at"])

    def _select(self, query: str, names: Collection[str], **values: object) -> list[Row]:
        return store.rows(self._connection, query, names=list(names), **values) if names else []

    def _add(self, rounds: Iterable[Row]) -> None:
        for row in rounds:
            self._due[row["job"], row["board"]][row["round"]] = row

    def _measured(self, job: str, board: Row, rounds: list[Row]) -> Iterator[Row]:
        """The board's energy in each of the rounds, with its stages."""
        since, until = min(row["began_at"] for row in rounds), max(row["ended_at"] for row in rounds)
        has_spans = bool(rounds[0]["has_spans"])
        spans = board_timeline(self._connection, job, board["board"], since, until, has_spans)
        stretches = list(map(_stretches, rounds))
        edges = {at for own in stretches for stretch in own for at in stretch}
        totals = metering.totals_at(self._connection, board["number"], edges, [span.ended_at for span in spans])
        for row, own in zip(rounds, stretches, strict=True):
            seconds, whole = _sampled(own, totals)
            watts, unsampled_seconds = whole.mean_watts(seconds), None
            if not watts and (there_since := self._there_since(board, row)) > row["began_at"]:
                own = [(min(max(began, there_since), ended), ended) for began, ended in own]
                totals.update(metering.totals_at(self._connection, board["number"], {began for began, _ in own}))
                seconds, whole = _sampled(own, totals)
                watts, unsampled_seconds = whole.mean_watts(seconds) if seconds else 0.0, 0.0
            if watts is None and whole.metered:
                unsampled_seconds = seconds - max(0.0, whole.seconds)
                watts = self._bridge_watts(board, row["began_at"], whole, unsampled_seconds)
            watts = watts or (None if seconds or not whole.metered else 0.0)
            energy: Row = {"seconds": seconds, "joules": None if watts is None else watts * seconds}
            energy.update(dict.fromkeys(_BY_STAGE), covers=whole.covers, unsampled_seconds=unsampled_seconds)
            if watts is not None or not whole.metered:  # a board with no meter still has its time by stage
                parts = (part for stretch in own for part in _within(spans, *stretch))
                energy.update(_by_stage(parts, totals, watts, STAGES if has_spans else _KNOWN_WITHOUT_SPANS))
            yield energy

    def _there_since(self, board: Row, round_: Row) -> float:
        """When a board came up, if it missed the job's first round altogether, as a standby may. Otherwise 0."""
        if (round_["joined_at"] or 0.0) <= round_["began_at"]:
            return 0.0
        began_at, ended_at = self._connection.execute(_FIRST_ROUND, {"job": round_["job"]}).one()
        firsts = metering.samples_after(self._connection, board["number"], [began_at])
        return next((one["at"] - one["seconds"] for one in firsts if ended_at < one["at"] < round_["joined_at"]), 0.0)

    def _bridge_watts(self, board: Row, began_at: float, whole: Sampled, gap_seconds: float) -> float | None:
        """A round's mean power with its gap bridged, or None if more would be estimated than was measured.

        The gap has the mean power of the rest of its round, and where that is shorter, of the time before it too.
        """
        if gap_seconds > metering.LONGEST_BRIDGED_SECONDS:
            return None
        joules, seconds = whole.joules, whole.seconds
        if seconds < gap_seconds:
            earlier = began_at - metering.LONGEST_BRIDGED_SECONDS
            totals = metering.totals_at(self._connection, board["number"], (earlier, began_at))
            before = totals[began_at].since(totals[earlier])
            joules, seconds = joules + before.joules, seconds + before.seconds
        if seconds < gap_seconds or seconds <= 0:
            return None
        return (whole.joules + gap_seconds * joules / seconds) / (whole.seconds + gap_seconds)


def _counts(energy: Row) -> Row:
    """What a row of `energies` adds to its member's sums."""
    known = energy["joules"] is not None
    bridged_seconds = energy["unsampled_seconds"] if known else None
    return {"gap": int(not known), "known": energy["joules"] or 0.0, "bridged": bridged_seconds or 0.0}


def _stretches(round_: Row) -> list[Stretch]:
    """A round's time, without its pauses."""
    ends = [
        round_["began_at"],
        *(at for pause in json.loads(round_["pauses"] or "[]") for at in pause),
        round_["ended_at"],
    ]
    return list(zip(ends[::2], ends[1::2], strict=True))


def _sampled(stretches: list[Stretch], totals: Mapping[float, Sampled]) -> tuple[float, Sampled]:
    """The length of these stretches, and what the samples show of them."""
    parts = [totals[ended_at].since(totals[began_at]) for began_at, ended_at in stretches]
    whole = Sampled(sum(part.joules for part in parts), sum(part.seconds for part in parts), parts[-1].covers)
    return sum(ended_at - began_at for began_at, ended_at in stretches), whole


def _within(spans: list[Span], began_at: float, ended_at: float) -> Iterator[Span]:
    """The part of a timeline between two times."""
    first = bisect.bisect_right(spans, began_at, key=lambda span: span.ended_at)
    for span in spans[first : bisect.bisect_left(spans, ended_at, key=lambda span: span.ended_at) + 1]:
        yield Span(max(began_at, span.began_at), min(ended_at, span.ended_at), span.stage)


def _by_stage(
    spans: Iterable[Span], totals: Mapping[float, Sampled], watts: float | None, stages: Iterable[str]
) -> Row:
    """The seconds of each stage and, given the round's mean power, its joules. They add up to the round's."""
    parts = [(span, totals[span.ended_at].since(totals[span.began_at])) for span in spans]
    units = ("seconds",) if watts is None else ("joules", "seconds")
    figures = {column(stage, unit): 0.0 for stage in stages for unit in units}
    seconds = sum(span.seconds for span, _ in parts)
    unsampled_seconds = seconds - sum(sampled.seconds for _, sampled in parts)
    unsampled_joules = (watts or 0.0) * seconds - sum(sampled.joules for _, sampled in parts)
    gap_watts = unsampled_joules / unsampled_seconds if unsampled_seconds > 0.001 else watts or 0.0
    for span, sampled in parts:
        stage = span.stage_given(sampled)
        figures[column(stage, "seconds")] += span.seconds
        if watts is not None:
            figures[column(stage, "joules")] += sampled.joules + (span.seconds - sampled.seconds) * gap_watts
    return figures

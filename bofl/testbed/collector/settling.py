"""Works out each board's energy in each round, by stage, and keeps it in the table `energies`.

That needs the round's times from the server, and samples past its end from the board, which come in either order. The
round is *settled* for the board as soon as both are stored. A span is reported when it ends, so one that overruns its
round comes later than that. The rounds that it touches are then settled again, which moves joules between their stages
and leaves their sum as it is.
"""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from sqlalchemy import Connection, bindparam, text

from bofl.figures.coverage import Coverage
from bofl.testbed import metering
from bofl.testbed.store import Row
from bofl.testbed.timeline import JOULES, SECONDS, STAGES, Span, board_timeline, column

_BY_STAGE = [*JOULES, *SECONDS]
_KNOWN_WITHOUT_SPANS = ("training", "evaluation", "other")
_ROUNDS = "SELECT m.job, m.board, m.has_spans, m.covers, r.round, r.began_at, r.ended_at"
_UNSETTLED = f"{_ROUNDS} FROM members m JOIN rounds r ON r.job = m.job AND r.round > m.settled WHERE m.{{}} IN :names"
# A cross join has SQLite begin with the few rounds that match, and not with all that a board ever took part in.
_SETTLED = f"""
    {_ROUNDS}, {", ".join(f"e.{name}" for name in _BY_STAGE)} FROM rounds r CROSS JOIN members m CROSS JOIN energies e
    WHERE m.job = r.job AND e.job = r.job AND e.round = r.round AND e.board = m.board AND m.board IN :names AND {{}}"""
_ADD_ROUNDS = text("""
    UPDATE members SET settled = :round, gaps = gaps + :gap, joules = joules + :known, covers = :covers,
    idle_watts = COALESCE(:idle_watts, idle_watts) WHERE job = :job AND board = :board""")
_ADD_STAGES = text(f"""
    UPDATE members SET {", ".join(f"{name} = COALESCE({name} + :{name}, :{name}, {name})" for name in _BY_STAGE)}
    WHERE job = :job AND board = :board""")
_STAGED = text("UPDATE members SET staged = TRUE WHERE job = :job AND board = :board")


class Settlement:
    """Gathers the rounds that are due on each board, and then settles them. `boards` holds every board's row."""

    def __init__(self, connection: Connection, boards: Mapping[str, Row]) -> None:
        self._connection, self._boards = connection, boards
        self._due: dict[tuple[str, str], dict[int, Row]] = defaultdict(dict)  # by job and board, then by round

    def add_unsettled(self, key: str, names: Collection[str]) -> None:
        """Add what can be settled of the boards or the jobs with these names; `key` is "board" or "job"."""
        rows = self._select(_UNSETTLED.format(key), names)
        self._add(row for row in rows if (self._boards[row["board"]]["sampled_at"] or 0.0) >= row["ended_at"])

    def add_changed(self, changed_since: Mapping[str, float]) -> None:
        """Add the settled rounds of each board that end after the time from which it has new spans."""
        earliest = min(changed_since.values(), default=0.0)
        rows = self._select(_SETTLED.format("r.ended_at > :since"), changed_since, since=earliest)
        self._add(row for row in rows if row["ended_at"] > changed_since[row["board"]])

    def add_unstaged(self, job: str, board: str) -> None:
        """Add the rounds that an earlier release settled, with no stages."""
        self._add(self._select(_SETTLED.format("r.job = :job"), [board], job=job))
        self._connection.execute(_STAGED, {"job": job, "board": board})

    def settle(self) -> list[Row]:
        """Bring the members' sums up to date, and return the rows for `energies`."""
        energies, new_rounds, changes = [], [], []
        for (job, name), by_round in self._due.items():
            board, rounds = self._boards[name], [by_round[number] for number in sorted(by_round)]
            change: Row = {"job": job, "board": name, **dict.fromkeys(_BY_STAGE)}
            covers = rounds[0]["covers"]
            for before, energy in zip(rounds, self._measured(job, board, rounds), strict=True):
                key, joules = {"job": job, "board": name, "round": before["round"]}, energy["joules"]
                energies.append({**key, **energy})
                if _BY_STAGE[0] not in before:  # it is settled for the first time
                    counts = {"gap": int(joules is None), "known": joules or 0.0, "idle_watts": board["idle_watts"]}
                    covers = Coverage.of(filter(None, (covers, energy["covers"]))).covers
                    new_rounds.append({**key, **counts, "covers": covers})
                for part in _BY_STAGE:
                    if energy[part] is not None:
                        change[part] = (change[part] or 0.0) + energy[part] - (before.get(part) or 0.0)
            changes.append(change)
        for statement, rows in ((_ADD_ROUNDS, new_rounds), (_ADD_STAGES, changes)):
            if rows:
                self._connection.execute(statement, rows)
        return energies

    def _select(self, query: str, names: Collection[str], **values: object) -> list[Row]:
        statement = text(query).bindparams(bindparam("names", expanding=True))
        found = self._connection.execute(statement, {"names": list(names), **values}).mappings() if names else ()
        return list(map(dict, found))

    def _add(self, rounds: Iterable[Row]) -> None:
        for row in rounds:
            self._due[row["job"], row["board"]][row["round"]] = row

    def _measured(self, job: str, board: Row, rounds: list[Row]) -> Iterator[Row]:
        """The board's energy in each of the rounds, with its stages."""
        since, until = min(row["began_at"] for row in rounds), max(row["ended_at"] for row in rounds)
        has_spans = bool(rounds[0]["has_spans"])
        spans = board_timeline(self._connection, job, board["board"], since, until, has_spans)
        edges = {row[end] for row in rounds for end in ("began_at", "ended_at")}
        ends = [span.ended_at for span in spans]
        totals = metering.totals_at(self._connection, board["number"], edges, ends)
        for row in rounds:
            began_at, ended_at = row["began_at"], row["ended_at"]
            inside = spans[bisect.bisect_right(ends, began_at) : bisect.bisect_left(ends, ended_at) + 1]
            yield _energy(inside, began_at, ended_at, totals, STAGES if has_spans else _KNOWN_WITHOUT_SPANS)


def _energy(
    spans: list[Span], began_at: float, ended_at: float, totals: Mapping[float, metering.Sampled], stages: Iterable[str]
) -> Row:
    """A round's figures from the part of the timeline that covers it. A short gap has the round's mean power.

    A board with no meter still has its time by stage.
    """
    seconds, whole = ended_at - began_at, totals[ended_at].since(totals[began_at])
    watts = whole.mean_watts(seconds)
    energy: Row = {"seconds": seconds, "joules": watts * seconds if watts else None, "covers": whole.covers}
    energy.update(dict.fromkeys(_BY_STAGE))
    if whole.metered and not watts:
        return energy
    units = ("joules", "seconds") if watts else ("seconds",)
    energy.update({column(stage, unit): 0.0 for stage in stages for unit in units})
    for span in spans:
        part = Span(max(began_at, span.began_at), min(ended_at, span.ended_at), span.stage)
        sampled = totals[part.ended_at].since(totals[part.began_at])
        stage = part.stage_given(sampled)
        energy[column(stage, "seconds")] += part.seconds
        if watts:
            energy[column(stage, "joules")] += sampled.joules + (part.seconds - sampled.seconds) * watts
    return energy

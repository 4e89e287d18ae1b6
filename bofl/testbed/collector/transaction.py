"""Turns one transaction's records into rows.

A board's energy in a round needs the round's span from the server and samples past its end from the board, which come
in either order. The round is "settled" for that board, in the table `energies`, as soon as both are stored.
"""

import functools
import json
import time
from collections import defaultdict
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, Table, bindparam, text
from sqlalchemy.dialects import postgresql, sqlite

from bofl.testbed import store
from bofl.testbed.collector import records
from bofl.testbed.store import Row

LEAST_STEP_SECONDS = 0.001  # a board's samples stay in order, whatever is done to either clock
_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_UNSETTLED = """
    SELECT m.job, m.board, r.round, r.began_at, r.ended_at FROM members m
    JOIN rounds r ON r.job = m.job AND r.round > m.settled WHERE m.{} IN :names ORDER BY r.round"""
_SETTLE = text("""
    UPDATE members SET settled = :round, gaps = gaps + :gap, joules = joules + :known,
    idle_watts = COALESCE(:idle_watts, idle_watts) WHERE job = :job AND board = :board""")


class Transaction:
    """Gathers rows until `finish` writes them. `boards` holds every board's row, and is changed in place."""

    def __init__(self, connection: Connection, boards: dict[str, Row]) -> None:
        self.connection, self._boards = connection, boards
        self._inserts: dict[Table, list[Row]] = defaultdict(list)
        self._upserts: dict[tuple[Table, tuple[object, ...]], Row] = defaultdict(dict)  # by key
        self._heard: set[str] = set()
        self._jobs_with_new_rounds: set[str] = set()
        self._stages: list[Row] = []

    def board(self, header: records.Header) -> Row:
        """The row of the board that sent a push, which is made if it is new."""
        if header.name not in self._boards:
            zeros = dict.fromkeys(("total_joules", "total_seconds", "rounds", "late_rounds", "lost_records"), 0)
            number = max((row["number"] for row in self._boards.values()), default=0) + 1
            self._boards[header.name] = dict.fromkeys(store.boards.c.keys()) | zeros | {"number": number, "knobs": "{}"}
        self._heard.add(header.name)
        board = self._boards[header.name]
        board.update(board=header.name, device=header.device, emulated=header.emulated, seen_at=time.time())
        return board

    def insert(self, table: Table, row: Row) -> None:
        """Add the row, unless there is one with its key."""
        self._inserts[table].append(row)

    def upsert(self, table: Table, row: Row) -> None:
        """Add the row, or replace those columns of the one with its key."""
        self._upserts[table, tuple(row[column.name] for column in table.primary_key)].update(row)

    def add_from_board(self, board: Row, record: records.BoardRecord) -> None:
        if isinstance(record, records.Sample):
            self._add_sample(board, record)
        elif isinstance(record, records.Training):
            self._add_training(board, record)
        elif isinstance(record, records.Stage):
            self._stages.append(_row(store.stages, record, board=board["board"]))
            self._join(board, record.job)
            member = {"job": record.job, "board": board["board"], "node": record.node, "client": record.client}
            self.upsert(store.members, member)
        else:
            points = msgspec.json.encode(record.points).decode()
            self.upsert(store.fronts, _row(store.fronts, record, board=board["board"], points=points))

    def add_from_server(self, record: records.ServerRecord) -> None:
        job = {"job": record.job, "seen_at": record.at}
        if isinstance(record, records.Job):
            job.update(name=record.name, settings=json.dumps(record.settings), began_at=record.at)
        elif isinstance(record, records.End):
            job.update(outcome=record.outcome)
        elif isinstance(record, records.Step):
            self.insert(store.steps, _row(store.steps, record))
        else:
            self.insert(store.rounds, _row(store.rounds, record))
            self._jobs_with_new_rounds.add(record.job)
        self.upsert(store.jobs, job)

    def finish(self) -> None:
        for name in self._heard:
            self.upsert(store.boards, self._boards[name])
        self._write()
        for row in self._stages:  # now that the samples before them are stored
            self.insert(store.stages, {**row, "joules": self._joules(row)})
        self._settle("board", self._heard)
        self._settle("job", self._jobs_with_new_rounds)
        self._write()

    def _add_sample(self, board: Row, sample: records.Sample) -> None:
        row = asdict(sample)
        row["at"] = board["sampled_at"] = max(sample.at, (board["sampled_at"] or 0.0) + LEAST_STEP_SECONDS)
        row["seconds"] = sample.seconds if sample.watts else 0.0
        row["total_joules"] = board["total_joules"] = board["total_joules"] + row["seconds"] * (sample.watts or 0.0)
        row["total_seconds"] = board["total_seconds"] = board["total_seconds"] + row["seconds"]
        row["number"], row["rails"] = board["number"], _ascii_json(sample.rails)
        row["knobs"] = msgspec.json.encode(sample.knobs).decode()
        board.update(watts=sample.watts, celsius=sample.celsius, knobs=row["knobs"])
        self.insert(store.samples, row)

    def _add_training(self, board: Row, training: records.Training) -> None:
        self.insert(store.trainings, _row(store.trainings, training, board=board["board"]))
        for stage, cost in (training.stages or {}).items():
            row = _row(store.training_stages, training, board=board["board"], stage=stage, **asdict(cost))
            self.insert(store.training_stages, row)
        board.update(task=training.task, phase=training.phase, idle_watts=training.idle_watts or board["idle_watts"])
        board["rounds"] += 1
        board["late_rounds"] += training.late
        if training.joules and training.top_joules:
            board["joules"] = (board["joules"] or 0.0) + training.joules
            board["top_joules"] = (board["top_joules"] or 0.0) + training.top_joules
        if training.job is not None:
            self._join(board, training.job)

    def _join(self, board: Row, job: str) -> None:
        self.insert(store.members, {"job": job, "board": board["board"], "settled": -1, "gaps": 0, "joules": 0.0})

    def _settle(self, column: str, names: set[str]) -> None:
        """Settle what can be of the boards or the jobs with these names; `column` says which."""
        query = text(_UNSETTLED.format(column)).bindparams(bindparam("names", expanding=True))
        updates = []
        for row in self.connection.execute(query, {"names": list(names)}).mappings().all() if names else ():
            board = self._boards[row["board"]]
            if (board["sampled_at"] or 0.0) >= row["ended_at"]:
                key, joules = {name: row[name] for name in ("job", "round", "board")}, self._joules(dict(row))
                self.insert(store.energies, {**key, "seconds": row["ended_at"] - row["began_at"], "joules": joules})
                updates.append(
                    {**key, "gap": int(joules is None), "known": joules or 0.0, "idle_watts": board["idle_watts"]}
                )
        if updates:
            self.connection.execute(_SETTLE, updates)

    def _joules(self, row: Row) -> float | None:
        number = self._boards[row["board"]]["number"]
        return store.joules_between(self.connection, number, row["began_at"], row["ended_at"])

    def _write(self) -> None:
        """Write the inserts and then the upserts, with one statement for all rows that have the same columns."""
        statements: dict[tuple[Table, tuple[str, ...] | None], list[Row]] = defaultdict(list)
        statements.update({(table, None): rows for table, rows in self._inserts.items()})
        for (table, _), row in self._upserts.items():
            statements[table, tuple(row)].append(row)
        self._inserts.clear()
        self._upserts.clear()
        for (table, replaced), rows in statements.items():
            self.connection.execute(_statement(self.connection.dialect.name, table, replaced), rows)


@functools.cache
def _statement(dialect: str, table: Table, replaced: tuple[str, ...] | None) -> Any:
    insert: Any = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    if replaced is None:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(
        index_elements=list(table.primary_key), set_={name: insert.excluded[name] for name in replaced}
    )


def _row(table: Table, record: Any, **more: object) -> Row:
    """Those of the record's fields, its span and `more` that the table has a column for."""
    span = {"began_at": record.at - getattr(record, "seconds", 0.0), "ended_at": record.at}
    return {name: value for name, value in {**asdict(record), **span, **more}.items() if name in table.c}

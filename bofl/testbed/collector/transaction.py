"""Turns one transaction's records into rows."""

import functools
import json
import time
from collections import defaultdict
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, Table, bindparam, text
from sqlalchemy.dialects import postgresql, sqlite

from bofl.testbed import metering, store
from bofl.testbed.collector import records
from bofl.testbed.collector.settling import Settlement
from bofl.testbed.store import Row
from bofl.testbed.sums import SUMS

LEAST_STEP_SECONDS = 0.001  # a board's samples stay in order, whatever is done to either clock
_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_LATEST = ("watts", "covers", "celsius", "knobs", "cpu_percent", "gpu_percent")  # of a sample, in its board's row
_HANDLERS = text("""
    SELECT board, job, round, began_at, ended_at FROM stages
    WHERE board IN :names AND ended_at >= :since AND joules IS NULL""").bindparams(bindparam("names", expanding=True))
_SET_HANDLER = text("""
    UPDATE stages SET joules = :joules, covers = :covers
    WHERE board = :board AND ended_at = :ended_at AND began_at = :began_at""")


class Transaction:
    """Gathers rows until `finish` writes them. `boards` holds every board's row, and is changed in place."""

    def __init__(self, connection: Connection, boards: dict[str, Row]) -> None:
        self.connection, self._boards = connection, boards
        self._inserts: dict[Table, list[Row]] = defaultdict(list)
        self._upserts: dict[tuple[Table, tuple[object, ...]], Row] = defaultdict(dict)  # by key
        self._heard: set[str] = set()
        self._jobs_with_new_rounds: set[str] = set()
        self._stale_sums: dict[str, set[tuple[object, ...]]] = defaultdict(set)  # by table: keys with new records
        self._changed_since: dict[str, float] = {}  # by board: the earliest moment whose stage a new record tells
        self._unpriced_since: dict[str, float] = {}  # by board: a handler that ends then or later may lack its energy
        self.settlement = Settlement(connection, boards)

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
        self._changed(table, row)

    def upsert(self, table: Table, row: Row) -> None:
        """Add the row, or replace those columns of the one with its key."""
        self._upserts[table, tuple(row[column.name] for column in table.primary_key)].update(row)
        self._changed(table, row)

    def add_from_board(self, board: Row, record: records.BoardRecord) -> None:
        if isinstance(record, records.Sample):
            self._add_sample(board, record)
        elif isinstance(record, records.Front):
            points = msgspec.json.encode(record.points).decode()
            self.upsert(store.fronts, _row(store.fronts, record, board=board["board"], points=points))
        else:
            self._add_work(board, record)

    def add_from_server(self, record: records.ServerRecord) -> None:
        job = {"job": record.job, "seen_at": record.at}
        if isinstance(record, records.Job):
            job.update(name=record.name, settings=json.dumps(record.settings), began_at=record.at)
        elif isinstance(record, records.End):
            job.update(outcome=record.outcome)
        elif isinstance(record, records.Step):
            self.insert(store.steps, _row(store.steps, record))
        elif isinstance(record, records.Totals):
            self.upsert(store.totals, _row(store.totals, record))
        elif isinstance(record, records.Message):
            self.upsert(store.messages, _row(store.messages, record))
        else:
            self.insert(store.rounds, _row(store.rounds, record))
            self._jobs_with_new_rounds.add(record.job)
        self.upsert(store.jobs, job)

    def finish(self) -> None:
        for name in self._heard:
            self.upsert(store.boards, self._boards[name])
        self._write()
        self._price_handlers()
        self.settlement.add_changed(self._changed_since)
        self.settlement.add_unsettled("board", self._heard)
        self.settlement.add_unsettled("job", self._jobs_with_new_rounds)
        for row in self.settlement.settle():
            self.upsert(store.energies, row)
        self._write()
        for name, keys in self._stale_sums.items():
            self.connection.execute(_summing(name), [dict(zip(SUMS[name].key, key, strict=True)) for key in keys])

    def _changed(self, table: Table, row: Row) -> None:
        for name in _sums_of(table.name):
            if None not in (key := tuple(row[column] for column in SUMS[name].key)):
                self._stale_sums[name].add(key)

    def _may_lack_energy(self, board: Row, since: float) -> None:
        self._unpriced_since[board["board"]] = min(since, self._unpriced_since.get(board["board"], since))

    def _price_handlers(self) -> None:
        """Give their energy to the handlers that the samples have passed.

        A handler's record often comes before them, since the agent holds a sample back when the power has jumped.
        """
        if not (since := self._unpriced_since):
            return
        found = self.connection.execute(_HANDLERS, {"names": list(since), "since": min(since.values())}).mappings()
        priced = []
        for row in list(map(dict, found)):
            board = self._boards[row["board"]]
            if since[row["board"]] <= row["ended_at"] <= (board["sampled_at"] or 0.0):
                span = board["number"], row["began_at"], row["ended_at"]
                row["joules"], row["covers"] = metering.energy_between(self.connection, *span)
                priced.append(row)
                self._changed(store.stages, row)
        if priced:
            self.connection.execute(_SET_HANDLER, priced)

    def _add_sample(self, board: Row, sample: records.Sample) -> None:
        row = asdict(sample)
        self._may_lack_energy(board, board["sampled_at"] or 0.0)
        row["at"] = board["sampled_at"] = max(sample.at, (board["sampled_at"] or 0.0) + LEAST_STEP_SECONDS)
        row["seconds"] = sample.seconds if sample.watts else 0.0
        row["joules"] = sample.joules if row["seconds"] else None
        joules = row["seconds"] * (sample.watts or 0.0) if row["joules"] is None else row["joules"]
        row["total_joules"] = board["total_joules"] = board["total_joules"] + joules
        row["total_seconds"] = board["total_seconds"] = board["total_seconds"] + row["seconds"]
        row["number"], row["rails"] = board["number"], _ascii_json(sample.rails)
        row["knobs"] = msgspec.json.encode(sample.knobs).decode()
        board.update({name: row[name] for name in _LATEST})
        self.insert(store.samples, row)

    def _add_work(self, board: Row, record: records.Span | records.Stage | records.Training) -> None:
        name, began_at, member = board["board"], record.at - record.seconds, dict[str, object]()
        self._changed_since[name] = min(began_at, self._changed_since.get(name, began_at))
        if isinstance(record, records.Span):
            self.insert(store.spans, _row(store.spans, record, board=name))
            member = {"has_spans": True}
        elif isinstance(record, records.Stage):
            self.insert(store.stages, _row(store.stages, record, board=name, covers=board["covers"]))
            self._may_lack_energy(board, record.at)
            member = {"node": record.node, "client": record.client}
        elif record.stage == "evaluate":
            self.insert(store.evaluations, _row(store.evaluations, record, board=name))
        else:
            self._add_training(board, record)
        if record.job is not None:
            key = {"job": record.job, "board": name}
            self.insert(store.members, {**key, "settled": -1, "gaps": 0, "joules": 0.0, "staged": True, "covers": None})
            self.upsert(store.members, {**key, **member})

    def _add_training(self, board: Row, training: records.Training) -> None:
        self.insert(store.trainings, _row(store.trainings, training, board=board["board"]))
        for stage, cost in (training.stages or {}).items():
            row = _row(store.training_stages, training, board=board["board"], stage=stage, **asdict(cost))
            self.insert(store.training_stages, row)
        board.update(task=training.task, phase=training.phase, idle_watts=training.idle_watts or board["idle_watts"])
        board["rounds"] += 1
        board["late_rounds"] += training.late
        for spent, baseline in (("joules", "top_joules"), ("joules_beside_governors", "governors_joules")):
            if training.joules and (estimate := getattr(training, baseline)):
                board[spent] = (board[spent] or 0.0) + training.joules
                board[baseline] = (board[baseline] or 0.0) + estimate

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
def _sums_of(table: str) -> list[str]:
    return [name for name, sums in SUMS.items() if sums.source == table]


@functools.cache
def _summing(name: str) -> Any:
    """The statement that works out one row of a table of `SUMS` anew."""
    sums = SUMS[name]
    replaced = ", ".join(f"{column} = excluded.{column}" for column in sums.columns)
    query = sums.query(of_one_key=True)
    return text(f"INSERT INTO {name} {query} ON CONFLICT ({', '.join(sums.key)}) DO UPDATE SET {replaced}")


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
    span = {"began_at": record.at - (getattr(record, "seconds", None) or 0.0), "ended_at": record.at}
    return {name: value for name, value in {**asdict(record), **span, **more}.items() if name in table.c}

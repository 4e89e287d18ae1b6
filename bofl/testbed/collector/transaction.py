"""Turns one transaction's records into rows."""

import functools
import json
import operator
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Connection, Table, text

from bofl.figures import sum_if_all_known
from bofl.telemetry.sender import LONGEST_SAMPLE_SECONDS
from bofl.testbed import metering, store
from bofl.testbed.collector import records
from bofl.testbed.collector.jobs import JobHistory
from bofl.testbed.collector.settling import Settlement
from bofl.testbed.collector.writing import write
from bofl.testbed.store import Row
from bofl.testbed.sums import SUMS
from bofl.testbed.timeline import Span, timeline

LEAST_STEP_SECONDS = 0.001  # a board's samples stay in order, whatever is done to either clock
_ascii_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_LATEST = ("watts", "covers", "celsius", "knobs", "cpu_percent", "gpu_percent")  # of a sample, in its board's row
_OF_MEMBER = ("device", "emulated", "power_mode", "software")  # of a board, which a job keeps as they were then
# Each handler that lacks its energy, once for each evaluation of its round that overlaps it and ended first.
_HANDLERS = """
    SELECT s.board, s.job, s.round, s.node, s.began_at, s.ended_at, o.began_at AS since, o.ended_at AS until
    FROM stages s LEFT JOIN stages o ON s.stage = 'evaluate' AND o.stage || '' = s.stage AND o.board = s.board
        AND o.job || '' = s.job AND o.round = s.round AND o.ended_at > s.began_at AND o.ended_at <= s.ended_at
        AND (o.ended_at < s.ended_at OR o.node < s.node)
    WHERE s.board IN :names AND s.ended_at >= :since AND s.joules IS NULL"""
_SET_HANDLER = text("""
    UPDATE stages SET joules = :joules, covers = :covers, shared_joules = :shared_joules
    WHERE board = :board AND ended_at = :ended_at AND began_at = :began_at AND node = :node""")


class Transaction:
    """Gathers rows until `finish` writes them. `boards` holds every board's row, and is changed in place."""

    def __init__(self, connection: Connection, boards: dict[str, Row]) -> None:
        self.connection, self._boards = connection, boards
        self._inserts: dict[Table, list[Row]] = defaultdict(list)
        self._upserts: dict[tuple[Table, object], Row] = defaultdict(dict)  # by key
        self._heard: set[str] = set()
        self._jobs: dict[str, JobHistory] = {}
        self._new_rounds: dict[str, list[int]] = defaultdict(list)  # by job
        self._stale_sums: dict[str, set[tuple[object, ...]]] = defaultdict(set)  # by table: keys with new records
        self._changed_since: dict[str, float] = {}  # by board: the earliest moment whose stage a new record tells
        self._unpriced_since: dict[str, float] = {}  # by board: a handler that ends then or later may lack its energy
        self.settlement = Settlement(connection, boards)

    def board(self, header: records.Header) -> Row:
        """The row of the board that sent a push, which is made if it is new."""
        if header.name not in self._boards:
            zeros = dict.fromkeys(("total_joules", "total_seconds", "rounds", "late_rounds", "lost_records"), 0)
            number = len(self._boards) + 1  # no board is ever taken out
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
        self._upserts[table, _key(table)(row)].update(row)
        self._changed(table, row)

    def add_from_board(self, board: Row, record: records.BoardRecord) -> None:
        if isinstance(record, records.Sample):
            self._add_sample(board, record)
        elif isinstance(record, records.Front):
            points = msgspec.json.encode(record.points).decode()
            self.upsert(store.fronts, _row(store.fronts, record, board=board["board"], points=points))
        elif isinstance(record, records.About):
            board.update(power_mode=record.power_mode, software=record.software)
        elif isinstance(record, records.Stop):
            board["stopped_at"] = record.at
        else:
            self._add_work(board, record)

    def add_from_server(self, record: records.ServerRecord) -> None:
        if (job := record.job) not in self._jobs:
            self._jobs[job] = JobHistory(self.connection, job)
        self._jobs[job].add(record)
        if isinstance(record, records.InRound):
            self._add_to_round(self._jobs[job], record)
        elif isinstance(record, records.Totals):
            if self._jobs[job].is_latest(record):
                self.upsert(store.totals, _row(store.totals, record))
        elif isinstance(record, records.Event):
            self.insert(store.events, _row(store.events, record))
        elif isinstance(record, records.Host):
            facts = {"node": record.node, "client": record.client, "board": record.board, **record.facts}
            self.upsert(store.provenance, {"job": job, "part": f"host {record.node}", "facts": _ascii_json(facts)})
        elif isinstance(record, records.Job | records.Launch):
            part = "server" if isinstance(record, records.Job) else "launch"
            self.upsert(store.provenance, {"job": job, "part": part, "facts": _ascii_json(record.provenance)})

    def finish(self, unsettled: set[str]) -> set[str]:
        """Write all, and go on with jobs that were left `unsettled`. Returns those that are left so now."""
        for name in self._heard:
            self.upsert(store.boards, self._boards[name])
        for history in self._jobs.values():
            self.upsert(store.jobs, history.row)
            for server in history.servers:
                self.upsert(store.servers, server)
        self._write()
        for job, history in self._jobs.items():
            if history.restarted and (changed := self._new_rounds[job] + history.stretch_rounds()):
                self.settlement.unsettle(job, min(changed))
                self._new_rounds[job] = changed
        self._price_handlers()
        self.settlement.add_changed(self._changed_since)
        jobs = unsettled | {job for job, rounds in self._new_rounds.items() if rounds}
        unsettled = self.settlement.add_unsettled(self._heard, jobs)
        for row in self.settlement.settle():
            self.upsert(store.energies, row)
        self._write()
        for name, keys in self._stale_sums.items():
            if rows := [dict(zip(SUMS[name].key, key, strict=True)) for key in keys]:
                self.connection.execute(_summing(name), rows)
        return unsettled

    def _changed(self, table: Table, row: Row) -> None:
        for name in _sums_of(table.name):
            if None not in (key := tuple(row[column] for column in SUMS[name].key)):
                self._stale_sums[name].add(key)

    def _add_to_round(self, history: JobHistory, record: records.InRound) -> None:
        if history.is_undone(record):
            if isinstance(record, records.Message):
                self.insert(store.undone_messages, _row(store.undone_messages, record))
        elif isinstance(record, records.Step):
            if history.goes_on_at(record):
                self._write()
                self._stale_sums["traffic"] |= history.undo(record)
                self._new_rounds[record.job].append(record.round)
            self.insert(
                store.steps, _row(store.steps, record, metrics=_ascii_json(record.metrics) if record.metrics else None)
            )
        elif isinstance(record, records.Reply):
            self.upsert(store.replies, _row(store.replies, record, metrics=_ascii_json(record.metrics)))
        elif isinstance(record, records.Message):
            self.upsert(store.messages, _row(store.messages, record))
        else:
            self.insert(store.rounds, _row(store.rounds, record))
            self._new_rounds[record.job].append(record.round)

    def _may_lack_energy(self, board: Row, since: float) -> None:
        self._unpriced_since[board["board"]] = min(since, self._unpriced_since.get(board["board"], since))

    def _price_handlers(self) -> None:
        """Give their energy to the handlers that the samples have passed.

        A handler's record often comes before them, since the agent holds a sample back when the power has jumped.
        """
        if not (since := self._unpriced_since):
            return
        found = store.rows(self.connection, _HANDLERS, names=list(since), since=min(since.values()))
        overlaps, priced = defaultdict[tuple[Any, ...], list[Span]](list), []
        for *handler, began_at, ended_at in map(dict.values, found):
            overlaps[tuple(handler)] += [] if began_at is None else [Span(began_at, ended_at, "evaluation")]
        for handler_, others in overlaps.items():
            row = dict(zip(("board", "job", "round", "node", "began_at", "ended_at"), handler_, strict=True))
            board, span = self._boards[row["board"]], (row["began_at"], row["ended_at"])
            if since[row["board"]] <= row["ended_at"] <= (board["sampled_at"] or 0.0):
                energy = functools.partial(metering.energy_between, self.connection, board["number"])
                row["joules"], row["covers"] = energy(*span)
                shared = [part for part in timeline(others, *span) if part.stage == "evaluation"]
                row["shared_joules"] = sum_if_all_known(energy(part.began_at, part.ended_at)[0] for part in shared)
                priced.append(row)
                self._changed(store.stages, row)
        if priced:
            self.connection.execute(_SET_HANDLER, priced)

    def _add_sample(self, board: Row, sample: records.Sample) -> None:
        row = asdict(sample)
        self._may_lack_energy(board, before := board["sampled_at"] or 0.0)
        row["at"] = board["sampled_at"] = max(sample.at, before + LEAST_STEP_SECONDS)
        board["sample_seconds"], board["stopped_at"] = min(row["at"] - before, LONGEST_SAMPLE_SECONDS), None
        row["seconds"] = sample.seconds if sample.watts else 0.0
        row["joules"] = sample.joules if row["seconds"] else None
        joules = row["seconds"] * (sample.watts or 0.0) if row["joules"] is None else row["joules"]
        row["total_joules"] = board["total_joules"] = board["total_joules"] + joules
        row["total_seconds"] = board["total_seconds"] = board["total_seconds"] + row["seconds"]
        rails = msgspec.json.encode(sample.rails).decode()
        row["number"], row["rails"] = board["number"], rails if rails.isascii() else _ascii_json(sample.rails)
        row["knobs"] = msgspec.json.encode(sample.knobs).decode()
        board.update({name: row[name] for name in _LATEST})
        self._inserts[store.samples].append(row)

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
            board["idle_watts"] = record.idle_watts or board["idle_watts"]
        else:
            self._add_training(board, record)
        if record.job is not None:
            key = {"job": record.job, "board": name}
            new = {"settled": -1, "gaps": 0, "joules": 0.0, "staged": True, "covers": None, "joined_at": began_at}
            if (store.members, (record.job, name)) not in self._upserts:
                self.insert(store.members, {**key, **new})
            self.upsert(store.members, {**key, **member, **{column: board[column] for column in _OF_MEMBER}})

    def _add_training(self, board: Row, training: records.Training) -> None:
        self.insert(
            store.trainings, _row(store.trainings, training, board=board["board"], power_mode=board["power_mode"])
        )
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
            write(self.connection, table, rows, replace=replaced is not None)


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
def _columns(table: Table) -> frozenset[str]:
    return frozenset(table.c.keys())


@functools.cache
def _key(table: Table) -> Callable[[Row], object]:
    return operator.itemgetter(*table.primary_key.columns.keys())


def _row(table: Table, record: Any, **more: object) -> Row:
    """Those of the record's fields, its span and `more` that the table has a column for."""
    span = {"began_at": record.at - (getattr(record, "seconds", None) or 0.0), "ended_at": record.at}
    columns = _columns(table)
    return {name: value for name, value in {**asdict(record), **span, **more}.items() if name in columns}

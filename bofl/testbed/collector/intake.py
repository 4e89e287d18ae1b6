"""Stores pushes. A stream's count of records advances in the transaction that stores them, so each is stored once."""

import functools
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Engine, literal, select, text
from sqlalchemy.exc import DataError

from bofl.telemetry.sender import QUIET_SECONDS
from bofl.testbed import store
from bofl.testbed.collector import records
from bofl.testbed.collector.transaction import Transaction
from bofl.testbed.errors import TestbedError

LATEST_SECONDS = 60.0  # ahead of the collector's clock; a record from later than that counts as lost
STAGED_AT_ONCE = 4  # members of earlier jobs; each takes tens of milliseconds, for which pushes wait
_HOLD_ANY_TEXT = ("UTF8", "SQL_ASCII")  # of PostgreSQL's encodings; the second stores bytes as they come
_UNSTAGED = text(
    "SELECT m.job, m.board FROM members m LEFT JOIN jobs j ON j.job = m.job WHERE m.staged IS NULL ORDER BY j.seen_at"
)
_UNSETTLED = text("""
    SELECT DISTINCT m.job FROM members m JOIN boards b ON b.board = m.board
    JOIN rounds r ON r.job = m.job AND r.round > m.settled WHERE b.sampled_at >= r.ended_at""")


class Push(NamedTuple):
    """One message from a sender: who it is, and its records as lines of JSON."""

    header: records.Header
    lines: bytes


class Intake:
    """The database's one writer. Making one takes the database from any other."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._writer = engine, uuid.uuid4().hex
        with engine.begin() as connection:
            connection.execute(store.about.update().values(writer=self._writer))
            self._holds_any_text = (
                engine.name == "sqlite" or connection.exec_driver_sql("SHOW server_encoding").scalar() in _HOLD_ANY_TEXT
            )
            # The jobs and boards whose rounds an earlier release settled without stages, the latest last.
            self._unstaged = list(connection.execute(_UNSTAGED))
            self._unsettled = set(connection.scalars(_UNSETTLED))  # jobs with more boards than a transaction settles
        self._boards: dict[str, store.Row] = {}  # a cache of the table `boards`
        self._next: dict[tuple[str, str], int] = {}  # and one of `streams`
        self._caught_up: set[str] = set()  # streams that have reached their board's latest sample

    @property
    def behind(self) -> bool:
        """Whether `store` has work to do even with no pushes."""
        return bool(self._unstaged or self._unsettled)

    def store(self, pushes: Sequence[Push]) -> None:
        """Store all of the pushes or, with an error, none. It also gives a few boards of earlier jobs their stages."""
        try:
            with self._engine.begin() as connection:
                still_ours = store.about.update().where(store.about.c.writer == self._writer)
                if not connection.execute(still_ours.values(writer=self._writer)).rowcount:
                    raise TestbedError("another collector has started on this database")
                if not self._boards:
                    self._boards = {row.board: row._asdict() for row in connection.execute(store.boards.select())}
                transaction = Transaction(connection, self._boards)
                for push in pushes:
                    self._take(transaction, *push)
                for job, board in self._unstaged[-STAGED_AT_ONCE:]:
                    transaction.settlement.add_unstaged(job, board)
                unsettled = transaction.finish(self._unsettled)
            self._unsettled = unsettled
            del self._unstaged[-STAGED_AT_ONCE:]
        except BaseException:
            self._boards, self._next = {}, {}
            raise

    def _take(self, transaction: Transaction, header: records.Header, data: bytes) -> None:
        """Add the records that are new, and count those that are missing or invalid as lost."""
        self._escape(header)
        now, board = time.time(), transaction.board(header) if header.device else None
        if header.stream is None:
            return
        key = {"sender": header.name, "stream": header.stream}
        if (expected := self._next.get((header.name, header.stream))) is None:
            expected = transaction.connection.scalar(select(store.streams.c.next).filter_by(**key)) or 0
        lines, lost = data.split(b"\n")[:-1], max(0, header.first - expected)
        read = records.read_board_record if board else records.read_server_record
        # A new stream that lies in a board's past is another board's, which had its name.
        earliest = (board["sampled_at"] or 0.0) - QUIET_SECONDS if board and header.stream not in self._caught_up else 0
        for line in lines[max(0, expected - header.first) :]:
            try:
                record: Any = read(line)
            except records.INVALID:
                lost += 1
                continue
            self._escape(record)
            record.at += header.offset_seconds
            if not (earliest if isinstance(record, records.Sample) else 0.0) < record.at < now + LATEST_SECONDS:
                lost += 1
            elif board:
                transaction.add_from_board(board, record)
                if isinstance(record, records.Sample):
                    self._caught_up.add(header.stream)
            else:
                transaction.add_from_server(record)
        self._next[header.name, header.stream] = following = max(expected, header.first + len(lines))
        transaction.upsert(store.streams, {**key, "next": following})
        if board:
            board["lost_records"] = min(2**62, board["lost_records"] + lost)

    def _escape(self, record: Struct) -> None:
        """Escape, in place, what the database's encoding lacks. One refused name would hold up every later record."""
        for name in () if self._holds_any_text else record.__struct_fields__:  # nested text is stored as ASCII anyway
            if isinstance(words := getattr(record, name), str) and not words.isascii():
                setattr(record, name, "".join(_storable(self._engine, character) for character in words))


@functools.cache
def _storable(engine: Engine, character: str) -> str:
    """The character if the database accepts it, or else its escape as Python writes it, such as \\u677f."""
    try:
        with engine.connect() as connection:
            connection.execute(select(literal(character)))
    except DataError:
        return character.encode("ascii", "backslashreplace").decode()
    return character

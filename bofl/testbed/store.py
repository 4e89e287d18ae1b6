"""The collector's database, in SQLite or PostgreSQL. Times are seconds since 1970 on the collector's clock.

This is a stored format: a change needs a new VERSION, and a migration in `open_database`.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Engine, Index, Table, Text

from bofl.testbed.errors import TestbedError

VERSION = 1
Row = dict[str, Any]
_schema = sql.MetaData()


def _table(name: str, key: dict[str, Any], /, **kinds: Any) -> Table:
    """Rows lie in the order of their key, which is the order that pages read them in."""
    columns = [Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()]
    others = [Column(column, kind) for column, kind in kinds.items()]
    return Table(name, _schema, *columns, *others, sqlite_with_rowid=not key)


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


CLOCKS = _all(BigInteger, "cpu_hz gpu_hz emc_hz")
_SPAN = _all(Double, "began_at ended_at")
_IN_ROUND = {"job": Text, "round": BigInteger}

about = _table("bofl", {}, version=BigInteger, writer=Text)
streams = _table("streams", {"sender": Text, "stream": Text}, next=BigInteger)
# A board's latest figures and its sums. `total_*` are as in its last sample.
boards = _table(
    "boards",
    {"board": Text},
    number=BigInteger,
    emulated=Boolean,
    **_all(Text, "device task phase"),
    **_all(Double, "seen_at sampled_at watts celsius total_joules total_seconds idle_watts joules top_joules"),
    **CLOCKS,
    **_all(BigInteger, "rounds late_rounds lost_records"),
)
# A sample's power stands for the `seconds` before it. The totals run over all of a board's samples, so that the
# energy of any stretch of time takes two lookups.
samples = _table(
    "samples",
    {"number": BigInteger, "at": Double},
    **_all(Double, "seconds watts total_joules total_seconds cpu_percent gpu_percent celsius"),
    **CLOCKS,
    **_all(BigInteger, "memory_bytes client_bytes sent_bytes received_bytes"),
    rails=Text,
)
trainings = _table(
    "trainings",
    {},
    board=Text,
    **_IN_ROUND,
    **_SPAN,
    **_all(Text, "task policy phase reason"),
    **_all(Boolean, "paced late"),
    batches=BigInteger,
    **_all(Double, "deadline joules top_joules"),
)
stages = _table(
    "stages", {}, board=Text, **_IN_ROUND, stage=Text, **_SPAN, **_all(Double, "joules examples loss accuracy")
)
fronts = _table("fronts", _all(Text, "board task policy"), at=Double, points=Text)
jobs = _table("jobs", {"job": Text}, **_all(Text, "name settings outcome"), **_all(Double, "began_at seen_at"))
steps = _table("steps", {**_IN_ROUND, "name": Text}, **_SPAN, accuracy=Double)
rounds = _table("rounds", _IN_ROUND, **_SPAN, **_all(BigInteger, "chosen lost"), **_all(Double, "deadline accuracy"))
# A board of a job. Its energy is in `energies` up to the round `settled`, and summed here.
members = _table(
    "members",
    {"job": Text, "board": Text},
    node=Text,
    **_all(BigInteger, "client settled gaps"),
    **_all(Double, "joules idle_watts"),
)
energies = _table("energies", {**_IN_ROUND, "board": Text}, seconds=Double, joules=Double)
Index("members_of_board", members.c.board)
for _log in (trainings, stages):
    Index(f"{_log.name}_of_board", _log.c.board, _log.c.ended_at)
# These two hold all that a job's page reads, so that it never touches the rows.
Index("stages_of_job", *stages.c["job", "stage", "round", "joules"])
Index(
    "trainings_of_job",
    *trainings.c[("job", "round", "board", "phase", "late", "batches", *_SPAN, "joules", "top_joules")],
)


def default_database() -> str:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return os.environ.get("BOFL_DATABASE") or str(data / "bofl/collector.db")


def open_database(location: str, *, create: bool) -> Engine:
    """`location` is a file's path, or a URL such as postgresql://user@host/name."""
    with database_errors(location):
        engine = _postgresql(location) if "://" in location else _sqlite(Path(location), create)
        with engine.begin() as connection:
            tables = set(sql.inspect(connection).get_table_names())
            version = connection.scalar(sql.select(about.c.version)) if about.name in tables else None
            if version is None and create and (about.name in tables or not tables):
                about.create(connection, checkfirst=True)  # first, so that a start that is cut short can be finished
                _schema.create_all(connection)
                connection.execute(about.insert().values(version=VERSION))
            elif version != VERSION:
                whose = "is not a collector's database" if version is None else "is from a later release of BoFL"
                raise TestbedError(f"{shown(location)} {whose}, and is left as it is")
        if create and engine.name == "sqlite":
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # so that pages never hold up the writer
    return engine


@contextlib.contextmanager
def reading(location: str) -> Iterator[Connection]:
    engine = open_database(location, create=False)
    try:
        with database_errors(location), engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


@contextlib.contextmanager
def database_errors(location: str) -> Iterator[None]:
    try:
        yield
    except sql.exc.SQLAlchemyError as error:
        raise TestbedError(f"cannot use {shown(location)}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def shown(location: str) -> str:
    """Without its password."""
    scheme, separator, rest = location.partition("://")
    # Either the credentials or the query may hold one, and an unescaped "?" or "@" hides where each ends.
    ambiguous = re.search(r"\?.*@", rest)
    return scheme + separator + ("..." if ambiguous else rest.rpartition("@")[2].partition("?")[0])


def rows(connection: Connection, query: str, **values: object) -> list[Row]:
    result = connection.execute(sql.text(query), values)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result]


def _sqlite(path: Path, create: bool) -> Engine:
    if not path.exists():
        if not create:
            raise TestbedError(f"there is no database {path}: pass the --database that the collector was given")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    return sql.create_engine(sql.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})


def _postgresql(location: str) -> Engine:
    if location.partition("://")[0] not in ("postgresql", "postgres", "postgresql+psycopg"):
        raise TestbedError(f"{shown(location)} is neither a file's path nor a postgresql:// URL")
    try:
        if "@" in ((url := sql.make_url(location)).host or ""):
            raise TestbedError(f"the password of {shown(location)} has an @, which a URL writes as %40")
        # The server converts. Left at a database's own SQL_ASCII, psycopg would return bytes for text.
        return sql.create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, client_encoding="utf8")
    except ImportError:
        raise TestbedError("PostgreSQL needs psycopg: pip install 'psycopg[binary]'") from None
    except ValueError:
        raise TestbedError(f"{shown(location)} is not a URL such as postgresql://user@host:5432/name") from None

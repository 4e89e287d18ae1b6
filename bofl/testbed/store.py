"""The collector's database, in SQLite or PostgreSQL. Times are seconds since 1970 on the collector's clock.

This is a stored format: a change needs a new VERSION, and a step in `_migrate`. Only a collector migrates. Every other
command reads an earlier version as it is.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Engine, Index, Table, Text

from bofl.testbed import version_1
from bofl.testbed.errors import TestbedError

VERSION = 2
LEAST_COVERED = 0.95  # of a stretch of time, by samples; below that its energy is unknown
Row = dict[str, Any]
_schema = sql.MetaData()


def _table(name: str, key: dict[str, Any], /, **kinds: Any) -> Table:
    """A table whose rows lie in the order of their key, which is the order that pages read them in."""
    columns = [Column(column, kind, primary_key=True, autoincrement=False) for column, kind in key.items()]
    others = [Column(column, kind) for column, kind in kinds.items()]
    return Table(name, _schema, *columns, *others, sqlite_with_rowid=not key)


def _all(kind: Any, names: str) -> dict[str, Any]:
    return dict.fromkeys(names.split(), kind)


_SPAN = _all(Double, "began_at ended_at")
_IN_ROUND = {"job": Text, "round": BigInteger}
_ON_BOARD = {"board": Text, **_IN_ROUND}

about = _table("bofl", {}, version=BigInteger, writer=Text)  # one row; `writer` is the collector that started last
streams = _table("streams", {"sender": Text, "stream": Text}, next=BigInteger)  # the record that is expected next
# A board's latest figures and its sums. `total_*` and `knobs` are as in its last sample.
boards = _table(
    "boards",
    {"board": Text},
    number=BigInteger,
    emulated=Boolean,
    **_all(Text, "device task phase knobs"),
    **_all(Double, "seen_at sampled_at watts celsius total_joules total_seconds idle_watts joules top_joules"),
    **_all(BigInteger, "rounds late_rounds lost_records"),
)
# A sample of the board with that `number`. Its power stands for the `seconds` before it. The totals run over all of the
# board's samples, so that the energy of any stretch of time takes two lookups. `rails` and `knobs` are JSON objects.
samples = _table(
    "samples",
    {"number": BigInteger, "at": Double},
    **_all(Double, "seconds watts total_joules total_seconds cpu_percent gpu_percent celsius"),
    **_all(BigInteger, "memory_bytes client_bytes sent_bytes received_bytes"),
    **_all(Text, "rails knobs"),
)
# A round as the board's agent saw it, and its time and energy by stage. Both have the round's `ended_at`.
trainings = _table(
    "trainings",
    {},
    **_ON_BOARD,
    **_SPAN,
    **_all(Text, "task policy phase reason"),
    **_all(Boolean, "paced late"),
    batches=BigInteger,
    **_all(Double, "deadline joules top_joules"),
)
training_stages = _table("training_stages", {}, **_ON_BOARD, ended_at=Double, stage=Text, seconds=Double, joules=Double)
# One call of a Flower handler on a board: `stage` is train or evaluate.
stages = _table("stages", {}, **_ON_BOARD, stage=Text, **_SPAN, **_all(Double, "joules examples loss accuracy"))
fronts = _table("fronts", _all(Text, "board task policy"), at=Double, points=Text)
jobs = _table("jobs", {"job": Text}, **_all(Text, "name settings outcome"), **_all(Double, "began_at seen_at"))
steps = _table("steps", {**_IN_ROUND, "name": Text}, **_SPAN, accuracy=Double)
rounds = _table("rounds", _IN_ROUND, **_SPAN, **_all(BigInteger, "chosen lost"), **_all(Double, "deadline accuracy"))
# A board of a job. Its energy is in `energies` up to the round `settled`, and summed here. `gaps` counts unknown ones.
members = _table(
    "members",
    {"job": Text, "board": Text},
    node=Text,
    **_all(BigInteger, "client settled gaps"),
    **_all(Double, "joules idle_watts"),
)
energies = _table("energies", {**_IN_ROUND, "board": Text}, seconds=Double, joules=Double)
Index("members_of_board", members.c.board)
Index("training_stages_of_job", training_stages.c.job)
for _log in (trainings, stages):
    Index(f"{_log.name}_of_board", _log.c.board, _log.c.ended_at)
# These two hold all that a job's page reads, so that it never touches the rows.
Index("stages_of_job", *stages.c["job", "stage", "round", "joules"])
Index(
    "trainings_of_job",
    *trainings.c[("job", "round", "board", "phase", "late", "batches", *_SPAN, "joules", "top_joules")],
)
_NEXT = sql.text("SELECT * FROM samples WHERE number = :number AND at >= :at ORDER BY at LIMIT 1")
_LAST = sql.text("SELECT * FROM samples WHERE number = :number ORDER BY at DESC LIMIT 1")


def default_database() -> str:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return os.environ.get("BOFL_DATABASE") or str(data / "bofl/collector.db")


def open_database(location: str, *, create: bool) -> Engine:
    """Open a file's path, or a URL such as postgresql://user@host/name. With `create`, make or migrate it too."""
    with database_errors(location):
        engine = _postgresql(location) if "://" in location else _sqlite(Path(location), create)
        with engine.begin() as connection:
            tables = set(sql.inspect(connection).get_table_names())
            version = connection.scalar(sql.select(about.c.version)) if about.name in tables else None
            empty = version is None and (about.name in tables or not tables)
            if create and (empty or version in range(1, VERSION)):
                _migrate(connection)
            elif version not in range(1, VERSION + 1):
                whose = "is not a collector's database" if version is None else "is from a later release of BoFL"
                raise TestbedError(f"{without_password(location)} {whose}, and is left as it is")
        if create and engine.name == "sqlite":
            with engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # so that pages never hold up the writer
    return engine


def _migrate(connection: Connection) -> None:
    """Add the tables and columns that are missing, in one transaction. No stored row is rewritten."""
    about.create(connection, checkfirst=True)
    # A row is written first, since only that makes Python's sqlite3 begin a transaction. It also ends another writer.
    if not connection.execute(about.update().values(version=VERSION, writer=None)).rowcount:
        connection.execute(about.insert().values(version=VERSION))
    _schema.create_all(connection)
    for table in (boards, samples):
        if all(column["name"] != "knobs" for column in sql.inspect(connection).get_columns(table.name)):
            connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN knobs TEXT")


def knobs_of(row: Row) -> dict[str, float | None]:
    """Each knob's level in a whole row of `samples` or `boards`, such as {"gpu_hz": 306000000}."""
    return json.loads(row["knobs"]) if row.get("knobs") else version_1.knobs(row)


@contextlib.contextmanager
def reading(location: str) -> Iterator[Connection]:
    """A connection for a command that changes nothing."""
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
        raise TestbedError(f"cannot use {without_password(location)}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    return str(getattr(error, "orig", None) or error).partition("\n")[0]


def without_password(location: str) -> str:
    scheme, separator, rest = location.partition("://")
    # Either the credentials or the query may hold one, and an unescaped "?" or "@" hides where each ends.
    ambiguous = re.search(r"\?.*@", rest)
    return scheme + separator + ("..." if ambiguous else rest.rpartition("@")[2].partition("?")[0])


def rows(connection: Connection, query: str, **values: object) -> list[Row]:
    result = connection.execute(sql.text(query), values)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result]


def sample_after(connection: Connection, number: int, at: float) -> Any:
    """The first sample at that time or later of the board with that number, else its last, else None."""
    values = {"number": number, "at": at}
    return connection.execute(_NEXT, values).first() or connection.execute(_LAST, values).first()


def _totals_at(sample: Any, at: float) -> tuple[float, float]:
    """Running joules and seconds at a time. A last sample's power is taken to hold until the next is overdue."""
    seconds = max(-sample.seconds, min(at - sample.at, 2 * sample.seconds))
    return sample.total_joules + seconds * (sample.watts or 0.0), sample.total_seconds + seconds


def mean_watts(before: tuple[float, float], after: tuple[float, float], seconds: float) -> float | None:
    """The mean power between two running totals that are `seconds` apart, if samples cover enough of that."""
    covered = after[1] - before[1]
    return (after[0] - before[0]) / covered if covered > 0 and covered >= LEAST_COVERED * seconds else None


def joules_between(connection: Connection, number: int, began_at: float, ended_at: float) -> float | None:
    """The energy of the board with that number over a stretch of time, from the running totals in its samples."""
    first, last = (sample_after(connection, number, at) for at in (began_at, ended_at))
    watts = first and mean_watts(_totals_at(first, began_at), _totals_at(last, ended_at), ended_at - began_at)
    return watts * (ended_at - began_at) if watts else None


def _sqlite(path: Path, create: bool) -> Engine:
    if not path.exists():
        if not create:
            raise TestbedError(f"there is no database {path}: pass the --database that the collector was given")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    return sql.create_engine(sql.URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})


def _postgresql(location: str) -> Engine:
    shown = without_password(location)
    if location.partition("://")[0] not in ("postgresql", "postgres", "postgresql+psycopg"):
        raise TestbedError(f"{shown} is neither a file's path nor a postgresql:// URL")
    try:
        if "@" in ((url := sql.make_url(location)).host or ""):
            raise TestbedError(f"the password of {shown} has an @, which a URL writes as %40")
        # The server converts. Left at a database's own SQL_ASCII, psycopg would return bytes for text.
        return sql.create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, client_encoding="utf8")
    except ImportError:
        raise TestbedError("PostgreSQL needs psycopg: pip install 'psycopg[binary]'") from None
    except ValueError:
        raise TestbedError(f"{shown} is not a URL such as postgresql://user@host:5432/name") from None

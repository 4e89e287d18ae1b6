"""The collector's database, in SQLite or PostgreSQL. Times are seconds since 1970 on the collector's clock.

This is a stored format: a change needs a new VERSION. So far each version has only added tables and columns. Only a
collector migrates. Every other command reads an earlier version as it is, and finds what that lacks empty.

A column `covers` says what a row's energy covers. With neither that nor an energy, the row is of a board with no meter.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Connection, Double, Engine, Index, Table, Text

from bofl.testbed import timeline, version_1
from bofl.testbed.errors import TestbedError
from bofl.testbed.sums import SUMS

VERSION = 4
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
_BY_STAGE = dict.fromkeys([*timeline.JOULES, *timeline.SECONDS], Double)
_BYTES = _all(BigInteger, "download_bytes upload_bytes")
_TO_NODE = {**_IN_ROUND, "stage": Text, "node": Text}
_MESSAGE = {"outcome": Text, "seconds": Double, **_BYTES, "at": Double, "late": Boolean, **_all(Text, "reason codec")}
_TRAINING = {
    **_ON_BOARD,
    **_SPAN,
    **_all(Text, "task policy phase reason"),
    **_all(Boolean, "paced late"),
    "batches": BigInteger,
    **_all(Double, "deadline joules top_joules governors_joules top_seconds governors_seconds"),
    "covers": Text,
}

about = _table("bofl", {}, version=BigInteger, writer=Text)  # one row; `writer` is the collector that started last
streams = _table("streams", {"sender": Text, "stream": Text}, next=BigInteger)  # the record that is expected next
# A board's latest figures and its sums. `total_*` and `knobs` are as in its last sample. `joules` is of the rounds that
# have `top_joules`, and `joules_beside_governors` of those that have `governors_joules`.
boards = _table(
    "boards",
    {"board": Text},
    number=BigInteger,
    emulated=Boolean,
    **_all(Text, "device task phase knobs"),
    **_all(Double, "seen_at sampled_at watts celsius total_joules total_seconds idle_watts joules top_joules"),
    **_all(BigInteger, "rounds late_rounds lost_records"),
    **_all(Double, "joules_beside_governors governors_joules"),
    **_all(Double, "cpu_percent gpu_percent"),
    covers=Text,
    **_all(Double, "sample_seconds stopped_at"),  # between its last two samples; empty unless its agent was stopped
    **_all(Text, "power_mode software"),
)
# How far `bofl prune` has thinned a board's samples, and to one in how many seconds.
thinned = _table("thinned", {"number": BigInteger}, **_all(Double, "until seconds"))
# A sample of the board with that `number`. `joules` is the energy of the `seconds` before it, or is empty if an
# earlier agent took it, whose `watts` stands for that time. The totals run over all of the board's samples, so that the
# energy of any stretch of time takes two lookups. `rails` and `knobs` are JSON objects.
samples = _table(
    "samples",
    {"number": BigInteger, "at": Double},
    **_all(Double, "seconds watts total_joules total_seconds cpu_percent gpu_percent celsius"),
    **_all(BigInteger, "memory_bytes client_bytes sent_bytes received_bytes"),
    **_all(Text, "rails knobs"),
    joules=Double,
    covers=Text,
)
# A round of training or of evaluation, as the board's agent saw it.
trainings = _table("trainings", {}, **_TRAINING, power_mode=Text)
evaluations = _table("evaluations", {}, **_TRAINING)
# What an agent from before spans says of a training's stages. Each row has the training's `ended_at`.
training_stages = _table("training_stages", {}, **_ON_BOARD, ended_at=Double, stage=Text, seconds=Double, joules=Double)
# A stretch of a board's time in one stage, as its agent saw it. `timeline` resolves those that overlap.
spans = _table("spans", {"board": Text, "ended_at": Double, "began_at": Double, "stage": Text}, **_IN_ROUND)
# One call of a Flower handler on a board: `stage` is train or evaluate. It has `joules` once the samples pass its end.
# An evaluation's `shared_joules` are also those of another that ran on the board at the same time, and ended first.
stages = _table(
    "stages",
    {},
    **_ON_BOARD,
    stage=Text,
    **_SPAN,
    **_all(Double, "joules examples loss accuracy"),
    node=Text,
    returned=Boolean,
    covers=Text,
    shared_joules=Double,
    client=BigInteger,
)
fronts = _table("fronts", _all(Text, "board task policy"), at=Double, points=Text)
# `outcome_at` is when the job last began or ended. `settings` and `sweep` are JSON objects.
jobs = _table(
    "jobs",
    {"job": Text},
    **_all(Text, "name settings outcome"),
    **_all(Double, "began_at seen_at outcome_at"),
    **_all(Text, "reason sweep_id sweep"),
    emulated=Boolean,  # its launcher has named an emulated board, which may never have reported
)
# How a job was made, as JSON objects. `part` is "server", "launch", or "host " and a node's name.
provenance = _table("provenance", {"job": Text, "part": Text}, facts=Text)
events = _table("events", {}, job=Text, at=Double, **_all(Text, "what board text"))
# Each start of a job's server. `first_step` is where it went on, as `collector.jobs` numbers the steps.
servers = _table("servers", {"job": Text, "began_at": Double}, seen_at=Double, first_step=BigInteger)
# The server's latest figures for the whole job, as `strategy.report.total` has them.
totals = _table(
    "totals",
    {"job": Text},
    **_all(Double, "job_saving_governors_percent job_saving_top_percent"),
    **_all(Double, "training_saving_governors_percent training_saving_top_percent"),
    **_all(Double, "job_joules job_governors_joules job_top_joules job_seconds job_governors_seconds job_top_seconds"),
    **_all(Double, "joules governors_joules top_joules measured_share"),
    **_all(BigInteger, "nodes unmeasured_nodes"),
    **_all(Text, "note covers job_covers"),
)
steps = _table("steps", {**_IN_ROUND, "name": Text}, **_SPAN, accuracy=Double, metrics=Text)  # the last is JSON
# `pauses` is a JSON list of the stretches of time between a round's ends that are no part of it.
rounds = _table(
    "rounds",
    _IN_ROUND,
    **_SPAN,
    **_all(BigInteger, "chosen lost past_deadline"),
    **_all(Double, "deadline accuracy paused_seconds"),
    restarts=BigInteger,
    pauses=Text,
)
# A message to a node and its reply, as the server saw them.
messages = _table("messages", _TO_NODE, **_MESSAGE)
undone_messages = _table("undone_messages", {}, **_TO_NODE, **_MESSAGE)  # those whose round a restart repeated
replies = _table("replies", _TO_NODE, at=Double, metrics=Text)
# A board of a job. Its energy is in `energies` up to the round `settled`, and summed here. `gaps` counts unknown ones.
# `staged` is empty until the rounds that an earlier release settled have their stages. `covers` is a total's list.
# The columns from `device` on are as in `boards` at its last work in the job, and `joined_at` is when its first began.
members = _table(
    "members",
    {"job": Text, "board": Text},
    node=Text,
    **_all(BigInteger, "client settled gaps"),
    **_all(Double, "joules idle_watts"),
    **_all(Boolean, "has_spans staged"),
    **_BY_STAGE,
    covers=Text,
    **_all(Double, "joined_at bridged_seconds"),
    **_all(Text, "device power_mode software"),
    emulated=Boolean,
)
# `unsampled_seconds` is empty unless the samples cover too little of the round. With `joules`, that gap was bridged.
energies = _table(
    "energies",
    {**_IN_ROUND, "board": Text},
    **_all(Double, "seconds joules"),
    **_BY_STAGE,
    covers=Text,
    unsampled_seconds=Double,
)
for _name, _sums in SUMS.items():
    _key = {column: _ON_BOARD.get(column, Text) for column in _sums.key}
    _table(
        _name,
        _key,
        **dict.fromkeys(_sums.counts, BigInteger),
        **dict.fromkeys(_sums.amounts, Double),
        **dict.fromkeys(_sums.texts, Text),
    )
Index("members_of_board", members.c.board)
Index("rounds_by_end", rounds.c.ended_at)
Index("jobs_of_sweep", jobs.c.sweep_id)
for _log in (training_stages, evaluations, events, undone_messages):
    Index(f"{_log.name}_of_job", _log.c.job)
for _log in (trainings, stages):
    Index(f"{_log.name}_of_board", _log.c.board, _log.c.ended_at)
# By these, `SUMS` finds the rows of one key.
Index("stages_of_round", *stages.c["job", "stage", "round", "joules", "covers", "shared_joules"])
Index("trainings_of_round", *trainings.c["job", "round"])
Index("trainings_of_member", *trainings.c["job", "board"])
Index("stages_of_node", *stages.c["job", "node", "round"])
# Few rows meet these conditions, and a page finds them without going over the rest. SQLite needs the very same words.
UNSAMPLED, TROUBLED = "(joules IS NULL OR unsampled_seconds IS NOT NULL)", "(outcome <> 'used' OR late)"
for _log, _few in ((energies, UNSAMPLED), (messages, TROUBLED), (trainings, "late")):
    _where = sql.text(_few)
    Index(f"{_log.name}_of_note", *_log.c["job", "round"], sqlite_where=_where, postgresql_where=_where)
_EARLIER_INDEXES = ("trainings_of_job", "trainings_on_page", "stages_of_job")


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
    new_sums = [name for name in SUMS if not sql.inspect(connection).has_table(name)]
    _schema.create_all(connection)
    for name in _EARLIER_INDEXES:
        connection.exec_driver_sql(f"DROP INDEX IF EXISTS {name}")
    for table in _schema.sorted_tables:
        for name, kind in _missing_columns(connection, table).items():
            default = _earlier_value(name)
            connection.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {name} {kind} DEFAULT {default}")
        for index in table.indexes:
            index.create(connection, checkfirst=True)
    for name in new_sums:
        connection.exec_driver_sql(f"INSERT INTO {name} {SUMS[name].query()}")


def _fill_in(connection: Connection) -> None:
    """Have an earlier version read like this one, through views that only this connection sees."""
    inspector = sql.inspect(connection)
    for table in _schema.sorted_tables:
        if table.name not in SUMS and (missing := _missing_columns(connection, table)):
            empty = ", ".join(f"CAST({_earlier_value(one)} AS {kind}) AS {one}" for one, kind in missing.items())
            stored = f'*, {empty} FROM "{inspector.default_schema_name}".{table.name}'
            query = stored if inspector.has_table(table.name) else f"{empty} WHERE FALSE"
            connection.exec_driver_sql(f"CREATE TEMPORARY VIEW {table.name} AS SELECT {query}")
    for name, sums in SUMS.items():
        if not inspector.has_table(name):
            connection.exec_driver_sql(f"CREATE TEMPORARY VIEW {name} AS {sums.query()}")


def _earlier_value(column: str) -> str:
    """The SQL of what a column holds in the rows from before it. It stays as its default, so new rows must give it."""
    return f"'{version_1.COVERS}'" if column.endswith("covers") else "NULL"


def _missing_columns(connection: Connection, table: Table) -> dict[str, str]:
    """The name and SQL type of each of the table's columns that the database lacks."""
    inspector = sql.inspect(connection)
    stored = {one["name"] for one in inspector.get_columns(table.name)} if inspector.has_table(table.name) else set()
    return {one.name: one.type.compile(connection.dialect) for one in table.c if one.name not in stored}


def knobs_of(row: Row) -> dict[str, float | None]:
    """Each knob's level in a whole row of `samples` or `boards`, such as {"gpu_hz": 306000000}."""
    return json.loads(row["knobs"]) if row.get("knobs") else version_1.knobs(row)


@contextlib.contextmanager
def reading(location: str) -> Iterator[Connection]:
    """A connection for a command that changes nothing."""
    engine = open_database(location, create=False)
    try:
        with database_errors(location), engine.connect() as connection:
            if connection.scalar(sql.select(about.c.version)) < VERSION:
                _fill_in(connection)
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
    """The result of a query. A list among the `values` is for a condition such as `board IN :boards`."""
    lists = tuple(name for name, value in values.items() if isinstance(value, list))
    result = connection.execute(_statement(connection.dialect.name, query, lists), values)
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


@functools.lru_cache(maxsize=1000)
def _statement(dialect: str, query: str, lists: tuple[str, ...]) -> sql.TextClause:
    """PostgreSQL takes a list as one value, however long it is."""
    if dialect == "sqlite":
        return sql.text(query).bindparams(*(sql.bindparam(name, expanding=True) for name in lists))
    return sql.text(re.sub(r"\bIN (:\w+)", r"= ANY(\1)", query))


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

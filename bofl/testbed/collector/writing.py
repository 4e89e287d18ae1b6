"""Writes many rows of a table at once. A large fleet sends tens of thousands a second, so this goes to the driver."""

import functools
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, Table

from bofl.testbed.store import Row


def write(connection: Connection, table: Table, rows: Sequence[Row], replace: bool) -> None:
    """Add rows that all have the same columns. Where one has the key of a stored row, they `replace` those, or not."""
    statement = _statement(connection.dialect.name, table, tuple(rows[0]), replace)
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(statement, list(rows))
    else:  # as one value, since psycopg takes far longer over each row than PostgreSQL does
        connection.exec_driver_sql(statement, (msgspec.json.encode(rows).decode(),))


@functools.cache
def _statement(dialect: str, table: Table, columns: tuple[str, ...], replace: bool) -> str:
    names = ", ".join(columns)
    if dialect == "sqlite":
        source = f"VALUES ({', '.join(f':{name}' for name in columns)})"
    else:
        source = f"SELECT {names} FROM json_populate_recordset(NULL::{table.name}, %s::json)"
    key, changes = ", ".join(table.primary_key.columns.keys()), (f"{name} = excluded.{name}" for name in columns)
    conflict = f"({key}) DO UPDATE SET {', '.join(changes)}" if replace else "DO NOTHING"
    return f"INSERT INTO {table.name} ({names}) {source} ON CONFLICT {conflict}"

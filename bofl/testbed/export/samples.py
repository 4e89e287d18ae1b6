"""A job's samples, a few at a time, since there may be millions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, text

from bofl.testbed.store import Row

_SAMPLES = text("SELECT * FROM samples WHERE number = :number AND at BETWEEN :since AND :until ORDER BY at")


def samples_of(connection: Connection, job: Row, board: Row) -> Iterator[Any]:
    values = {"number": board["number"], "since": job["began_at"] or 0.0, "until": job["seen_at"]}
    yield from connection.execute(_SAMPLES, values, execution_options={"yield_per": 5000})

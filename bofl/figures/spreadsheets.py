"""Writes CSV that a spreadsheet can open safely."""

from __future__ import annotations

import csv
import io
import os
from datetime import datetime, timezone
from typing import IO, Iterable, Sequence

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a header and rows to a file. None is an empty cell."""
    with open(path, "w", newline="", encoding="utf-8") as stream:
        _write(stream, header, rows)


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """What `write_csv` would write."""
    _write(stream := io.StringIO(), header, rows)
    return stream.getvalue()


def _write(stream: IO[str], header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(stream)
    writer.writerow(map(as_text, header))  # a metric's name is the user's text too
    writer.writerows(map(as_text, row) for row in rows)


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def iso_time(at: float | None) -> str | None:
    """Seconds since 1970 as every CSV file has them: ISO 8601, in UTC."""
    return None if at is None else datetime.fromtimestamp(at, timezone.utc).isoformat(timespec="microseconds")

"""Measured tables: what a minibatch costs at each setting of one board, in the BoFL authors' JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path

from bofl.pacing import Clocks, Cost

LARGEST_TABLE_BYTES = 16 * 2**20  # some fifty times the largest board's grid
ROW_FORMAT = '"<cpu kHz>,<gpu Hz>,<emc Hz>": [seconds, joules]'
PLAUSIBLE_HZ = range(10**7, 10**10)  # tells a table in other units from a slow board

Table = dict[Clocks, Cost]


class TableError(ValueError):
    """The file is not a usable table. The message names the file and the cause."""


def read_table(path: Path) -> Table:
    try:
        if path.stat().st_size > LARGEST_TABLE_BYTES:
            raise TableError(f"{path} is over {LARGEST_TABLE_BYTES // 2**20} MiB, which is too large for a table")
        # Pairs, since a dict would silently keep the last of two rows for one setting.
        rows = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror}") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise TableError(f"{path} is not JSON: {error}") from error
    if not isinstance(rows, tuple) or not rows:
        raise TableError(f"{path} must be a JSON object with rows of the form {ROW_FORMAT}")
    table: Table = {}
    for key, value in rows:
        clocks, cost = _parse_row(path, key, value)
        if table.setdefault(clocks, cost) != cost:
            raise TableError(f"{path} has two different rows for {key!r}: keep one")
    return table


def write_table(path: Path, table: Mapping[Clocks, Cost]) -> None:
    path.write_text(json.dumps({f"{cpu // 1000},{gpu},{emc}": cost for (cpu, gpu, emc), cost in table.items()}))


def table_levels(table: Mapping[Clocks, Cost]) -> dict[str, list[int]]:
    return {domain: sorted({getattr(clocks, domain) for clocks in table}) for domain in Clocks._fields}


def read_full_table(path: Path) -> Table:
    """A table that can stand in for a board: it has a row for every combination of its levels."""
    table = read_table(path)
    wanted = math.prod(len(rates) for rates in table_levels(table).values())
    if len(table) < wanted:
        raise TableError(f"{path} has rows for {len(table)} of the {wanted} combinations of its levels, and needs all")
    return table


def _parse_row(path: Path, key: str, value: object) -> tuple[Clocks, Cost]:
    try:
        cpu_khz, gpu, emc = map(int, key.split(","))
        if not isinstance(value, list) or any(isinstance(figure, bool) for figure in value):
            raise TypeError
        clocks, cost = Clocks(cpu_khz * 1000, gpu, emc), Cost(*map(float, value))
    except (ValueError, TypeError, OverflowError):
        raise TableError(f"{path}: the row {key[:60]!r} is not of the form {ROW_FORMAT}") from None
    if not all(hz in PLAUSIBLE_HZ for hz in clocks):
        raise TableError(f"{path}: the row {key!r} must give the CPU clock in kHz, and the other two in Hz")
    if not all(0 < figure < math.inf for figure in cost):
        raise TableError(f"{path}: the row {key!r} must give seconds and joules above 0")
    return clocks, cost

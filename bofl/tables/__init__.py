"""Reads and writes tables: the time and energy of one minibatch at each setting of a device's knobs.

A table comes from CSV (`spreadsheet`), the BoFL authors' JSON (`authors`), a learnt profile (`profiles`) or the
emulator's formulas (`formulas`). docs/tools.md describes the formats. Every fault in a file raises TableError.
"""

import contextlib
import csv
import json
from pathlib import Path

from bofl.figures.coverage import is_covers
from bofl.pacing import Cost, Space
from bofl.pacing.space import MOST_SETTINGS
from bofl.protocol import is_name
from bofl.tables import authors, profiles, spreadsheet
from bofl.tables.rows import Table as Table
from bofl.tables.rows import TableError as TableError
from bofl_sysfs.storage import write_atomically

LARGEST_TABLE_BYTES = 16 * 2**20  # some fifty times the largest board's grid


def read_table(path: Path) -> Table:
    """Read the BoFL authors' JSON, a CSV file, or a learnt profile."""
    return read_costs(path)[0]


def read_costs(path: Path) -> tuple[Table, profiles.LearntProfile | None]:
    """Read a table, and the profile if the file is one, since that also says where it was measured."""
    try:
        with path.open("rb") as stream:
            data = stream.read(LARGEST_TABLE_BYTES + 1)
        if len(data) > LARGEST_TABLE_BYTES:
            raise TableError(f"it is over {LARGEST_TABLE_BYTES // 2**20} MiB, which is too large for a table")
        if path.suffix.lower() != ".json" and not data.lstrip().startswith(b"{"):
            return spreadsheet.parse(data.decode("utf-8-sig", errors="replace")), None
        # Pairs, since a dict would silently keep the last of two rows for one setting.
        pairs = json.loads(data, object_pairs_hook=tuple)
        if isinstance(pairs, tuple) and ("format", profiles.FORMAT) in pairs:
            return (profile := profiles.decode(data)).costs(), profile
        return authors.parse(pairs), None
    except OSError as error:
        raise TableError(f"cannot read {path}: {error.strerror}") from error
    except TableError as error:
        raise TableError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise TableError(f"{path} is not JSON: {error}") from error


def read_full_table(path: Path) -> Table:
    """Read a table that can stand in for a board: it has a row for every combination of its levels."""
    space = Space.spanning(table := read_table(path))
    if len(table) < space.size:
        grid = f"{space.size} combinations of the levels of {', '.join(space.top.columns())}"
        raise TableError(f"{path} has rows for {len(table)} of the {grid}, and needs all")
    if space.size > MOST_SETTINGS:
        raise TableError(f"{path} has {space.size} settings, and may have {MOST_SETTINGS}: leave out some levels")
    return table


def read_covers(path: Path) -> str | None:
    """What the energy in a readable table covers, if it is a CSV file whose column `covers` says so."""
    return covers if is_covers(covers := _read_note(path, "covers")) else None


def read_board(path: Path) -> str | None:
    """The board that a readable table was measured on, if it is a CSV file whose column `board` says so."""
    return board if is_name(board := (_read_note(path, "board") or "").strip()) else None


def _read_note(path: Path, column: str) -> str | None:
    if not path.is_file():  # a pipe can be read only once
        return None
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as stream, contextlib.suppress(csv.Error):
        return next(csv.DictReader(stream), dict[str, str]()).get(column)
    return None


def write_table(path: Path, table: Table, **notes: str) -> None:
    """Write a table as `render_table` gives it. The file is never left half written."""
    write_atomically(path, render_table(path, table, **notes))


def render_table(path: Path, table: Table, **notes: str) -> bytes:
    """A table as CSV if the file's name ends in .csv, else as the authors' JSON, which has no place for `notes`."""
    return (spreadsheet.render(table, **notes) if path.suffix.lower() == ".csv" else authors.render(table)).encode()


def covers_note(covers: str | None) -> dict[str, str]:
    """The note that says what a table's energy covers. A table without one is a whole board's, as a Jetson's is."""
    return {} if covers in (None, "board") else {"covers": str(covers)}


def top_cost(table: Table) -> Cost:
    """What a minibatch costs at the top setting of a full table."""
    return table[max(table)]


def with_batch_seconds(table: Table, top_seconds: float) -> Table:
    """The same board, with minibatches that take `top_seconds` at top clocks."""
    factor = top_seconds / top_cost(table).seconds
    return {setting: Cost(seconds * factor, joules * factor) for setting, (seconds, joules) in table.items()}

"""The BoFL authors' JSON. It has a place for each of a Jetson's three clocks, with 0 for one that is no knob."""

import json
from collections.abc import Iterable

from bofl.pacing import Cost, Setting
from bofl.tables.rows import PLAUSIBLE_HZ, Row, Table, TableError, checked_table

CLOCKS = {"cpu_hz": 1000, "gpu_hz": 1, "emc_hz": 1}  # in a key's order, each with the Hz in one of its units
ROW_FORMAT = '"<cpu kHz>,<gpu Hz>,<emc Hz>": [seconds, joules]'


def parse(pairs: object) -> Table:
    """Read a file's object, given as a tuple of its keys and values."""
    if not isinstance(pairs, tuple) or not pairs:
        raise TableError(f"it must be a JSON object with rows of the form {ROW_FORMAT}")
    rows = []
    for key, value in pairs:
        where = f"the row {key[:60]!r}"
        try:
            levels = {column: CLOCKS[column] * int(text) for column, text in zip(CLOCKS, key.split(","), strict=True)}
            if not isinstance(value, list) or any(isinstance(figure, bool) for figure in value):
                raise TypeError
            rows.append(Row(where, levels, Cost(*map(float, value))))
        except (ValueError, TypeError, OverflowError):
            raise TableError(f"{where} is not of the form {ROW_FORMAT}") from None
    return checked_table(rows, "give the CPU clock in kHz, and the others in Hz")


def render(table: Table) -> str:
    """The text of a file. Raises TableError if it would not be read back the same."""
    if columns := misfits(table):
        raise TableError(f"the BoFL authors' JSON has no place for this table's {', '.join(columns)}: name a .csv file")
    keys = (",".join(str(hz // CLOCKS[column]) for column, hz in three_clocks(setting).items()) for setting in table)
    return json.dumps(dict(zip(keys, table.values(), strict=True))) + "\n"


def three_clocks(setting: Setting) -> dict[str, int]:
    """A Jetson's setting by column, with 0 for a clock that is no knob."""
    return {**dict.fromkeys(CLOCKS, 0), **setting.columns()}


def misfits(settings: Iterable[Setting]) -> list[str]:
    """The columns that a Jetson's settings could not have, because of their names or their levels."""
    levels = (level for setting in settings for level in setting.columns().items())
    return sorted({name for name, hz in levels if name not in CLOCKS or hz not in PLAUSIBLE_HZ or hz % CLOCKS[name]})

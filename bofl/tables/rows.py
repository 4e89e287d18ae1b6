"""What every format of table comes to, and the checks that the formats share."""

from collections.abc import Sequence
from typing import NamedTuple

from bofl.pacing import Cost, Setting, Space

PLAUSIBLE_HZ = range(10**7, 2 * 10**10)  # tells a table in other units from a slow board; a card's memory has 15 GHz
PLAUSIBLE_COSTS = (1e-9, 1e9)

Table = dict[Setting, Cost]


class TableError(ValueError):
    """The file is not a usable table or profile. The message names the cause."""


class Row(NamedTuple):
    """One row of a file, before it is checked."""

    where: str  # names it in an error, such as "line 3"
    levels: dict[str, int]  # by column, such as {"gpu_hz": 905250000}
    cost: Cost


def checked_table(rows: Sequence[Row], units_advice: str, marked: Sequence[str] = ()) -> Table:
    """The table of these rows, of which there is at least one.

    The `marked` columns are knobs with any levels. The others are clocks, and one that is 0 throughout is no knob.
    """
    knobs = [column for column in rows[0].levels if column in marked or any(row.levels[column] for row in rows)]
    if not knobs:
        raise TableError(f"it has no knob, since none of its columns holds a level: {units_advice}")
    table: Table = {}
    for where, levels, cost in rows:
        clocks = [levels[column] for column in knobs if column not in marked]
        if (clocks and not any(clocks)) or not all(hz == 0 or hz in PLAUSIBLE_HZ for hz in clocks):
            raise TableError(f"{where} has a clock outside 10 MHz to 20 GHz: {units_advice}")
        if not all(PLAUSIBLE_COSTS[0] < figure < PLAUSIBLE_COSTS[1] for figure in cost):
            raise TableError(f"{where} must give a time and an energy above 0")
        if table.setdefault(Setting.from_columns({column: levels[column] for column in knobs}), cost) != cost:
            twice = f"two different rows for one setting of {', '.join(knobs)}"
            fix = 'keep one or their mean, or add "(knob)" to the heading of a knob that is missing here'
            raise TableError(f"{where} makes {twice}: {fix}")
    try:
        Space.spanning(table)
    except ValueError as error:  # a name or a unit that no knob can have
        raise TableError(error) from None
    return table

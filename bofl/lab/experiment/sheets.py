"""A report's tables. A column cannot be shown without its meaning, since the two are one record."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bofl.figures import percent_text

UNKNOWN = "-"


class Column(NamedTuple):
    """One column, as people read it."""

    heading: str
    meaning: str
    cell: Callable[[Any], str]  # of a row
    text: bool = False  # it holds words, and is set to the left


@dataclass
class Sheet:
    """Rows under columns. A column that would be blank or unknown throughout is left out."""

    columns: Sequence[Column]
    rows: Sequence[Any]
    marked: Callable[[Any], object] = lambda _: False  # whether a row must stand out

    def __post_init__(self) -> None:
        self.columns = [one for one in self.columns if {*map(one.cell, self.rows)} - {"", UNKNOWN}]

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    @property
    def text_columns(self) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column.text]

    def cells(self) -> list[list[str]]:
        return [[column.cell(row) for column in self.columns] for row in self.rows]


def percent(value: float | None) -> str:
    """A saving or a share, in percent."""
    return UNKNOWN if value is None else percent_text(value)


def extra(value: float | None) -> str:
    """A cost in percent. It always has its sign, so that it cannot be taken for a saving."""
    return UNKNOWN if value is None else f"{round(value, 2) + 0.0:+.2f}%"


def spread(least: float | None, most: float | None) -> str:
    """The range of a percentage, or nothing if it has none, as with one seed."""
    return "" if percent(least) == percent(most) else f"{percent(least)[:-1]} to {percent(most)}"


def seeds_note(seeds: int) -> str:
    """For the caption of a plot over seeds."""
    if seeds == 1:
        return "There was one seed, so no range is shown."
    return f"Means of {seeds} seeds, with the range from the least to the most."

"""One description of a plot, from which the dashboard's plot, its PDF and its CSV are all made.

It is plain data, and needs only the standard library. `drawing` turns it into a figure.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, Literal, Sequence

from bofl.figures.spreadsheets import csv_text, iso_time

# Okabe and Ito's palette, which stays distinct with colour blindness. In grey, dashes and markers tell lines apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#000000")
DASHES = ("solid", "dash", "dot", "dashdot")
MARKERS = ("circle", "square", "triangle", "diamond", "x")
INK = "#1d2430"


@dataclass(frozen=True)
class Series:
    """Points that are drawn alike. A None in `y` is a gap. Series of one name share an entry in the legend.

    A "bar" stands on the panel's earlier bars, a "tick" is a short level dash, and a "step" holds until the next point.
    "spans" are level bars from `x` to `x_end`, in the rows that `y` names. `low` and `high` give a line a band, and
    anything else error bars. `labels` say more of each point, on hovering and in the CSV.
    """

    name: str
    kind: Literal["line", "step", "points", "bar", "tick", "spans"]
    x: Sequence[Any]
    y: Sequence[Any]
    low: Sequence[float | None] | None = None
    high: Sequence[float | None] | None = None
    x_end: Sequence[float] | None = None
    labels: Sequence[str | None] | None = None
    colour: str | None = None
    dash: str = "solid"
    marker: str | None = None  # one of MARKERS, or "star"
    hatch: str = ""  # of a bar: one of / \ x . - | +


@dataclass(frozen=True)
class Rule:
    """A line across a panel, at an `x` or at a `y`."""

    name: str
    x: float | None = None
    y: float | None = None
    colour: str = INK


@dataclass(frozen=True)
class Shade:
    """Stretches of x that are tinted behind all panels."""

    name: str
    colour: str
    spans: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Panel:
    """One y axis, and what is drawn on it."""

    y_label: str
    series: Sequence[Series]
    rules: Sequence[Rule] = ()
    from_zero: bool = True
    log: bool = False  # for values that are all above 0, and span powers of ten


@dataclass(frozen=True)
class Plot:
    """Panels over one x axis. `note` is the caption. An x of the kind "time" is in seconds since 1970."""

    title: str
    x_label: str
    panels: Sequence[Panel]
    x_kind: Literal["number", "integer", "time", "category"] = "number"
    note: str = ""
    shades: Sequence[Shade] = ()
    x_range: tuple[float, float] | None = None


def style(index: int) -> dict[str, Any]:
    """The colour, dash and marker of a plot's first, second or later line."""
    choices = {"colour": COLOURS, "dash": DASHES, "marker": MARKERS}
    return {name: values[index % len(values)] for name, values in choices.items()}


def to_csv(plot: Plot) -> str:
    """All that is drawn, with a row for each point, rule and shaded stretch. Columns that none uses are left out."""
    rows = list(_rows(plot))
    columns = ["quantity", "series", "x", "value"]
    columns += [one for one in ("until", "low", "high", "label") if any(row.get(one) is not None for row in rows)]
    times = ("x", "until") if plot.x_kind == "time" else ()
    cells = ([iso_time(row.get(one)) if one in times else row.get(one) for one in columns] for row in rows)
    return csv_text([(plot.x_label or plot.x_kind) if one == "x" else one for one in columns], cells)


def _rows(plot: Plot) -> Iterator[dict[str, Any]]:
    for panel in plot.panels:
        for one in panel.series:
            columns = {"value": one.y, "until": one.x_end, "low": one.low, "high": one.high, "label": one.labels}
            for index, x in enumerate(one.x):
                given = {name: values[index] for name, values in columns.items() if values is not None}
                yield {"quantity": panel.y_label, "series": one.name, "x": x, **given}
        for rule in panel.rules:
            yield {"quantity": panel.y_label, "series": rule.name, "x": rule.x, "value": rule.y}
    for shade in plot.shades:
        yield from ({"series": shade.name, "x": since, "until": until} for since, until in shade.spans)

"""Draws a `Plot` for a paper's column, and writes any figure as a PDF with embedded TrueType fonts."""

from __future__ import annotations

import contextlib
import io
import math
import re
import textwrap
import threading
from collections import defaultdict
from datetime import timezone
from pathlib import Path
from typing import Any, Iterator, Sequence

import matplotlib
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bofl.figures.plot import COLOURS, INK, Panel, Plot, Series, to_csv

COLUMN_INCHES = 3.4  # of a paper in two columns
FONT_POINTS = 8
PANEL_INCHES, ROW_INCHES, LINE_INCHES = 1.6, 0.2, 0.14  # the heights of a panel, of a named row, and of a line of text
LETTER_INCHES = 0.062
MOST_MARKERS = 12  # on a line
_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType. Publishers refuse the default, Type 3.
    "pdf.use14corefonts": False,
    "text.usetex": False,
    "text.parse_math": False,  # names are the users' text
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "font.size": FONT_POINTS,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "hatch.linewidth": 0.4,
}
_settings_lock = threading.RLock()  # Matplotlib's settings are global, and the dashboard draws in threads
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_DASHES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
_MARKERS = {None: "", "circle": "o", "square": "s", "triangle": "^", "diamond": "D", "star": "*", "x": "x"}


def save(plot: Plot, stem: Path) -> None:
    """Write the plot to `stem` with .pdf added, and its data with .csv."""
    Path(f"{stem}.pdf").write_bytes(to_pdf(plot))
    Path(f"{stem}.csv").write_bytes(to_csv(plot).encode())


def to_pdf(plot: Plot) -> bytes:
    """The plot at a column's width. A paper gives it a caption, so its title and note are only the PDF's properties."""
    return pdf(figure(plot), Title=plot.title, Subject=plot.note)


def pdf(drawn: Figure, **properties: str) -> bytes:
    """Any figure as a PDF. It has no date, so the same figure gives the same bytes."""
    with settings():
        drawn.savefig(stream := io.BytesIO(), format="pdf", metadata={"CreationDate": None, **properties})
    return stream.getvalue()


def figure(plot: Plot, width_inches: float = COLUMN_INCHES) -> Figure:
    """Draw the plot. One whose x is a category lies on its side, so that long names can be read."""
    letters, lying = int(width_inches / LETTER_INCHES), plot.x_kind == "category"
    panels = plot.panels or [Panel("", [])]
    rows = [_row_names(panel, lying, letters * 2 // 5) for panel in panels]
    heights = [_panel_inches(list(names.values())) for names in rows]
    with settings():
        drawn = Figure(layout="constrained")
        all_axes = drawn.subplots(len(panels), squeeze=False, sharex=not lying, height_ratios=heights)[:, 0]
        entries: dict[str, Any] = {}
        for axes, panel, names in zip(all_axes, panels, rows):
            entries.update(_Painter(axes, plot, list(names)).draw(panel))
            _frame(axes, panel, list(names.values()), lying, letters)
        if not lying:
            _frame_x(all_axes[-1], plot, letters)
        entries.pop("", None)
        legend_lines = _legend(drawn, entries, letters)
        margins = 0.55 * len(panels) if lying else 0.45
        drawn.set_size_inches(width_inches, sum(heights) + margins + LINE_INCHES * legend_lines)
    return drawn


@contextlib.contextmanager
def settings() -> Iterator[None]:
    """Matplotlib's settings for a paper. Whoever adds to a figure, or saves it, does so under these."""
    with _settings_lock, matplotlib.rc_context(_SETTINGS):
        yield


def _row_names(panel: Panel, lying: bool, letters: int) -> dict[Any, str]:
    """The panel's named rows from the top, each with its name broken into lines."""
    names = (name for one in panel.series for name in (one.x if lying else one.y if one.kind == "spans" else ()))
    return {name: _wrapped(str(name), letters) for name in dict.fromkeys(names)}


def _wrapped(text: str, letters: int) -> str:
    """The text in lines of so many letters. A unit in brackets stays on one."""
    text = re.sub(r"\([^()]{,24}\)$", lambda unit: unit[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
    lines = textwrap.fill(text, letters, max_lines=6, placeholder="…", break_on_hyphens=False)
    return lines.replace("\N{NO-BREAK SPACE}", " ")


def _panel_inches(rows: Sequence[str]) -> float:
    if not rows:
        return PANEL_INCHES
    return max(0.5, len(rows) * (ROW_INCHES + LINE_INCHES * max(row.count("\n") for row in rows)))


def _frame(axes: Axes, panel: Panel, rows: Sequence[str], lying: bool, letters: int) -> None:
    """Label a panel's own axes."""
    axes.grid(axis="x" if rows else "y", color="#e3e3e3", linewidth=0.5)
    if rows:
        axes.set_yticks(range(len(rows)), rows, parse_math=False)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
    if lying:
        axes.set_xlabel(_wrapped(panel.y_label, letters * 3 // 5))
    else:
        axes.set_ylabel(_wrapped(panel.y_label, int(PANEL_INCHES / LETTER_INCHES) + 1))
    if panel.log:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(_power_of_ten)
        axes.yaxis.set_minor_formatter("")
    elif panel.from_zero and lying:
        axes.set_xlim(left=0 if axes.dataLim.x0 >= 0 else None)
    elif panel.from_zero and not rows:
        axes.set_ylim(0 if axes.dataLim.y0 >= 0 else None, 1.05 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else None)


def _power_of_ten(value: float, _place: float) -> str:
    """A logarithmic axis's label. Matplotlib's own are written as maths, which is off."""
    return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)


def _frame_x(axes: Axes, plot: Plot, letters: int) -> None:
    label = plot.x_label
    if plot.x_kind == "integer":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    elif plot.x_kind == "time":
        locator = dates.AutoDateLocator(timezone.utc, minticks=2, maxticks=6)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, timezone.utc))  # type: ignore[no-untyped-call]
        label = f"{label or 'Time'} (UTC)"
    if plot.x_range:
        axes.set_xlim(*_across(plot, plot.x_range))
    axes.set_xlabel(_wrapped(label, letters * 4 // 5))


def _legend(drawn: Figure, entries: dict[str, Any], letters: int) -> int:
    """Put a legend above the panels, in as many columns as fit, and return its height in lines."""
    if not entries:
        return 0
    names, handle_letters = [_wrapped(name, letters - 10) for name in entries], 7
    columns = max(1, letters // (handle_letters + max(len(line) for name in names for line in name.split("\n"))))
    spacing = {"columnspacing": 1.0, "handletextpad": 0.5, "labelspacing": 0.25, "borderpad": 0}
    blank = [" "] * len(names)  # a legend would drop a name that begins with an underscore
    legend = drawn.legend(entries.values(), blank, loc="outside upper center", ncols=columns, frameon=False, **spacing)
    for text, name in zip(legend.get_texts(), names):
        text.set_text(name)
    return math.ceil(sum(name.count("\n") + 1 for name in names) / columns) + 1


def _numbers(values: Sequence[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _across(plot: Plot, values: Sequence[float | None]) -> list[float]:
    """Places on the x axis. Matplotlib counts time in days."""
    return [value / 86_400 for value in _numbers(values)] if plot.x_kind == "time" else _numbers(values)


class _Painter:
    """Draws one panel's contents. `rows` are the names on its upright axis, if it has names there."""

    def __init__(self, axes: Axes, plot: Plot, rows: Sequence[Any]) -> None:
        self._axes, self._plot, self._rows = axes, plot, {name: place for place, name in enumerate(rows)}
        self._lying = plot.x_kind == "category"
        self._stacked: dict[float, float] = defaultdict(float)

    def draw(self, panel: Panel) -> dict[str, Any]:
        """Returns what stands for each name in the legend."""
        axes, entries = self._axes, {}
        for index, one in enumerate(panel.series):
            x = [self._rows[name] for name in one.x] if self._lying else _across(self._plot, one.x)
            paint = self._boxes if one.kind in ("bar", "spans") else self._line
            entries[one.name] = paint(one, x, one.colour or COLOURS[index % len(COLOURS)])
        for rule in panel.rules:
            place = _across(self._plot, [rule.x])[0] if rule.y is None else rule.y
            line = axes.axvline if self._lying or rule.y is None else axes.axhline
            entries[rule.name] = line(place, color=rule.colour, linewidth=0.7, linestyle=(0, (6, 2)), zorder=1.9)
        for shade in self._plot.shades:
            for span in shade.spans:
                since, until = _across(self._plot, span)
                entries[shade.name] = axes.axvspan(since, until, color=shade.colour, linewidth=0, zorder=0)
        return entries

    def _placed(self, x: Any, y: Any) -> tuple[Any, Any]:
        return (y, x) if self._lying else (x, y)

    def _line(self, one: Series, x: Sequence[float], colour: str) -> Any:
        look: dict[str, Any] = {"color": colour, "marker": _MARKERS[one.marker], "markersize": 3.5, "linewidth": 1.1}
        if one.kind == "tick":
            look.update(linestyle="", marker="_", markersize=min(14, 160 / max(1, len(x))))
        elif one.kind == "points":
            look.update(
                linestyle="", marker=_MARKERS[one.marker or "circle"], zorder=3, clip_on=bool(self._plot.x_range)
            )
            look.update(markersize=9 if one.marker == "star" else 3.5)
        else:
            look.update(linestyle=_DASHES[one.dash], markevery=math.ceil(len(x) / MOST_MARKERS) or 1)
            look.update(drawstyle="steps-post" if one.kind == "step" else "default")
        if one.kind == "line" and one.low and one.high:
            self._axes.fill_between(x, _numbers(one.low), _numbers(one.high), color=colour, alpha=0.18, linewidth=0)
        else:
            self._error_bars(one, x, colour)
        return self._axes.plot(*self._placed(x, _numbers(one.y)), **look)[0]

    def _boxes(self, one: Series, x: Sequence[float], colour: str) -> Patch:
        """Bars or spans, as one collection: thousands of separate bars would take seconds to draw."""
        boxes = []
        if one.kind == "spans":
            for since, until, row in zip(x, _across(self._plot, one.x_end or ()), map(self._rows.__getitem__, one.y)):
                boxes.append([(since, row - 0.35), (until, row - 0.35), (until, row + 0.35), (since, row + 0.35)])
        else:
            half = 0.3 if self._lying else 0.4
            for place, height in zip(x, one.y):
                if height:
                    foot, self._stacked[place] = self._stacked[place], self._stacked[place] + height
                    corners = [(-half, 0), (half, 0), (half, height), (-half, height)]
                    boxes.append([self._placed(place + aside, foot + up) for aside, up in corners])
        look: dict[str, Any] = {"facecolor": colour, "edgecolor": INK, "hatch": 4 * one.hatch or None}
        outline = 0.3 if len(x) <= 40 or one.kind == "spans" else 0  # outlines would blacken narrow bars
        self._axes.add_collection(PolyCollection(boxes, linewidth=outline, **look))
        self._axes.autoscale_view()
        self._error_bars(one, x, INK)
        return Patch(linewidth=0.3, **look)

    def _error_bars(self, one: Series, x: Sequence[float], colour: str) -> None:
        for place, low, high in zip(x, one.low or (), one.high or ()):
            if low is not None and high is not None:
                cap = "|" if self._lying else "_"
                ends = self._placed([place, place], [low, high])
                self._axes.plot(*ends, color=colour, linewidth=0.9, marker=cap, markersize=6, zorder=4)

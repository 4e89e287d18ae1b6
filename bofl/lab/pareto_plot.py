"""The plot of `bofl pareto`: a table's front, with a key to the settings of its points and of a plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from textwrap import wrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bofl.cli.output import knob_headings, knob_levels, table
from bofl.figures import drawing
from bofl.figures.plot import INK, Panel, Plot, Series
from bofl.lab.plots import COLOURS, ENERGY_LABEL, TIME_LABEL, cost_series, near_front
from bofl.pacing import Setting, Space
from bofl.pacing.planner import lower_hull, pareto_front
from bofl.tables import Table

MOST_NUMBERED = 12  # beside top clocks and the plan's settings
PLOT_INCHES = 3.2  # the height of the panel and its legend
KEY_LETTER_INCHES, KEY_LINE_INCHES = 0.067, 0.135  # in a font of fixed width
LEADER_SHARE = 0.075  # of the panel: how far a number stands from its point


@dataclass(frozen=True)
class ParetoPlot:
    """`about` are lines on where the costs are from, and `plan` has the minibatches at each setting, if any."""

    costs: Table
    about: Sequence[str]
    plan: Mapping[Setting, int]

    def description(self) -> Plot:
        """What is drawn. Each setting's label has its levels."""
        costs, top, blue, green = self.costs, Space.spanning(self.costs).top, COLOURS["adaptive"], COLOURS["gpu-only"]
        series = [
            cost_series("all settings", "points", near_front(costs, costs), colour="#c4c4c4"),
            cost_series("Pareto front", "points", pareto_front(costs), colour=blue),
            cost_series("hull (best mixes)", "line", lower_hull(costs), colour=blue),
        ]
        if top in costs:
            series.append(
                cost_series("top clocks", "points", {top: costs[top]}, colour=COLOURS["paper"], marker="star")
            )
        if self.plan:
            planned = {setting: costs[setting] for setting in self.plan}
            seconds, joules = np.average(list(planned.values()), axis=0, weights=list(self.plan.values())).tolist()
            steps = cost_series("plan's settings", "points", planned, colour=green, marker="square")
            counted = zip(steps.labels or (), self.plan.values(), strict=True)
            series.append(replace(steps, labels=[f"{levels} batches={count}" for levels, count in counted]))
            series.append(Series("plan's mean", "points", [seconds], [joules], colour=INK, marker="x"))
        panel = Panel(ENERGY_LABEL, series, from_zero=False)
        return Plot("Pareto front", TIME_LABEL, [panel], note=". ".join(self.about))

    def figure(self) -> Figure:
        """The plot over its key. It is a column wide, unless the knobs need more."""
        numbered = self._numbered()
        key = self._key(numbered).splitlines()
        width = max(drawing.COLUMN_INCHES, 0.15 + KEY_LETTER_INCHES * max(map(len, key)))
        notes = [*self.about, *self._left_out(numbered)]
        key += ["", *(line for note in notes for line in wrap(f"{note}.", int((width - 0.15) / KEY_LETTER_INCHES)))]
        drawn = drawing.figure(self.description(), width)
        with drawing.settings():
            (axes,) = drawn.axes
            axes.set_ylabel(ENERGY_LABEL)
            axes.lines[0].set(markersize=2, zorder=1)  # thousands of settings must not hide the hull
            for line in axes.lines[-2:] if self.plan else ():
                line.set(markersize=6, markeredgewidth=1.4, fillstyle="none")
            _number(axes, [self.costs[setting] for setting in numbered])
            drawn.supxlabel("\n".join(key), x=0.02, ha="left", family="monospace", size=drawing.FONT_POINTS)
            drawn.set_size_inches(width, PLOT_INCHES + KEY_LINE_INCHES * len(key))
        return drawn

    def _numbered(self) -> list[Setting]:
        """Top clocks, the plan's settings, and as much of the front as there is room for. Fastest first."""
        front, top = list(pareto_front(self.costs)), Space.spanning(self.costs).top
        spread = front if len(front) <= MOST_NUMBERED else _evenly_spaced(lower_hull(self.costs))
        chosen = {*spread, *self.plan, *({top} & self.costs.keys())}
        return sorted(chosen, key=self.costs.__getitem__)

    def _key(self, numbered: Sequence[Setting]) -> str:
        """A table, with the knobs' units on a line of their own, so that it is narrow."""
        names, _, units = zip(*(heading.partition(" ") for heading in knob_headings(numbered[0])), strict=True)
        rows = [["", *names, "Plan's"], ["Point", *units, "minibatches"]]
        rows += [[str(at), *knob_levels(one), str(self.plan.get(one, ""))] for at, one in enumerate(numbered, 1)]
        headings, *rows = (row if self.plan else row[:-1] for row in rows)
        return table(headings, rows)

    def _left_out(self, numbered: Sequence[Setting]) -> Iterator[str]:
        front = pareto_front(self.costs)
        if (count := len(front.keys() & numbered)) < len(front):
            yield f"Numbered: {count} of the front's {len(front)} settings"
        if beyond := len(self.costs) - len(near_front(self.costs, self.costs)):
            yield f"Settings beyond the plot: {beyond:,}"


def _evenly_spaced(hull: Table) -> list[Setting]:
    """The settings nearest to even steps along the hull, which may have dozens on one short stretch."""
    settings, costs = list(hull), np.array(list(hull.values()))
    if len(settings) <= MOST_NUMBERED:
        return settings
    along = (np.abs(costs - costs[0]) / np.ptp(costs, axis=0)).mean(axis=1)
    return [settings[np.abs(along - step).argmin()] for step in np.linspace(0, 1, MOST_NUMBERED)]


def _number(axes: Axes, points: Sequence[tuple[float, float]]) -> None:
    """Number the points, below and to the left of the front, where no setting can lie. Crowded numbers move apart."""
    for axis, limits in (("x", axes.get_xlim()), ("y", axes.get_ylim())):
        axes.set(**{f"{axis}lim": (limits[0] - 0.12 * (limits[1] - limits[0]), limits[1])})
    places = axes.transLimits.transform(points)
    # The front runs from the top left to the bottom right, so every point has its own place along that diagonal.
    along, aside = (places[:, 0] - places[:, 1]) / 2, (places[:, 0] + places[:, 1]) / 2
    spaced, order = along.copy(), np.argsort(along)
    for earlier, later in pairwise(order):
        spaced[later] = max(spaced[later], spaced[earlier] + 0.035)
    edge = np.interp(spaced, along[order], aside[order]) - LEADER_SHARE
    leader = {"arrowstyle": "-", "color": "#777777", "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
    for number, (point, x, y) in enumerate(zip(points, edge + spaced, edge - spaced, strict=True), 1):
        look = {"ha": "center", "va": "center", "bbox": {"pad": 0.5, "facecolor": "none", "edgecolor": "none"}}
        axes.annotate(str(number), point, (x, y), textcoords="axes fraction", arrowprops=leader, **look)  # type: ignore[arg-type]

"""What the lab's plots share. These are descriptions, and need no Matplotlib."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bofl.figures.plot import Panel, Plot, Series, Shade
from bofl.pacing import Setting
from bofl.pacing.planner import pareto_front
from bofl.tables import Table

# Okabe and Ito's palette, which stays distinct with colour blindness. In grey, the dash and marker tell lines apart.
LOOKS: dict[str, dict[str, Any]] = {
    "adaptive": {"colour": "#0072b2", "marker": "circle"},
    "paper": {"colour": "#d55e00", "marker": "square"},
    "gpu-only": {"colour": "#009e73", "marker": "triangle"},
    "max": {"colour": "#777777", "dash": "dot"},
    "governor": {"colour": "#cc79a7", "dash": "dashdot"},
    "oracle": {"colour": "#000000", "dash": "dash"},
    "best-single": {"colour": "#e69f00", "dash": "dash", "marker": "diamond"},
}
OTHER_LOOK = {"colour": "#56b4e9", "marker": "diamond"}  # for a policy that has none of its own
COLOURS = {policy: look["colour"] for policy, look in LOOKS.items()}
PHASE_SHADES = {"exploration": "#fdebd0", "construction": "#e8e2f4", "exploitation": "#dff0e0"}
TIME_LABEL, ENERGY_LABEL = "Time of a minibatch (s)", "Energy of a minibatch (J)"
Values = Sequence[float | None]


def look_of(policy: str) -> dict[str, Any]:
    return LOOKS.get(policy, OTHER_LOOK)


def curve(name: str, x: Sequence[float], y: Values, low: Values = (), high: Values = (), **look: Any) -> Series:
    """A line, or a mark where there is only one point to join. `low` and `high` are its band, if it has one."""
    # Rounded, or the last digits of a baseline's change from itself could set the axis.
    y, low, high = ([value and round(value, 9) + 0.0 for value in values] for values in (y, low, high))
    return Series(name, "line" if len(x) > 1 else "tick", x, y, low or None, high or None, **look)


def as_bars(plot: Plot, x_label: str, where: str) -> Plot:
    """A plot whose lines have one point each, as a bar for each line. `where` names that point."""

    def bar(line: Series) -> Series:
        return Series("", "bar", [line.name], line.y, line.low, line.high, colour=_lighter(line.colour))

    panels = [Panel(f"{panel.y_label}, at {where}", [*map(bar, panel.series)]) for panel in plot.panels]
    return replace(plot, x_label=x_label, x_kind="category", panels=panels, x_range=None)


def by_round(title: str, note: str, panels: Sequence[Panel], phases: Sequence[str | None] = ()) -> Plot:
    """A plot over a job's rounds, counted from 1."""
    last = max(max(series.x, default=1) for panel in panels for series in panel.series)
    return Plot(title, "Round", panels, "integer", note, _phase_shades(phases), x_range=(0.5, last + 0.5))


def _phase_shades(phases: Sequence[str | None]) -> list[Shade]:
    """A shade for each phase that occurs, from the phase of each round."""
    first, spans = 0.5, dict[str, list[tuple[float, float]]]()
    for phase, group in itertools.groupby(phases):
        last = first + len(list(group))
        if phase in PHASE_SHADES:
            spans.setdefault(phase, []).append((first, last))
        first = last
    return [Shade(phase, PHASE_SHADES[phase], stretches) for phase, stretches in spans.items()]


def near_front(costs: Table, around: Table) -> Table:
    """Those of `costs` that lie near the front of `around`: a board's slowest settings are ten times further out."""
    seconds, joules = zip(*pareto_front(around).values(), around[max(around)], strict=True)
    right, ceiling = (max(axis) + 0.25 * max(max(axis) - min(axis), 0.1 * min(axis)) for axis in (seconds, joules))
    return {setting: cost for setting, cost in costs.items() if cost.seconds <= right and cost.joules <= ceiling}


def cost_series(name: str, kind: Any, costs: Table, **look: Any) -> Series:
    """Settings by their time and energy, each labelled with its levels."""
    seconds, joules = ([cost[axis] for cost in costs.values()] for axis in (0, 1))
    return Series(name, kind, seconds, joules, labels=[*map(_levels, costs)], **look)


def _levels(setting: Setting) -> str:
    return " ".join(f"{column}={level}" for column, level in setting.columns().items())


def _lighter(colour: str | None) -> str | None:
    """An error bar would not show on a black bar."""
    return "#bbbbbb" if colour == COLOURS["oracle"] else colour

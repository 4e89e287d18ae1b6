"""What the lab's plots share, and the plot of a front."""

import itertools
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bofl.lab.page import COLOURS as COLOURS
from bofl.pacing import Space
from bofl.pacing.planner import lower_hull, pareto_front
from bofl.tables import Table

PHASE_SHADES = {"exploration": "#fdebd0", "construction": "#e8e2f4", "exploitation": "#dff0e0"}
OTHER_COLOUR = "#56b4e9"  # for a policy that has none of its own


def shade_phases(panel: Axes, phases: Sequence[str | None]) -> None:
    """Shade each round, counted from 1, by its phase."""
    first, named = 0.5, set()
    for phase, group in itertools.groupby(phases):
        last = first + len(list(group))
        if phase in PHASE_SHADES:
            label = None if phase in named else phase
            panel.axvspan(first, last, color=PHASE_SHADES[phase], zorder=0, lw=0, label=label)
            named.add(phase)
        first = last


def frame_front(panel: Axes, costs: Table) -> None:
    """Zoom in on the front: the slowest settings of a board are ten times further out."""
    seconds, joules = zip(*pareto_front(costs).values(), costs[max(costs)], strict=True)
    width = max(max(seconds) - min(seconds), 0.1 * min(seconds))
    height = max(max(joules) - min(joules), 0.1 * min(joules))
    panel.set_xlim(min(seconds) - 0.06 * width, max(seconds) + 0.35 * width)
    panel.set_ylim(min(joules) - 0.08 * height, max(joules) + 0.15 * height)
    panel.locator_params("x", nbins=5)
    panel.set(xlabel="Time of a minibatch (s)", ylabel="Energy of a minibatch (J)")


def draw_costs(panel: Axes, costs: Table, style: str, **options: object) -> None:
    panel.plot(*zip(*costs.values(), strict=True), style, **options)  # type: ignore[arg-type]


def front_figure(costs: Table, title: str, plan: tuple[float, float] | None = None) -> Figure:
    """Plot a table with its front and hull. `plan` is the mean seconds and joules of a plan's minibatches."""
    figure = Figure(figsize=(7.5, 5.2), layout="constrained")
    panel, top = figure.subplots(), Space.spanning(costs).top
    frame_front(panel, costs)
    (_, right), (_, ceiling) = panel.get_xlim(), panel.get_ylim()
    beyond = sum(seconds > right or joules > ceiling for seconds, joules in costs.values())
    label = f"settings measured ({len(costs)}" + (f", {beyond} off the plot)" if beyond else ")")
    draw_costs(panel, costs, ".", color="#b0b0b0", label=label)
    draw_costs(panel, pareto_front(costs), "o", color=COLOURS["adaptive"], markersize=5, label="Pareto front")
    draw_costs(panel, lower_hull(costs), "-", color=COLOURS["adaptive"], label="hull: the best mixes")
    if top in costs:
        panel.plot(*costs[top], "*", color=COLOURS["paper"], markersize=14, label="top clocks")
    if plan:
        panel.plot(*plan, "D", color=COLOURS["gpu-only"], markersize=8, label="the plan's mean")
    panel.set_title(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure

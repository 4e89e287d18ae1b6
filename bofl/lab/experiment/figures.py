"""The plots of an experiment."""

from __future__ import annotations

import math

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bofl.lab.experiment.results import Case, Results
from bofl.lab.plots import COLOURS, draw_costs, frame_front, shade_phases
from bofl.pacing.front import lower_hull

LEARNERS = ("adaptive", "paper", "gpu-only")
DASHED = ("oracle", "best-single")


def saving_figure(results: Results) -> Figure:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    panel, summaries = figure.subplots(), results.summaries()
    for policy in dict.fromkeys(one.policy for one in summaries):
        rows = [one for one in summaries if one.policy == policy]
        fields = ("ratio", "saving_percent", "least_saving_percent", "most_saving_percent")
        ratios, means, least, most = ([_drawn(getattr(one, field)) for one in rows] for field in fields)
        panel.plot(ratios, means, ".--" if policy in DASHED else "o-", color=COLOURS[policy], label=policy, ms=5)
        panel.fill_between(ratios, least, most, color=COLOURS[policy], alpha=0.2, lw=0)
    panel.set(xlabel="Deadline, as a multiple of a round at top clocks", ylabel="Energy saved against top clocks (%)")
    panel.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def shown_cases(results: Results) -> list[Case]:
    """The first job of each policy that learns, at the middle deadline."""
    ratios = sorted({case.ratio for case in results.trials})
    cases = (Case(ratios[len(ratios) // 2], policy, 0) for policy in LEARNERS)
    return [case for case in cases if case in results.trials]


def rounds_figure(results: Results) -> Figure:
    cases = shown_cases(results)
    figure = Figure(figsize=(9, 0.8 + 2 * len(cases)), layout="constrained")
    legend: dict[str, Artist] = {}
    for case, (panel,) in zip(cases, figure.subplots(len(cases), sharex=True, sharey=True, squeeze=False), strict=True):
        rounds = results.trials[case].rounds
        numbers = range(1, len(rounds) + 1)
        panel.plot(numbers, [_drawn(one.top_joules) for one in rounds], color=COLOURS["max"], lw=1, label="top clocks")
        if rounds[0].oracle_joules:
            panel.plot(numbers, [_drawn(one.oracle_joules) for one in rounds], "k--", lw=1, label="oracle")
        panel.plot(numbers, [_drawn(one.joules) for one in rounds], ".-", color=COLOURS[case.policy], lw=1)
        if late := [(number, one.joules) for number, one in zip(numbers, rounds, strict=True) if one.late]:
            panel.plot(*zip(*late, strict=True), "x", color="red", ms=9, label="late")
        shade_phases(panel, [one.phase for one in rounds])
        panel.set(ylabel="Energy (J)", xlim=(0.5, len(rounds) + 0.5))
        panel.set_title(case.policy, loc="left")
        handles, labels = panel.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    panel.set_xlabel("Round")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(list(legend.values()), list(legend), loc="outside right upper", frameon=False)
    return figure


def fronts_figure(results: Results) -> Figure:
    """With a table, the settings that a policy found are drawn at their true cost."""
    cases = [case for case in shown_cases(results) if results.trials[case].found]
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    truth = results.table or {}
    panels = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    for case, panel in zip(cases, panels, strict=True):
        found = {clocks: truth.get(clocks, cost) for clocks, cost in results.trials[case].found.items()}
        if truth:
            draw_costs(panel, lower_hull(truth), "k--", lw=1, label="true hull", zorder=3)
        draw_costs(panel, found, ".", color=COLOURS[case.policy], alpha=0.5, label=f"{len(found)} measured")
        draw_costs(panel, lower_hull(found), "-", color=COLOURS[case.policy], label="their hull")
        frame_front(panel, truth or {key: cost for one in cases for key, cost in results.trials[one].found.items()})
        panel.set_title(case.policy, loc="left")
        panel.label_outer()
        panel.legend(loc="upper right", framealpha=0.9)
    return figure


def late_figure(results: Results) -> Figure:
    summaries = results.summaries()
    policies = list(dict.fromkeys(one.policy for one in summaries))
    late = [sum(one.late_rounds for one in summaries if one.policy == policy) for policy in policies]
    rounds = sum(one.rounds for one in summaries) // len(policies)
    figure = Figure(figsize=(9, 0.8 + 0.3 * len(policies)), layout="constrained")
    panel = figure.subplots()
    panel.bar_label(panel.barh(policies, late, color=[COLOURS[policy] for policy in policies]), padding=4)
    panel.set(xlabel=f"Late rounds, of {rounds} each", xlim=(0, 1.1 * max(10, *late)))
    panel.invert_yaxis()
    return figure


def _drawn(value: object) -> float:
    return value if isinstance(value, (int, float)) else math.nan

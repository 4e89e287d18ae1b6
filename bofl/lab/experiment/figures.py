"""The plots of an experiment."""

from __future__ import annotations

import math

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bofl.lab.experiment.results import Case, Results
from bofl.lab.plots import COLOURS, draw_costs, frame_front, shade_phases
from bofl.lab.trial import count_late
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
        for avoidable, mark, label in ((True, "rx", "late, avoidable"), (False, "k+", "late, unavoidable")):
            if late := [
                (at, one.joules) for at, one in enumerate(rounds, 1) if one.late and one.avoidable == avoidable
            ]:
                panel.plot(*zip(*late, strict=True), mark, ms=9, label=label)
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
    policies = list(dict.fromkeys(case.policy for case in results.trials))
    counts = [count_late(trial for case, trial in results.trials.items() if case.policy == one) for one in policies]
    late, avoidable, rounds = zip(*counts, strict=True)
    colours = [COLOURS[policy] for policy in policies]
    figure = Figure(figsize=(9, 0.8 + 0.3 * len(policies)), layout="constrained")
    panel = figure.subplots()
    labels = [f"{one.late} late, {one.avoidable} avoidable" for one in counts]
    panel.bar_label(panel.barh(policies, late, color=colours, alpha=0.35), labels, padding=4)
    panel.barh(policies, avoidable, color=colours)
    panel.set(xlabel=f"Late rounds, of {rounds[0]} each", xlim=(0, 1.35 * max(10, *late)))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.invert_yaxis()
    return figure


def _drawn(value: object) -> float:
    return value if isinstance(value, (int, float)) else math.nan

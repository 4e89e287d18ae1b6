"""The results of comparing policies, replayed or live: the jobs, their summary over seeds, and the report's plots."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bofl.lab.experiment.report import Report, Sheet
from bofl.lab.plots import COLOURS, OTHER_COLOUR, draw_costs, frame_front, shade_phases
from bofl.lab.trial import ORACLES, Trial, count_late
from bofl.pacing.planner import lower_hull
from bofl.tables import Table

EARLY_ROUNDS = 10
HEADINGS = ["Deadline", "Policy", "Saving vs governors", "Saving vs top clocks", "Range", "Above oracle"]
HEADINGS += [f"In rounds 1-{EARLY_ROUNDS}", "Late", "Avoidable"]
DESCRIPTIONS = {
    "adaptive": "BoFL's default",
    "paper": "BoFL as published, with a guard on the deadline",
    "gpu-only": "tries each GPU clock and keeps the best, in the manner of Zeus",
    "max": "top clocks",
    "governor": "the board's own governors",
    "oracle": "the best mix of settings, knowing the table and each round's work",
    "best-single": "the best one setting for each round, knowing the same",
}
LEARNERS = ("adaptive", "paper", "gpu-only")


class Case(NamedTuple):
    """One job of the comparison."""

    ratio: float  # of the deadline to a round at top clocks
    policy: str
    seed: int


def all_cases(ratios: Sequence[float], policies: Sequence[str], seeds: int) -> list[Case]:
    """Every combination, once, with the seeds of a deadline and policy side by side."""
    return list(dict.fromkeys(itertools.starmap(Case, itertools.product(sorted(ratios), policies, range(seeds)))))


class Summary(NamedTuple):
    """One policy at one deadline. Percentages are means over the seeds, or None where unknown."""

    ratio: float
    policy: str
    saving_percent: float | None
    least_saving_percent: float | None
    most_saving_percent: float | None
    regret_percent: float | None
    early_regret_percent: float | None
    late_rounds: int
    avoidable_late_rounds: int
    rounds: int
    governors_saving_percent: float | None  # only a board can show it

    def cells(self) -> list[str]:
        def percent(value: float | None, digits: int) -> str:
            return "-" if value is None else f"{round(value, digits) + 0.0:.{digits}f}%"

        least, most = percent(self.least_saving_percent, 1), percent(self.most_saving_percent, 1)
        return [
            f"{self.ratio:g}x",
            self.policy,
            percent(self.governors_saving_percent, 1),
            percent(self.saving_percent, 1),
            "" if least == most else f"{least[:-1]} to {most}",
            percent(self.regret_percent, 2),
            percent(self.early_regret_percent, 2),
            f"{self.late_rounds}/{self.rounds}",
            str(self.avoidable_late_rounds),
        ]


def policy_report(source: str, method: str, table: Table | None, trials: Mapping[Case, Trial]) -> Report:
    """Report these jobs. `table` has the true costs, if they are known."""
    summaries, ratios = _summarise(trials), sorted({case.ratio for case in trials})
    rounds = {case: [score._asdict() for score in trial.rounds] for case, trial in trials.items()}
    terms = {case.policy: DESCRIPTIONS.get(case.policy, "a policy of your own") for case in trials}
    sheets = {"summary": Sheet(HEADINGS, summaries)}
    report = Report("Energy against deadline", source, method, terms, sheets, rounds)
    add, middle = report.sections.append, ratios[len(ratios) // 2]
    add(("Saving against deadline", "Means over the jobs; bands span the least to the most.", _savings(summaries)))
    which = f"The first job at {middle:g}x."
    if shown := {policy: trials[Case(middle, policy, 0)] for policy in LEARNERS if policy in terms}:
        add(("Energy by round", f"{which} Shades mark the phases.", _rounds(shown)))
    if found := {policy: trial.found for policy, trial in shown.items() if trial.found}:
        costs = "at their cost in the table" if table else "as measured; --table adds the true front"
        add(("The front found", f"{which} Settings are drawn {costs}.", _fronts(found, table or {})))
    add(("Late rounds", "Over all deadlines. The solid part of a bar was avoidable.", _late_rounds(trials)))
    return report


def _summarise(trials: Mapping[Case, Trial]) -> list[Summary]:
    """One row for each deadline and policy. `trials` are in the order of `all_cases`."""
    summaries = []
    for (ratio, policy), cases in itertools.groupby(trials, lambda case: case[:2]):
        seeds = [trials[case] for case in cases]
        savings = [saving for trial in seeds if (saving := trial.saving_percent()) is not None]
        regret, early = (_mean(trial.regret_percent(rounds) for trial in seeds) for rounds in (None, EARLY_ROUNDS))
        spread = min(savings, default=None), max(savings, default=None)
        governors = _mean(trial.governors_saving_percent() for trial in seeds)
        summaries.append(Summary(ratio, policy, _mean(savings), *spread, regret, early, *count_late(seeds), governors))
    return summaries


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _savings(summaries: Sequence[Summary]) -> Figure:
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    panel = figure.subplots()
    for policy in dict.fromkeys(one.policy for one in summaries):
        ratios, _, means, least, most, *_ = zip(*(one for one in summaries if one.policy == policy), strict=True)
        panel.plot(
            ratios,
            means,
            ".--" if policy in ORACLES else "o-",
            color=COLOURS.get(policy, OTHER_COLOUR),
            label=policy,
            ms=5,
        )
        panel.fill_between(ratios, least, most, color=COLOURS.get(policy, OTHER_COLOUR), alpha=0.2, lw=0)
    panel.set(xlabel="Deadline, as a multiple of a round at top clocks", ylabel="Energy saved against top clocks (%)")
    panel.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _rounds(trials: Mapping[str, Trial]) -> Figure:
    figure = Figure(figsize=(9, 0.8 + 2 * len(trials)), layout="constrained")
    panels, legend = figure.subplots(len(trials), sharex=True, sharey=True, squeeze=False), dict[str, Artist]()
    for (policy, trial), (panel,) in zip(trials.items(), panels, strict=True):
        rounds, numbers = trial.rounds, range(1, len(trial.rounds) + 1)
        panel.plot(numbers, [one.top_joules for one in rounds], color=COLOURS["max"], lw=1, label="top clocks")
        if rounds[0].governors_joules:
            governed = [one.governors_joules for one in rounds]
            panel.plot(numbers, governed, color=COLOURS["governor"], lw=1, label="governors")
        if rounds[0].oracle_joules:
            panel.plot(numbers, [one.oracle_joules for one in rounds], "k--", lw=1, label="oracle")
        panel.plot(numbers, [one.joules for one in rounds], ".-", color=COLOURS.get(policy, OTHER_COLOUR), lw=1)
        for avoidable, mark, label in ((True, "rx", "late, avoidable"), (False, "k+", "late, unavoidable")):
            late = [(at, one.joules) for at, one in enumerate(rounds, 1) if one.late and one.avoidable == avoidable]
            if late:
                panel.plot(*zip(*late, strict=True), mark, ms=9, label=label)
        shade_phases(panel, [one.phase for one in rounds])
        panel.set(ylabel="Energy (J)", xlim=(0.5, len(rounds) + 0.5))
        panel.set_title(policy, loc="left")
        handles, labels = panel.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    panel.set_xlabel("Round")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(list(legend.values()), list(legend), loc="outside right upper", frameon=False)
    return figure


def _fronts(measured: Mapping[str, Table], truth: Table) -> Figure:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, len(measured), sharex=True, sharey=True, squeeze=False)[0]
    for (policy, costs), panel in zip(measured.items(), panels, strict=True):
        found = {setting: truth.get(setting, cost) for setting, cost in costs.items()}
        if truth:
            draw_costs(panel, lower_hull(truth), "k--", lw=1, label="true hull", zorder=3)
        draw_costs(
            panel, found, ".", color=COLOURS.get(policy, OTHER_COLOUR), alpha=0.5, label=f"{len(found)} measured"
        )
        draw_costs(panel, lower_hull(found), "-", color=COLOURS.get(policy, OTHER_COLOUR), label="their hull")
        frame_front(panel, truth or {key: cost for costs in measured.values() for key, cost in costs.items()})
        panel.set_title(policy, loc="left")
        panel.label_outer()
        panel.legend(loc="upper right", framealpha=0.9)
    return figure


def _late_rounds(trials: Mapping[Case, Trial]) -> Figure:
    policies = list(dict.fromkeys(case.policy for case in trials))
    counts = [count_late(trial for case, trial in trials.items() if case.policy == one) for one in policies]
    late, avoidable, rounds = zip(*counts, strict=True)
    colours = [COLOURS.get(policy, OTHER_COLOUR) for policy in policies]
    figure = Figure(figsize=(9, 0.8 + 0.3 * len(policies)), layout="constrained")
    panel = figure.subplots()
    labels = [f"{one.late} late, {one.avoidable} avoidable" for one in counts]
    panel.bar_label(panel.barh(policies, late, color=colours, alpha=0.35), labels, padding=4)
    panel.barh(policies, avoidable, color=colours)
    panel.set(xlabel=f"Late rounds, of {rounds[0]} each", xlim=(0, 1.35 * max(10, *late)))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.invert_yaxis()
    return figure

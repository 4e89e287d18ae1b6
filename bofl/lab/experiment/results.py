"""The results of comparing policies, replayed or live: the jobs, their summary over seeds, and the report on them."""

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bofl.figures.plot import Panel, Plot
from bofl.lab.experiment import policy_plots
from bofl.lab.experiment.cases import Case
from bofl.lab.experiment.late_rounds import late_in_words, late_section
from bofl.lab.experiment.report import Report, Section
from bofl.lab.experiment.sheets import Column, Sheet, extra, percent, seeds_note, spread
from bofl.lab.plots import as_bars, curve, look_of
from bofl.lab.sources import Source
from bofl.lab.trial import Trial, count_late

EARLY_ROUNDS = 10
DESCRIPTIONS = {
    "adaptive": "BoFL's default, which measures only the settings that will repay their measuring",
    "paper": "BoFL as published, with a guard on the deadline",
    "gpu-only": "tries each GPU clock and keeps the best, in the manner of Zeus",
    "max": "top clocks, with every clock at its highest: the BoFL paper's Performant",
    "governor": "the board's own governors, which choose the clocks when BoFL does not",
    "oracle": "the best mix of settings, knowing the table and each round's work",
    "best-single": "the best one setting for each round, knowing the table and each round's work",
}
INTRODUCTION = (
    "Each policy trains the same rounds on one board, and those that learn begin from nothing. The later the "
    "deadline, the lower the clocks can be. A tinted row had late rounds."
)
LEARNERS = ("adaptive", "paper", "gpu-only")
COLUMNS = [
    Column(
        "Deadline",
        "the time allowed for a round, as a multiple of its time at top clocks",
        lambda one: f"{one.ratio:g}x",
    ),
    Column("Policy", "the rule that chooses the settings", lambda one: one.policy, text=True),
    Column(
        "Saving vs governors",
        "the energy saved against the same rounds under the board's own governors; more is better",
        lambda one: percent(one.governors_saving_percent),
    ),
    Column(
        "Saving vs top clocks",
        "the energy saved against the same rounds with every clock at its highest; more is better",
        lambda one: percent(one.saving_percent),
    ),
    Column(
        "Range over seeds",
        "the least and the most saving against top clocks; the other percentages are means over the seeds",
        lambda one: spread(one.least_saving_percent, one.most_saving_percent),
    ),
    Column(
        "Regret",
        "the extra energy used, above an oracle that knows the table and each round's work; less is better",
        lambda one: extra(one.regret_percent),
    ),
    Column(
        "Early regret",
        f"the regret in rounds 1 to {EARLY_ROUNDS} alone, where most of the search is paid for; less is better",
        lambda one: extra(one.early_regret_percent),
    ),
    Column(
        "Late",
        "the rounds that ended past their deadline, of all rounds",
        lambda one: f"{one.late_rounds}/{one.rounds}",
    ),
    Column(
        "Avoidable",
        "those of the late rounds that top clocks would have met, or missed by clearly less",
        lambda one: str(one.avoidable_late_rounds),
    ),
]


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


def policy_report(source: str, method: str, table: Source | None, trials: Mapping[Case, Trial]) -> Report:
    """Report these jobs. `table` has the true costs, if they are known."""
    summaries, ratios = _summarise(trials), sorted({case.ratio for case in trials})
    terms = {case.policy: DESCRIPTIONS.get(case.policy, "a policy of your own") for case in trials}
    all_early = all(len(trial.rounds) <= EARLY_ROUNDS for trial in trials.values())
    columns = [one for one in COLUMNS if not (all_early and one.heading == "Early regret")]
    sheet = Sheet(columns, summaries, marked=lambda one: one.late_rounds)
    saving = _saving_plot(summaries, ratios, len(trials) // len(summaries))
    sections = [Section("Saving against deadline", INTRODUCTION, {"saving": saving}, sheet, terms, printed=True)]
    sections += late_section(trials)
    shown = [Case(ratios[len(ratios) // 2], policy, 0) for policy in LEARNERS if policy in terms]
    if plots := {f"energy-{case.policy}": policy_plots.energy_by_round(case, trials[case]) for case in shown}:
        sections.append(Section("Energy by round", policy_plots.PHASES, plots))
    truth = table.costs if table else None
    found = {case: trials[case].found for case in shown if trials[case].found}
    if plots := {f"front-{case.policy}": policy_plots.front(case, found, truth) for case in found}:
        sections.append(Section("The front found", policy_plots.FRONTS, plots))
    rounds = {case: [score._asdict() for score in trial.rounds] for case, trial in trials.items()}
    tables, findings = [table] if table else [], [late_in_words(trials)]
    return Report("Energy against deadline", source, tables, method, findings, sections, {"summary": summaries}, rounds)


def _summarise(trials: Mapping[Case, Trial]) -> list[Summary]:
    """One row for each deadline and policy. `trials` are in the order of `all_cases`."""
    summaries = []
    for (ratio, policy), cases in itertools.groupby(trials, lambda case: case[:2]):
        seeds = [trials[case] for case in cases]
        savings = [saving for trial in seeds if (saving := trial.saving_percent()) is not None]
        regret, early = (_mean(trial.regret_percent(rounds) for trial in seeds) for rounds in (None, EARLY_ROUNDS))
        bounds = min(savings, default=None), max(savings, default=None)
        governors = _mean(trial.governors_saving_percent() for trial in seeds)
        summaries.append(Summary(ratio, policy, _mean(savings), *bounds, regret, early, *count_late(seeds), governors))
    return summaries


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _saving_plot(summaries: Sequence[Summary], ratios: Sequence[float], seeds: int) -> Plot:
    lines = []
    for policy in dict.fromkeys(one.policy for one in summaries):
        means, *band = zip(*(one[2:5] for one in summaries if one.policy == policy), strict=True)
        lines.append(curve(policy, ratios, means, *(band if seeds > 1 else ()), **look_of(policy)))
    panel = Panel("Saving vs top clocks (%)", lines, from_zero=False)
    plot = Plot("Energy saved by each policy", "Deadline / time at top clocks", [panel], note=seeds_note(seeds))
    return plot if len(ratios) > 1 else as_bars(plot, "Policy", f"a deadline of {ratios[0]:g}x")

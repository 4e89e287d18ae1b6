"""The report of energy against deadline."""

from __future__ import annotations

from pathlib import Path

from bofl.lab.experiment import figures
from bofl.lab.experiment.page import Page
from bofl.lab.experiment.results import SUMMARY_HEADINGS, Results

POLICIES = {
    "adaptive": "BoFL's default",
    "paper": "BoFL as published, with a guard on the deadline",
    "gpu-only": "tries each GPU clock and keeps the best, in the manner of Zeus",
    "max": "top clocks",
    "governor": "the board's own governors",
    "oracle": "the best mix of settings, knowing the table and each round's work",
    "best-single": "the best one setting for each round, knowing the same",
}


def write_report(results: Results, path: Path) -> None:
    summaries, shown = results.summaries(), figures.shown_cases(results)
    terms = {one.policy: POLICIES[one.policy] for one in summaries}
    page = Page("Energy against deadline", results.source, results.method, terms)
    spread = "Means over the jobs; bands span the least to the most."
    page.add_plot("Saving against deadline", spread, figures.saving_figure(results))
    if shown:
        which = f"The first job at {shown[0].ratio:g}x."
        page.add_plot("Energy by round", f"{which} Shades mark the phases.", figures.rounds_figure(results))
    if any(results.trials[case].found for case in shown):
        costs = "at their cost in the table" if results.table else "as measured; --table adds the true front"
        page.add_plot("The front found", f"{which} Settings are drawn {costs}.", figures.fronts_figure(results))
    page.add_plot(
        "Late rounds", "Over all deadlines. The solid part of a bar was avoidable.", figures.late_figure(results)
    )
    page.write(path, SUMMARY_HEADINGS, [one.cells() for one in summaries])

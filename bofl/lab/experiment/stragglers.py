"""FedCore against its baselines, and the time and energy to accuracy with coresets, pacing and both."""

import functools
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from bofl.figures import EVALUATIONS_HELD, reached_at
from bofl.lab.experiment.report import Report, Sheet
from bofl.lab.fedcore import load_task
from bofl.lab.fedcore.energy import JobCost, job_costs
from bofl.lab.fedcore.training import CHOSEN, METHODS, Case, FedRound, deadline_of, run_job
from bofl.lab.plots import COLOURS
from bofl.lab.progress import run_parallel
from bofl.tables import Table
from bofl_sysfs.emulator.load import JITTER

LAST_ROUNDS = 20
TARGET_BELOW = 0.05  # the accuracy to reach lies so far below where FedAvg ends
HEADINGS = ["Stragglers", "Method", "Accuracy", "Range", "Round / deadline", "Late rounds"]
COST_HEADINGS = ["Stragglers", "With", "Rounds", "Time", "Energy above idle", "Whole energy"]
WAYS = {"FedAvg": ("FedAvg", "pacing alone"), "FedCore": ("coresets alone", "both")}  # at top clocks, and paced
PALETTE = [COLOURS[name] for name in ("oracle", "max", "gpu-only", "adaptive", "best-single", "governor")]  # of METHODS
Runs = Mapping[Case, Sequence[FedRound]]


class Summary(NamedTuple):
    """One method at one share of stragglers. Accuracy is the last rounds' mean, and its range is over the seeds."""

    stragglers: float
    method: str
    accuracy: float
    least_accuracy: float
    most_accuracy: float
    deadline_share: float  # of the mean round
    late_rounds: int
    rounds: int

    def cells(self) -> list[str]:
        least, most = self.least_accuracy, self.most_accuracy
        spread = f"{100 * least:.1f} to {most:.1%}" if least < most else ""
        timing = [f"{self.deadline_share:.2f}", f"{self.late_rounds}/{self.rounds}"]
        return [f"{self.stragglers:.0%}", self.method, f"{self.accuracy:.1%}", spread, *timing]


class ToAccuracy(NamedTuple):
    """What it took to reach the target accuracy: means over the seeds, or None if any seed never reached it."""

    stragglers: float
    way: str
    rounds: float | None
    seconds: float | None
    joules: float | None
    joules_above_idle: float | None

    def cells(self) -> list[str]:
        first = [f"{self.stragglers:.0%}" if self.stragglers else "-", self.way]
        if not (self.rounds and self.seconds and self.joules and self.joules_above_idle):
            return [*first, "not reached", "-", "-", "-"]
        energies = (f"{joules / 1000:.0f} kJ" for joules in (self.joules_above_idle, self.joules))
        return [*first, f"{self.rounds:.0f}", f"{self.seconds / 60:.1f} min", *energies]


def compare_methods(
    name: str, table: Table, source: str, shares: Sequence[float], seeds: int, rounds: int | None
) -> Report:
    """Train the task `name` under each method and share of stragglers. Energy follows `table`, from `source`."""
    task, shares = load_task(name), sorted(set(shares))
    pairs = [("FedAvg", 0.0), *itertools.product(list(METHODS)[1:], shares)]
    cases = [Case(*pair, seed) for pair in pairs for seed in range(seeds)]
    runs = run_parallel(functools.partial(_train, name, rounds or task.rounds), cases, "jobs")
    summaries = [[_summary(name, runs, share, method) for method in METHODS] for share in shares]
    target = math.floor(100 * (summaries[0][0].accuracy - TARGET_BELOW)) / 100
    costs, findings = Sheet(COST_HEADINGS, _to_accuracy(name, table, runs, target)), [*map(_against_rival, summaries)]
    source = f"from real training in virtual time, with energy {source}"
    source += f"; the accuracy to hold for {EVALUATIONS_HELD} rounds is {target:.0%}"
    method = (
        f"The task is {task.title}: {len(task.clients)} clients, {CHOSEN} in each round, {task.epochs} epochs. "
        f"Seeds: {seeds}. A minibatch's time varies by {JITTER:.0%}. Accuracy is on all "
        f"clients' test data together, as the mean of up to {LAST_ROUNDS} last rounds. Every round past the "
        "deadline counts as late; all methods train at top clocks, so no clock setting could have avoided one."
    )
    rows = {case: [{"accuracy": one.accuracy, "seconds": one.seconds} for one in run] for case, run in runs.items()}
    sheets = {"summary": Sheet(HEADINGS, [*itertools.chain(*summaries)]), "to_accuracy": costs}
    report = Report("Stragglers", source, method, METHODS, sheets, rows, findings)
    caption = " ".join(["Means over the seeds and over five rounds.", *findings])
    report.sections.append(("Accuracy by round", caption, _accuracy_figure(runs, shares)))
    caption = (
        f"Until {target:.0%} has held for three rounds, for the clients chosen, with their waits. The "
        "baseline waits for every client; the other methods that keep the deadline are not costed."
    )
    report.sections.append(("Time and energy to accuracy", caption, costs))
    return report


def _seeds_of(runs: Runs, share: float, method: str) -> list[Sequence[FedRound]]:
    """FedAvg has no deadline, so its runs serve every share."""
    return [run for case, run in runs.items() if case.method == method and case.stragglers in (0.0, share)]


def _summary(name: str, runs: Runs, share: float, method: str) -> Summary:
    seeds, deadline = _seeds_of(runs, share, method), deadline_of(load_task(name), share)
    ends = [statistics.fmean(one.accuracy for one in run[-LAST_ROUNDS:]) for run in seeds]
    times = [one.seconds for run in seeds for one in run]
    timing = statistics.fmean(times) / deadline, sum(seconds > deadline for seconds in times), len(times)
    return Summary(share, method, statistics.fmean(ends), min(ends), max(ends), *timing)


def _to_accuracy(name: str, table: Table, runs: Runs, target: float) -> list[ToAccuracy]:
    cases, rows = [case for case in runs if case.method in WAYS], []
    costs = run_parallel(functools.partial(_cost, name, table, runs, target), cases, "replays")
    for (method, share), group in itertools.groupby(cases, lambda case: case[:2]):
        seeds = [costs[case] for case in group]
        for side, way in enumerate(WAYS[method]):
            reached = [both[side] for both in seeds if both]
            means = map(statistics.fmean, zip(*reached, strict=True)) if all(seeds) else [None] * 4
            rows.append(ToAccuracy(share, way, *means))
    return rows


def _accuracy_figure(runs: Runs, shares: Sequence[float]) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, len(shares), sharey=True, squeeze=False)[0]
    for share, panel in zip(shares, panels, strict=True):
        for method, colour in zip(METHODS, PALETTE, strict=True):
            means = 100 * np.mean([[one.accuracy for one in run] for run in _seeds_of(runs, share, method)], axis=0)
            smooth = [means[max(0, end - 5) : end].mean() for end in range(1, len(means) + 1)]
            panel.plot(range(1, len(means) + 1), smooth, color=colour, label=method)
        panel.set(xlabel="Round", title=f"{share:.0%} stragglers")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Test accuracy (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


def _against_rival(summaries: Sequence[Summary]) -> str:
    """FedCore beside the most accurate other method that keeps to a deadline, in a sentence."""
    (ours,) = (one for one in summaries if one.method == "FedCore")
    rival = max((one for one in summaries if one.method not in ("FedCore", "FedAvg")), key=lambda one: one.accuracy)
    return (
        f"With {ours.stragglers:.0%} stragglers FedCore reaches {ours.accuracy:.1%}, "
        f"and its strongest rival, {rival.method}, {rival.accuracy:.1%}."
    )


def _train(name: str, rounds: int, case: Case) -> list[FedRound]:
    return run_job(load_task(name), case, rounds)


def _cost(name: str, table: Table, runs: Runs, target: float, case: Case) -> list[JobCost] | None:
    last = reached_at([one.accuracy for one in runs[case]], target)
    return None if last is None else job_costs(load_task(name), table, case, runs[case][: last + 1])

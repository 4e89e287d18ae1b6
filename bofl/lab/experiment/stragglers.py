"""FedCore against its baselines, and the time and energy to accuracy with coresets, pacing and both."""

import functools
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bofl.figures import EVALUATIONS_HELD, reached_at
from bofl.figures.plot import Panel, Plot, Rule, style
from bofl.figures.words import counted
from bofl.lab.experiment.report import Report, Section
from bofl.lab.experiment.sheets import UNKNOWN, Column, Sheet, percent, spread
from bofl.lab.fedcore import load_task
from bofl.lab.fedcore.energy import JobCost, job_costs
from bofl.lab.fedcore.training import CHOSEN, METHODS, Case, FedRound, deadline_of, run_job
from bofl.lab.plots import by_round, curve
from bofl.lab.progress import run_parallel
from bofl.lab.sources import Source, origin
from bofl.tables import Table
from bofl_sysfs.emulator.load import JITTER

LAST_ROUNDS, SMOOTHED_ROUNDS = 20, 5
TARGET_BELOW = 0.05  # the accuracy to reach lies so far below where FedAvg ends
WAYS = {"FedAvg": ("FedAvg", "pacing alone"), "FedCore": ("coresets alone", "both")}  # at top clocks, and paced
WAYS_IN_WORDS = {
    "FedAvg": "waits for every client, at top clocks",
    "pacing alone": "FedAvg under BoFL: the faster clients slow down to end with the slowest",
    "coresets alone": "FedCore, at top clocks",
    "both": "FedCore under BoFL: clients with time to spare slow down to end by the deadline",
}
STRAGGLERS = Column(
    "Stragglers",
    "the share of the clients that cannot finish their epochs by the deadline, which is set to make it so",
    lambda one: _share(one.stragglers) if one.stragglers else "any",
)
COLUMNS = [
    STRAGGLERS,
    Column("Method", "what is done about them", lambda one: one.method, text=True),
    Column(
        "Accuracy",
        f"on all clients' test data, as the mean over the seeds and over the last {LAST_ROUNDS} rounds at most",
        lambda one: percent(100 * one.accuracy),
    ),
    Column(
        "Range over seeds",
        "the least and the most accuracy",
        lambda one: spread(100 * one.least_accuracy, 100 * one.most_accuracy),
    ),
    Column("Round time", "the mean round, as a multiple of the deadline", lambda one: f"{one.deadline_share:.2f}x"),
    Column(
        "Late",
        "the rounds that ended past the deadline, of all rounds. FedAvg ignores it, and waits",
        lambda one: f"{one.late_rounds}/{one.rounds}",
    ),
]
COST_COLUMNS = [
    STRAGGLERS,
    Column(
        "Way", "whether the job uses coresets, BoFL's pacing of the clocks, both or neither", lambda one: one.way, True
    ),
    Column(
        "Rounds",
        f"until the target accuracy has held for {EVALUATIONS_HELD} in a row; not reached if any seed falls short",
        lambda one: "not reached" if one.rounds is None else f"{round(one.rounds, 1):g}",
    ),
    Column("Time", "of those rounds, as the mean over the seeds", lambda one: _amount(one.seconds, 60, "min")),
    Column(
        "Whole-round energy",
        "of the clients chosen, in their training and their wait for each round's end",
        lambda one: _amount(one.joules, 1000, "kJ"),
    ),
    Column(
        "Energy above idle",
        "the same, less what those clients would have drawn at rest",
        lambda one: _amount(one.joules_above_idle, 1000, "kJ"),
    ),
]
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


class ToAccuracy(NamedTuple):
    """What it took to reach the target accuracy: means over the seeds, or None if any seed never reached it."""

    stragglers: float
    way: str
    rounds: float | None
    seconds: float | None
    joules: float | None
    joules_above_idle: float | None


def compare_methods(name: str, table: Source, shares: Sequence[float], seeds: int, rounds: int | None) -> Report:
    """Train the task `name` under each method and share of stragglers. Energy follows `table`."""
    task, shares = load_task(name), sorted(set(shares))
    pairs = [("FedAvg", 0.0), *itertools.product(list(METHODS)[1:], shares)]
    cases = [Case(*pair, seed) for pair in pairs for seed in range(seeds)]
    runs = run_parallel(functools.partial(_train, name, rounds or task.rounds), cases, "jobs")
    summaries = [[_summary(name, runs, share, method) for method in METHODS] for share in shares]
    target = math.floor(100 * (summaries[0][0].accuracy - TARGET_BELOW)) / 100
    costs, findings = _to_accuracy(name, table.costs, runs, target), [*map(_against_rival, summaries)]
    source = f"from real training in virtual time, with energy {origin([table])}"
    source += f"; the accuracy to hold for {EVALUATIONS_HELD} rounds is {target:.0%}"
    method = (
        f"The task is {task.title}: {len(task.clients)} clients, {CHOSEN} in each round, {task.epochs} epochs. "
        f"Seeds: {seeds}. A minibatch's time varies by {JITTER:.0%}. Each client follows the table, scaled to its own "
        "speed. All methods train at top clocks, so no clock setting could have avoided a late round."
    )
    rows = {case: [{"accuracy": one.accuracy, "seconds": one.seconds} for one in run] for case, run in runs.items()}
    listed = [*itertools.chain(*summaries)]
    plots = {f"accuracy-{100 * share:g}": _accuracy_plot(runs, share, target, seeds) for share in shares}
    sheet = Sheet(COLUMNS, listed, marked=lambda one: one.late_rounds)
    text = (
        f"The target is {target:.0%}, which is {100 * TARGET_BELOW:g} points below FedAvg's accuracy, rounded down. "
        "The other methods that keep the deadline are not costed."
    )
    sections = [
        Section("Accuracy", "A tinted row had late rounds.", plots, sheet, METHODS, printed=True),
        Section("Time and energy to accuracy", text, {}, Sheet(COST_COLUMNS, costs), WAYS_IN_WORDS, printed=True),
    ]
    return Report(
        "Stragglers", source, [table], method, findings, sections, {"summary": listed, "to_accuracy": costs}, rows
    )


def _share(share: float) -> str:
    return f"{100 * share:g}%"


def _amount(value: float | None, per_unit: float, unit: str) -> str:
    return UNKNOWN if value is None else f"{value / per_unit:,.1f} {unit}"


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


def _accuracy_plot(runs: Runs, share: float, target: float, seeds: int) -> Plot:
    lines = []
    for place, method in enumerate(METHODS):
        means = 100 * np.mean([[one.accuracy for one in run] for run in _seeds_of(runs, share, method)], axis=0)
        numbers = range(1, len(means) + 1)
        smooth = [float(means[max(0, end - SMOOTHED_ROUNDS) : end].mean()) for end in numbers]
        lines.append(curve(method, numbers, smooth, **style(place)))
    panel = Panel("Test accuracy (%)", lines, [Rule("target", y=100 * target)], from_zero=False)
    note = f"Each point is the mean of {counted(seeds, 'seed')} over the last {SMOOTHED_ROUNDS} rounds."
    return by_round(f"Accuracy with {_share(share)} stragglers", note, [panel])


def _against_rival(summaries: Sequence[Summary]) -> str:
    """FedCore beside the most accurate other method that keeps to a deadline, in a sentence."""
    (ours,) = (one for one in summaries if one.method == "FedCore")
    rival = max((one for one in summaries if one.method not in ("FedCore", "FedAvg")), key=lambda one: one.accuracy)
    return (
        f"With {_share(ours.stragglers)} stragglers FedCore reaches {ours.accuracy:.1%}, "
        f"and its strongest rival, {rival.method}, {rival.accuracy:.1%}."
    )


def _train(name: str, rounds: int, case: Case) -> list[FedRound]:
    return run_job(load_task(name), case, rounds)


def _cost(name: str, table: Table, runs: Runs, target: float, case: Case) -> list[JobCost] | None:
    last = reached_at([one.accuracy for one in runs[case]], target)
    return None if last is None else job_costs(load_task(name), table, case, runs[case][: last + 1])

"""Compares slacks on a replayed fleet: how much energy a longer round saves."""

import functools
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bofl.figures.plot import Panel, Plot
from bofl.figures.words import counted
from bofl.lab.conditions import CONDITIONS
from bofl.lab.experiment.report import Report, Section
from bofl.lab.experiment.sheets import Column, Sheet, extra, percent, seeds_note, spread
from bofl.lab.fleet import FIRST_BATCHES, MORE_BATCHES, FleetCase, FleetJob, FleetRound, draws, replay_fleet
from bofl.lab.plots import LOOKS, as_bars, curve
from bofl.lab.progress import run_parallel
from bofl.lab.sources import Source, origin
from bofl.lab.trial import GRACE_SECONDS
from bofl_sysfs.emulator import idle_watts
from bofl_sysfs.emulator.workload import IDLE_SHARE

AIMS = {True: "whole round", False: "training"}  # by whether idle power is subtracted
SLACK = Column(
    "Slack",
    "the share by which a round may outlast its slowest node's time at top clocks: at 0.2, 50 s may become 60 s",
    lambda one: f"{one.slack:g}",
)
COLUMNS = [
    SLACK,
    Column(
        "Whole job's saving",
        "the energy saved against the same job at top clocks, over every node: training, waiting, or not chosen",
        lambda one: percent(one.job_saving_top_percent),
    ),
    Column(
        "Range over seeds",
        "the least and the most of that saving; the other percentages are means over the seeds",
        lambda one: spread(one.least_job_saving_top_percent, one.most_job_saving_top_percent),
    ),
    Column("Extra time", "how much longer the job takes than at top clocks", lambda one: extra(one.time_percent)),
    Column(
        "Rounds over the slack",
        "those that took longer than the slack allows, of all rounds; the server waits, so no update is lost",
        lambda one: f"{one.rounds_over_slack}/{one.rounds}",
    ),
]
DETAILS = [
    SLACK,
    Column(
        "Nodes minimise",
        "the energy of the whole round, with their wait, as BoFL's nodes do; or, for comparison, of the training alone",
        lambda one: AIMS[one.subtract_idle],
        text=True,
    ),
    Column(
        "Whole-round saving",
        "the saving of the chosen nodes alone, in their training and their wait for the round's end",
        lambda one: percent(-one.whole_percent),
    ),
    Column(
        "Oracle's whole-round saving",
        "the same for an oracle that knows the tables and each round's work, and has the same slack and aim",
        lambda one: percent(-one.oracle_whole_percent),
    ),
    Column(
        "Training's saving",
        "the saving while nodes train. It can be small, since a node that trains for longer waits for less",
        lambda one: percent(-one.training_percent),
    ),
    Column("Oracle's training saving", "the same for the oracle", lambda one: percent(-one.oracle_training_percent)),
]
Rounds = Mapping[FleetCase, Sequence[Mapping[str, float]]]


class Summary(NamedTuple):
    """One slack and aim. Percentages are means over the seeds; those not named a saving are changes from top clocks."""

    slack: float
    subtract_idle: bool
    time_percent: float
    training_percent: float
    oracle_training_percent: float
    whole_percent: float
    oracle_whole_percent: float
    job_saving_top_percent: float
    least_job_saving_top_percent: float
    most_job_saving_top_percent: float
    oracle_job_saving_top_percent: float
    rounds_over_slack: int
    rounds: int


def compare_slacks(job: FleetJob, tables: Sequence[Source], slacks: Sequence[float], seeds: int) -> Report:
    """Replay the fleet at each slack, with idle power subtracted and without. `tables` are the job's."""
    cases = [FleetCase(*case) for case in itertools.product(sorted(set(slacks)), (False, True), range(seeds))]
    rounds = round_figures(job, run_parallel(functools.partial(replay_fleet, job), cases, "fleets"))
    summaries = summarise(rounds)
    paced = [one for one in summaries if one.subtract_idle]
    trained = {job.table_of(node) for seed in range(seeds) for chosen in draws(job, seed) for node in chosen}
    held = tables[: job.nodes]
    method = (
        f"The fleet has {counted(job.nodes, 'node')}, which take the tables in turn, and node i has {FIRST_BATCHES} + "
        f"{MORE_BATCHES}i minibatches. Each of {counted(job.rounds, 'round')} draws {job.chosen}, from a cold start. "
        f"Seeds: {seeds}. Conditions: {CONDITIONS[job.conditions].summary}. Messages and the search take no time. A "
        f"node that does not train is assumed to draw {IDLE_SHARE:.0%} of the least power in its table. "
        "The baseline is the same draws at top clocks."
    )
    method += "".join(
        f" No node of {one.name} was ever drawn, so that table gives only its nodes' idle power."
        for place, one in enumerate(held)
        if place not in trained
    )
    text = (
        "The server ends a round when its slowest node has replied, and the other nodes slow down to end with it. "
        "Slack is time allowed beyond that, as in Paced(strategy, slack=0.1). It lets the slowest node save too, but "
        "keeps every board on for longer."
    )
    details = sorted(summaries, key=lambda one: (one.slack, not one.subtract_idle))
    sections = [
        Section(
            "The saving at each slack", text, {"slack": slack_plot(paced, seeds)}, Sheet(COLUMNS, paced), printed=True
        ),
        Section(
            "Parts of that saving", "These leave out the nodes that are not chosen.", sheet=Sheet(DETAILS, details)
        ),
    ]
    return Report(
        "Energy against slack", origin(held), held, method, [_best(paced)], sections, {"summary": summaries}, rounds
    )


def round_figures(job: FleetJob, runs: Mapping[FleetCase, Sequence[FleetRound]]) -> Rounds:
    """Each round's columns in rounds.csv. Its `job_joules` add the nodes that were not chosen, at their idle power."""
    by_table = [*map(idle_watts, job.tables)]
    watts = [by_table[job.table_of(node)] for node in range(job.nodes)]

    def figures(round_: FleetRound, chosen: Sequence[int]) -> dict[str, float]:
        resting_watts = sum(watts) - sum(watts[node] for node in chosen)
        sides = round_._asdict().items()
        return round_.columns() | {
            f"{who}_job_joules": one.whole_joules + resting_watts * one.seconds for who, one in sides
        }

    return {case: [*map(figures, run, draws(job, case.seed))] for case, run in runs.items()}


def summarise(rounds: Rounds) -> list[Summary]:
    """One row for each slack and aim, whose seeds must follow each other in `rounds`."""
    summaries = []
    for (slack, aim), cases in itertools.groupby(rounds, lambda case: case[:2]):
        runs = [rounds[case] for case in cases]
        names = ("paced_seconds", "paced_joules", "oracle_joules", "paced_whole_joules", "oracle_whole_joules")
        changes = [statistics.fmean(_changes(runs, name)) for name in names]
        paced, oracle = ([-one for one in _changes(runs, f"{who}_job_joules")] for who in ("paced", "oracle"))
        savings = statistics.fmean(paced), min(paced), max(paced), statistics.fmean(oracle)
        over = [one["paced_seconds"] > (1 + slack) * one["top_seconds"] + GRACE_SECONDS for run in runs for one in run]
        summaries.append(Summary._make([slack, aim, *changes, *savings, sum(over), len(over)]))
    return summaries


def slack_plot(summaries: Sequence[Summary], seeds: int) -> Plot:
    """The whole job's saving and its price in time, from the rows of one aim."""
    by_name = dict(zip(Summary._fields, zip(*summaries, strict=True), strict=True))
    slacks = by_name["slack"]
    band = [by_name[f"{bound}_job_saving_top_percent"] for bound in ("least", "most") if seeds > 1]
    savings = [
        curve("BoFL", slacks, by_name["job_saving_top_percent"], *band, **LOOKS["adaptive"]),
        curve("oracle", slacks, by_name["oracle_job_saving_top_percent"], **LOOKS["oracle"]),
    ]
    time = curve("BoFL", slacks, by_name["time_percent"], **LOOKS["adaptive"])
    panels = [Panel("Whole job's saving (%)", savings), Panel("Extra time (%)", [time])]
    note = "Against top clocks. The oracle knows the tables and each round's work, and has the same slack. "
    note += seeds_note(seeds)
    plot = Plot("Saving and time against slack", "Slack (0.1 allows rounds 10% longer)", panels, note=note)
    return plot if len(slacks) > 1 else as_bars(plot, "Planner", f"a slack of {slacks[0]:g}")


def _changes(runs: Sequence[Sequence[Mapping[str, float]]], name: str) -> list[float]:
    """For each run, the percent by which a column's sum exceeds that of top clocks."""
    at_top = f"top_{name.partition('_')[2]}"
    return [100 * (sum(one[name] for one in run) / sum(one[at_top] for one in run) - 1) for run in runs]


def _best(summaries: Sequence[Summary]) -> str:
    best = max(summaries, key=lambda one: one.job_saving_top_percent)
    which = f"With a slack of {best.slack:g}" + ", which saves most of those tried" * (len(summaries) > 1)
    saving = best.job_saving_top_percent
    energy = f"{percent(abs(saving))} {'less' if saving >= 0 else 'MORE'} energy than at top clocks"
    return f"{which}, the whole job uses {energy}, and takes {percent(best.time_percent)} longer."

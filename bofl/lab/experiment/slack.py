"""Compares slacks on a replayed fleet: how much energy a longer round saves."""

import functools
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from bofl.lab.conditions import CONDITIONS
from bofl.lab.experiment.report import Report, Sheet
from bofl.lab.fleet import FIRST_BATCHES, MORE_BATCHES, FleetCase, FleetJob, FleetRound, RoundCost, replay_fleet
from bofl.lab.plots import COLOURS
from bofl.lab.progress import run_parallel

HEADINGS = ["Slack", "Idle power", "Round time", "Training energy", "Oracle", "Whole-round energy", "Oracle"]
AIMS = {False: "not subtracted", True: "subtracted, as by agents"}
TERMS = {
    "Whole-round energy": "training, and each chosen node's wait for the round's end, at an assumed idle power",
    "Idle power subtracted": "nodes that are not the slowest aim at the least whole-round energy, as agents do",
    "Not subtracted": "every node aims at the least training energy; for comparison only, since agents do not",
    "Oracle": "knows the tables and each round's work, and has the same slack and aim",
}


class Summary(NamedTuple):
    """One slack and aim. Its figures are changes from top clocks in percent, as means over the seeds."""

    slack: float
    subtract_idle: bool
    time_percent: float
    training_percent: float
    oracle_training_percent: float
    whole_percent: float
    oracle_whole_percent: float

    def cells(self) -> list[str]:
        changes = [f"{self.time_percent:+.2f}%", *(f"{one:+.1f}%" for one in self[3:])]
        return [f"{self.slack:g}", AIMS[self.subtract_idle], *changes]


def compare_slacks(job: FleetJob, source: str, slacks: Sequence[float], seeds: int) -> Report:
    """Replay the fleet at each slack, with idle power subtracted and without. `source` names the tables."""
    cases = [FleetCase(*case) for case in itertools.product(sorted(set(slacks)), AIMS, range(seeds))]
    summaries = summarise(runs := run_parallel(functools.partial(replay_fleet, job), cases, "fleets"))
    rounds = {case: [one.columns() for one in run] for case, run in runs.items()}
    method = (
        f"{job.nodes} nodes take the tables in turn, and node i has {FIRST_BATCHES} + {MORE_BATCHES}i minibatches. "
        f"{job.chosen} are drawn in each of {job.rounds} rounds, from a cold start. "
        f"Seeds: {seeds}. Conditions: {CONDITIONS[job.conditions].summary}. "
        "Messages and the search take no time. All changes are from the same draws at top clocks."
    )
    source, sheets = f"changes from top clocks, {source}", {"summary": Sheet(HEADINGS, summaries)}
    plot = ("Energy and time", "Means over the seeds. Dashes are the oracle.", slack_figure(summaries))
    return Report("Energy against slack", source, method, TERMS, sheets, rounds, sections=[plot])


def summarise(runs: Mapping[FleetCase, Sequence[FleetRound]]) -> list[Summary]:
    """One row for each slack and aim, whose seeds must follow each other in `runs`."""
    summaries = []
    for key, cases in itertools.groupby(runs, lambda case: case[:2]):
        means = map(statistics.fmean, zip(*(_changes(runs[case]) for case in cases), strict=True))
        summaries.append(Summary(*key, *means))
    return summaries


def slack_figure(summaries: Sequence[Summary]) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    training, whole, time = panels = figure.subplots(1, 3, sharex=True)
    for subtract, colour in zip(AIMS, (COLOURS["paper"], COLOURS["adaptive"]), strict=True):
        slacks, _, times, *energies = zip(*(one for one in summaries if one.subtract_idle == subtract), strict=True)
        time.plot(slacks, times, "o-", color=colour, label=f"idle power {AIMS[subtract]}")
        for panel, (paced, oracle) in ((training, energies[:2]), (whole, energies[2:])):
            panel.plot(slacks, paced, "o-", color=colour)
            panel.plot(slacks, oracle, ".--", color=colour, lw=1, ms=3)
    for panel, title in zip(panels, ("Training energy", "Whole-round energy", "Round time"), strict=True):
        panel.axhline(0, color="black", lw=0.8)
        panel.set(xlabel="slack", title=title)
        panel.grid(alpha=0.3)
    training.set_ylabel("Change from top clocks (%)")
    time.plot([], [], "k--", lw=1, label="oracle")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _changes(run: Sequence[FleetRound]) -> list[float]:
    paced, top, oracle = (RoundCost(*map(sum, zip(*side, strict=True))) for side in zip(*run, strict=True))
    ratios = [paced.seconds / top.seconds, paced.joules / top.joules, oracle.joules / top.joules]
    ratios += [paced.whole_joules / top.whole_joules, oracle.whole_joules / top.whole_joules]
    return [100 * (one - 1) for one in ratios]

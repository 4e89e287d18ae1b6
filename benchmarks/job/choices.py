"""Compares the ways to choose nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.job.boards import Spent
from benchmarks.job.cells import percent_of, spread
from benchmarks.job.rivals import RIVALS
from benchmarks.job.run import OURS, ROUNDS, Case, History
from benchmarks.targets import Scoreboard
from bofl.figures import drawing
from bofl.figures.plot import COLOURS, DASHES, Panel, Plot, Rule, Series

TITLES = {
    "fashion": "Fashion-MNIST",
    "rare": "Fashion-MNIST with two classes on slow boards alone",
    "synthetic": "The synthetic task",
}
PLAIN, TUNED_ON = "fashion", ("fashion", "rare")
MOST_PERCENT, MOST_POINTS_LOST = 60.0, (1.0, 2.0)  # the last for all nodes, and for the worst tenth
UNITS = {"Time, min": 60, "Whole fleet, kJ": 1000, "Above idle, kJ": 1000}


class Method(NamedTuple):
    choice: str
    paced: bool


FEDAVG, TIERS, OORT = (Method(choice, False) for choice in ("lot", "tiers", "oort"))
PRODUCT = Method(OURS, True)
METHODS = {
    FEDAVG: "FedAvg at top clocks",
    Method("lot", True): "random choice, paced",
    TIERS: "tiers at top clocks",
    Method("tiers", True): "tiers, paced",
    OORT: "Oort at top clocks",
    Method("oort", True): "Oort, paced",
    PRODUCT: '`select="energy"`',
}
CHOICES = {"lot": "random choice", "tiers": "tiers", "oort": "Oort", OURS: METHODS[PRODUCT]}
Runs = Mapping[str, Sequence[History]]  # by choice and seed


def cases(folder: Path, tasks: Iterable[str], seeds: Iterable[int], quick: bool = False) -> list[Case]:
    """Replaying the pacers takes most of the time, so the rivals have them only on the plain task."""
    combined = itertools.product(tasks, (*RIVALS, OURS), seeds)
    return [Case(folder, task, one, seed, quick, paced=task == PLAIN or one == OURS) for task, one, seed in combined]


def report(scores: Scoreboard, histories: Mapping[Case, History]) -> None:
    """The targets for time and energy are the plain fleet's. Those for accuracy hold in both fleets."""
    for task in dict.fromkeys(case.task for case in histories):
        runs, title = _runs(histories, task), TITLES[task]
        _to_target(scores, f"{title}, to {runs[OURS][0].target:.0%}", runs, checked=task == PLAIN)
        _at_the_end(scores, f"{title}, after {ROUNDS} rounds", runs, checked=task in TUNED_ON)


def save_plot(histories: Mapping[Case, History], path: Path) -> None:
    """Accuracy against the whole fleet's energy. A line ends where its cheapest seed does."""
    panels = []
    for task, label in zip(TUNED_ON, ("Accuracy (%)", "The same, with two classes\non slow boards alone"), strict=True):
        runs, lines = _runs(histories, task), list[Series]()
        for method in (PRODUCT, FEDAVG, OORT, TIERS):
            name = METHODS[method].strip("`")
            curves = [(_running(one, method.paced)[:, 1] / 1e6, one.accuracy) for one in runs[method.choice]]
            grid = np.linspace(0, min(joules[-1] for joules, _ in curves), 200)
            mean = 100 * np.mean([np.interp(grid, *curve) for curve in curves], axis=0)
            colour, dash = COLOURS[len(lines)], DASHES[len(lines)]
            lines.append(Series(name, "line", grid.tolist(), mean.tolist(), colour=colour, dash=dash))
        panels.append(Panel(label, lines, [Rule("target", y=100 * runs[OURS][0].target)], from_zero=False))
    figure = drawing.figure(Plot("", "Energy of the whole fleet (MJ)", panels), width_inches=6.5)
    for axes in figure.axes:
        axes.set_ylim(65, 85)
    figure.set_figheight(5.0)
    figure.savefig(path, dpi=130)


def _runs(histories: Mapping[Case, History], task: str) -> Runs:
    return {one: [run for case, run in histories.items() if (case.task, case.choice) == (task, one)] for one in CHOICES}


def _running(history: History, paced: bool) -> Any:
    """What had been spent by the end of each round."""
    return np.cumsum(history.paced if paced else history.top, axis=0)


def _to_target(scores: Scoreboard, title: str, runs: Runs, checked: bool) -> None:
    rows, spent = [], dict[Method, list[Sequence[float]]]()  # by the field of Spent, and by seed
    for method, name in METHODS.items():
        if method.paced and not runs[method.choice][0].paced:
            continue
        reached = [one for history in runs[method.choice] if (one := history.to_target(method.paced))]
        if len(reached) < len(runs[method.choice]):
            text = f"{len(reached)} of {len(runs[method.choice])} seeds reach it"
            rows.append([name, scores.check(not (checked and method == PRODUCT), text), *["-"] * len(UNITS)])
            continue
        spent[method] = list(zip(*reached, strict=True))
        cells = [spread(one) for one in np.divide(reached, list(UNITS.values())).T.tolist()]
        rows.append([name, spread([history.rounds_to_target or 0 for history in runs[method.choice]]), *cells])
    for baseline in (one for one in (FEDAVG, OORT) if one in spent and PRODUCT in spent):
        cells = []
        for field, own, other in zip(Spent._fields, spent[PRODUCT], spent[baseline], strict=True):
            percent, by_seed = percent_of(own, other)
            most = MOST_PERCENT if baseline == FEDAVG else None if field == "seconds" else 100.0
            cell = scores.at_most(percent, most, "{:.0f}%") if checked and most else f"{percent:.0f}%"
            cells.append(f"{cell}; {by_seed}")
        rows.append([f"the last, of {METHODS[baseline]}", "", *cells])
    scores.table(title, ["Method", "Rounds", *UNITS], rows)


def _at_the_end(scores: Scoreboard, title: str, runs: Runs, checked: bool) -> None:
    rows, finals = [], {choice: np.array([one.final for one in own]) for choice, own in runs.items()}
    for choice, own in runs.items():
        least = min(one.least_share for one in own)
        share = scores.check(choice != OURS or least >= 1 / 3, f"{least:.2f}")
        joules = spread([_running(one, choice == OURS)[-1, 1] / 1000 for one in own])
        rows.append([CHOICES[choice], *(spread(one, "{:.1f}") for one in finals[choice].T), share, joules])
    cells = []
    for gains, most in zip((finals[OURS] - finals[FEDAVG.choice]).T, MOST_POINTS_LOST, strict=True):
        cell = spread(gains, "{:+.1f}")
        cells.append(scores.check(gains.mean() >= -most, f"{cell} (-{most:g})") if checked else cell)
    rows.append(["the last, less random choice", *cells, "", ""])
    scores.table(title, ["Choice", "Accuracy, %", "Worst tenth, %", "Least share", "Whole fleet, kJ"], rows)

"""The demo's rounds, each summed over its nodes, the job's savings, and their plot."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from bofl.figures.savings import Saving, training_saving
from bofl.lab.plots import COLOURS, shade_phases

NOT_PACED = "not paced"
PACED, TOP, GOVERNORS = COLOURS["adaptive"], COLOURS["max"], COLOURS["governor"]


class DemoRound(NamedTuple):
    """One round, as summary.json gives it."""

    round: int
    phase: str  # of the node that is least far on
    deadline: float | None  # None while the nodes are being timed
    seconds: float  # from the send to the last reply
    late: bool  # a reply came after it was due, whatever the cause, and whether or not it was used
    lost: int  # updates
    joules: float | None  # in training
    top_joules: float | None
    accuracy: float
    governors_joules: float | None


def demo_round(row: dict[str, Any]) -> DemoRound:
    """A round from the collector's row for it."""
    same = {name: row[name] for name in ("round", "deadline", "lost", "top_joules", "accuracy", "governors_joules")}
    phase, seconds = row["phase"] or NOT_PACED, row["reply_seconds"]
    return DemoRound(**same, phase=phase, seconds=seconds, late=bool(row["past_deadline"]), joules=row["train_joules"])


def trouble_in(rounds: Sequence[DemoRound]) -> str | None:
    """What kept the demo from showing a sound job, if anything did."""
    if lost := [f"{one.lost} in round {one.round}, after {one.seconds:.1f} s" for one in rounds if one.lost]:
        return f"updates were lost: {'; '.join(lost)}"
    return "no round was paced" if all(one.phase == NOT_PACED for one in rounds) else None


def savings_of(figures: Mapping[str, Any]) -> dict[str, float | None]:
    """The server's four savings, from the collector's figures of the job. The whole job's come first."""
    return {name: figures[name] for of in ("job", "training") for name in Saving().columns(of)}


def savings_in_words(figures: Mapping[str, Any], rounds: Sequence[DemoRound]) -> str:
    """The demo's result, in a line for each saving and one on what the energy covers."""
    whole, training = (Saving(*(figures[name] for name in Saving().columns(of))) for of in ("job", "training"))
    lines = [f"The whole job's saving: {whole}{f' ({note})' if (note := figures['note']) else ''}."]
    lines.append(f"The training's saving: {training}.")
    if settled := [one for one in rounds if one.phase == "exploitation"]:
        lines.append(f"The training's, once the search was over: {training_saving_of(settled)}.")
    return "\n".join([*lines, figures["coverage"]])


def training_saving_of(rounds: Sequence[DemoRound]) -> Saving:
    return training_saving((one.joules, one.governors_joules, one.top_joules) for one in rounds)


def saving_over(rounds: Sequence[DemoRound]) -> float | None:
    """The training's saving against top clocks."""
    return training_saving_of(rounds).top


def plot_rounds(rounds: Sequence[DemoRound], source: str, path: Path) -> None:
    """Draw energy, time and accuracy by round, with the phases shaded. What is unknown is left out."""

    def series(name: str) -> list[float]:
        return [math.nan if getattr(one, name) is None else getattr(one, name) for one in rounds]

    figure = Figure(figsize=(8, 7.5), layout="constrained")
    energy, time, accuracy = panels = figure.subplots(3, sharex=True, height_ratios=[3, 3, 2])
    figure.suptitle(f"BoFL under Flower on two boards, {source}", parse_math=False, wrap=True)
    numbers = series("round")
    energy.bar(numbers, series("joules"), 0.6, color=PACED, label="paced")
    for name, colour, label in (("governors", GOVERNORS, "on the governors"), ("top", TOP, "at top clocks")):
        energy.plot(numbers, series(f"{name}_joules"), "_", color=colour, markersize=30, mew=2, label=label)
    energy.set_ylabel("Training energy, both boards (J)")
    time.bar(numbers, series("seconds"), 0.6, color=PACED, label="send to last reply")
    time.plot(numbers, series("deadline"), "_", color="#c0392b", markersize=30, mew=2, label="deadline")
    time.set_ylabel("Round time (s)")
    accuracy.plot(numbers, [100 * one.accuracy for one in rounds], "o-", color=PACED)
    accuracy.set(ylabel="Test accuracy (%)", xlabel="Round", xlim=(0.5, len(rounds) + 0.5))
    accuracy.locator_params("x", integer=True, nbins=20, min_n_ticks=1)
    for panel in (energy, time):
        panel.set_ylim(0, panel.get_ylim()[1] * 1.15)
        panel.legend(loc="upper right", ncols=3, frameon=False, markerscale=0.6)
    for panel in panels:
        shade_phases(panel, [one.phase for one in rounds])
    accuracy.legend(loc="lower right", ncols=3)
    figure.savefig(path, dpi=120)

"""The demo's rounds, each summed over its nodes, the job's savings, and their plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bofl.figures import drawing
from bofl.figures.plot import Panel, Series
from bofl.figures.savings import Saving, training_saving
from bofl.lab.plots import COLOURS, by_round, curve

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
    """Draw energy, time and accuracy by round to a PNG, with a PDF and a CSV beside it. Unknowns are left out."""
    numbers = [one.round for one in rounds]

    def series(name: str, kind: Any, field: str, colour: str) -> Series:
        return Series(name, kind, numbers, [getattr(one, field) for one in rounds], colour=colour)

    energy = [series("paced", "bar", "joules", PACED), series("governors", "tick", "governors_joules", GOVERNORS)]
    time = [series("paced", "bar", "seconds", PACED), series("deadline", "tick", "deadline", "#c0392b")]
    accuracy = curve("", numbers, [100 * one.accuracy for one in rounds], colour=PACED, marker="circle")
    panels = [
        Panel("Training energy (J)", [*energy, series("top clocks", "tick", "top_joules", TOP)]),
        Panel("Send to last reply (s)", time),
        Panel("Test accuracy (%)", [accuracy], from_zero=False),
    ]
    plot = by_round("BoFL under Flower", f"Two boards, {source}", panels, [one.phase for one in rounds])
    drawing.save(plot, path.with_suffix(""))
    drawn = drawing.figure(plot, width_inches=4.5)
    with drawing.settings():
        drawn.supxlabel(f"{plot.note}.", size=drawing.FONT_POINTS, wrap=True)
        drawn.savefig(path, dpi=200)

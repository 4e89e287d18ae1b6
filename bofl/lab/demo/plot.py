"""The demo's plot: energy, time and accuracy by round, with the phases shaded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bofl.lab.demo.results import DemoRound
from bofl.lab.plots import COLOURS, shade_phases

PACED, BASELINE = COLOURS["adaptive"], COLOURS["max"]


def plot_rounds(rounds: Sequence[DemoRound], source: str, path: Path) -> None:
    def series(name: str) -> list[float]:
        return [math.nan if getattr(one, name) is None else getattr(one, name) for one in rounds]

    figure = Figure(figsize=(8, 7.5), layout="constrained")
    energy, time, accuracy = panels = figure.subplots(3, sharex=True, height_ratios=[3, 3, 2])
    figure.suptitle(f"BoFL under Flower on two boards, {source}", parse_math=False, wrap=True)
    numbers = series("round")
    energy.bar(numbers, series("joules"), 0.6, color=PACED, label="paced")
    energy.plot(numbers, series("top_joules"), "_", color=BASELINE, markersize=30, mew=2, label="at top clocks")
    energy.set_ylabel("Training energy, both boards (J)")
    time.bar(numbers, series("seconds"), 0.6, color=PACED, label="send to last reply")
    time.plot(numbers, series("deadline"), "_", color="#c0392b", markersize=30, mew=2, label="deadline")
    time.set_ylabel("Round time (s)")
    accuracy.plot(numbers, [100 * one.accuracy for one in rounds], "o-", color=PACED)
    accuracy.set(ylabel="Test accuracy (%)", xlabel="Round", xlim=(0.5, len(rounds) + 0.5))
    accuracy.locator_params("x", integer=True, nbins=20, min_n_ticks=1)
    for panel in (energy, time):
        panel.set_ylim(0, panel.get_ylim()[1] * 1.15)
        panel.legend(loc="upper right", ncols=2, frameon=False, markerscale=0.6)
    for panel in panels:
        shade_phases(panel, [one.phase for one in rounds])
    accuracy.legend(loc="lower right", ncols=3)
    figure.savefig(path, dpi=120)

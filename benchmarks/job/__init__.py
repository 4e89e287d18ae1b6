"""The figures of whole jobs: time and energy to an accuracy, by the choice of nodes and by the codec."""

from __future__ import annotations

from pathlib import Path

from benchmarks.job import choices
from benchmarks.job.planning import NODES, PLACES, choosing_seconds
from benchmarks.job.run import run_job
from benchmarks.targets import Scoreboard
from bofl.lab.progress import run_parallel

SEEDS = range(5)  # the selector was tuned on 100 and up
PLOT = Path(__file__).parents[2] / "docs/selection.png"


def job(scores: Scoreboard, folder: Path) -> None:
    histories = run_parallel(run_job, choices.cases(folder, choices.TITLES, SEEDS), "jobs")
    choices.report(scores, histories)
    choices.save_plot(histories, PLOT)
    row = [f"Choosing {PLACES} of {NODES:,} nodes", scores.at_most(choosing_seconds(), 1.0, "{:.2f} s")]
    scores.table("The selector", ["Figure", "Processor time"], [row])

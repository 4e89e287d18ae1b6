"""Pace a real Flower job on two emulated boards, in about five minutes."""

from __future__ import annotations

import argparse
import json
import os
import sys
from pathlib import Path

from bofl.cli import values
from bofl.cli.errors import CommandError, lab_errors
from bofl.cli.output import figure, results_folder, table

EXTRA = "lab"
SUMMARY, PLOT = "summary.json", "demo.png"
HEADINGS = ["Round", "Phase", "Deadline", "Time", "Energy", "Saving vs governors", "Saving vs top clocks", "Accuracy"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--table", type=Path, metavar="FILE", help="a measured table, in place of the formula")
    parser.add_argument("--out", type=Path, default="bofl-demo", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--rounds", type=values.whole(1, 1000), default=10, metavar="N", help="default: %(default)s")


def run(options: argparse.Namespace) -> None:
    from bofl.lab.demo.job import DATABASE, SLACK, WRITTEN, make_job, run_job
    from bofl.lab.demo.results import (
        demo_round,
        plot_rounds,
        saving_over,
        savings_in_words,
        savings_of,
        training_saving_of,
        trouble_in,
    )

    with lab_errors():
        job = make_job(options.table, options.rounds)
        with results_folder(options.out, [*WRITTEN, SUMMARY, PLOT, "demo.pdf", "demo.csv"]):
            figures = run_job(job, options.out)
            rounds = [demo_round(row) for row in figures["by_round"]]
            summary = {
                "job": figures["job"],
                "rounds": len(rounds),
                "late_rounds": sum(one.late for one in rounds),
                "lost_updates": sum(one.lost for one in rounds),
                "accuracy": rounds[-1].accuracy,
                **savings_of(figures),
                "saving_percent": saving_over(rounds),
                "baseline": "top clocks",
                "slack": SLACK,
                "source": job.source,
                "by_round": [one._asdict() for one in rounds],
            }
            text = json.dumps(summary, indent=2)
            (options.out / SUMMARY).write_text(text + "\n")
            plot_rounds(rounds, job.source, options.out / PLOT)
    rows = [
        [
            *(one.round, one.phase, figure(one.deadline, "{:.1f} s")),
            f"{'late: ' if one.late else ''}{one.seconds:.1f} s",
            figure(one.joules, "{:.0f} J"),
            *(figure(percent, "{:.1f}%") for percent in training_saving_of([one])),
            f"{one.accuracy:.1%}",
        ]
        for one in rounds
    ]
    account = (
        f"\n{table(HEADINGS, rows, text_columns=[1])}\n\n"
        f"{savings_in_words(figures, rounds)}\n"
        f"Each deadline allowed {SLACK:.0%} more time than the slower node needs at top clocks.\n"
        f"Rounds past their deadline: {summary['late_rounds']}. Updates lost: {summary['lost_updates']}.\n"
        f"Training and Flower were real; the boards were {job.source}.\n"
        f"Plot: {options.out / PLOT}\nFigures: {options.out / SUMMARY}\n"
        f"The dashboard again: {os.path.normpath(sys.argv[0])} collector --database {options.out / DATABASE}"
    )
    print(text if options.json else account)
    if trouble := trouble_in(rounds):
        raise CommandError(f"{trouble}. The logs in {options.out / 'logs'} say why")

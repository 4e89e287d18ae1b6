"""Pace a real Flower job on two emulated boards, in about five minutes."""

from __future__ import annotations

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from bofl.cli import values
from bofl.cli.errors import lab_errors
from bofl.cli.output import figure, table

if TYPE_CHECKING:
    from bofl.lab.demo.results import DemoRound

EXTRA = "lab"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--table", type=Path, metavar="FILE", help="a measured table, in place of the formula")
    parser.add_argument("--out", type=Path, default="bofl-demo", metavar="DIR", help="default: %(default)s")
    parser.add_argument("--rounds", type=values.whole(1, 1000), default=10, metavar="N", help="default: %(default)s")


def run(options: argparse.Namespace) -> None:
    from bofl.lab.demo.job import make_job
    from bofl.lab.demo.plot import plot_rounds
    from bofl.lab.demo.results import demo_round, saving_over
    from bofl.lab.demo.run import run_job

    with lab_errors():
        job = make_job(options.table, options.rounds)
        figures = run_job(job, options.out)
    rounds = [demo_round(row) for row in figures["by_round"]]
    summary = {
        "job": figures["job"],
        "rounds": len(rounds),
        "late_rounds": sum(one.late for one in rounds),
        "accuracy": rounds[-1].accuracy,
        "saving_percent": saving_over(rounds),
        "baseline": "top clocks",
        "source": job.source,
        "by_round": [asdict(one) for one in rounds],
    }
    text = json.dumps(summary, indent=2)
    (options.out / "summary.json").write_text(text + "\n")
    plot_rounds(rounds, job.source, options.out / "demo.png")
    print(text if options.json else _account(rounds, job.source, options.out))


def _account(rounds: Sequence[DemoRound], source: str, out: Path) -> str:
    from bofl.lab.demo.results import saving_over
    from bofl.lab.demo.run import DATABASE

    headings = ["Round", "Phase", "Deadline", "Time", "Energy", "Saving vs top clocks", "Accuracy"]
    rows = [
        [
            one.round,
            one.phase,
            f"{one.deadline:.0f} s",
            "late" if one.late else figure(one.seconds, "{:.1f} s"),
            figure(one.joules, "{:.0f} J"),
            figure(saving_over([one]), "{:.1f}%"),
            f"{one.accuracy:.1%}",
        ]
        for one in rounds
    ]
    settled = saving_over([one for one in rounds if one.phase == "exploitation"])
    return (
        f"\n{table(headings, rows, text_columns=[1])}\n\n"
        f"Saving against top clocks: {figure(saving_over(rounds), '{:.1f}%')} over all rounds"
        + ("" if settled is None else f", {settled:.1f}% in exploitation")
        + f". Late rounds: {sum(one.late for one in rounds)}.\n"
        f"Training and Flower were real; the boards were {source}.\n"
        f"Plot: {out / 'demo.png'}\nFigures: {out / 'summary.json'}\n"
        f"The dashboard again: {os.path.normpath(sys.argv[0])} collector --database {out / DATABASE}"
    )

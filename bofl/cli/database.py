"""How commands name the collector's database, and show the jobs in it."""

from __future__ import annotations

import argparse
from typing import Any, Sequence

from bofl.cli.output import figure, table


def add_database_argument(parser: argparse.ArgumentParser) -> None:
    where = "an SQLite file or a postgresql:// URL; default: $BOFL_DATABASE, or ~/.local/share/bofl/collector.db"
    parser.add_argument("--database", metavar="FILE | URL", help=where)


def job_table(jobs: Sequence[dict[str, Any]]) -> str:
    rows = [
        [
            job["job"],
            job["name"],
            job["outcome"] or "not ended",
            job["rounds"],
            job["boards"],
            figure(job["accuracy"], "{:.3f}"),
            figure(job["seconds"], "{:.0f} s"),
            figure(job["joules"], ">= {:,.0f} J" if job["lower_bound"] else "{:,.0f} J"),
            figure(job["lost_updates"], "{}"),
        ]
        for job in jobs
    ]
    headings = ["Id", "Name", "State", "Rounds", "Boards", "Accuracy", "Time", "Energy", "Updates lost"]
    return table(headings, rows, text_columns=(0, 1, 2))

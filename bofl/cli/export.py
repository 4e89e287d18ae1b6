"""Write a job from the collector's database as CSV, or list the jobs."""

from __future__ import annotations

import argparse
import filecmp
import json
import shutil
import tempfile
from pathlib import Path
from typing import Any, Callable, Sequence

from bofl.cli import values
from bofl.cli.collector import add_database_argument
from bofl.cli.errors import testbed_errors
from bofl.cli.output import figure, results_folder, table
from bofl.figures import percent_text
from bofl.figures.savings import Saving

EXTRA = "collector"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", nargs="?", metavar="JOB", help="its id; without one, the latest jobs are listed")
    add("--format", choices=["tidy", "colext"], default="tidy", help="default: %(default)s")
    add("--out", type=Path, default=".", metavar="DIR", help="in which the job's folder is made; default: here")
    add("--target", type=values.number(0, 100), metavar="ACCURACY", help="show the time and energy to reach it")
    add_database_argument(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.testbed import store, views
    from bofl.testbed.export import write_colext, write_tidy

    database = options.database or store.default_database()
    with testbed_errors(), store.reading(database) as connection:
        if options.job is None:
            jobs = views.jobs(connection)
            print(json.dumps({"jobs": jobs}, indent=2) if options.json else job_table(jobs))
            return
        job = views.job(connection, options.job, options.target)
        write = write_colext if options.format == "colext" else write_tidy
        folder = _publish(lambda parent: write(connection, job, parent), options.out)
    if options.json:
        print(json.dumps({**job, "folder": str(folder)}, indent=2))
        return
    print(job_table([job]) + mixed_boards(job))
    if job["round_at_target"] is not None:
        partial = job["unmeasured_nodes"] or job["left_out"]
        joules = figure(job["joules_to_accuracy"], "at least {:,.0f} J" if partial else "{:,.0f} J")
        print(f"\nTo accuracy {options.target:g}: {job['seconds_to_accuracy']:.0f} s, and {joules} above idle.")
    elif options.target is not None:
        best = figure(max(filter(None, (row["accuracy"] for row in job["by_round"])), default=None), "{:.4g}")
        print(f"\nAccuracy {options.target:g} never held for three evaluations in a row. The best was {best}.")
    print(f"\nCSV: {folder}")


def job_table(jobs: Sequence[dict[str, Any]]) -> str:
    """The jobs' totals, and below them their savings, their energy by stage, and what that covers."""
    tables = (_totals_table, _saving_table, _stage_table, _coverage_lines) if jobs else (_totals_table,)
    return "\n\n".join(one(jobs) for one in tables)


def _totals_table(jobs: Sequence[dict[str, Any]]) -> str:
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


def _saving_table(jobs: Sequence[dict[str, Any]]) -> str:
    columns = [*Saving().columns("job"), *Saving().columns("training")]
    rows = [[job["job"], *("-" if job[one] is None else percent_text(job[one]) for one in columns)] for job in jobs]
    headings = ["Saving", "Whole job vs governors", "vs top clocks", "Training vs governors", "vs top clocks"]
    return table(headings, rows, text_columns=(0,))


def _stage_table(jobs: Sequence[dict[str, Any]]) -> str:
    from bofl.testbed.timeline import JOULES, STAGES

    used = {stage: name for stage, name in zip(STAGES, JOULES) if any(job[name] for job in jobs)}
    rows = [
        [
            job["job"],
            *(figure(job[name], "{:,.0f}") for name in used.values()),
            *(figure(job[name] and job[name] / 1e6, "{:,.2f}") for name in ("download_bytes", "upload_bytes")),
        ]
        for job in jobs
    ]
    return table(["Joules by stage", *map(str.capitalize, used), "MB down", "MB up"], rows, text_columns=(0,))


def _coverage_lines(jobs: Sequence[dict[str, Any]]) -> str:
    """One line if it holds for all the jobs, or else one for each."""
    if len(sentences := {str(job["coverage"]) for job in jobs}) == 1:
        return sentences.pop()
    return table(["Meters", ""], [[job["job"], job["coverage"]] for job in jobs], text_columns=(0, 1))


def mixed_boards(job: dict[str, Any]) -> str:
    """A paragraph that lists a job's boards, if its totals are over unlike meters or leave some out."""
    if not (job["unlike_meters"] or job["left_out"]):
        return ""
    rows = [
        [
            board["board"],
            board["device"],
            board["meter"] or ("no meter" if board["no_meter"] else "-"),
            board["trainings"],
            figure(board["train_seconds"], "{:.0f} s"),
            figure(board["train_joules"], "{:,.0f} J"),
            figure(board["joules"], ">= {:,.0f} J" if board["gaps"] else "{:,.0f} J"),
        ]
        for board in job["by_board"]
    ]
    headings = ["Board", "Device", "Its meter covers", "Rounds", "Training's time", "Its energy", "Whole energy"]
    return f"\n\nThe boards of {job['job']}:\n{table(headings, rows, text_columns=(0, 1, 2))}"


def _publish(write: Callable[[Path], Path], out: Path) -> Path:
    """Put an export in `out` once all its files are whole. An earlier one that differs, perhaps by edits, is kept.

    `write` makes the export's folder below the one that it is given, and returns it.
    """
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".bofl-") as drafts:
        draft = write(Path(drafts))
        folder, names = out / draft.relative_to(drafts), [path.name for path in draft.iterdir()]
        differing = filecmp.cmpfiles(draft, folder, names, shallow=False)[1]
        with results_folder(folder, names if differing else []):
            for name in names:
                shutil.move(str(draft / name), folder / name)
    return folder

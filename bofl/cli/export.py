"""Write a job or a sweep from the collector's database as CSV and PDF, or list the jobs."""

from __future__ import annotations

import argparse
import json
from typing import Any, Sequence

from bofl.cli import compare
from bofl.cli.errors import CommandError, testbed_errors
from bofl.cli.output import figure, publish, table
from bofl.figures import percent_text
from bofl.figures.savings import Saving
from bofl.figures.words import metric_in_words

EXTRA = "collector"
FORMATS = "tidy CSV files, CoLExT's, or the plots of the job's page as PDF and CSV; default: %(default)s"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", nargs="?", metavar="JOB", help="its id, or a sweep's; without one, the latest jobs are listed")
    add("--format", choices=["tidy", "colext", "plots"], default="tidy", help=FORMATS)
    compare.add_shared_arguments(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.testbed import store, views

    with testbed_errors(), store.reading(options.database or store.default_database()) as connection:
        if options.job is None:
            jobs = views.jobs(connection)
            print(json.dumps({"jobs": jobs}, indent=2) if options.json else job_table(jobs) + _sweep_table(jobs))
        elif not (jobs := views.jobs(connection, sweep=options.job)):
            _export_job(connection, options.job, options)
        elif options.format == "colext":  # which has no files for a sweep
            for job in jobs:
                _export_job(connection, job["job"], options)
        else:
            compare.export(connection, [options.job], options)


def _export_job(connection: Any, job_id: str, options: argparse.Namespace) -> None:
    from bofl.testbed import views
    from bofl.testbed.export.colext import write_colext
    from bofl.testbed.export.sweep import write_plots
    from bofl.testbed.export.tidy import write_tidy
    from bofl.testbed.plots import job_plots
    from bofl.testbed.targets import to_target

    target, job = compare.target_of(options), views.job(connection, job_id)
    if (result := to_target(job, target))["state"] == "refused" or (result["state"] == "no metric" and target.metric):
        raise CommandError(result["words"])
    writers = {
        "tidy": lambda parent: write_tidy(connection, job, parent),
        "colext": lambda parent: write_colext(connection, job, parent),
        "plots": lambda parent: write_plots(job_plots(job, target), parent / f"bofl-{job_id}"),
    }
    folder = publish(writers[options.format], options.out)
    if options.json:
        released = {"target": target.value, "round_at_target": result["round"]}
        released.update(seconds_to_accuracy=result["seconds"], joules_to_accuracy=result["joules_above_idle"])
        print(json.dumps({**job, **released, "to_target": result, "folder": str(folder)}, indent=2))
        return
    print(job_table([job]) + mixed_boards(job))
    if result["words"]:
        print(f"\n{compare.paragraph(result['words'])}")
    print(f"\nPlots: {folder / 'plots'}" if options.format == "plots" else f"\nCSV: {folder}")


def _sweep_table(jobs: Sequence[dict[str, Any]]) -> str:
    """A paragraph that lists the sweeps of several jobs, whose ids `bofl compare` takes."""
    ids = [job["sweep_id"] for job in jobs if job["sweep_id"]]
    rows = [[one, ids.count(one)] for one in dict.fromkeys(ids) if ids.count(one) > 1]
    return f"\n\n{table(['Sweep', 'Jobs'], rows, text_columns=(0,))}" if rows else ""


def job_table(jobs: Sequence[dict[str, Any]]) -> str:
    """The jobs' totals, and below them their savings, their energy by stage, and what that covers."""
    tables = (_totals_table, _saving_table, _stage_table, _coverage_lines) if jobs else (_totals_table,)
    return "\n\n".join(one(jobs) for one in tables)


def _totals_table(jobs: Sequence[dict[str, Any]]) -> str:
    named = any(job["main_metric"] for job in jobs)  # some app reports no accuracy

    def metric(job: dict[str, Any]) -> str:
        words = metric_in_words(job["accuracy"], job["main_metric"])
        return words if named and words else figure(job["accuracy"], "{:.3f}")

    rows = [
        [
            job["job"],
            job["name"],
            job["state"],
            job["rounds"],
            f"{job['boards']}{' (emulated)' * job['emulated']}",
            metric(job),
            figure(job["seconds"], "{:.0f} s"),
            figure(job["joules"], ">= {:,.0f} J" if job["lower_bound"] else "{:,.0f} J"),
            figure(job["lost_updates"], "{}"),
        ]
        for job in jobs
    ]
    headings = ["Id", "Name", "State", "Rounds", "Boards", "Metric" if named else "Accuracy", "Time", "Energy"]
    return table([*headings, "Updates lost"], rows, text_columns=(0, 1, 2))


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
            f"{board['device']}{' (emulated)' * board['emulated']}",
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

"""Run the Flower job, or the sweep, that a YAML file describes, on emulated boards or over SSH."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Sequence

from bofl.cli.errors import CommandError, lab_errors
from bofl.cli.export import job_table, mixed_boards

if TYPE_CHECKING:
    from bofl.testbed.launch.job import Job
    from bofl.testbed.launch.run import Results

EXTRA = "testbed"
DEFAULT_LOGS = Path("bofl-logs")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="JOB.yaml")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as policy=max or config.local-epochs=2")
    add("--logs", type=Path, default=DEFAULT_LOGS, metavar="DIR", help="for jobs' logs and files; default: %(default)s")
    add("--resume", action="store_true", help="go on with this file's latest launch, from its checkpoints")
    add("--dry-run", action="store_true", help="only check the file and show the resolved jobs")


def run(options: argparse.Namespace) -> None:
    from bofl.testbed.launch.jobfile import read_jobs
    from bofl.testbed.launch.redaction import shown
    from bofl.testbed.launch.run import Watcher, launch, progress_of

    def say(text: str) -> None:
        print(text, file=sys.stderr if options.json else sys.stdout, flush=True)

    with lab_errors():
        jobs = read_jobs(options.file, options.overrides)
        earlier = progress_of(jobs, options.logs, options.file, resume=True).entries if options.resume else []
        if options.dry_run and options.json:
            print(json.dumps({"jobs": list(map(shown, jobs))}, indent=2))
            return
        say(_plan(jobs))
        if options.dry_run:
            for entry in earlier:
                say(f"# {entry.name}: {entry.outcome or ('not ended' if entry.began_at else 'not begun')}")
            return
        try:
            results = launch(jobs, options.logs, Watcher(say), options.file, resume=options.resume)
        except KeyboardInterrupt:
            say(f"\nTo go on: {_resume_command(options)}")
            raise
    if options.json:
        cases = results.comparison and results.comparison["cases"]
        print(json.dumps({"jobs": results.jobs, "sweep": results.sweep, "cases": cases}, indent=2))
    elif ran := [job for job in results.jobs if job["rounds"]]:
        print(f"\n{_summary(ran, results)}")
    say("".join(f"\n{line}" for line in _next_steps(jobs, results, options)))
    if results.failures:
        raise CommandError("\n".join(results.failures.values()))


def _plan(jobs: Sequence[Job]) -> str:
    """Each case's first job, and what the others are."""
    import yaml

    from bofl.testbed.launch.jobfile import reads_seed
    from bofl.testbed.launch.redaction import shown

    firsts, place = [job for job in jobs if not job.sweep.repeat], jobs[0].sweep
    style: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "default_flow_style": None, "width": 120}
    lines = [yaml.safe_dump_all(map(shown, firsts), **style).rstrip()]
    if place.repeats > 1:
        lines.append(f"# {len(jobs)} jobs: each of the above with {place.repeats} seeds, counted up from its own.")
        if not reads_seed(jobs[0]):
            lines.append("# The app's config has no seed, and its code does not name BOFL_SEED, so it may use none.")
    if baselines := [job.name for job in firsts if job.sweep.baseline == job.sweep.case]:
        lines.append(f"# Baseline: {'; '.join(map(str, baselines))}")
    return "\n".join(lines)


def _summary(ran: list[dict[str, Any]], results: Results) -> str:
    """The jobs' own figures, unless each case has several, and then the comparison of the cases."""
    from bofl.cli.compare import comparison_text

    repeated = results.comparison and ran[0]["sweep"]["repeats"] > 1
    tables = [] if repeated else [job_table(ran) + "".join(map(mixed_boards, ran))]
    return "\n\n".join([*tables, *([comparison_text(results.comparison)] if results.comparison else [])])


def _next_steps(jobs: Sequence[Job], results: Results, options: argparse.Namespace) -> Iterator[str]:
    from bofl.testbed.launch.collector_link import options_of

    database = jobs[0].collector.database
    named = [f"--database={'URL' if '://' in database else database}"] if database else []  # a URL may hold a password
    if len(jobs) > 1:
        yield f"For the figures and their data: {shlex.join(['bofl', 'compare', results.sweep, *named])}"
    if results.own_collector:
        yield f"To see the dashboard again: {shlex.join(['bofl', 'collector', *options_of(jobs[0].collector), *named])}"
    if any(job["outcome"] == "failed" for job in results.jobs):
        yield f"To try again what failed: {_resume_command(options)}"


def _resume_command(options: argparse.Namespace) -> str:
    """An argument's value may be a secret, so those are not repeated."""
    logs = [] if options.logs == DEFAULT_LOGS else ["--logs", str(options.logs)]
    command = shlex.join(["bofl", "launch", str(options.file), *logs, "--resume"])
    return f"{command}{', with the same KEY=VALUE arguments' if options.overrides else ''}"

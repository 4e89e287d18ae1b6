"""Run the Flower job, or the sweep, that a YAML file describes, on emulated boards or over SSH."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bofl.cli.errors import CommandError, lab_errors
from bofl.cli.export import job_table, mixed_boards

if TYPE_CHECKING:
    from bofl.testbed.launch.job import Job

EXTRA = "testbed"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="JOB.yaml")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as policy=max or config.local-epochs=2")
    add("--logs", type=Path, default="bofl-logs", metavar="DIR", help="for jobs' logs and files; default: %(default)s")
    add("--dry-run", action="store_true", help="only check the file and show the resolved jobs")


def run(options: argparse.Namespace) -> None:
    import yaml

    from bofl.testbed.launch import lost_rounds
    from bofl.testbed.launch.collector_link import options_of
    from bofl.testbed.launch.jobfile import read_jobs
    from bofl.testbed.launch.run import Watcher, launch

    def say(text: str) -> None:
        print(text, file=sys.stderr if options.json else sys.stdout, flush=True)

    with lab_errors():
        jobs = read_jobs(options.file, options.overrides)
        resolved = [_resolved(job) for job in jobs]
        if options.dry_run and options.json:
            print(json.dumps({"jobs": resolved}, indent=2))
            return
        text = yaml.safe_dump_all(resolved, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
        say(text.rstrip())
        if options.dry_run:
            return
        results, stopped = launch(jobs, options.logs, Watcher(say), [options.file])
    if options.json:
        print(json.dumps({"jobs": results}, indent=2))
    else:
        print(f"\n{job_table(results)}{''.join(map(mixed_boards, results))}")
    if stopped:
        words = options_of(jobs[0].collector)
        if database := jobs[0].collector.database:
            words.append(f"--database={'URL' if '://' in database else database}")  # a URL may hold a password
        say(f"\nTo see the dashboard again: {shlex.join(['bofl', 'collector', *words])}")
    if failures := [f"{job['job']} failed. {why}" for job in results if (why := lost_rounds.explain(job))]:
        raise CommandError("\n".join(failures))


def _resolved(job: Job) -> dict[str, Any]:
    """The job as it is shown: without keys that are unset or say nothing, and without secrets."""
    from bofl.testbed.store import without_password

    def given(section: dict[str, Any], *hidden: str) -> dict[str, Any]:
        section = {**section, "env": dict.fromkeys(section["env"], "...")} if "env" in section else section  # tokens
        return {key: value for key, value in section.items() if value not in (None, {}, []) and key not in hidden}

    data = job.model_dump()
    data["boards"] = [given(board, "count", "python" if board["emulate"] else "") for board in data["boards"]]
    data["collector"] = given({**data["collector"], "database": without_password(job.collector.database or "") or None})
    return given(data)

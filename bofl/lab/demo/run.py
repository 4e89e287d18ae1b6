"""Runs the demo's job, and shows its progress."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from bofl import wire
from bofl.lab.demo.job import Job
from bofl.lab.demo.results import DemoRound, demo_round
from bofl.lab.deployment import START_SECONDS, Deployment
from bofl.lab.processes import Processes
from bofl.lab.progress import progress_bar
from bofl.tables import write_table


def run_job(job: Job, log_dir: Path) -> list[DemoRound]:
    with (
        tempfile.TemporaryDirectory(prefix="bofl-") as scratch,
        Processes(log_dir, {}) as processes,
        progress_bar() as progress,
    ):
        progress.console.print(
            f"Starting a SuperLink, two SuperNodes and two agents ({', '.join(job.tables)}; {job.source})."
        )
        bar = progress.add_task("starting", total=len(job.deadlines))
        folder = Path(scratch)
        results = folder / "results.jsonl"
        results.touch()
        for board, table in job.tables.items():
            write_table(folder / f"{board}.json", table)
        deployment = Deployment(processes, folder)
        deployment.start([f"{board}:{folder / board}.json" for board in job.tables])
        deployment.run_app(_write_app(job, folder / "app", results))

        def finished(count: int) -> Callable[[], bool]:
            def check() -> bool:
                doing = (f"{board} {_doing(deployment.socket_of(node))}" for node, board in enumerate(job.tables))
                progress.update(bar, description=", ".join(doing))
                return results.read_text().count("\n") >= count

            return check

        rounds = []
        for number, deadline in enumerate(job.deadlines, 1):
            processes.wait_until(finished(number), deadline + START_SECONDS, "run")
            rounds.append(demo_round(**json.loads(results.read_text().splitlines()[number - 1])))
            progress.console.print(f"Round {number} of {len(job.deadlines)}: {rounds[-1].phase}")
            progress.advance(bar)
        return rounds


def _write_app(job: Job, app: Path, results: Path) -> Path:
    """The example app, with the demo's server and settings."""
    source = Path(__file__).parent
    shutil.copytree(source / "digits", app / "digits", ignore=shutil.ignore_patterns("__pycache__"))
    project = (source / "app.toml").read_text().replace("digits.server_app", "digits.demo_server")
    for key, value in {"local-epochs": job.epochs, "batch-size": job.batch_size}.items():
        project = re.sub(f"(?m)^{key} = .*", f"{key} = {value}", project)
    additions = f'deadlines = "{job.deadlines}"\nresults = {json.dumps(str(results))}\n'
    (app / "pyproject.toml").write_text(project + additions)
    return app


def _doing(socket_path: Path) -> str:
    with contextlib.suppress(wire.AgentError):
        status = wire.ask_once(str(socket_path), "status")
        for round_ in status["rounds"]:
            return f"{round_['done']}/{round_['batches']}"
        return "searching" if status["search"]["busy"] else "waiting"
    return "silent"

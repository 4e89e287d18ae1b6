"""The demo's job, sized so that the search starts, settles and pays back within about five minutes."""

import contextlib
import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml
from rich.progress import Progress

from bofl import protocol
from bofl.lab.progress import progress_bar
from bofl.tables import Table, TableError, authors, read_full_table, top_cost, write_table
from bofl.tables.formulas import formula_table
from bofl.testbed.launch.deployment import Deployment
from bofl.testbed.launch.jobfile import read_jobs
from bofl.testbed.launch.machine import free_ports
from bofl.testbed.launch.run import Figures, Watcher, launch_one

BOARDS = ("agx-xavier", "orin-nano")
WORKLOAD = "vit"
IMAGES_OF_A_NODE = 720
TRAINING_SECONDS = 10.0  # of a round at top clocks, on the slower board
LEAST_MINIBATCHES = 12
MOST_BATCHES_AN_EPOCH = 30  # so that a batch has 24 images or more
# Flower takes 4 s a round on a quiet machine and several times that on a busy one, so no fixed deadline suits both.
# `Paced` finds each from the nodes' times instead. With this much more, even the slower board has time to save in.
SLACK = 0.5
DATABASE = "collector.db"
WRITTEN = ("job", "job.yaml", "logs", f"{DATABASE}*", *(f"{board}.json" for board in BOARDS))  # by `run_job`


@dataclass(frozen=True)
class DemoJob:
    """The boards that the demo emulates, and the config of its app."""

    tables: dict[str, Table]  # by board
    source: str  # where the figures come from
    config: dict[str, int]
    rounds: int


def make_job(table_path: Path | None, rounds: int) -> DemoJob:
    """A job on boards that follow this table, or else a formula."""
    if table_path is None:
        tables = {board: formula_table(board, WORKLOAD) for board in BOARDS}
        source = "emulated from a formula"
    else:
        tables = dict.fromkeys(BOARDS, read_full_table(table_path))
        if others := authors.misfits(tables[BOARDS[0]]):
            raise TableError(f"the demo emulates Jetsons, which lack this {', '.join(others)}: try bofl experiment")
        source = f"emulated from the measured table {table_path.name}"
    batch_seconds = max(top_cost(table).seconds for table in tables.values())
    wanted = max(LEAST_MINIBATCHES, round(TRAINING_SECONDS / batch_seconds))
    epochs = max(2, math.ceil(wanted / MOST_BATCHES_AN_EPOCH))
    config = {"local-epochs": epochs, "batch-size": round(IMAGES_OF_A_NODE * epochs / wanted)}
    return DemoJob(tables, source, config, rounds)


def run_job(job: DemoJob, out: Path) -> Figures:
    """Launch the job in the folder `out`, and return the collector's figures of it."""
    (launched,) = read_jobs(_write_job(job, out), [])
    with progress_bar() as progress:
        boards = f"{', '.join(job.tables)}; {job.source}"
        progress.console.print(f"Starting a collector, a SuperLink, two SuperNodes and two agents ({boards}).")
        return launch_one(launched, out / "logs", _BarWatcher(job, progress))


def _write_job(job: DemoJob, out: Path) -> Path:
    """Write the job file and its tables, with a copy of the example app."""
    source, folder = Path(__file__).parent, out / "job"
    shutil.copytree(source / "digits", folder / "digits", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copyfile(source / "app.toml", folder / "pyproject.toml")
    for board, table in job.tables.items():
        write_table(out / f"{board}.json", table)
    ports = free_ports(2)
    content = {
        "name": "demo",
        "app": folder.name,
        "config": {"num-server-rounds": job.rounds, **job.config},
        "slack": SLACK,
        "boards": [{"emulate": f"{board}:{board}.json"} for board in job.tables],
        "collector": {"database": DATABASE, "port": next(ports), "web_port": next(ports)},
    }
    (out / "job.yaml").write_text(yaml.safe_dump(content, sort_keys=False, default_flow_style=None))
    return out / "job.yaml"


class _BarWatcher(Watcher):
    """Shows the rounds done, and what each board is doing."""

    def __init__(self, job: DemoJob, progress: Progress) -> None:
        super().__init__(progress.console.print)
        self._job, self._progress = job, progress
        self._bar = progress.add_task("starting", total=job.rounds)

    def round_ended(self, row: Figures) -> None:
        super().round_ended(row)
        self._progress.advance(self._bar)

    def tick(self, deployment: Deployment) -> None:
        activities = (f"{board} {_activity(deployment.socket_of(node))}" for node, board in enumerate(self._job.tables))
        self._progress.update(self._bar, description=", ".join(activities))


def _activity(socket_path: Path) -> str:
    with contextlib.suppress(protocol.AgentError):
        status = protocol.ask_once(str(socket_path), "status")
        for round_ in status["rounds"]:
            return f"{round_['done']}/{round_['batches']}"
        return "searching" if status["search"]["busy"] else "waiting"
    return "silent"

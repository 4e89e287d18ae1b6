"""The figures of `bofl.coreset`: its selection, FedCore beside its baselines, and a real Flower run."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from benchmarks.fedcore.selection import selection
from benchmarks.jobs import FASHION_MNIST, RATIOS, published_job
from benchmarks.targets import Scoreboard
from bofl.lab.experiment.stragglers import compare_methods
from bofl.lab.sources import Source
from bofl.testbed.launch.job import Board, Collector, Job
from bofl.testbed.launch.machine import free_ports
from bofl.testbed.launch.run import Watcher, launch_one

__all__ = ["deployment", "images", "selection", "synthetic"]

SHARES, SEEDS = (0.1, 0.3), 3
MOST_BELOW_FEDAVG, LEAST_ABOVE_DROPPING = 0.005, 0.4
EXAMPLE = Path(__file__).parents[2] / "examples/flower-digits"
BOARDS, ROUNDS, EPOCHS, DEADLINE = ("agx-orin", "tx2"), 3, 4, 45.0


def synthetic(scores: Scoreboard, folder: Path) -> None:
    _compare(scores, folder, "synthetic", "Synthetic(1,1)")


def images(scores: Scoreboard, folder: Path) -> None:
    _compare(scores, folder, str(FASHION_MNIST), "Fashion-MNIST")


def _compare(scores: Scoreboard, folder: Path, task: str, title: str) -> None:
    table = published_job(folder, "AGX/CIFAR10", RATIOS[0]).table
    report = compare_methods(task, Source(table, "AGX/CIFAR10"), SHARES, SEEDS, None)
    sheet, costs = report.sheets
    accuracy, rows = {one[:2]: one.accuracy for one in sheet.rows}, sheet.cells()
    late, mean = sheet.headings.index("Late"), sheet.headings.index("Accuracy")
    for one, cells in zip(sheet.rows, rows, strict=True):
        if one.method == "FedCore":
            cells[late] = scores.check(one.late_rounds == 0, f"{cells[late]} (0)")
            if task == "synthetic":
                full, dropped = (accuracy[one.stragglers, method] for method in ("FedAvg", "FedAvg-DS"))
                least = max(full - MOST_BELOW_FEDAVG, dropped + LEAST_ABOVE_DROPPING)
                cells[mean] = scores.check(one.accuracy >= least, f"{cells[mean]} ({least:.1%})")
    scores.table(title, sheet.headings, rows)
    print("", *report.findings, sep="\n")
    scores.table(f"{title}: to accuracy", costs.headings, costs.cells())
    print(f"\nFigures are {report.source}.")


def deployment(scores: Scoreboard) -> None:
    """The example app, as it is and with its one line changed."""
    rows = []
    for call, wanted_lost in (("bofl.paced(trainloader,", ROUNDS), ("bofl.coreset.paced(trainloader, model,", 0)):
        with tempfile.TemporaryDirectory(prefix="bofl-") as scratch:
            app, ports = shutil.copytree(EXAMPLE, Path(scratch) / "app"), free_ports(2)
            client = app / "digits/client_app.py"
            client.write_text(client.read_text().replace("bofl.paced(trainloader,", call))
            job = Job(
                app=str(app),
                boards=[Board(emulate=name, name=name) for name in BOARDS],
                config={"num-server-rounds": ROUNDS, "local-epochs": EPOCHS},
                deadline=DEADLINE,
                collector=Collector(database=f"{scratch}/collector.db", port=next(ports), web_port=next(ports)),
            )
            figures = launch_one(job, Path(scratch), Watcher(lambda _: None))
        lost = scores.check(
            figures["lost_updates"] == wanted_lost, f"{figures['lost_updates']} of {ROUNDS} ({wanted_lost})"
        )
        replies = ", ".join(f"{row['reply_seconds']:.1f}" for row in figures["by_round"])
        rows.append([f"`{call.partition('(')[0]}`", lost, f"{replies} s", f"{figures['accuracy']:.1%}"])
    scores.table("A straggler under Flower", ["Loader", "The TX2's updates lost", "Rounds", "Accuracy"], rows)

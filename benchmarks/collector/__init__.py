"""The collector's figures: large fleets on SQLite and PostgreSQL, what reporting costs an agent, and its stages."""

from __future__ import annotations

import concurrent.futures
import contextlib
import itertools
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import overhead
from benchmarks.agents import Agent, flickering, write_tree
from benchmarks.collector import rig
from benchmarks.collector.crowd import page_seconds, report_as_boards
from benchmarks.collector.stages import by_stage as by_stage
from benchmarks.targets import Scoreboard
from bofl.telemetry import sender
from bofl.testbed import store
from bofl.testbed.collector.intake import Intake, Push
from bofl.testbed.collector.records import Header
from bofl.testbed.keys import Keys
from bofl.testbed.launch.machine import LOOPBACK
from bofl_sysfs.emulator import emulate

BOARDS, ROUNDS, LIVE_SECONDS = 1000, 100, 120.0  # 100 rounds of 30 s are 10,000 samples a board
FILLED_AT_ONCE = 10  # boards; each transaction sums all the rounds that it touches anew
JOB = "earlier"
NAMES = [f"board-{number}" for number in range(BOARDS)]


def under_load(scores: Scoreboard) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, contextlib.ExitStack() as cleanup:
        folder = Path(scratch)
        _fill(folder / "collector.db")
        keys = Keys.make(folder / "keys", f"tcp://{LOOPBACK}:1")
        key_files = [keys.issue("boards", name) for name in NAMES]
        collector = rig.Collector(folder, "--keys", keys.folder)
        cleanup.callback(collector.stop)
        before, process = _samples(collector), psutil.Process(collector.process.pid)
        pool = cleanup.enter_context(concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        crowd = pool.submit(report_as_boards, collector.address, key_files, LIVE_SECONDS)
        time.sleep(LIVE_SECONDS / 6)
        process.cpu_percent()
        time.sleep(LIVE_SECONDS / 3)
        busy, slowest = process.cpu_percent(), dict[str, float]()
        while not crowd.done():
            for name, seconds in page_seconds(collector, JOB, NAMES[int(time.time()) % BOARDS]).items():
                slowest[name] = max(seconds, slowest.get(name, 0.0))
        made, longest_wait, _ = crowd.result()
        stored, size = _samples(collector) - before, (folder / "collector.db").stat().st_size
    rows = [
        ["Samples stored beforehand", scores.check(before >= 10**7, f"{before:,}")],
        [f"Samples that {BOARDS:,} boards made in {LIVE_SECONDS:g} s", f"{made:,}"],
        ["Lost or doubled", scores.at_most(abs(stored - made), 0, "{}")],
        ["Longest wait for a confirmation", f"{longest_wait:.1f} s"],
        ["The collector's share of a core, with no page open", f"{busy:.0f}%"],
        ["Disk for each sample", f"{size / (before + stored):.0f} bytes"],
        *([f"Slowest answer: {name}", scores.at_most(seconds, 1.0, "{:.2f} s")] for name, seconds in slowest.items()),
    ]
    scores.table("The collector", ["Figure", "Measured"], rows)


def agent_cost(scores: Scoreboard) -> None:
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, contextlib.ExitStack() as cleanup:
        folder = Path(scratch)
        collector, root = rig.Collector(folder), write_tree(emulate("agx-orin"), folder / "board")
        cleanup.callback(collector.stop)
        cleanup.enter_context(flickering(root))
        plain, reporting = (_agent_use(folder, root, config) for config in ("", f'collector = "{collector.address}"'))
        assert _samples(collector) > 2 * overhead.ROUND_SECONDS / rig.SAMPLE_SECONDS
    rows = [
        ["Share of a core added in a round", scores.at_most(reporting[0] - plain[0], 1.0)],
        ["The same between rounds", scores.at_most(reporting[1] - plain[1], 1.0)],
        ["Memory of the agent and its relay", scores.at_most(reporting[2], 100, "{:.0f} MB")],
    ]
    scores.table("Reporting", ["Figure", "Measured"], rows)


def _agent_use(folder: Path, root: Path, config: str) -> list[float]:
    """Percent of a core in a round and between rounds, and megabytes."""
    agent, figures = Agent(folder, "--root", root, config=config), []
    try:
        os.environ["BOFL_SOCKET"] = str(agent.socket)
        if not agent.status()["tasks"]:
            overhead.teach(agent, 0.05)
        time.sleep(3)
        family = [daemon := psutil.Process(agent.process.pid), *daemon.children()]
        for work in (lambda seconds: overhead.added_percent(0.05, seconds), time.sleep):
            before, began = sum(map(overhead.cpu_seconds, family)), time.monotonic()
            work(overhead.ROUND_SECONDS)
            figures.append(100 * (sum(map(overhead.cpu_seconds, family)) - before) / (time.monotonic() - began))
        return [*figures, sum(one.memory_info().rss for one in family) / 1e6]
    finally:
        agent.stop()


def _fill(database: Path) -> None:
    """One job of every board, through the collector's own intake."""
    engine, began_at = store.open_database(str(database), create=True), time.time() - 2 * ROUNDS * rig.ROUND_SECONDS
    intake, records = Intake(engine), rig.lines(rig.board_records(JOB, began_at, ROUNDS))
    server = rig.lines(rig.server_records(JOB, JOB, began_at, (n / ROUNDS for n in range(ROUNDS)), BOARDS))
    intake.store([Push(Header(sender.VERSION, "server", stream=JOB), server)])
    pushes = (
        Push(
            Header(sender.VERSION, name, "orin-nano", stream=JOB), records.replace(b'"node": "0"', b'"node": "%d"' % n)
        )
        for n, name in enumerate(NAMES)
    )
    while some := list(itertools.islice(pushes, FILLED_AT_ONCE)):
        intake.store(some)
    engine.dispose()


def _samples(collector: rig.Collector) -> int:
    return int(collector.rows("SELECT COUNT(*) AS count FROM samples")[0]["count"])

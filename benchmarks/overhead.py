"""What the hook and the agent cost the machine that they run on. The board is plain files, which slow no client."""

from __future__ import annotations

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import bofl
from benchmarks.agents import Agent, flickering, profile_of, wait_for, write_tree
from benchmarks.targets import Scoreboard
from benchmarks.variations import Variation
from bofl.pacing import Cost, Pacer, Space
from bofl_sysfs.emulator import emulate

LOOP_TARGETS = {0.05: 0.3, 0.005: 1.0}  # by a minibatch's seconds: the percent that the hook may add
ROUND_SECONDS = 30.0
MANY_ROUNDS, GROWTH_MEGABYTES = 10_000, 1.0
_IMPORT = """
import sys, time
old, began = set(sys.modules), time.perf_counter()
import bofl
seconds = time.perf_counter() - began
bofl.paced
whole = time.perf_counter() - began
loaded = {name.partition(".")[0] for name in set(sys.modules) - old}
print(seconds, whole, *loaded - sys.stdlib_module_names - {"bofl"})
"""


def overhead(scores: Scoreboard) -> None:
    with tempfile.TemporaryDirectory() as cache:  # an installed package has its bytecode
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        imports = [
            subprocess.check_output([sys.executable, "-c", _IMPORT], text=True, env=env).split() for _ in range(15)
        ]
    bare, whole = (1000 * statistics.median(float(one[column]) for one in imports) for column in (0, 1))
    rows = [
        ["`import bofl`, median of 15", scores.at_most(bare, 50, "{:.0f} ms")],
        ["The same with the hook, which loads on first use", scores.at_most(whole, 50, "{:.0f} ms")],
        ["Packages that they load beyond the standard library", scores.at_most(len(imports[0]) - 2, 0, "{}")],
    ]
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, contextlib.ExitStack() as cleanup:
        root = write_tree(emulate("agx-orin"), Path(scratch) / "board")
        cleanup.enter_context(flickering(root))
        agent = Agent(Path(scratch), "--root", root, config='log_level = "warning"')
        cleanup.callback(agent.stop)
        os.environ["BOFL_SOCKET"] = str(agent.socket)
        daemon = psutil.Process(agent.process.pid)
        for seconds, target in LOOP_TARGETS.items():
            teach(agent, seconds)
            before, began = cpu_seconds(daemon), time.monotonic()
            added = added_percent(seconds, ROUND_SECONDS)
            busy = 100 * (cpu_seconds(daemon) - before) / (time.monotonic() - began)
            rows.append([f"Time added to minibatches of {1000 * seconds:g} ms", scores.at_most(added, target)])
            rows.append(["The agent's share of a core in that round", scores.at_most(busy, 1.0)])
        time.sleep(1)
        before = cpu_seconds(daemon)
        time.sleep(ROUND_SECONDS)
        rows.append(["Between rounds", scores.at_most(100 * (cpu_seconds(daemon) - before) / ROUND_SECONDS, 0.01)])
        sizes = []
        for count in (MANY_ROUNDS // 10, MANY_ROUNDS):
            for _ in range(count):
                loader = bofl.paced(range(3), deadline=60, task="loop 0.005")
                assert list(loader)
                assert loader.report
                assert loader.report.paced, loader.report
            sizes.append(sum(one.memory_info().rss for one in (daemon, *daemon.children())) / 1e6)
        rows.append(["The settled agent's memory", scores.at_most(sizes[-1], 100, "{:.0f} MB")])
        rows.append(
            [
                f"Its growth over {MANY_ROUNDS:,} rounds",
                scores.at_most(sizes[1] - sizes[0], GROWTH_MEGABYTES, "{:.2f} MB"),
            ]
        )
    scores.table("Overhead", ["Figure", "Measured"], rows)


def teach(agent: Agent, seconds: float) -> None:
    """Give it the profile that a replay learns on this board, whose clocks change neither time nor power."""
    space, watts = Space.of(agent.status()["levels"]), wait_for(lambda: agent.status()["idle_watts"])
    table, pacer = dict.fromkeys(space.settings, Cost(seconds, seconds * watts)), Pacer(space)
    job = Variation(rounds=30, ratios=(2, 2))  # with a noisy sensor: one that never moves counts as stuck
    job.run_with(pacer, table, round(ROUND_SECONDS / seconds), seed=0)
    agent.import_profile(profile_of(pacer, space, f"loop {seconds}"))


def added_percent(seconds: float, round_seconds: float) -> float:
    """All the time outside the minibatches themselves, the round's start and end included. They keep a core busy."""
    batches, inside = round(round_seconds / seconds), 0.0
    began = time.perf_counter()
    for _ in bofl.paced(range(batches), deadline=2 * round_seconds, task=f"loop {seconds}"):
        start = time.perf_counter()
        while (now := time.perf_counter()) < start + seconds:
            pass
        inside += now - start
    return 100 * ((time.perf_counter() - began) / inside - 1)


def cpu_seconds(process: psutil.Process) -> float:
    """From the scheduler, in nanoseconds: the usual count of ticks is too coarse."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9

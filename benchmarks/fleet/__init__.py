"""The figures of `Paced`: a replayed fleet, the planner's speed, and real Flower deployments."""

from __future__ import annotations

import concurrent.futures
import functools
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.as_agent import AgentReplay
from benchmarks.fleet.live import run_live
from benchmarks.jobs import RATIOS, published_job
from benchmarks.targets import Scoreboard
from bofl.figures import drawing
from bofl.flower import messages
from bofl.flower.deadlines import DEFAULT_SLACK
from bofl.flower.fleet import Fleet
from bofl.lab.experiment.sheets import Sheet
from bofl.lab.experiment.slack import COLUMNS, DETAILS, round_figures, slack_plot, summarise
from bofl.lab.fleet import FleetCase, FleetJob, replay_fleet
from bofl.lab.progress import run_parallel

SLACKS, SEEDS = (0.0, DEFAULT_SLACK, 0.05, 0.1, 0.2), 3
LEAST_TRAINING_SAVING_PERCENT, MOST_TIME_PERCENT = 19.0, 1.0
NODES_PLANNED = 10_000
BOARDS, BATCHES, ROUNDS, DEADLINE = ("agx-orin", "agx-xavier", "xavier-nx"), 50, 30, 30.0
_OF_A_LOST_UPDATE = ("round", "outcome", "seconds", "train_seconds", "top_seconds", "reason")
PLOT = Path(__file__).parents[2] / "docs/slack.png"


def replayed(scores: Scoreboard, folder: Path) -> None:
    """The targets apply to what agents do. The one row without idle power shows what the other aim would give."""
    tables = [published_job(folder, name, RATIOS[0]).table for name in ("AGX/ImageNet", "TX2/ImageNet")]
    aims = [*((slack, True) for slack in SLACKS), (DEFAULT_SLACK, False)]
    cases = [FleetCase(*aim, seed) for aim in aims for seed in range(SEEDS)]
    job = FleetJob(tables, replay=AgentReplay)
    summaries = summarise(round_figures(job, run_parallel(functools.partial(replay_fleet, job), cases, "fleets")))
    paced, default = summaries[: len(SLACKS)], SLACKS.index(DEFAULT_SLACK)
    sheet, details = Sheet(COLUMNS, paced), Sheet(DETAILS, summaries)
    rows, detail_rows = sheet.cells(), details.cells()
    time_cell = scores.at_most(paced[default].time_percent, MOST_TIME_PERCENT, "+{:.2f}%")
    rows[default][sheet.headings.index("Extra time")] = time_cell
    saving, least = -paced[default].training_percent, LEAST_TRAINING_SAVING_PERCENT
    saving_cell = scores.check(saving >= least, f"{saving:.1f}% ({least:g}%)")
    detail_rows[default][details.headings.index("Training's saving")] = saving_cell
    scores.table("A replayed fleet", sheet.headings, rows)
    scores.table("Parts of that saving", details.headings, detail_rows)
    with drawing.settings():
        drawing.figure(slack_plot(paced, SEEDS), width_inches=4.5).savefig(PLOT, dpi=140)
    row = [f"Planning a round for {NODES_PLANNED:,} known nodes", scores.at_most(_planning_seconds(), 1.0, "{:.2f} s")]
    scores.table("The planner", ["Figure", "Measured"], [row])


def deployments(scores: Scoreboard) -> None:
    """Side by side, so that all three meet the same load. Figures are means of a round."""
    options = {'`policy="max"`': {"policy": "max"}, '`"auto"`': {}, f"`deadline={DEADLINE:g}`": {"deadline": DEADLINE}}
    with concurrent.futures.ThreadPoolExecutor(len(options)) as pool:
        totals = list(pool.map(_deploy, options.values()))
    units, rows = {"job_seconds": "s", "job_joules": "J", "joules": "J"}, []
    for name, total in zip(options, totals, strict=True):
        cells = [
            f"{total[key] / ROUNDS:.1f} {unit}"
            + ("" if total is totals[0] else f" ({100 * (total[key] / totals[0][key] - 1):+.1f}%)")
            for key, unit in units.items()
        ]
        rows.append([name, *cells, scores.at_most(len(BOARDS) * ROUNDS - total["rows"] + total["lost"], 0, "{}")])
    headings = ["Run", "Round time", "The whole job's energy", "The training's", "Updates lost"]
    scores.table("Real deployments", headings, rows)


def _deploy(options: object) -> dict[str, Any]:
    """The totals of a job with these options of `Paced`."""
    with tempfile.TemporaryDirectory(prefix="bofl-") as out:
        rows = run_live(BOARDS, BATCHES, [{"name": "run", "rounds": ROUNDS, "paced": options}], Path(out))["run"]
        for row in rows:  # the times tell a slow start-up or upload from training that was paced too slowly
            if row["outcome"] != "used":
                print(f"Lost with {options}:", {name: row[name] for name in _OF_A_LOST_UPDATE}, file=sys.stderr)
        return dict(json.loads(Path(out, "run.json").read_text()))


def _planning_seconds() -> float:
    """The longest of several rounds, the later ones with each node's history full."""
    planner, nodes, times = Fleet(), range(NODES_PLANNED), list[float]()
    for now in range(0, 8000, 1000):
        began = time.perf_counter()
        round_, _ = planner.begin(len(times) + 1, nodes, now, 0.75, 50)
        times.append(time.perf_counter() - began)
        for node in nodes:
            work = 10 + node / 100
            rounds = [messages.RoundTimes(work, 0)]
            report = messages.NodeReport(now + work, work, rounds, work, work, work, 2.0, True, None, None)
            planner.replied(round_, node, messages.encode(report), now + work + 5, used=True)
    return max(times)

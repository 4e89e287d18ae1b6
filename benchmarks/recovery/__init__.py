"""What a failure costs a job, under real Flower and `bofl launch`, and what its checkpoints cost."""

from __future__ import annotations

import concurrent.futures
import os
import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import FedAdam

from benchmarks.recovery.kills import BOARDS, ROUNDS, KilledJob, Outcome
from benchmarks.targets import Scoreboard
from bofl.flower.checkpoint.series import JobSeries
from bofl.flower.fleet import Fleet

KILLS = {"ServerApp": 7, "SuperLink": 7, "node": 6}  # each kind in a job of its own, since a node's loses an update
SUMMING_ERROR = 1e-9
MODEL_BYTES, MODEL_ARRAYS = 45e6, 122  # a ResNet-18's


def kills(scores: Scoreboard, seed: int = 0) -> None:
    """The jobs' logs are kept if a target is missed."""
    folder, misses = Path(tempfile.mkdtemp(prefix="bofl-recovery-")), scores.misses
    unbroken = KilledJob(folder / "unbroken").run([], 0.0, random.Random(seed))
    if unbroken.status != 0 or unbroken.result is None:
        raise RuntimeError(f"the unbroken job failed: see {folder}")
    weights = unbroken.result["weights"]

    def run(victim: str) -> Outcome:
        draw = random.Random(f"{victim}{seed}")
        return KilledJob(folder / victim).run([victim] * KILLS[victim], unbroken.round_seconds, draw)

    with concurrent.futures.ThreadPoolExecutor(len(KILLS)) as pool:  # they mostly wait for Flower's polls
        rows = [row_of(scores, victim, job, weights) for victim, job in zip(KILLS, pool.map(run, KILLS), strict=True)]
    headings = ["Killed", "Kills", "The job", "Rounds repeated", "Most for one kill", "Largest change of a weight"]
    title = f"Kills in a job of {ROUNDS} rounds of {unbroken.round_seconds:.1f} s"
    scores.table(title, [*headings, "Until new work, median (longest)"], rows)
    if scores.misses > misses:
        print(f"\nThe logs are in {folder}.")
    else:
        shutil.rmtree(folder)


def row_of(scores: Scoreboard, victim: str, job: Outcome, unbroken_weights: list[float]) -> list[str]:
    result, every_round = job.result or {}, list(range(1, ROUNDS + 1))
    whole = (result.get("report_rounds"), result.get("boards")) == (every_round, len(BOARDS))
    whole &= victim == "node" or result.get("result_rounds") == every_round
    change = float(np.abs(np.subtract(result.get("weights", np.inf), unbroken_weights)).max())
    waits = job.recovery_seconds or [float("nan")]
    return [
        victim,
        scores.check(len(job.repeated) == KILLS[victim], str(len(job.repeated))),
        scores.check(job.status == 0 and whole, "failed" if job.status != 0 else "finished" if whole else "has gaps"),
        str(sum(job.repeated)),
        scores.at_most(max(job.repeated, default=0), 1, "{}"),
        f"{change:.1e}" if victim == "node" else scores.at_most(change, SUMMING_ERROR, "{:.1e}"),
        f"{statistics.median(waits):.0f} s ({max(waits):.0f} s)",
    ]


def cost(scores: Scoreboard) -> None:
    """The server's time for both saves of a round, beside a plain write of as many bytes to the same disk."""
    rows, draw = [], np.random.default_rng(0)

    def arrays() -> list[np.typing.NDArray[np.float32]]:
        return [draw.random(int(MODEL_BYTES / 4 / MODEL_ARRAYS), np.float32) for _ in range(MODEL_ARRAYS)]

    for name, state in (("FedAvg", ()), ("FedAdam", ("current_arrays", "m_t", "v_t"))):
        with tempfile.TemporaryDirectory(prefix="bofl-recovery-") as folder:
            job, saves, writes = JobSeries(folder).open_for_start(strategy := FedAdam(), Fleet(), {}, {}), [], []
            for round_ in range(1, 6):
                job.passes_over(round_, evaluation=False)
                job.begin_round(round_, None)
                vars(strategy).update({part: dict(enumerate(arrays())) for part in state})
                job.aggregated(model := ArrayRecord(arrays()))
                began_at = time.perf_counter()
                job.begin_evaluation(model)
                job.end_round(model)
                saves.append(time.perf_counter() - began_at)
                writes.append(_write_seconds(Path(folder, "plain"), int(MODEL_BYTES) * (1 + len(state))))
            job.close()
            kept = sum(path.stat().st_size for path in Path(folder).glob("*.zip"))
        rows.append([name, *(f"{statistics.median(one):.2f} s" for one in (saves, writes)), f"{kept / 1e6:.0f} MB"])
    scores.table("Checkpoints of a 45 MB model", ["Strategy", "A round's saves", "A plain write", "On disk"], rows)


def _write_seconds(path: Path, size: int) -> float:
    data = os.urandom(size)
    began_at = time.perf_counter()
    with path.open("wb") as stream:
        stream.write(data)
        os.fsync(stream.fileno())
    return time.perf_counter() - began_at

"""The controller's figures on other hardware than the BoFL authors': any tables in the folder `devices`."""

import itertools
import statistics
from pathlib import Path

from benchmarks.real_work import BATCH_SECONDS, SEEDS, error_points, is_late, jobs, regret_percent, saving_percent
from benchmarks.targets import Scoreboard
from bofl.lab.progress import run_parallel
from bofl.tables import read_table, with_batch_seconds

JOBS = {
    False: jobs.Job(rounds=60, ratios=(1.04, 2.0)),
    True: jobs.Job(jobs.race_to_idle, rounds=60, ratios=(1.04, 2.0)),
}  # by whether there is nothing to save
MEAN_REGRET, WORST_REGRET, ERROR_POINTS = 0.6, 2.0, 1.5
Case = tuple[Path, bool, int]  # a table, a key of JOBS, and a seed


def devices(scores: Scoreboard, folder: Path) -> None:
    paths = sorted(folder.parent.glob("devices/*.csv"))
    runs = run_parallel(_replay, list(itertools.product(paths, JOBS, range(SEEDS))), "jobs")

    def row(title: str, chosen: list[Path], nothing_to_save: bool = False) -> list[str]:
        trials = [runs[path, nothing_to_save, seed] for path in chosen for seed in range(SEEDS)]
        regrets, rounds = list(map(regret_percent, trials)), list(itertools.chain(*trials))
        mean = statistics.fmean(regrets)
        return [
            title,
            f"{statistics.fmean(map(saving_percent, trials)):.1f}%",
            scores.at_most(mean, MEAN_REGRET) if len(chosen) > 1 else f"{mean:.2f}%",
            scores.at_most(max(regrets), WORST_REGRET),
            scores.at_most(max(map(error_points, trials)), ERROR_POINTS, "{:.2f}"),
            scores.check(not (late := sum(map(is_late, rounds))), f"{late}/{len(rounds)}"),
        ]

    rows = [row(path.stem.replace("__", ", "), [path]) for path in paths]
    rows += [row("**All**", paths), row("All, with nothing to save", paths, nothing_to_save=True)]
    scores.table("Other devices", ["Table", "Saving", "Regret", "Its worst", "Worst error, points", "Late"], rows)


def _replay(case: Case) -> list[jobs.Row]:
    path, nothing_to_save, seed = case
    table = with_batch_seconds(read_table(path), BATCH_SECONDS)
    return jobs.run(JOBS[nothing_to_save], table, table, seed)

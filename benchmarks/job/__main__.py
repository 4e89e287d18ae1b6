"""A quick trial of a change to `select="energy"`: an oracle stands in for the pacers, on seeds of its own."""

import argparse
from pathlib import Path

from benchmarks.job import choices
from benchmarks.job.run import run_job
from benchmarks.targets import Scoreboard
from bofl.lab.progress import run_parallel

FIRST_SEED = 100

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.job", description=__doc__)
    parser.add_argument("tables", type=Path, metavar="DIR", help="the folder with AGX/ and TX2/")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="default: 3")
    options = parser.parse_args()
    cases = choices.cases(options.tables, choices.TUNED_ON, range(FIRST_SEED, FIRST_SEED + options.seeds), quick=True)
    choices.report(Scoreboard(), run_parallel(run_job, cases, "jobs"))

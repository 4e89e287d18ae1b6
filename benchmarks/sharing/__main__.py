"""Run a part of the benchmark of shared costs."""

import argparse
from pathlib import Path

from benchmarks.jobs import TABLES
from benchmarks.sharing import sharing
from benchmarks.sharing.replay import ALONE, LIES, SHARED
from benchmarks.targets import Scoreboard

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sharing", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder with AGX/ and TX2/")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=["TX2/IMDB"], help="default: %(default)s")
    parser.add_argument(
        "--fleets", nargs="+", choices=[ALONE, SHARED, *LIES], default=[SHARED], help="default: %(default)s"
    )
    parser.add_argument("--seeds", type=int, default=1)
    sharing(Scoreboard(), **vars(parser.parse_args()))

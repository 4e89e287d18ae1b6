"""Remake the figures of docs/results.md. Each stands beside its target, and a miss gives exit status 1."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from pathlib import Path

from benchmarks.targets import Scoreboard

MODULES = {"pacing": "pacing", "ablation": "pacing", "faults": "faults", "overhead": "overhead"}
NEED_TABLES = {"pacing", "ablation"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/results", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(MODULES)}; default: all")
    beside = Path(__file__).resolve().parents[2] / "shared/measurements/bofl"
    parser.add_argument("--tables", type=Path, default=beside, metavar="DIR", help="the folder with AGX/ and TX2/")
    options = parser.parse_args()
    names = options.names or list(MODULES)
    if unknown := set(names) - set(MODULES):
        parser.error(f"there are no figures named {', '.join(sorted(unknown))}: choose from {', '.join(MODULES)}")
    if NEED_TABLES.intersection(names) and not (options.tables / "AGX/results").is_dir():
        parser.error("pass --tables DIR, the folder with AGX/ and TX2/ in a clone of github.com/hongpeng-guo/BoFL")
    if "faults" in names and os.geteuid() != 0:
        parser.error("faults needs root, to mount a small disk and fill it")
    board = Scoreboard()
    for name in names:
        measure = getattr(importlib.import_module(f"benchmarks.{MODULES[name]}"), name)
        measure(board, *[options.tables] * (name in NEED_TABLES))
    print(f"\n{board.misses} targets missed." if board.misses else "\nEvery target is met.")
    return int(board.misses > 0)


if __name__ == "__main__":
    sys.exit(main())

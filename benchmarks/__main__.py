"""Remake the figures of docs/results.md. Each stands beside its target, and a miss gives exit status 1."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from pathlib import Path

from benchmarks.jobs import FASHION_MNIST
from benchmarks.targets import Scoreboard

# Each name's module, and its functions that take the tables' folder or do not.
PARTS = {
    "pacing": ("pacing", ["pacing"], []),
    "real-work": ("real_work", ["real_work"], []),
    "devices": ("devices", ["devices"], []),
    "other-work": ("other_work", [], ["other_work"]),
    "node": ("node", [], ["node"]),
    "saving": ("saving", [], ["saving"]),
    "sharing": ("sharing", ["sharing"], []),
    "ablation": ("ablation", ["ablation"], []),
    "faults": ("faults", [], ["faults"]),
    "overhead": ("overhead", [], ["overhead"]),
    "fleet": ("fleet", ["replayed"], ["deployments"]),
    "selection": ("job", ["job"], []),
    "codecs": ("job.compression", ["codecs"], []),
    "link": ("link", [], ["link"]),
    "recovery": ("recovery", [], ["kills", "cost"]),
    "collector": ("collector", [], ["under_load", "agent_cost", "by_stage"]),
    "postgresql": ("collector.large_fleet", [], ["on_postgresql"]),
    "fedcore": ("fedcore", ["synthetic", "images"], ["selection", "deployment"]),
}
GROUPS = {"job": ["selection", "codecs", "link", "recovery"]}
NEED_ROOT = {"faults": "to mount a small disk and fill it", "link": "to throttle a link between network namespaces"}
NEED_FASHION_MNIST = ("selection", "codecs", "fedcore")


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/results", description=__doc__)
    choices = ", ".join([*PARTS, *GROUPS])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {choices}; default: all")
    beside = Path(__file__).resolve().parents[2] / "shared/measurements/bofl"
    parser.add_argument("--tables", type=Path, default=beside, metavar="DIR", help="the folder with AGX/ and TX2/")
    options = parser.parse_args()
    names = [part for name in options.names or PARTS for part in GROUPS.get(name, [name])]
    if unknown := set(names) - set(PARTS):
        parser.error(f"there are no figures named {', '.join(sorted(unknown))}: choose from {choices}")
    if any(PARTS[name][1] for name in names) and not (options.tables / "AGX/results").is_dir():
        parser.error("pass --tables DIR, the folder with AGX/ and TX2/ in a clone of github.com/hongpeng-guo/BoFL")
    if "devices" in names and not any(options.tables.parent.glob("devices/*.csv")):
        parser.error(f"devices needs CSV tables in {options.tables.parent / 'devices'}: see docs/results.md")
    for name in names:
        if name in NEED_ROOT and os.geteuid() != 0:
            parser.error(f"{name} needs root, {NEED_ROOT[name]}")
        if name in NEED_FASHION_MNIST and not FASHION_MNIST.is_dir():
            parser.error(f"{name} needs Fashion-MNIST in {FASHION_MNIST}: sudo apt install dataset-fashion-mnist")
    scores = Scoreboard()
    for name in names:
        module_name, with_tables, without = PARTS[name]
        module = importlib.import_module(f"benchmarks.{module_name}")
        for function in with_tables:
            getattr(module, function)(scores, options.tables)
        for function in without:
            getattr(module, function)(scores)
    print(f"\n{scores.misses} targets missed." if scores.misses else "\nEvery target is met.")
    return int(scores.misses > 0)


if __name__ == "__main__":
    sys.exit(main())

"""Measure a table for your own training command, through the agent. Run it again to go on where it stopped."""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path

from bofl.cli import agent, values
from bofl.cli.errors import lab_errors
from bofl.figures.coverage import in_words

EXTRA = "lab"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="+", metavar="COMMAND", help="after --: a command that trains through bofl.paced or bofl.Round")
    add("--out", type=Path, metavar="FILE", help="default: table.json, or table.csv for what JSON cannot hold")
    add("--sample", type=values.whole(1, 10**6), metavar="N", help="top clocks and random settings, N in all")
    add("--seed", type=values.whole(0, 2**31), default=0, help="of the order and the sample; default: 0")
    add("--resume", action="store_true", help="add to a FILE that another command began")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.lab.sweep import sweep

    with lab_errors():
        result = sweep(options.words, options.socket, options.out, options.sample, options.seed, options.resume)
    if options.json:
        print(json.dumps(result, indent=2))
        return
    print(f"{result['table']} has {result['measured']} of the {result['settings']} settings of this {result['board']}.")
    print(f"Its energy covers {in_words(result['covers'])}.")
    print(f"To draw it: bofl pareto {shlex.quote(result['table'])} --plot front.pdf")
    if result["failed"]:
        print(f"{len(result['failed'])} were too slow to measure, or their clocks did not hold. Run it again to retry.")

"""Compare policies by energy against deadline, replayed on a table or live on a board."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from bofl.cli import agent, values
from bofl.cli.output import CommandError, lab_errors, table

if TYPE_CHECKING:
    from bofl.lab.experiment.results import Results

EXTRA = "lab"
PACED = ["adaptive", "paper", "gpu-only", "max"]
FROM_A_TABLE = ["oracle", "best-single"]
REPLAY_DEFAULTS = {"ratios": [1.05, 1.1, 1.2, 1.35, 1.6, 2.0], "seeds": 3, "rounds": 100}
LIVE_DEFAULTS = {"ratios": [1.2, 2.0], "seeds": 1, "rounds": 10}
LARGEST_JOB = 10**8  # minibatches


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s [options] [TABLE]\n       %(prog)s [options] --live -- COMMAND ..."
    add("words", nargs="*", metavar="TABLE | COMMAND", help="without either, a formula stands in for a table")
    add("--live", action="store_true", help="run COMMAND, which trains through bofl.paced or bofl.Round")
    add("--table", type=Path, metavar="FILE", help="the same as TABLE; with --live it adds oracle and best-single")
    add("--out", type=Path, default="bofl-experiment", metavar="DIR", help="default: %(default)s")
    choices = [*PACED, *FROM_A_TABLE, "governor"]
    add(
        "--policies",
        nargs="+",
        choices=choices,
        metavar="NAME",
        help=f"default: all of {', '.join(choices)} that apply",
    )
    ratios = "deadlines, as multiples of a round at top clocks; default: 1.05 to 2, live 1.2 and 2"
    add("--ratios", nargs="+", type=values.number(1, 100), metavar="R", help=ratios)
    add("--rounds", type=values.whole(1, 100_000), metavar="N", help="of each job; default: 100, live 10")
    add("--seeds", type=values.whole(1, 1000), metavar="N", help="jobs at each deadline; default: 3, live 1")
    agent.add_socket_argument(parser)
    add = parser.add_argument_group("replay only").add_argument
    add("--batches", type=values.whole(1, 10**6), metavar="N", help="in a round; default: 45 s of work at top clocks")
    add("--conditions", choices=["exact", "board", "brief", "rough", "idle"], help="the noise; default: board")
    add("--vary", action="store_true", help="draw each round's deadline between 1 and R, as the BoFL paper does")


def run(options: argparse.Namespace) -> None:
    from bofl.lab.experiment.report import write_report
    from bofl.lab.experiment.results import SUMMARY_HEADINGS, write_csv

    for name, default in (LIVE_DEFAULTS if options.live else REPLAY_DEFAULTS).items():
        setattr(options, name, getattr(options, name) or default)
    with lab_errors():
        results = _live(options) if options.live else _replayed(options)
        write_csv(results, options.out)
        write_report(results, options.out / "report.html")
    summaries = results.summaries()
    if options.json:
        print(json.dumps({"source": results.source, "summary": [one._asdict() for one in summaries]}, indent=2))
        return
    print(table(SUMMARY_HEADINGS, [one.cells() for one in summaries], text_columns=[1]))
    print(f"\nFigures are {results.source}.\nReport: {options.out / 'report.html'}")
    print(f"CSV: {options.out / 'summary.csv'}, {options.out / 'rounds.csv'}")


def _replayed(options: argparse.Namespace) -> Results:
    from bofl.lab.experiment.replayed import Job, default_batches, replay_all
    from bofl.tables import read_full_table
    from bofl.tables.formulas import formula_table

    if len(options.words) + bool(options.table) > 1:
        raise CommandError("pass one table, or --live before a command")
    if "governor" in (options.policies or ()):
        raise CommandError("a table does not say what the governors would do: measure them with --live")
    path = Path(options.words[0]) if options.words else options.table
    costs = read_full_table(path) if path else formula_table("agx-xavier", "vit")
    source = f"replayed from the table {path.name}" if path else "emulated from a formula, for an AGX Xavier"
    job = Job(
        costs, options.batches or default_batches(costs), options.rounds, options.conditions or "board", options.vary
    )
    if job.batches * job.rounds > LARGEST_JOB:
        raise CommandError(f"a job may have at most {LARGEST_JOB:,} minibatches: lower --batches or --rounds")
    options.out.mkdir(parents=True, exist_ok=True)
    return replay_all(job, source, options.policies or [*PACED, *FROM_A_TABLE], options.ratios, options.seeds)


def _live(options: argparse.Namespace) -> Results:
    from bofl.lab.experiment.live import run_all
    from bofl.tables import read_table

    if not options.words:
        raise CommandError("--live needs a command, as in: bofl experiment --live -- python train.py")
    if options.batches or options.conditions or options.vary:
        raise CommandError("--batches, --conditions and --vary are for replays, not for --live")
    policies = options.policies or [*PACED, "governor", *(FROM_A_TABLE if options.table else ())]
    if not options.table and set(policies) & set(FROM_A_TABLE):
        raise CommandError("oracle and best-single need --table, which bofl sweep can measure")
    costs = read_table(options.table) if options.table else None
    plan = (policies, options.ratios, options.seeds, options.rounds)
    return run_all(options.words, options.socket, options.out, costs, *plan)

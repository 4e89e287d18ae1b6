"""Compare policies by energy against deadline, replayed or live; or replay a fleet at several slacks."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from bofl.cli import agent, values
from bofl.cli.output import CommandError, lab_errors, table
from bofl.flower.fleet import DEFAULT_SLACK, MOST_SLACK

if TYPE_CHECKING:
    from bofl.lab.experiment.results import Results

EXTRA = "lab"
PACED = ["adaptive", "paper", "gpu-only", "max"]
FROM_A_TABLE = ["oracle", "best-single"]
REPLAY_DEFAULTS = {"ratios": [1.05, 1.1, 1.2, 1.35, 1.6, 2.0], "seeds": 3, "rounds": 100}
LIVE_DEFAULTS = {"ratios": [1.2, 2.0], "seeds": 1, "rounds": 10}
FLEET_DEFAULTS = {"nodes": 20, "slacks": [DEFAULT_SLACK, 0.05, 0.1, 0.2], "seeds": 1, "rounds": 100}
LARGEST_JOB = 10**8  # minibatches


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s [options] [TABLE]\n       %(prog)s [options] --live -- COMMAND ..."
    parser.usage += "\n       %(prog)s [options] --fleet [TABLE ...]"
    add("words", nargs="*", metavar="TABLE | COMMAND", help="without either, a formula stands in for a table")
    add("--live", action="store_true", help="run COMMAND, which trains through bofl.paced or bofl.Round")
    add("--fleet", action="store_true", help="replay a fleet under Paced, whose nodes take the TABLEs in turn")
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
    add = parser.add_argument_group("fleet only").add_argument
    add("--nodes", type=values.whole(1, 1000), metavar="N", help="default: 20")
    add("--chosen", type=values.whole(1, 1000), metavar="N", help="nodes in each round; default: half")
    add("--slacks", nargs="+", type=values.number(0, MOST_SLACK), metavar="S", help="default: 0.01 0.05 0.1 0.2")


def run(options: argparse.Namespace) -> None:
    from bofl.lab.experiment.report import write_report
    from bofl.lab.experiment.results import SUMMARY_HEADINGS, write_tables

    if options.fleet:
        _refuse(options, "with --fleet", "live", "table", "policies", "ratios", "batches", "vary")
        _fleet(options)
        return
    _refuse(options, "without --fleet", "nodes", "chosen", "slacks")
    _fill_in(options, LIVE_DEFAULTS if options.live else REPLAY_DEFAULTS)
    with lab_errors():
        results = _live(options) if options.live else _replayed(options)
        write_tables(results, options.out)
        write_report(results, options.out / "report.html")
    _show(options, results.source, SUMMARY_HEADINGS, results.summaries())


def _refuse(options: argparse.Namespace, where: str, *names: str) -> None:
    if given := [f"--{name}" for name in names if getattr(options, name)]:
        raise CommandError(f"{' and '.join(given)} cannot be used {where}")


def _fill_in(options: argparse.Namespace, defaults: Mapping[str, object]) -> None:
    for name, default in defaults.items():
        setattr(options, name, getattr(options, name) or default)


def _show(options: argparse.Namespace, source: str, headings: Sequence[str], summaries: Sequence[Any]) -> None:
    if options.json:
        print(json.dumps({"source": source, "summary": [one._asdict() for one in summaries]}, indent=2))
        return
    print(table(headings, [one.cells() for one in summaries], text_columns=[1]))
    print(f"\nFigures are {source}.\nReport: {options.out / 'report.html'}")
    print(f"CSV: {options.out / 'summary.csv'}, {options.out / 'rounds.csv'}")


def _fleet(options: argparse.Namespace) -> None:
    from bofl.lab.experiment.slack import HEADINGS, replay_slacks
    from bofl.lab.fleet import FleetJob
    from bofl.tables import read_full_table
    from bofl.tables.formulas import formula_table

    _fill_in(options, FLEET_DEFAULTS)
    if (chosen := options.chosen or (options.nodes + 1) // 2) > options.nodes:
        raise CommandError(f"{chosen} nodes cannot be chosen from {options.nodes}: raise --nodes")
    if options.conditions in ("brief", "idle"):
        raise CommandError("a fleet's --conditions are exact, board or rough")
    with lab_errors():
        tables = [read_full_table(Path(word)) for word in options.words]
        source = f"replayed from the tables {', '.join(options.words)}"
        if not tables:
            tables = [formula_table(board, "resnet50") for board in ("agx-xavier", "tx2")]
            source = "emulated from a formula, for AGX Xaviers and TX2s"
        job = FleetJob(tables, options.nodes, chosen, options.rounds, options.conditions or "board")
        options.out.mkdir(parents=True, exist_ok=True)
        results = replay_slacks(job, source, options.slacks, options.seeds)
        results.write(options.out)
    _show(options, f"changes from top clocks, {source}", HEADINGS, results.summaries())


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
    _refuse(options, "with --live", "batches", "conditions", "vary")
    policies = options.policies or [*PACED, "governor", *(FROM_A_TABLE if options.table else ())]
    if not options.table and set(policies) & set(FROM_A_TABLE):
        raise CommandError("oracle and best-single need --table, which bofl sweep can measure")
    costs = read_table(options.table) if options.table else None
    plan = (policies, options.ratios, options.seeds, options.rounds)
    return run_all(options.words, options.socket, options.out, costs, *plan)

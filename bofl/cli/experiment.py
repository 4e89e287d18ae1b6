"""Compare policies by energy against deadline, slacks on a fleet, or ways to treat stragglers."""

from __future__ import annotations

import argparse
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Callable

from bofl.cli import agent, values
from bofl.cli.errors import CommandError, lab_errors
from bofl.cli.output import results_folder, table
from bofl.figures.coverage import in_words
from bofl.flower.deadlines import DEFAULT_SLACK, MOST_SLACK
from bofl.hook.arguments import POLICIES

if TYPE_CHECKING:
    from bofl.lab.experiment.report import Report
    from bofl.tables import Table

EXTRA = "lab"
PACED = [policy for policy in POLICIES if policy != "governor"]
FROM_A_TABLE = ["oracle", "best-single"]
WRITTEN = ["report.html", "summary.csv", "rounds.csv", "to_accuracy.csv", "training.log"]  # by any kind
LARGEST_JOB = 10**8  # minibatches
# The options that each kind of experiment takes, with their defaults.
KINDS: dict[str, dict[str, object]] = {
    "a replay": {
        "ratios": [1.05, 1.1, 1.2, 1.35, 1.6, 2.0],
        **{"seeds": 3, "rounds": 100, "conditions": "board"},
        **dict.fromkeys(("table", "policies", "batches", "vary")),
    },
    "--live": {"ratios": [1.2, 2.0], "seeds": 1, "rounds": 10, "table": None, "policies": None},
    "--fleet": {
        "slacks": [DEFAULT_SLACK, 0.05, 0.1, 0.2],
        **{"nodes": 20, "chosen": None, "seeds": 1, "rounds": 100, "conditions": "board"},
    },
    "--fedcore": {"stragglers": [0.1, 0.3], "seeds": 3, "rounds": None, "table": None},
}
USAGE = (
    "[TABLE] [options]",
    "--live [options] -- COMMAND ...",
    "--fleet [TABLE ...] [options]",
    "--fedcore DATA [TABLE] [options]",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "\n       ".join(f"%(prog)s {line}" for line in USAGE)
    add, kind = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("words", nargs="*", metavar="TABLE | COMMAND", help="without either, a formula stands in for a table")
    kind("--live", action="store_true", help="run COMMAND, which trains through bofl.paced or bofl.Round")
    kind("--fleet", action="store_true", help="replay a fleet under Paced, whose nodes take the TABLEs in turn")
    kind("--fedcore", metavar="DATA", help="train with stragglers, on synthetic or on a folder of (Fashion-)MNIST")
    add("--table", type=Path, metavar="FILE", help="the same as TABLE; with --live it adds oracle and best-single")
    add("--out", type=Path, default="bofl-experiment", metavar="DIR", help="default: %(default)s")
    add("--rounds", type=values.whole(1, 100_000), metavar="N", help="of each job; default: 100, live 10, images 60")
    add("--seeds", type=values.whole(1, 1000), metavar="N", help="jobs of each sort; default: 3, live and fleet 1")
    add("--conditions", choices=["exact", "board", "brief", "rough", "idle"], help="a replay's noise; default: board")
    add = parser.add_argument_group("energy against deadline").add_argument
    choices = [*PACED, *FROM_A_TABLE, "governor"]
    policies = f"default: all that apply of {', '.join(choices)}"
    add("--policies", nargs="+", choices=choices, metavar="NAME", help=policies)
    ratios = "deadlines, as multiples of a round at top clocks; default: 1.05 to 2, live 1.2 and 2"
    add("--ratios", nargs="+", type=values.number(1, 100), metavar="R", help=ratios)
    add("--batches", type=values.whole(1, 10**6), metavar="N", help="of a replayed round; default: 45 s of work")
    add("--vary", action="store_true", help="draw each replayed deadline between 1 and R, as the BoFL paper does")
    add = parser.add_argument_group("--fleet and --fedcore").add_argument
    add("--nodes", type=values.whole(1, 1000), metavar="N", help="of the fleet; default: 20")
    add("--chosen", type=values.whole(1, 1000), metavar="N", help="of those in each round; default: half")
    add("--slacks", nargs="+", type=values.number(0, MOST_SLACK), metavar="S", help="default: 0.01 0.05 0.1 0.2")
    add("--stragglers", nargs="+", type=values.number(0.01, 1), metavar="S", help="client shares; default: 0.1 0.3")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    kind = next((f"--{name}" for name in ("live", "fleet", "fedcore") if getattr(options, name)), "a replay")
    others = dict.fromkeys(name for names in KINDS.values() for name in names if name not in KINDS[kind])
    if given := [f"--{name}" for name in others if getattr(options, name)]:
        raise CommandError(f"{kind} takes no {' and no '.join(given)}")
    for name, default in KINDS[kind].items():
        setattr(options, name, getattr(options, name) or default)
    prepare = {"a replay": _replayed, "--live": _live, "--fleet": _fleet, "--fedcore": _fedcore}[kind]
    with lab_errors():
        experiment = prepare(options)  # bad options and files are refused here, before any earlier result is moved
        with results_folder(options.out, WRITTEN):
            report = experiment()
            report.write(options.out)
    if options.json:
        sheets = {name: [row._asdict() for row in sheet.rows] for name, sheet in report.sheets.items()}
        print(json.dumps({"source": report.source, **sheets}, indent=2))
        return
    for sheet in report.sheets.values():
        print(table(sheet.headings, sheet.cells(), text_columns=[1]), end="\n\n")
    print(*report.findings, f"Figures are {report.source}.", f"Report: {options.out / 'report.html'}", sep="\n")
    print("CSV: " + ", ".join(str(options.out / f"{name}.csv") for name in (*report.sheets, "rounds")))


def _replayed(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.replayed import Job, compare_replayed, default_batches
    from bofl.lab.experiment.results import all_cases

    if "governor" in (options.policies or ()):
        raise CommandError("a table does not say what the governors would do: measure them with --live")
    costs, source = _one_table(options)
    job = Job(costs, options.batches or default_batches(costs), options.rounds, options.conditions, bool(options.vary))
    if job.batches * job.rounds > LARGEST_JOB:
        raise CommandError(f"a job may have at most {LARGEST_JOB:,} minibatches: lower --batches or --rounds")
    cases = all_cases(options.ratios, options.policies or [*PACED, *FROM_A_TABLE], options.seeds)
    return partial(compare_replayed, job, source, cases)


def _live(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.live import compare_live
    from bofl.lab.experiment.results import all_cases
    from bofl.tables import read_table

    if not options.words:
        raise CommandError("--live needs a command, as in: bofl experiment --live -- python train.py")
    policies = options.policies or [*PACED, "governor", *(FROM_A_TABLE if options.table else ())]
    if not options.table and set(policies) & set(FROM_A_TABLE):
        raise CommandError("oracle and best-single need --table, which bofl sweep can measure")
    costs = read_table(options.table) if options.table else None
    cases = all_cases(options.ratios, policies, options.seeds)
    return partial(compare_live, options.words, options.socket, options.out, costs, cases, options.rounds)


def _fleet(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.slack import compare_slacks
    from bofl.lab.fleet import FleetJob
    from bofl.tables import read_full_table
    from bofl.tables.formulas import formula_table

    if (chosen := options.chosen or (options.nodes + 1) // 2) > options.nodes:
        raise CommandError(f"{chosen} nodes cannot be chosen from {options.nodes}: raise --nodes")
    if options.conditions in ("brief", "idle"):
        raise CommandError("a fleet's --conditions are exact, board or rough")
    tables = [read_full_table(Path(word)) for word in options.words]
    source = f"replayed from the tables {', '.join(str(Path(*Path(word).parts[-2:])) for word in options.words)}"
    if not tables:
        tables = [formula_table(board, "resnet50") for board in ("agx-xavier", "tx2")]
        source = "emulated from a formula, for AGX Xaviers and TX2s"
    job = FleetJob(tables, options.nodes, chosen, options.rounds, options.conditions)
    return partial(compare_slacks, job, source, options.slacks, options.seeds)


def _fedcore(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.stragglers import compare_methods
    from bofl.lab.fedcore import load_task

    costs, source = _one_table(options)
    load_task(options.fedcore)  # to refuse bad files now
    return partial(compare_methods, options.fedcore, costs, source, options.stragglers, options.seeds, options.rounds)


def _one_table(options: argparse.Namespace) -> tuple[Table, str]:
    """The table to replay, and the words for where its figures come from."""
    from bofl.tables import read_covers, read_full_table
    from bofl.tables.formulas import formula_table

    if len(options.words) + bool(options.table) > 1:
        raise CommandError("pass one table, or --live before a command")
    if path := Path(options.words[0]) if options.words else options.table:
        costs, covers = read_full_table(path), read_covers(path)
        return costs, f"replayed from the table {path.name}" + f", whose energy covers {in_words(covers)}" * bool(
            covers
        )
    return formula_table("agx-xavier", "vit"), "emulated from a formula, for an AGX Xavier"

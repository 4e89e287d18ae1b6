"""Compare policies by energy against deadline, slacks on a fleet, or ways to treat stragglers."""

from __future__ import annotations

import argparse
import json
import shlex
import sys
import textwrap
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator

from bofl.cli import agent, values
from bofl.cli.errors import CommandError, lab_errors
from bofl.cli.output import results_folder, table
from bofl.cli.redaction import short_path, without_secrets
from bofl.flower.deadlines import DEFAULT_SLACK, MOST_SLACK
from bofl.hook.arguments import POLICIES

if TYPE_CHECKING:
    from bofl.lab.experiment.report import Report
    from bofl.lab.sources import Source

EXTRA = "lab"
PACED = [policy for policy in POLICIES if policy != "governor"]
FROM_A_TABLE = ["oracle", "best-single"]
WRITTEN = ["report.html", "report-plots", "summary.csv", "rounds.csv", "to_accuracy.csv", "training.log"]  # by any kind
TEXT_COLUMNS = 118  # of the terminal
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
    slacks = "shares by which a round may outlast its slowest node at top clocks; default: 0.01 0.05 0.1 0.2"
    add("--slacks", nargs="+", type=values.number(0, MOST_SLACK), metavar="S", help=slacks)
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
            report.write(options.out, command := _command(options, kind))
    if options.json:
        summaries = {name: [row._asdict() for row in rows] for name, rows in report.summaries.items()}
        print(json.dumps({"source": report.source, **report.about(command), **summaries}, indent=2))
    else:
        print(*_lines(report, options.out), sep="\n")


def _lines(report: Report, out: Path) -> Iterator[str]:
    explained = set()
    for sheet in report.sheets:
        yield table(sheet.headings, sheet.cells(), sheet.text_columns) + "\n"
        for heading, meaning, *_ in sheet.columns:
            if heading not in explained:
                yield textwrap.fill(f"{heading}: {meaning}.", TEXT_COLUMNS, subsequent_indent="  ")
        explained.update(sheet.headings)
        yield ""
    yield from [*report.findings, f"Figures are {report.source}.", f"Report: {out / 'report.html'}"]
    yield "CSV: " + ", ".join(str(out / f"{name}.csv") for name in (*report.summaries, "rounds"))
    yield f"Plots, as PDF and CSV: {out / 'report-plots'}"


def _command(options: argparse.Namespace, kind: str) -> str:
    """The command with its defaults written out, as a report that will be passed on may state it."""
    words = ["bofl", "experiment", *([] if kind == "a replay" else [kind])]
    words += [short_path(word) for word in (options.fedcore, *([] if options.live else options.words)) if word]
    for name in KINDS[kind]:
        if value := getattr(options, name):
            listed = [] if value is True else value if isinstance(value, list) else [value]
            words += [
                f"--{name}",
                *(short_path(one) if name == "table" else str(one).removesuffix(".0") for one in listed),
            ]
    return shlex.join([*words, "--", *without_secrets(options.words)] if options.live else words)


def _replayed(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.cases import all_cases
    from bofl.lab.experiment.replayed import Job, compare_replayed, default_batches

    if "governor" in (options.policies or ()):
        raise CommandError("a table does not say what the governors would do: measure them with --live")
    source = _one_table(options)
    batches = options.batches or default_batches(source.costs)
    job = Job(source.costs, batches, options.rounds, options.conditions, bool(options.vary))
    if job.batches * job.rounds > LARGEST_JOB:
        raise CommandError(f"a job may have at most {LARGEST_JOB:,} minibatches: lower --batches or --rounds")
    cases = all_cases(options.ratios, options.policies or [*PACED, *FROM_A_TABLE], options.seeds)
    return partial(compare_replayed, job, source, cases)


def _live(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.cases import all_cases
    from bofl.lab.experiment.live import compare_live
    from bofl.lab.sources import Source
    from bofl.tables import read_table

    if not options.words:
        raise CommandError("--live needs a command, as in: bofl experiment --live -- python train.py")
    policies = options.policies or [*PACED, "governor", *(FROM_A_TABLE if options.table else ())]
    if not options.table and set(policies) & set(FROM_A_TABLE):
        raise CommandError("oracle and best-single need --table, which bofl sweep can measure")
    source = Source.of_file(options.table, read_table(options.table)) if options.table else None
    cases = all_cases(options.ratios, policies, options.seeds)
    return partial(compare_live, options.words, options.socket, options.out, source, cases, options.rounds)


def _fleet(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.slack import compare_slacks
    from bofl.lab.fleet import FleetJob
    from bofl.lab.sources import Source
    from bofl.tables import read_full_table

    if (chosen := options.chosen or (options.nodes + 1) // 2) > options.nodes:
        raise CommandError(f"{chosen} nodes cannot be chosen from {options.nodes}: raise --nodes")
    if options.conditions in ("brief", "idle"):
        raise CommandError("a fleet's --conditions are exact, board or rough")
    if len(options.words) > options.nodes:
        unused = ", ".join(options.words[options.nodes :])
        print(f"No node is left for {unused}: raise --nodes to use every table.", file=sys.stderr)
    tables = [Source.of_file(Path(word), read_full_table(Path(word))) for word in options.words]
    tables = tables or [Source.of_formula(board, "resnet50") for board in ("agx-xavier", "tx2")]
    options.words = options.words[: options.nodes]
    job = FleetJob([one.costs for one in tables], options.nodes, chosen, options.rounds, options.conditions)
    return partial(compare_slacks, job, tables, options.slacks, options.seeds)


def _fedcore(options: argparse.Namespace) -> Callable[[], Report]:
    from bofl.lab.experiment.stragglers import compare_methods
    from bofl.lab.fedcore import load_task

    source = _one_table(options)
    load_task(options.fedcore)  # to refuse bad files now
    return partial(compare_methods, options.fedcore, source, options.stragglers, options.seeds, options.rounds)


def _one_table(options: argparse.Namespace) -> Source:
    from bofl.lab.sources import Source
    from bofl.tables import read_full_table

    if len(options.words) + bool(options.table) > 1:
        raise CommandError("pass one table, or --live before a command")
    if path := Path(options.words[0]) if options.words else options.table:
        return Source.of_file(path, read_full_table(path))
    return Source.of_formula("agx-xavier", "vit")

"""Show the Pareto front of a table or a learnt profile, and the plan for a deadline."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

from bofl.cli import agent, dependencies, values
from bofl.cli.errors import CommandError
from bofl.cli.output import UNIT_SYMBOLS, figure, table
from bofl.figures.coverage import in_words

if TYPE_CHECKING:
    from bofl.pacing import Setting
    from bofl.tables import Table
    from bofl.tables.profiles import LearntProfile

EXTRA = "agent"
STANDARD_OUTPUT = Path("-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a table (JSON or CSV), a profile, or a task's name as bofl status shows it")
    add("--deadline", type=values.number(0.001, 1e8), metavar="S", help="plan a round that is due in S seconds")
    add("--batches", type=values.whole(1, 10**9), metavar="N", help="the round's minibatches")
    add("--plot", type=Path, metavar="FILE", help="draw the front, as PNG, SVG or PDF")
    add("--csv", type=Path, nargs="?", const=STANDARD_OUTPUT, metavar="FILE", help="save the front as CSV, or print it")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.pacing import Space
    from bofl.pacing.planner import lower_hull, pareto_front
    from bofl.tables import covers_note, read_covers, spreadsheet

    if (options.deadline is None) != (options.batches is None):
        raise CommandError("a plan needs both --deadline and --batches")
    if options.json and options.csv == STANDARD_OUTPUT:
        raise CommandError("--json and --csv cannot both be printed: give --csv a file")
    (costs, profile), source = _read(options), Path(options.source)
    outputs = [path for path in (options.csv, options.plot) if path and path.exists()]
    if source.exists() and any(map(source.samefile, outputs)):
        raise CommandError(f"that would overwrite {source}: choose another name")
    if options.csv in outputs and _holds_more_than_a_front(options.csv):
        raise CommandError(f"that would overwrite {options.csv}, which is not just a front: choose another name")
    front, hull, top = pareto_front(costs), lower_hull(costs), Space.spanning(costs).top
    result: dict[str, Any] = {
        "source": options.source,
        "board": profile and profile.board,
        "measured_on": profile and profile.measured_on,
        "covers": profile.covers if profile else read_covers(source),
        "knobs": dict(zip(top.names, top.units)),
        "settings": len(costs),
        "top": _row(costs, top) if top in costs else None,
        "front": [{**_row(costs, setting), "on_hull": setting in hull} for setting in front],
        "plan": options.deadline and _plan(costs, options.batches, options.deadline),
    }
    if options.plot:
        _plot(costs, result, "\n".join([source.name, *_origin(result)]), options.plot)
    notes = {"first_measured_on": profile.measured_on} if profile and profile.measured_on else {}
    notes.update(covers_note(result["covers"]))
    if options.csv == STANDARD_OUTPUT:
        print(spreadsheet.render(front, **notes), end="")
        return
    if options.csv:
        options.csv.write_text(spreadsheet.render(front, **notes), "utf-8")
    print(json.dumps(result, indent=2) if options.json else "\n".join(_text_lines(result)))


def _read(options: argparse.Namespace) -> tuple[Table, LearntProfile | None]:
    from bofl.tables import TableError, profiles, read_costs

    try:
        if Path(options.source).exists() or Path(options.source).suffix.lower() in (".json", ".csv"):
            return read_costs(Path(options.source))
        profile = profiles.decode(agent.ask(options, "export", task=options.source)["profile"])
        return profile.costs(), profile
    except TableError as error:
        raise CommandError(error) from error
    except CommandError as error:
        raise CommandError(f"{options.source!r} is neither a file nor a known task: {error}") from error


def _holds_more_than_a_front(path: Path) -> bool:
    """Whether the file is worth keeping: a front can be made again at once, but a table or profile took hours."""
    from bofl.pacing.planner import pareto_front
    from bofl.tables import TableError, read_costs

    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        costs, profile = read_costs(path)
    except TableError:  # as a table with one faulty row is
        return True
    return profile is not None or len(pareto_front(costs)) < len(costs)


def _origin(result: dict[str, Any]) -> Iterator[str]:
    if result["measured_on"]:
        yield f"First measured on {result['measured_on']}, and imported to {result['board']}"
    elif result["board"]:
        yield f"Measured on {result['board']}"
    if result["covers"] not in (None, "board"):
        yield f"Energy covers {in_words(result['covers'])}"


def _row(costs: Table, setting: Setting) -> dict[str, Any]:
    """A setting and its cost as JSON. A Jetson's row always has the three clocks, as its table's file has."""
    from bofl.tables import authors

    levels = setting.columns() if authors.misfits([setting]) else authors.three_clocks(setting)
    return {**{column.rpartition("_")[0]: level for column, level in levels.items()}, **costs[setting]._asdict()}


def _plan(costs: Table, batches: int, deadline: float) -> dict[str, Any]:
    from bofl.pacing.planner import plan

    counts = plan(costs, batches, deadline)
    if counts is None:
        least = batches * min(costs.values()).seconds
        raise CommandError(f"no plan meets {deadline:g} s: {batches} minibatches take at least {least:.6g} s")
    return {
        "deadline": deadline,
        "batches": batches,
        "seconds": sum(count * costs[setting].seconds for setting, count in counts.items()),
        "joules": sum(count * costs[setting].joules for setting, count in counts.items()),
        "steps": [{**_row(costs, setting), "batches": count} for setting, count in counts.items()],
    }


def _plot(costs: Table, result: dict[str, Any], title: str, path: Path) -> None:
    if lack := dependencies.lacking("plots"):
        raise CommandError(lack)
    from bofl.lab.plots import front_figure

    plan = result["plan"]
    mean = plan and (plan["seconds"] / plan["batches"], plan["joules"] / plan["batches"])
    try:
        front_figure(costs, title, mean).savefig(path, dpi=130)
    except ValueError as error:
        raise CommandError(f"cannot draw {path}: {error}") from error


def _text_lines(result: dict[str, Any]) -> Iterator[str]:
    top, plan, knobs = result["top"], result["plan"], result["knobs"].items()

    def levels(row: dict[str, Any]) -> list[object]:
        return [figure(row[name] / 1e6 or None, "{:.0f}") if unit == "hz" else row[name] for name, unit in knobs]

    def against_top(row: dict[str, Any], name: str, batches: int = 1) -> str:
        return figure(top and row[name] / batches / top[name] - 1, "{:+.1%}")

    headings = [f"{name.upper()} {UNIT_SYMBOLS.get(unit, unit)}".strip() for name, unit in knobs]
    off_front = [top] if top and not any(top.items() <= row.items() for row in result["front"]) else []
    yield from (f"{line}." for line in _origin(result))
    yield f"{result['settings']} settings, {len(result['front'])} on the front. Costs of one minibatch:\n"
    yield table(
        [*headings, "Time ms", "vs top", "Energy J", "vs top", "Hull"],
        [
            [
                *levels(row),
                *(f"{1000 * row['seconds']:.1f}", against_top(row, "seconds")),
                *(f"{row['joules']:#.4g}", against_top(row, "joules")),
                "*" if row.get("on_hull") else "",
            ]
            for row in [*off_front, *result["front"]]
        ],
    )
    if off_front:
        yield "\nThe first row is top clocks, which is off the front."
    if plan:
        yield f"\nPlan for {plan['batches']} minibatches in {plan['deadline']:g} s:\n"
        yield table([*headings, "Minibatches"], [[*levels(step), step["batches"]] for step in plan["steps"]])
        saving = f" ({against_top(plan, 'joules', plan['batches'])} against top clocks)" if top else ""
        yield f"\n{plan['seconds']:.2f} s and {plan['joules']:.1f} J{saving}"

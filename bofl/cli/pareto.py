"""Show the Pareto front of a table or a learnt profile, and the plan for a deadline."""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

from bofl.cli import agent, dependencies, values
from bofl.cli.errors import CommandError
from bofl.cli.output import figure, knob_headings, knob_levels, table
from bofl.cli.redaction import short_path
from bofl.figures.coverage import in_words
from bofl.figures.words import counted

if TYPE_CHECKING:
    from bofl.lab.sources import Source
    from bofl.pacing import Setting
    from bofl.tables import Table
    from bofl.tables.profiles import LearntProfile

EXTRA = "agent"
STANDARD_OUTPUT = Path("-")
PLOT_DATA_START = b"quantity,series,"
DOTS_PER_INCH = 300


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a table (JSON or CSV), a profile, or a task's name as bofl status shows it")
    add("--deadline", type=values.number(0.001, 1e8), metavar="S", help="plan a round that is due in S seconds")
    add("--batches", type=values.whole(1, 10**9), metavar="N", help="the round's minibatches")
    plots = "draw the front, as PNG, SVG or PDF, or save what is drawn as CSV; pass it again for another file"
    add("--plot", type=Path, action="append", default=[], metavar="FILE", help=plots)
    add("--csv", type=Path, nargs="?", const=STANDARD_OUTPUT, metavar="FILE", help="save the front as CSV, or print it")
    agent.add_socket_argument(parser)


def run(options: argparse.Namespace) -> None:
    from bofl.lab.sources import Source
    from bofl.pacing import Space
    from bofl.pacing.planner import lower_hull, pareto_front
    from bofl.tables import covers_note, spreadsheet

    if (options.deadline is None) != (options.batches is None):
        raise CommandError("a plan needs both --deadline and --batches")
    if options.json and options.csv == STANDARD_OUTPUT:
        raise CommandError("--json and --csv cannot both be printed: give --csv a file")
    (costs, profile), path = _read(options), Path(options.source)
    _refuse_to_overwrite(options)
    source = Source.of_file(path, costs) if path.exists() else Source(costs, f"the learnt task {options.source}")
    counts = _counts(costs, options.batches, options.deadline) if options.deadline else {}
    front, hull, top = pareto_front(costs), lower_hull(costs), Space.spanning(costs).top
    result: dict[str, Any] = {
        "source": options.source,
        "board": profile.board if profile else source.board,
        "measured_on": profile and profile.measured_on,
        "covers": profile.covers if profile else source.covers,
        "knobs": dict(zip(top.names, top.units)),
        "settings": len(costs),
        "top": _row(costs, top) if top in costs else None,
        "front": [{**_row(costs, setting), "on_hull": setting in hull} for setting in front],
        "plan": options.deadline and _plan(costs, counts, options.deadline),
    }
    if options.plot:
        _plot(options, source, counts, result)
    notes = {"first_measured_on": profile.measured_on} if profile and profile.measured_on else {}
    notes.update({"board": source.board} if source.board else {}, **covers_note(result["covers"]))
    if options.csv == STANDARD_OUTPUT:
        print(spreadsheet.render(front, **notes), end="")
        return
    if options.csv:
        options.csv.write_text(spreadsheet.render(front, **notes), "utf-8")
    print(json.dumps(result, indent=2) if options.json else "\n".join(_text_lines(result, costs, counts)))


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


def _refuse_to_overwrite(options: argparse.Namespace) -> None:
    source, outputs = Path(options.source), [path for path in (options.csv, *options.plot) if path and path.exists()]
    if source.exists() and any(map(source.samefile, outputs)):
        raise CommandError(f"that would overwrite {source}: choose another name")
    if options.csv in outputs and _holds_more_than_a_front(options.csv):
        raise CommandError(f"that would overwrite {options.csv}, which is not just a front: choose another name")
    for path in options.plot:
        if options.csv and path.resolve() == options.csv.resolve():
            raise CommandError(f"--csv and --plot cannot both write {path}: choose another name for one")
        if path.suffix.lower() == ".csv" and path.is_file():
            with path.open("rb") as stream:
                if stream.read(len(PLOT_DATA_START)) not in (b"", PLOT_DATA_START):
                    raise CommandError(f"that would overwrite {path}, which is not a plot's data: choose another name")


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


def _counts(costs: Table, batches: int, deadline: float) -> dict[Setting, int]:
    """The minibatches at each setting, in the plan of least energy."""
    from bofl.pacing.planner import plan

    counts = plan(costs, batches, deadline)
    if counts is None:
        least = batches * min(costs.values()).seconds
        raise CommandError(f"no plan meets {deadline:g} s: {batches} minibatches take at least {least:.6g} s")
    return counts


def _plan(costs: Table, counts: dict[Setting, int], deadline: float) -> dict[str, Any]:
    return {
        "deadline": deadline,
        "batches": sum(counts.values()),
        "seconds": sum(count * costs[setting].seconds for setting, count in counts.items()),
        "joules": sum(count * costs[setting].joules for setting, count in counts.items()),
        "steps": [{**_row(costs, setting), "batches": count} for setting, count in counts.items()],
    }


def _plot(options: argparse.Namespace, source: Source, counts: dict[Setting, int], result: dict[str, Any]) -> None:
    """The plot names its table and board. The command and the version are among its file's properties."""
    if lack := dependencies.lacking("plots"):
        raise CommandError(lack)
    from bofl.figures import drawing
    from bofl.figures.plot import to_csv
    from bofl.lab.pareto_plot import ParetoPlot
    from bofl.version import version

    about = [f"Table: {source.table_in_words()}", *[f"Board: {source.board_in_words()}"] * (not result["board"])]
    words = ["bofl", "pareto", short_path(options.source)]
    if plan := result["plan"]:
        about.insert(0, f"Plan: {plan['batches']} minibatches due in {plan['deadline']:g} s take {_plan_cost(result)}")
        words += ["--deadline", f"{plan['deadline']:g}", "--batches", str(plan["batches"])]
    plot = ParetoPlot(source.costs, [*about, *_origin(result)], counts)
    drawn, made = plot.figure(), ". ".join([*plot.about, f"Command: {shlex.join(words)}", f"Version: {version()}"])
    for path in options.plot:
        if (kind := path.suffix.lower()) == ".csv":
            path.write_bytes(to_csv(plot.description()).encode())
        elif kind == ".pdf":
            path.write_bytes(drawing.pdf(drawn, Title="Pareto front", Subject=made))
        else:
            try:
                with drawing.settings():
                    properties = {"Description": made} if kind in (".png", ".svg") else None
                    drawn.savefig(path, dpi=DOTS_PER_INCH, metadata=properties)
            except ValueError as error:
                raise CommandError(f"cannot draw {path}: {error}") from error


def _plan_cost(result: dict[str, Any]) -> str:
    top, plan = result["top"], result["plan"]
    change = f" ({plan['joules'] / plan['batches'] / top['joules'] - 1:+.1%} against top clocks)" if top else ""
    return f"{plan['seconds']:.2f} s and {plan['joules']:.1f} J{change}"


def _text_lines(result: dict[str, Any], costs: Table, counts: dict[Setting, int]) -> Iterator[str]:
    from bofl.pacing import Space
    from bofl.pacing.planner import lower_hull, pareto_front

    front, hull, top = pareto_front(costs), lower_hull(costs), Space.spanning(costs).top

    def cells(setting: Setting) -> list[str]:
        seconds, joules = costs[setting]
        changes = (costs[setting][axis] / costs[top][axis] - 1 if top in costs else None for axis in (0, 1))
        time, energy = (figure(change, "{:+.1%}") for change in changes)
        return [*knob_levels(setting), f"{1000 * seconds:.1f}", time, f"{joules:#.4g}", energy, "*" * (setting in hull)]

    off_front = [top] if top in costs and top not in front else []
    yield from (f"{line}." for line in _origin(result))
    yield f"{counted(len(costs), 'setting')}, {len(front)} on the front. Costs of one minibatch:\n"
    headings = [*knob_headings(top), "Time ms", "Time vs top", "Energy J", "Energy vs top", "Hull"]
    yield table(headings, [*map(cells, [*off_front, *front])])
    yield '\n"vs top" is the change from top clocks. * marks the hull: the settings that no mix of two others beats.'
    if off_front:
        yield "The first row is top clocks, which is off the front."
    if plan := result["plan"]:
        yield f"\nPlan for {plan['batches']} minibatches in {plan['deadline']:g} s:\n"
        yield table([*knob_headings(top), "Minibatches"], [[*knob_levels(one), counts[one]] for one in counts])
        yield f"\n{_plan_cost(result)}"

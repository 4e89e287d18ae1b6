"""Compare a sweep's cases, with confidence intervals, and write its tables and figures."""

from __future__ import annotations

import argparse
import json
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

from bofl.cli.collector import add_database_argument
from bofl.cli.errors import CommandError, testbed_errors
from bofl.cli.output import publish, table
from bofl.figures import EVALUATIONS_HELD

if TYPE_CHECKING:
    from bofl.testbed.targets import Target

EXTRA = "collector"
LINE_WIDTH = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("ids", nargs="*", metavar="ID", help="of sweeps or of jobs; default: the latest sweep")
    add("--baseline", metavar="CASE", help="such as policy=max, or a job's id; default: the job file's")
    add_shared_arguments(parser)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    """The options that `bofl export` has too."""
    add = parser.add_argument
    add("--target", metavar="VALUE", help="also give the time and energy to reach it: 0.95, 95, 95%% or '<0.3'")
    add("--metric", metavar="NAME", help="the target's, such as auc or train/loss; default: the accuracy")
    add("--hold", metavar="N", help=f"the evaluations in a row for which it must hold; default: {EVALUATIONS_HELD}")
    add("--out", type=Path, default=".", metavar="DIR", help="in which the folder is made; default: here")
    add_database_argument(parser)


def target_of(options: argparse.Namespace) -> Target:
    from bofl.testbed.targets import Target

    try:
        return Target.parse(options.target, options.metric, options.hold)
    except ValueError as error:
        raise CommandError(error) from None


def run(options: argparse.Namespace) -> None:
    from bofl.testbed import store
    from bofl.testbed.comparison import latest_sweep

    with testbed_errors(), store.reading(options.database or store.default_database()) as connection:
        export(connection, options.ids or [latest_sweep(connection)], options, options.baseline)


def export(connection: Any, ids: Sequence[str], options: argparse.Namespace, baseline: str | None = None) -> None:
    """Compare these sweeps and jobs, write the files, and print the result."""
    from bofl.testbed.comparison import compare
    from bofl.testbed.export.sweep import write_sweep

    comparison = compare(connection, ids, target_of(options), baseline)
    if unknown := comparison["unknown"]:
        raise CommandError(f"no job or sweep {' or '.join(map(repr, unknown))} has reported: bofl export lists the ids")
    if comparison["refusal"]:
        raise CommandError(f"in {', '.join(ids)}: {comparison['refusal']}")  # the id may be one that nobody typed
    folder = publish(lambda parent: write_sweep(connection, comparison, parent), options.out)
    if options.json:
        print(json.dumps({**comparison, "folder": str(folder)}, indent=2))
    else:
        print(f"{comparison_text(comparison)}\n\nTables   {folder}\nFigures  {folder / 'plots'}")


def comparison_text(comparison: dict[str, Any]) -> str:
    """A comparison's tables, and the notes that go with them."""
    to_target = [one for one in comparison["figures"] if one["name"].endswith("_to_target")]
    groups = {"To the target": to_target, "The whole job": comparison["figures"][len(to_target) :]}
    tables = [_table(title, figures, comparison) for title, figures in groups.items() if figures]
    return "\n\n".join([*tables, "\n".join(map(paragraph, comparison["notes"]))]).rstrip()


def paragraph(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


def _table(title: str, figures: Sequence[dict[str, Any]], comparison: dict[str, Any]) -> str:
    """A row for each case, and below it one for its difference from its baseline."""
    rows = []
    for case in comparison["cases"]:
        own = [(case["figures"][one["name"]], one["unit"]) for one in figures]
        counted, planned = max(one["n"] for one, _ in own), own[0][0]["of"]
        rows.append([case["label"], f"{counted} of {planned}", *(_mean(*one, counted) for one in own)])
        if any(one["difference"] for one, _ in own):
            rows.append([f"  against {case['baseline']}", "", *(_change(one["difference"], unit) for one, unit in own)])
    labels = [one["label"].replace(" to the target", "") for one in figures]
    return table([title + " (emulated)" * comparison["emulated"], "Jobs", *labels], rows, text_columns=(0,))


def _mean(figure: dict[str, Any], unit: str, counted: int) -> str:
    if figure["mean"] is None:
        return "-" if figure["at_least"] is None else f">= {_with_margin(figure['at_least'], None)}{_after(unit)}"
    fewer = f" (of {figure['n']})" if figure["n"] < counted else ""
    return f"{_with_margin(figure['mean'], figure['high'])}{_after(unit)}{fewer}"


def _change(difference: dict[str, Any] | None, unit: str) -> str:
    if difference is None:
        return "-"
    if difference["percent"] is not None:
        return _with_margin(difference["percent"], difference["percent_high"], "+", 1) + "%"
    return _with_margin(difference["mean"], difference["high"], "+") + " points" * (unit == "%")


def _after(unit: str) -> str:
    return unit if unit in ("", "%") else f" {unit}"


def _with_margin(mean: float, high: float | None, sign: str = "", decimals: int | None = None) -> str:
    """Such as "1,240 ± 35". Both have the decimals that give the larger of them three digits."""
    numbers = [mean] if high is None else [mean, high - mean]
    largest = max(map(abs, numbers))
    if decimals is None and largest and not 1e-4 < largest < 1e10:
        pattern = ".2e"
    else:
        pattern = f",.{max(0, 2 - math.floor(math.log10(largest or 1))) if decimals is None else decimals}f"
    return " ± ".join(format(number, sign * (not place) + pattern) for place, number in enumerate(numbers))

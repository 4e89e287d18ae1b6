"""An experiment's report: one HTML file that needs no other, and runs no script."""

from __future__ import annotations

import base64
import io
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from bofl.lab.experiment import figures
from bofl.lab.experiment.results import SUMMARY_HEADINGS, Results

POLICIES = {
    "adaptive": "BoFL's default",
    "paper": "BoFL as published, with a guard on the deadline",
    "gpu-only": "tries each GPU clock and keeps the best, in the manner of Zeus",
    "max": "top clocks",
    "governor": "the board's own governors",
    "oracle": "the best mix of settings, knowing the table and each round's work",
    "best-single": "the best one setting for each round, knowing the same",
}
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem }
img { width: 100% } h2 { margin-top: 2.5rem } .wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right; white-space: nowrap } tbody { border-top: 1px solid #ccc }
th:nth-child(2), td:nth-child(2) { text-align: left }
"""


def write_report(results: Results, path: Path) -> None:
    summaries, shown = results.summaries(), figures.shown_cases(results)
    policies = dict.fromkeys(one.policy for one in summaries)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>BoFL: energy against deadline</title><style>{STYLE}</style><h1>Energy against deadline</h1>",
        f"<p><b>Figures are {escape(results.source)}.</b> {escape(results.method)}</p>",
        "<ul>" + "".join(f"<li><b>{policy}</b>: {POLICIES[policy]}</li>" for policy in policies) + "</ul>",
        _section(
            "Saving against deadline",
            "Means over the jobs; bands span the least to the most.",
            figures.saving_figure(results),
        ),
    ]
    if shown:
        which = f"The first job at {shown[0].ratio:g}x."
        parts.append(_section("Energy by round", f"{which} Shades mark the phases.", figures.rounds_figure(results)))
    if any(results.trials[case].found for case in shown):
        costs = "at their cost in the table" if results.table else "as measured; --table adds the true front"
        parts.append(
            _section("The front found", f"{which} Settings are drawn {costs}.", figures.fronts_figure(results))
        )
    parts.append(_section("Late rounds", "Over all deadlines.", figures.late_figure(results)))
    parts.append(f'<h2>All figures</h2><div class="wide"><table><thead>{_row("th", SUMMARY_HEADINGS)}</thead>')
    for ratio in dict.fromkeys(one.ratio for one in summaries):
        parts.append(
            "<tbody>" + "".join(_row("td", one.cells()) for one in summaries if one.ratio == ratio) + "</tbody>"
        )
    path.write_text("\n".join([*parts, "</table></div></html>\n"]), encoding="utf-8", errors="replace")


def _section(heading: str, caption: str, figure: Figure) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="svg")
    source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    return f'<h2>{heading}</h2><p>{caption}</p><img alt="Plot: {heading}" src="{source}">'


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

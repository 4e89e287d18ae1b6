"""What every kind of experiment ends with: CSV files, and one HTML page that needs no other file and runs no script."""

import base64
import io
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from bofl.figures.spreadsheets import write_csv

HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem }
img { width: 100% } h2 { margin-top: 2.5rem } .wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right } td { white-space: nowrap } tbody { border-top: 1px solid #ccc }
th:nth-child(2), td:nth-child(2) { text-align: left }
</style>"""


class Sheet(NamedTuple):
    """A table of results. Each row is a named tuple: its fields go to CSV and JSON, and its `cells()` are shown."""

    headings: Sequence[str]  # of the cells
    rows: Sequence[Any]

    def cells(self) -> list[list[str]]:
        return [row.cells() for row in self.rows]


@dataclass
class Report:
    """An experiment's results, with the words that a reader needs to judge them."""

    title: str
    source: str  # completes "Figures are ..."
    method: str
    terms: Mapping[str, str]  # the meaning of each word in the tables
    sheets: dict[str, Sheet]  # by the name of their file; one is "summary"
    rounds: Mapping[Any, Sequence[Mapping[str, object]]]  # each round's figures, by the named tuple of its job
    findings: Sequence[str] = ()
    sections: list[tuple[str, str, Figure | Sheet]] = field(default_factory=list)  # heading, caption, content

    def write(self, folder: Path) -> None:
        """Write rounds.csv, a CSV file for each sheet, and report.html."""
        rounds = [
            {**case._asdict(), "round": number, **figures}
            for case, run in self.rounds.items()
            for number, figures in enumerate(run, 1)
        ]
        write_csv(folder / "rounds.csv", list(rounds[0]), (row.values() for row in rounds))
        for name, (_, rows) in self.sheets.items():
            write_csv(folder / f"{name}.csv", rows[0]._fields, rows)
        page = [
            f"{HEAD}<title>BoFL: {self.title}</title><h1>{self.title}</h1>",
            f"<p><b>Figures are {escape(self.source)}.</b> {escape(self.method)}</p>",
            "<ul>" + "".join(f"<li><b>{term}</b>: {meaning}</li>" for term, meaning in self.terms.items()) + "</ul>",
        ]
        for heading, caption, content in [*self.sections, ("All figures", "", self.sheets["summary"])]:
            body = _table(content) if isinstance(content, Sheet) else _picture(content, heading)
            page.append(f"<h2>{heading}</h2><p>{caption}</p>{body}")
        (folder / "report.html").write_text("\n".join([*page, "</html>\n"]), encoding="utf-8", errors="replace")


def _picture(figure: Figure, heading: str) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg")
    return f'<img alt="Plot: {heading}" src="data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}">'


def _table(sheet: Sheet) -> str:
    """Rows are grouped by their first cell."""
    groups = (rows for _, rows in itertools.groupby(sheet.cells(), lambda cells: cells[0]))
    body = "".join(f"<tbody>{''.join(_row('td', cells) for cells in rows)}</tbody>" for rows in groups)
    return f'<div class="wide"><table><thead>{_row("th", sheet.headings)}</thead>{body}</table></div>'


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

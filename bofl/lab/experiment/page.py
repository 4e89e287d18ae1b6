"""An experiment's page: one HTML file that needs no other, and runs no script."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem }
img { width: 100% } h2 { margin-top: 2.5rem } .wide { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right } td { white-space: nowrap } tbody { border-top: 1px solid #ccc }
th:nth-child(2), td:nth-child(2) { text-align: left }
"""


class Page:
    def __init__(self, title: str, source: str, method: str, terms: Mapping[str, str]) -> None:
        self._parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>BoFL: {title}</title><style>{STYLE}</style><h1>{title}</h1>",
            f"<p><b>Figures are {escape(source)}.</b> {escape(method)}</p>",
            "<ul>" + "".join(f"<li><b>{term}</b>: {meaning}</li>" for term, meaning in terms.items()) + "</ul>",
        ]

    def add_plot(self, heading: str, caption: str, figure: Figure) -> None:
        picture = io.BytesIO()
        figure.savefig(picture, format="svg")
        source = "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
        self._parts.append(f'<h2>{heading}</h2><p>{caption}</p><img alt="Plot: {heading}" src="{source}">')

    def add_table(self, heading: str, caption: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Rows are grouped by their first cell."""
        groups: dict[str, str] = {}
        for row in rows:
            groups[row[0]] = groups.get(row[0], "") + _row("td", row)
        body = "".join(f"<tbody>{group}</tbody>" for group in groups.values())
        table = f"<table><thead>{_row('th', headings)}</thead>{body}</table>"
        self._parts.append(f'<h2>{heading}</h2><p>{caption}</p><div class="wide">{table}</div>')

    def write(self, path: Path, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """It ends with this table."""
        self.add_table("All figures", "", headings, rows)
        path.write_text("\n".join([*self._parts, "</html>\n"]), encoding="utf-8", errors="replace")


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

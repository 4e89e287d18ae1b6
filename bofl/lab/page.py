"""The parts of a report's HTML page, which needs no other file and runs no script. Text is escaped here."""

import base64
import itertools
from collections.abc import Collection, Iterable, Sequence
from html import escape
from pathlib import Path

# Okabe and Ito's palette, which stays distinct with colour blindness.
COLOURS = {
    "adaptive": "#0072b2",
    "paper": "#d55e00",
    "gpu-only": "#009e73",
    "max": "#777777",
    "governor": "#cc79a7",
    "oracle": "#000000",
    "best-single": "#e69f00",
}
HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
img { width: 100% } h2 { margin-top: 2.5rem } .wide { overflow-x: auto; margin: 1rem 0; overflow-wrap: normal }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem; text-align: right } td { white-space: nowrap } tbody { border-top: 1px solid #ccc }
.text { text-align: left; white-space: normal }
</style>"""


def write(path: Path, title: str, parts: Iterable[str]) -> None:
    """Write a page of parts that the functions below have made."""
    head = f"{HEAD}<title>BoFL: {escape(title)}</title><h1>{escape(title)}</h1>"
    path.write_text("\n".join([head, *parts, "</html>\n"]), encoding="utf-8", errors="replace")


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str, lead: str = "") -> str:
    """`lead` comes first, in bold."""
    return f"<p>{_led(lead, text)}</p>"


def bullets(items: Iterable[tuple[str, str]]) -> str:
    """A list, from pairs of a term, which may be empty, and a text."""
    return "<ul>" + "".join(f"<li>{_led(term and f'{term}:', text)}</li>" for term, text in items) + "</ul>"


def picture(svg: bytes, title: str) -> str:
    return f'<img alt="Plot: {escape(title)}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Collection[int]) -> str:
    """Rows are grouped by their first cell. Columns are set to the right, but for those in `text_columns`."""

    def row(tag: str, cells: Sequence[str]) -> str:
        opening = (f'<{tag} class="text">' if place in text_columns else f"<{tag}>" for place in range(len(cells)))
        return "<tr>" + "".join(f"{start}{escape(cell)}</{tag}>" for start, cell in zip(opening, cells, strict=True))

    groups = (group for _, group in itertools.groupby(rows, lambda cells: cells[0]))
    body = "".join(f"<tbody>{''.join(row('td', cells) for cells in group)}</tbody>" for group in groups)
    return f'<div class="wide"><table><thead>{row("th", headings)}</thead>{body}</table></div>'


def _led(lead: str, text: str) -> str:
    return f"<b>{escape(lead)}</b> {escape(text)}" if lead else escape(text)

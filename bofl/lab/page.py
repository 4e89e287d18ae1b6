"""The parts of a report's HTML page, which needs no other file and runs no script. Text is escaped here."""

import base64
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

MEDIA_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf", "csv": "text/csv"}
MOST_PHONE_COLUMNS = 3  # a table with more shows each row as a block there, with a heading over each figure
# A plot is drawn a phone's screen wide, and grows only a little on a larger one.
HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { line-height: 1.2 } h2 { margin-top: 2.5rem } ul { padding-left: 1.2rem } a { color: #005a8e }
.plots { display: flex; flex-wrap: wrap; gap: 1.5rem 2rem; margin: 1rem 0 }
figure { margin: 0; width: 28rem; max-width: 100% } img { width: 100% } figcaption { font-size: .9rem }
table { border-collapse: collapse; width: 100%; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; overflow-wrap: normal } th { vertical-align: bottom }
tbody { border-top: 1px solid #ccc } .text { text-align: left; overflow-wrap: break-word }
.marked { background: #fde7e4 }
@media (min-width: 52rem) { td { white-space: nowrap } td.text { white-space: normal; min-width: 6rem } }
@media (max-width: 52rem) {
  .wide, .wide tbody { display: block; border: 0 } .wide thead { display: none }
  .wide tr { display: grid; grid-template-columns: repeat(auto-fill, minmax(7rem, 1fr)); padding: .3rem 0;
             border-top: 1px solid #ccc }
  .wide td { text-align: left; padding: .1rem .3rem }
  .wide :is(td:first-child, td:nth-child(2).text) { font-weight: 600 }
  .wide td:not(:empty)::before { content: attr(data-heading); display: block; color: #555;
                                 font: .8rem/1.2 system-ui, sans-serif }
}
</style>"""


def write(path: Path, title: str, parts: Iterable[str]) -> None:
    """Write a page of parts that the functions below have made."""
    head = f"{HEAD}<title>BoFL: {escape(title)}</title><h1>{escape(title)}</h1>"
    path.write_text("\n".join([head, *parts, "</html>\n"]), encoding="utf-8", errors="replace")


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str, lead: str = "") -> str:
    """`lead` comes first, in bold."""
    return f"<p>{_led(lead, text)}</p>" if text or lead else ""


def bullets(items: Iterable[tuple[str, str]]) -> str:
    """A list, from pairs of a term, which may be empty, and a text."""
    listed = "".join(f"<li>{_led(term and f'{term}:', text)}</li>" for term, text in items)
    return listed and f"<ul>{listed}</ul>"


def plot(name: str, title: str, note: str, files: Mapping[str, bytes]) -> str:
    """A plot and its caption. `files` are by format: the SVG is shown, and the others can be saved under `name`."""
    addresses = {
        kind: f"data:{MEDIA_TYPES[kind]};base64,{base64.b64encode(data).decode()}" for kind, data in files.items()
    }
    picture = f'<img alt="Plot: {escape(title)}" src="{addresses.pop("svg")}">'
    links = (f'<a download="{escape(name)}.{kind}" href="{to}">{kind.upper()}</a>' for kind, to in addresses.items())
    return f"<figure>{picture}<figcaption>{_led(f'{title}.', note)} Save as {' or '.join(links)}.</figcaption></figure>"


def side_by_side(plots: Sequence[str]) -> str:
    return f'<div class="plots">{"".join(plots)}</div>' if plots else ""


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Collection[int], marked: Collection[int] = ()
) -> str:
    """Rows are grouped by their first cell, and those whose places are in `marked` stand out.

    Columns are set to the right, but for those in `text_columns`.
    """
    looks = [' class="text"' * (place in text_columns) for place in range(len(headings))]

    def row(place: int, cells: Sequence[str]) -> str:
        columns = zip(looks, map(escape, headings), map(escape, cells), strict=True)
        shown = "".join(f'<td{look} data-heading="{name}">{cell}</td>' for look, name, cell in columns)
        return f'<tr class="marked">{shown}</tr>' if place in marked else f"<tr>{shown}</tr>"

    head = "".join(f"<th{look}>{escape(name)}</th>" for look, name in zip(looks, headings, strict=True))
    groups = (group for _, group in itertools.groupby(enumerate(rows), lambda pair: pair[1][0]))
    body = "".join(f"<tbody>{''.join(itertools.starmap(row, group))}</tbody>" for group in groups)
    look = ' class="wide"' * (len(headings) > MOST_PHONE_COLUMNS)
    return f"<table{look}><thead><tr>{head}</tr></thead>{body}</table>"


def _led(lead: str, text: str) -> str:
    return f"<b>{escape(lead)}</b> {escape(text)}" if lead else escape(text)

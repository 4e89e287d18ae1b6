"""What every kind of experiment ends with: CSV files, and one HTML page."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from bofl.figures.spreadsheets import write_csv
from bofl.lab import page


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
        parts = [page.paragraph(self.method, f"Figures are {self.source}."), page.bullets(self.terms.items())]
        for heading, caption, content in [*self.sections, ("All figures", "", self.sheets["summary"])]:
            parts += [page.heading(heading), page.paragraph(caption), _shown(content, heading)]
        page.write(folder / "report.html", self.title, parts)


def _shown(content: Figure | Sheet, heading: str) -> str:
    if isinstance(content, Sheet):
        return page.table(content.headings, content.cells(), text_columns=[1])
    content.savefig(svg := io.BytesIO(), format="svg")
    return page.picture(svg.getvalue(), heading)

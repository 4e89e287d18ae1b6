"""What every kind of experiment ends with: CSV files, plots as PDF and CSV, and one HTML page that holds them all."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bofl.figures import drawing
from bofl.figures.plot import Plot, to_csv
from bofl.figures.spreadsheets import write_csv
from bofl.lab import page
from bofl.lab.experiment.sheets import Sheet
from bofl.lab.sources import Source
from bofl.version import version

PLOTS = "report-plots"  # the folder


@dataclass(frozen=True)
class Section:
    """A part of the page, in the order of its fields."""

    heading: str
    text: str = ""
    plots: Mapping[str, Plot] = field(default_factory=dict)  # by the name of their files
    sheet: Sheet | None = None
    terms: Mapping[str, str] = field(default_factory=dict)  # the meaning of each word in the sheet's cells
    printed: bool = False  # the terminal shows the sheet too


@dataclass
class Report:
    """An experiment's results, with the words that a reader needs to judge them."""

    title: str
    source: str  # completes "Figures are ..."
    tables: Sequence[Source]  # those that the figures rest on
    method: str
    findings: list[str]
    sections: Sequence[Section]
    summaries: Mapping[str, Sequence[Any]]  # rows that are named tuples, by the name of their file
    rounds: Mapping[Any, Sequence[Mapping[str, object]]]  # each round's figures, by the named tuple of its job
    board: str | None = None  # of a live run; a replay's boards are its tables'

    @property
    def sheets(self) -> list[Sheet]:
        """Those that the terminal shows."""
        return [section.sheet for section in self.sections if section.sheet and section.printed]

    def about(self, command: str) -> dict[str, str]:
        """What was run, and on what."""
        tables = "; ".join(one.table_in_words() for one in self.tables)
        named = len(self.tables) > 1 and not self.tables[0].emulated
        boards = "; ".join(one.board_in_words() + f" ({one.name})" * named for one in self.tables)
        return {"command": command, "version": version(), "table": tables or "none", "board": self.board or boards}

    def write(self, folder: Path, command: str) -> None:
        """Write rounds.csv, a CSV file for each summary, the plots, and report.html."""
        rounds = [
            {**case._asdict(), "round": number, **figures}
            for case, run in self.rounds.items()
            for number, figures in enumerate(run, 1)
        ]
        write_csv(folder / "rounds.csv", list(rounds[0]), (row.values() for row in rounds))
        for name, rows in self.summaries.items():
            write_csv(folder / f"{name}.csv", rows[0]._fields, rows)
        (folder / PLOTS).mkdir()
        facts = [(name.capitalize(), text) for name, text in self.about(command).items()]
        parts = [page.paragraph(f"Figures are {self.source}.", " ".join(self.findings))]
        for section in self.sections:
            parts += _shown(section, folder / PLOTS, ". ".join(map(": ".join, facts)))
        parts += [page.heading("What was run"), page.bullets(facts), page.paragraph(self.method)]
        page.write(folder / "report.html", self.title, parts)


def _shown(section: Section, folder: Path, about: str) -> Iterator[str]:
    yield from (page.heading(section.heading), page.paragraph(section.text))
    yield page.side_by_side([_saved(plot, folder / name, about) for name, plot in section.plots.items()])
    if sheet := section.sheet:
        marked = {place for place, row in enumerate(sheet.rows) if sheet.marked(row)}
        yield page.table(sheet.headings, sheet.cells(), sheet.text_columns, marked)
        yield page.bullets((column.heading, column.meaning) for column in sheet.columns)
    yield page.bullets(section.terms.items())


def _saved(plot: Plot, stem: Path, about: str) -> str:
    """Write a plot's PDF and CSV, and return its part of the page. The PDF's properties say where it is from."""
    drawn, svg = drawing.figure(plot), io.BytesIO()
    files = {"pdf": drawing.pdf(drawn, Title=plot.title, Subject=f"{plot.note} {about}"), "csv": to_csv(plot).encode()}
    for kind, data in files.items():
        Path(f"{stem}.{kind}").write_bytes(data)
    drawn.set_layout_engine("none")  # it is laid out already
    with drawing.settings():
        drawn.savefig(svg, format="svg", metadata={"Date": None})
    return page.plot(stem.name, plot.title, plot.note, {"svg": svg.getvalue(), **files})

"""A table together with where it is from, as reports and plots state it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bofl.figures.coverage import in_words
from bofl.figures.words import counted
from bofl.tables import Table, read_board, read_covers
from bofl.tables.formulas import formula_table
from bofl_sysfs import profiles
from bofl_sysfs.emulator import board_levels

LIKE_CLOCKS = 0.002  # the share by which two clocks may differ and be the same one, since tables round them


@dataclass(frozen=True)
class Source:
    """A table's costs, and what is known of their origin."""

    costs: Table
    name: str
    board: str | None = None  # only if the table itself says so
    covers: str | None = None
    sha256: str | None = None  # of its file
    emulated: bool = False  # it is a formula's

    @classmethod
    def of_file(cls, path: Path, costs: Table) -> "Source":
        """Its name includes its folder, as in AGX/ImageNet.json, since that may be all that tells two tables apart."""
        sha256 = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None  # a pipe is read only once
        name = os.fsencode(Path(*path.parts[-2:])).decode(errors="replace")
        return cls(costs, name, read_board(path), read_covers(path), sha256)

    @classmethod
    def of_formula(cls, board: str, workload: str) -> "Source":
        name, title = f"the emulator's formula for {workload}", profiles.board_profile(board).title
        return cls(formula_table(board, workload), name, f"{title} (emulated)", emulated=True)

    def table_in_words(self) -> str:
        digest = f", SHA-256 {self.sha256[:12]}" if self.sha256 else ""
        return f"{self.name}, with {counted(len(self.costs), 'setting')}{digest}"

    def board_in_words(self) -> str:
        """The BoFL authors' format has no place for the board, but its top clocks are a strong hint."""
        if self.board:
            return self.board
        top = max(self.costs).columns()
        alike = " or ".join(board.title for board in profiles.boards() if _has_top_clocks(board, top))
        return f"probably a {alike}, going by the table's top clocks" if alike else "not named in the table"


def origin(sources: Sequence[Source]) -> str:
    """The words that complete "Figures are ..."."""
    if all(one.emulated for one in sources):
        boards = " and a ".join(str(one.board).removesuffix(" (emulated)") for one in sources)
        return f"emulated from a formula, for a {boards}"
    named = [*map(_with_notes, sources)]
    return f"replayed from the table{'s' * (len(named) > 1)} {' and '.join(named)}"


def _with_notes(table: Source) -> str:
    board = f", of a {table.board}" if table.board else ""
    return table.name + board + (f", whose energy covers {in_words(table.covers)}" if table.covers else "")


def _has_top_clocks(board: profiles.BoardProfile, top: dict[str, int]) -> bool:
    clocks = {f"{clock}_hz": levels[-1] for clock, levels in board_levels(board).items()}
    return clocks.keys() == top.keys() and all(abs(top[name] / hz - 1) < LIKE_CLOCKS for name, hz in clocks.items())

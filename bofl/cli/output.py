"""How commands print, and where they write their results."""

from __future__ import annotations

import contextlib
import fcntl
import filecmp
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, Sequence

from bofl.cli.errors import CommandError

if TYPE_CHECKING:
    from bofl.pacing import Setting

EARLIER = "earlier"
# How a knob's unit is written for people. Clocks are shown in MHz, and a plain number has no unit.
UNIT_SYMBOLS = {"hz": "MHz", "w": "W", "mw": "mW", "uw": "uW", "mv": "mV", "uv": "uV", "count": "", "flag": ""}


def figure(value: float | None, pattern: str) -> str:
    """Format a figure. An unknown one is a dash, never 0."""
    return "-" if value is None else pattern.format(value)


def knob_headings(setting: Setting) -> list[str]:
    """The headings of a setting's levels in a table, such as "GPU MHz"."""
    return [
        f"{name.upper()} {UNIT_SYMBOLS.get(unit, unit)}".strip() for name, unit in zip(setting.names, setting.units)
    ]


def knob_levels(setting: Setting) -> list[str]:
    """The cells under `knob_headings`."""
    return [
        figure(level / 1e6 or None, "{:.0f}") if unit == "hz" else str(level)
        for level, unit in zip(setting, setting.units)
    ]


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], text_columns: Sequence[int] = ()) -> str:
    """Lay out a table. Columns are set to the right, but for those whose places are in `text_columns`."""
    lines = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    aligns = ["<" if column in text_columns else ">" for column in range(len(headings))]
    return "\n".join(
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(line, aligns, widths)).rstrip()
        for line in lines
    )


@contextlib.contextmanager
def results_folder(folder: Path, patterns: Sequence[str]) -> Iterator[None]:
    """Make `folder` ready for one run's results, and keep other runs out of it meanwhile.

    `patterns` are globs for all that the command writes there. What matches them is an earlier run's, and moves to
    `earlier/1`, `earlier/2` and so on, so that the latest results are always at the documented paths.
    """
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(f"another run is writing to {folder}: wait for it, or choose another --out") from None
        if found := {path for pattern in patterns for path in folder.glob(pattern)}:
            numbers = [int(path.name) for path in folder.glob(f"{EARLIER}/*") if path.name.isdecimal()]
            kept = folder / EARLIER / str(max(numbers, default=0) + 1)
            kept.mkdir(parents=True)
            for path in found:
                path.rename(kept / path.name)
            print(f"The earlier results in {folder} are now in {kept}.", file=sys.stderr)
        yield
    finally:
        os.close(descriptor)


def publish(write: Callable[[Path], Path], out: Path) -> Path:
    """Put an export in `out` once all its files are whole. An earlier one that differs, perhaps by edits, is kept.

    `write` makes the export's folder below the one that it is given, and returns it.
    """
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".bofl-") as drafts:
        draft = write(Path(drafts))
        folder, names = out / draft.relative_to(drafts), [path.name for path in draft.iterdir()]
        differs = any((folder / name).exists() and not _same(draft / name, folder / name) for name in names)
        with results_folder(folder, names if differs else []):
            for name in names:
                if not (folder / name).exists():
                    (draft / name).rename(folder / name)
    return folder


def _same(one: Path, other: Path) -> bool:
    """Whether two files, or two folders, hold the same."""
    if not (one.is_dir() and other.is_dir()):
        return filecmp.cmp(one, other, shallow=False)
    names = {path.name for path in one.iterdir()}
    return names == {path.name for path in other.iterdir()} and all(_same(one / name, other / name) for name in names)

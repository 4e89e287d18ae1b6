"""CSV as people save it: any separator and decimal mark, titles and totals around the rows, units in the header."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bofl.pacing import Clocks, Cost
from bofl.tables.rows import Table, TableError, add_row

EXAMPLE = "cpu (MHz), gpu (MHz), emc (MHz), time (ms), energy (J)"
HEADER_WITHIN_ROWS = 50
_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
UNITS = {
    "cpu": _HERTZ,
    "gpu": _HERTZ,
    "emc": _HERTZ,
    "time": {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "μs": 1e-6},
    "energy": {"j": 1, "joules": 1, "mj": 1e-3, "millijoules": 1e-3, "uj": 1e-6, "μj": 1e-6, "wh": 3600, "mwh": 3.6},
    "power": {"w": 1, "watts": 1, "mw": 1e-3, "milliwatts": 1e-3},
}
SYNONYMS = {"mem": "emc", "memory": "emc", "ram": "emc", "ddr": "emc", "latency": "time", "duration": "time"}
# Any other word makes it another column, such as "gpu load" or "time std".
FILLER = {"a", "per", "in", "mean", "avg", "average", "clock", "clk", "freq", "frequency", "board", "total"}
FILLER |= {"batch", "minibatch", "mini", "step", "iter", "iteration"}
SUMMARY_ROW = re.compile(r"\s*(#|(grand |sub)?totals?\b|sum\b|average\b|mean\b)", re.IGNORECASE)
_GROUPED = r"\+?((?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[-+]?\d+)?) *([^\W\d]*)"  # noqa: RUF001
NUMBER = {mark: re.compile(_GROUPED.format(mark=mark, group=group)) for mark, group in (".,", ",.")}


class Column(NamedTuple):
    place: int
    heading: str
    unit: str | None


Rows = list[tuple[int, dict[str, str]]]  # a line's number, and its cells by quantity


def parse(text: str) -> Table:
    if "\0" in text:
        raise TableError("it is not UTF-8 text: save it as CSV UTF-8")
    try:
        separator, columns, rows = _find_rows(unicodedata.normalize("NFKC", text))
    except csv.Error as error:
        raise TableError(f"it is not CSV: {error}") from None
    if not rows:
        raise TableError("it has a header and no rows")
    readings, failures = [], []
    for mark in sorted(".,", key=lambda mark: -sum(bool(NUMBER[mark].fullmatch(cell)) for cell in _cells(rows))):
        try:
            readings.append(_read(columns, rows, mark))
        except TableError as error:
            failures.append(error)
    if not readings:
        raise failures[0]
    if readings[0] != readings[-1] and separator != ",":
        line, cell = next((line, cell) for line, row in rows for cell in row.values() if set(cell) & set(".,"))
        raise TableError(f"line {line}: {cell!r} may be thousands or decimals; save the numbers without grouping")
    return readings[0]


def render(table: Mapping[Clocks, Cost]) -> str:
    rows = (",".join(map(str, (*clocks, *cost))) + "\n" for clocks, cost in table.items())
    return "cpu_hz,gpu_hz,emc_hz,seconds,joules\n" + "".join(rows)


def _cells(rows: Rows) -> Iterator[str]:
    return (cell for _, row in rows for cell in row.values())


def _find_rows(text: str) -> tuple[str, dict[str, Column], Rows]:
    most: dict[str, list[Column]] = {}
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for header in itertools.islice(reader, HEADER_WITHIN_ROWS):
            named = _columns(header)
            most = max(most, named, key=len)
            if _missing(named):
                continue
            if "energy" in named:
                named.pop("power", None)
            for quantity, (_, *rivals) in named.items():
                if rivals:
                    raise TableError(f"more than one column gives the {quantity}, such as {rivals[0].heading!r}")
            columns = {quantity: column for quantity, (column,) in named.items()}
            rows = []
            for row in reader:
                padded = [cell.strip().lower() for cell in row] + [""] * len(header)
                cells = {quantity: padded[column.place] for quantity, column in columns.items()}
                if any(map(_is_figure, cells.values())) and not any(map(SUMMARY_ROW.match, padded[:2])):
                    rows.append((reader.line_num, cells))
            return separator, columns, rows
    raise TableError(f"no header names the {' or the '.join(_missing(most))}; it should be like {EXAMPLE}")


def _is_figure(cell: str) -> bool:
    matches = filter(None, (pattern.fullmatch(cell) for pattern in NUMBER.values()))
    return any(match[1] and (not match[2] or any(match[2] in units for units in UNITS.values())) for match in matches)


def _missing(named: Mapping[str, object]) -> list[str]:
    """A board may have a fixed memory clock, so its column can be left out."""
    energy = [] if "energy" in named or "power" in named else ["energy (or power)"]
    return [quantity for quantity in ("cpu", "gpu", "time") if quantity not in named] + energy


def _columns(header: list[str]) -> dict[str, list[Column]]:
    named: dict[str, list[Column]] = {}
    for place, heading in enumerate(header):
        spaced = re.sub(r"([kmg]?hz|freq\w*?(?=[kmg]?hz|\b|_))", r" \1 ", heading.lower())
        spaced = re.sub(r"(time|energy|power|latency|batch|clock)(?!stamp)", r" \1 ", spaced)
        words = {SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+|%", spaced)} - FILLER
        for quantity, units in UNITS.items():
            rest = words - {quantity}
            says_which = quantity in words or (units is not _HERTZ and rest)
            if says_which and len(rest) <= 1 and rest <= set(units):
                named.setdefault(quantity, []).append(Column(place, heading.strip(), next(iter(rest), None)))
    return named


def _read(columns: Mapping[str, Column], rows: Rows, mark: str) -> Table:
    table: Table = {}
    for line, cells in rows:
        figures = {name: _figure(name, columns[name], cell, mark, line) for name, cell in cells.items()}
        joules = figures["energy"] if "energy" in figures else figures["power"] * figures["time"]
        clocks = Clocks(*(round(min(figures.get(domain, 0.0), 1e18)) for domain in Clocks._fields))
        add_row(table, f"line {line}", clocks, Cost(figures["time"], joules), "check the units in the header")
    return table


def _figure(quantity: str, column: Column, cell: str, mark: str, line: int) -> float:
    units, match = UNITS[quantity], NUMBER[mark].fullmatch(cell)
    if not match or not re.match(r"[.,]?\d", match[1]) or (match[2] and match[2] not in units):
        raise TableError(f"line {line}: {cell[:40]!r} under {column.heading!r} is not a number above 0")
    number = float(re.sub(f"[^-+e\\d{mark}]", "", match[1]).replace(mark, "."))
    if unit := match[2] or column.unit:
        return float(f"{number * units[unit]:.15g}")  # so that 186 ms is the same as 0.186 s
    if units is _HERTZ:  # every real clock is between 10 MHz and 10 GHz, so its size tells its unit
        return number * next((scale for scale in units.values() if number * scale >= 1e7), 1e9)
    raise TableError(f"the column {column.heading!r} needs a unit in its heading, as in {EXAMPLE}")

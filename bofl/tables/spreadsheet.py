"""Tables as CSV, as people save it: any separator and decimal mark, and titles, notes and totals around the rows."""

import contextlib
import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bofl.figures.spreadsheets import as_text
from bofl.pacing import Cost
from bofl.tables import authors
from bofl.tables.columns import COST_UNITS, HERTZ, KNOB_MARK, Column, find_columns, missing, one_of_each
from bofl.tables.rows import PLAUSIBLE_HZ, Row, Table, TableError, checked_table

EXAMPLE = "cpu (MHz), gpu (MHz), emc (MHz), time (ms), energy (J)"
HEADER_WITHIN_ROWS = 50
UNITS = (HERTZ, *COST_UNITS.values())  # that a cell may have behind its number
# Real clocks lie between 10 MHz and 20 GHz, so a size tells its unit. 10501 is a card's memory in MHz, and not 10 MHz.
LEAST_WITHOUT_UNIT = {"hz": 1e7, "khz": 2e4, "mhz": 10.0, "ghz": 0.0}
SUMMARY_LABEL = re.compile(r"((grand |sub)?totals?|sum|average|avg|mean)\b[:.]?")
FORMULA_ERROR = re.compile(r"#([^\W\d][\w/]*[!?]|n/?[adv]|##+)|err:\d+")  # such as #DIV/0!, #N/A, and German's #NV
_GROUPED = r"\+?((?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:e[-+]?\d+)?) *([^\W\d]*)"  # noqa: RUF001
NUMBER = {mark: re.compile(_GROUPED.format(mark=mark, group=group)) for mark, group in (".,", ",.")}


class Line(NamedTuple):
    """A line of the file that holds figures, still as text."""

    number: int
    cells: dict[str, str]  # by the column's key
    label: str | None  # a cell with which it may be a total of other rows, such as "mean"


class Figure(NamedTuple):
    """The number in a cell."""

    value: float  # in its knob's unit, or in seconds, joules or watts
    rounding: float  # by how much the digits that it shows may be off


def parse(text: str) -> Table:
    """Read a file's text. It is read with each decimal mark, and refused if both give a table and those differ."""
    if "\0" in text:
        raise TableError("it is not UTF-8 text: save it as CSV UTF-8")
    try:
        separator, columns, lines = _find_lines(unicodedata.normalize("NFKC", text))
    except csv.Error as error:
        raise TableError(f"it is not CSV: {error}") from None
    if not lines:
        raise TableError("it has a header and no rows")
    knobs = [key for key in columns if key not in COST_UNITS and _holds_levels(key, columns[key], lines)]
    if authors.CLOCKS.keys() >= set(knobs):
        knobs = [key for key in authors.CLOCKS if key in knobs]  # other knobs keep the file's order
    used = [*knobs, *(key for key in columns if key in COST_UNITS)]
    marked = [key for key in knobs if columns[key].marked]
    lines = [line._replace(cells={key: line.cells[key] for key in used}) for line in lines]
    cells = [(line.number, cell) for line in lines for cell in line.cells.values()]
    readings, failures = [], []
    for mark in sorted(".,", key=lambda mark: -sum(bool(NUMBER[mark].fullmatch(cell)) for _, cell in cells)):
        try:
            readings.append(checked_table(list(_rows(columns, lines, mark)), "check the units in the header", marked))
        except TableError as error:
            failures.append(error)
    if not readings:
        raise failures[0]
    if readings[0] != readings[-1] and separator != ",":
        number, cell = next((number, cell) for number, cell in cells if set(cell) & set(".,"))
        raise TableError(f"line {number}: {cell!r} may be thousands or decimals; save the numbers without grouping")
    return readings[0]


def render(table: Table, **notes: str) -> str:
    """The text of a file. Each of `notes` is a further column, with the same text in every row.

    A Jetson's table always has the three clocks' columns. In any other, each knob is marked as one.
    """
    marked = [f"{column} {KNOB_MARK}" for column in max(table).columns()] if authors.misfits(table) else []
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow([*(marked or authors.CLOCKS), *Cost._fields, *notes])
    for setting, cost in table.items():
        levels = setting if marked else authors.three_clocks(setting).values()
        writer.writerow([*levels, *cost, *map(as_text, notes.values())])
    return text.getvalue()


def _find_lines(text: str) -> tuple[str, dict[str, Column], list[Line]]:
    """The separator, the columns that the first whole header names, and the lines of figures below it."""
    fullest: dict[str, list[Column]] = {}
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        for header in itertools.islice(reader, HEADER_WITHIN_ROWS):
            fullest = max(fullest, found := find_columns(header), key=len)
            if missing(found):
                continue
            columns, lines, number = one_of_each(found), [], reader.line_num + 1
            for row in reader:
                _check_layout(row, number, separator, columns)
                if line := _line(row, number, columns):
                    lines.append(line)
                number = reader.line_num + 1
            return separator, columns, lines
    raise TableError(f"no header names the {' or the '.join(missing(fullest))}; it should be like {EXAMPLE}")


def _by_key(row: Sequence[str], columns: Mapping[str, Column]) -> dict[str, str]:
    return {key: "".join(row[one.place : one.place + 1]).strip().lower() for key, one in columns.items()}


def _line(row: Sequence[str], number: int, columns: Mapping[str, Column]) -> Line | None:
    """None for a comment, a footer or a total that gives no setting. Words in other columns never decide it alone."""
    cells, texts = _by_key(row, columns), [cell.strip().lower() for cell in row]
    levels = [cell for key, cell in cells.items() if key not in COST_UNITS]
    label = next(filter(SUMMARY_LABEL.match, texts), None)
    has_figures = any(_is_figure(cell) or FORMULA_ERROR.fullmatch(cell) for cell in cells.values())
    # A "#" outside the table's own columns may only number the row, as "#3" does.
    commented = texts and texts[0].startswith("#") and not FORMULA_ERROR.fullmatch(texts[0])
    if (commented and texts[0] in cells.values()) or (label and (label in levels or not any(levels))):
        return None
    return Line(number, cells, label) if has_figures else None


def _check_layout(row: list[str], number: int, separator: str, columns: Mapping[str, Column]) -> None:
    """Refuse what would hide rows, or have them read under the wrong headings."""
    hidden = (text.split(separator) for cell in row for text in cell.splitlines()[1:])
    costs = {key: column for key, column in columns.items() if key in COST_UNITS}
    if any(all(map(_is_figure, _by_key(one, costs).values())) for one in hidden):
        raise TableError(f"line {number}: a quotation mark opens a cell that takes in the rows below: remove it")
    if any(map(_is_figure, row)) or missing(found := find_columns(row)):
        return
    if any([(one.place, one.unit) for one in found.get(key, ())] != [column[::2]] for key, column in columns.items()):
        raise TableError(f"line {number} is a second header, unlike the first: keep one table in a file")


def _is_figure(cell: str) -> bool:
    matches = filter(None, (pattern.fullmatch(cell) for pattern in NUMBER.values()))
    return any(match[1] and (not match[2] or any(match[2] in units for units in UNITS)) for match in matches)


def _holds_levels(key: str, column: Column, lines: Sequence[Line]) -> bool:
    """Whether a column that is headed like a knob is one. An empty one is not, and nor is "polling (Hz)"."""
    cells = {line.cells[key] for line in lines if line.cells[key] != line.label} - {"", "0"}
    for cell, mark in itertools.product(cells, ".,"):
        with contextlib.suppress(TableError):
            if key in authors.CLOCKS or PLAUSIBLE_HZ.start <= _figure(column, cell, mark, 0).value < PLAUSIBLE_HZ.stop:
                return True
    return column.marked


def _rows(columns: Mapping[str, Column], lines: Sequence[Line], mark: str) -> Iterator[Row]:
    """The lines that are settings, read with this decimal mark."""
    whole, group = _Sums(), _Sums()  # of the rows so far, and of those since the last total
    for number, cells, label in lines:
        given = {key: cell for key, cell in cells.items() if not label or cell not in ("", label)}
        shown = {key: _figure(columns[key], cell, mark, number) for key, cell in given.items()}
        if label and (whole.match(shown) or group.match(shown)):
            if not SUMMARY_LABEL.fullmatch(label):
                fix = "delete it if it is their total, or else its note"
                raise TableError(f"line {number} ({label[:40]!r}) is the sum or mean of the rows above: {fix}")
            group = _Sums()
            continue
        figures = {key: (shown.get(key) or _figure(columns[key], cells[key], mark, number)).value for key in cells}
        whole.add(figures)
        group.add(figures)
        joules = figures["energy"] if "energy" in figures else figures["power"] * figures["time"]
        levels = {key: round(min(level, 1e18)) for key, level in figures.items() if key not in COST_UNITS}
        if any(columns[key].marked and level != figures[key] for key, level in levels.items()):
            raise TableError(f"line {number} has a level that is not a whole number: use a smaller unit")
        yield Row(f"line {number}", levels, Cost(figures["time"], joules))


class _Sums:
    """Tells a row of totals from a setting whose note begins with "mean" or "total"."""

    def __init__(self) -> None:
        self._rows, self._sums = 0, dict[str, float]()

    def add(self, figures: Mapping[str, float]) -> None:
        self._rows += 1
        self._sums = {name: self._sums.get(name, 0.0) + value for name, value in figures.items()}

    def match(self, figures: Mapping[str, Figure]) -> bool:
        """Whether each is its column's sum or mean."""
        return self._rows > 1 and all(
            any(math.isclose(self._sums[name] / count, value, abs_tol=rounding) for count in (1, self._rows))
            for name, (value, rounding) in figures.items()
        )


def _figure(column: Column, cell: str, mark: str, line: int) -> Figure:
    units, match = column.scales, NUMBER[mark].fullmatch(cell)
    if not match or not re.match(r"[.,]?\d", match[1]) or (match[2] and match[2] not in units):
        raise TableError(f"line {line}: {cell[:40]!r} under {column.heading!r} is not a number above 0")
    digits = re.sub(f"[^-+e\\d{mark}]", "", match[1]).replace(mark, ".")
    mantissa, _, exponent = digits.partition("e")
    number, last_place = float(digits), float(f"1e{exponent or 0}") * 0.1 ** len(mantissa.partition(".")[2])
    if unit := match[2] or column.unit:
        scale = units[unit]
    elif units is HERTZ:
        scale = next(HERTZ[unit] for unit, least in LEAST_WITHOUT_UNIT.items() if number >= least)
    else:
        raise TableError(f"the column {column.heading!r} needs a unit in its heading, as in {EXAMPLE}")
    value = number if scale == 1 else float(f"{number * scale:.15g}")  # so that 186 ms is the same as 0.186 s
    return Figure(value, last_place * scale / 2)

"""What each column of a CSV table holds: a knob, a cost, or neither. docs/tools.md has the rules, with examples.

A header yields columns by key: a knob's is its stored name, such as "gpu_hz", and a cost's is one of `COST_UNITS`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bofl.tables import authors
from bofl.tables.rows import TableError

HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
COST_UNITS: dict[str, dict[str, float]] = {
    "time": {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "μs": 1e-6},
    "energy": {"j": 1, "joules": 1, "mj": 1e-3, "millijoules": 1e-3, "uj": 1e-6, "μj": 1e-6, "wh": 3600, "mwh": 3.6},
    "power": {"w": 1, "watts": 1, "mw": 1e-3, "milliwatts": 1e-3},
}
KNOB_MARK = "(knob)"  # a heading that ends in it is a knob, whatever its name, unit and levels
SYNONYMS = {"latency": "time", "duration": "time"}
MEMORY_CLOCKS = ("mem_hz", "memory_hz", "ram_hz", "ddr_hz")  # beside a CPU's and a GPU's clock, each means emc_hz
CLOCK_WORDS = {"clock", "clk", "freq", "frequency"}
# These add nothing to a heading. Any other word makes it another column than a cost, such as "time std".
FILLER = {"a", "per", "in", "mean", "avg", "average", "board", "total", *CLOCK_WORDS}
FILLER |= {"batch", "minibatch", "mini", "step", "iter", "iteration"}
# These tell a clock that was observed from one that was set, as in "GPU actual MHz".
READING_WORDS = {"actual", "measured", "observed", "reported", "real", "effective", "cur", "current"}
READING_WORDS |= {"min", "max", "std", "load", "util", "utilization", "usage", "sample", "run"}


class Column(NamedTuple):
    """Where a knob or a cost stands in each row, and in which unit."""

    place: int
    heading: str
    unit: str | None  # None if the heading gives none
    scales: Mapping[str, float]  # for each unit that it may have, the factor to the unit of its key

    @property
    def marked(self) -> bool:
        return self.heading.lower().endswith(KNOB_MARK)


def find_columns(header: Sequence[str]) -> dict[str, list[Column]]:
    """The columns that a row names, if it is read as a header. More than one for a key is the caller's to refuse."""
    found: dict[str, list[Column]] = {}
    for place, heading in enumerate(map(str.strip, header)):
        # Words may be run together, as in "cpuFreqKHz".
        spaced = re.sub(r"([kmg]?hz|freq\w*?(?=[kmg]?hz|\b|_))", r" \1 ", heading.lower())
        spaced = re.sub(r"(time|energy|power|latency|batch|clock)(?!stamp)", r" \1 ", spaced)
        words = re.findall(r"[^\W_]+|%", spaced)
        if named := _as_marked_knob(heading.lower()) or _as_cost(words) or _as_clock(words):
            key, unit = named
            scales = COST_UNITS.get(key) or (HERTZ if key.endswith("_hz") else {str(unit): 1})
            found.setdefault(key, []).append(Column(place, heading, unit, scales))
    if "energy" in found:
        found.pop("power", None)
    for key in MEMORY_CLOCKS:
        if {key, "cpu_hz", "gpu_hz"} <= found.keys() and not found[key][0].marked:
            found.setdefault("emc_hz", []).extend(found.pop(key))
    return found


def missing(found: Mapping[str, object]) -> list[str]:
    """In words, what these columns lack to be a table's."""
    needs = {"knobs": found.keys() - COST_UNITS, "time": "time" in found}
    needs["energy (or power)"] = "energy" in found or "power" in found
    return [words for words, met in needs.items() if not met]


def one_of_each(found: Mapping[str, Sequence[Column]]) -> dict[str, Column]:
    """The only column for each key. Raises TableError if one has two."""
    for key, (_, *rivals) in found.items():
        if rivals:
            raise TableError(f"more than one column gives the {key}, such as {rivals[0].heading!r}")
    return {key: column for key, (column,) in found.items()}


def _as_marked_knob(heading: str) -> tuple[str, str] | None:
    """Its last word is the unit, which is "level" if there is only a name."""
    key = "_".join(re.findall(r"\w+", heading.removesuffix(KNOB_MARK)))
    key += "" if "_" in key else "_level"
    return (key, key.rpartition("_")[2]) if heading.endswith(KNOB_MARK) else None


def _as_cost(words: Sequence[str]) -> tuple[str, str | None] | None:
    telling = {SYNONYMS.get(word, word) for word in words} - FILLER
    for quantity, units in COST_UNITS.items():
        if telling and len(rest := telling - {quantity}) <= 1 and rest <= units.keys():
            return quantity, next(iter(rest), None)
    return None


def _as_clock(words: Sequence[str]) -> tuple[str, str | None] | None:
    """Only a Jetson's clocks are known without a unit."""
    unit = next((word for word in words if word in HERTZ), None)
    name = [word for word in words if word != unit and word not in FILLER - {"a"}]  # "cpu_a" may stand beside "cpu_b"
    key = "_".join([*(name or [word for word in words if unit and word in CLOCK_WORDS]), "hz"])
    is_clock = re.fullmatch(r"[a-z][a-z0-9_]*_hz", key) if unit else key in (*authors.CLOCKS, *MEMORY_CLOCKS)
    return (key, unit) if is_clock and READING_WORDS.isdisjoint(name) else None

"""Reads what version 1 of the records and of the database hold, in which every board has a Jetson's three clocks.

There, 0 Hz stands for a clock that the board cannot set, which here is no knob at all. Rows are converted as they are
read, so that migrating a database rewrites none of them.
"""

from collections.abc import Mapping
from typing import Any

COVERS = "board"  # a Jetson's meter; this holds for all that was recorded without `covers`
_CLOCKS = ("cpu_hz", "gpu_hz", "emc_hz")


def knobs(row: Mapping[str, Any]) -> dict[str, Any]:
    """The knobs of a sample or a board, which has a field for each clock."""
    return {name: row[name] for name in _CLOCKS if row.get(name, 0) != 0}


def point(point: Any) -> Any:
    """A front's point with named fields. One of version 1 is a list, and any other is returned as it is."""
    if not isinstance(point, list):
        return point
    *clocks, seconds, joules, on_front, on_hull = point
    named = knobs(dict(zip(_CLOCKS, clocks, strict=True)))
    return {"knobs": named, "seconds": seconds, "joules": joules, "on_front": on_front, "on_hull": on_hull}


def record(record: Any) -> Any:
    """A board's record, as plain data that has yet to be validated, in the shape of version 2."""
    match record:
        case {"kind": "sample"}:
            return {"knobs": knobs(record), **record}
        case {"kind": "front", "points": list(points)}:
            return {**record, "points": list(map(point, points))}
    return record

"""Finds what Flower's loops hold and hand to no strategy: the run's context, the older server's history and config."""

from __future__ import annotations

from typing import Any

from bofl.flower.wrapping import calling_frames


def held_by_caller(kind: type, name: str) -> Any:
    """The nearest calling function's variable `name` that is a `kind`, or the like attribute of its `context`."""
    for frame in calling_frames():
        variables = frame.f_locals
        for value in (variables.get(name), getattr(variables.get("context"), name, None)):
            if isinstance(value, kind):
                return value
    return None

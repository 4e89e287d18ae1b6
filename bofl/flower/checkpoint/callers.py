"""Finds what Flower's loops hold and hand to no strategy: the run's context, the older server's history and config."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any


def held_by_caller(kind: type, name: str) -> Any:
    """The nearest calling function's variable `name` that is a `kind`, or the like attribute of its `context`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        variables = frame.f_locals
        for value in (variables.get(name), getattr(variables.get("context"), name, None)):
            if isinstance(value, kind):
                return value
        frame = frame.f_back
    return None

"""Finds accuracy, loss and the count of examples among metrics that each app names as it likes."""

from __future__ import annotations

import numbers
import re
from typing import Any, Mapping

from bofl import wire

_WORDS = {"accuracy": {"accuracy", "acc"}, "loss": {"loss"}, "examples": {"examples"}}


def find(metrics: Mapping[str, Any], kind: str) -> float | None:
    """The one named just so, else the first whose name has the word, such as eval_acc."""
    named = [key for key in metrics if _WORDS[kind].intersection(re.split("[^a-z]+", str(key).lower()))]
    for key in sorted(named, key=lambda key: key != kind):
        if isinstance(value := metrics[key], numbers.Real) and abs(float(value)) <= wire.LARGEST_COUNT:
            return float(value)
    return None

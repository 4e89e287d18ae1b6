"""Counts and lists of rounds, as reports and pages write them."""

from __future__ import annotations

import itertools
from typing import Any, Mapping, Sequence

MOST_RANGES = 8


def counted(count: int, noun: str) -> str:
    """Such as "1 round" or "1,200 rounds"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rounds_in_words(numbers: Sequence[int]) -> str:
    """Such as "Rounds 2, 4 to 10", from numbers in order. For none it is empty."""
    runs = [[n for _, n in run] for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    ranges = [f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs[:MOST_RANGES]]
    more = sum(map(len, runs[MOST_RANGES:]))
    return f"Round{'s' * (len(numbers) > 1)} {', '.join(ranges)}" + f" and {more:,} more" * bool(more) if runs else ""


def metric_in_words(accuracy: float | None, other: Mapping[str, Any] | None) -> str | None:
    """The accuracy or else another metric, after its `name`. A `value` of None was NaN or infinite."""
    if accuracy is not None:
        return f"accuracy {accuracy:.3f}"
    if other is None:
        return None
    return f"{other['name']} {'not finite' if other['value'] is None else format(other['value'], '.4g')}"

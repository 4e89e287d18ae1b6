"""An app's metrics: makes them fit to be stored, and finds the usual ones, which each app names as it likes."""

from __future__ import annotations

import contextlib
import itertools
import math
import numbers
import re
from typing import Any, Iterator, Mapping

from bofl import protocol
from bofl.telemetry import LONGEST_METRIC_TEXT, MOST_METRICS

_DEEPEST = 3  # levels of lists; a confusion matrix has two
_WORDS = {"accuracy": {"accuracy", "acc"}, "loss": {"loss"}, "examples": {"examples"}}
_HELD_OUT = {"test", "val", "valid", "validation", "eval"}
_OTHER_STATISTICS = {"std", "stdev", "stddev", "var", "variance", "min", "max", "best", "worst"}


def storable(metrics: Mapping[str, Any]) -> tuple[dict[str, float | str], bool]:
    """The metrics as JSON can hold them, and whether there were more than MOST_METRICS.

    A list's items are named as in "recall[3]", and come last. What is not finite is the text "nan", "inf" or "-inf".
    """
    lists_last = sorted(metrics.items(), key=lambda pair: _items(pair[1]) is not None)
    flat = (pair for name, value in lists_last for pair in _flattened(_short(name), value))
    kept = dict(itertools.islice(flat, MOST_METRICS))
    return kept, next(flat, None) is not None


def _flattened(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, float | str]]:
    if (items := _items(value)) is not None:
        for key, item in items if depth < _DEEPEST else ():
            yield from _flattened(_short(f"{name}[{key}]"), item, depth + 1)
    elif isinstance(value, str):
        yield name, _short(value) if value else ""
    elif not isinstance(value, bytes):
        with contextlib.suppress(Exception):  # any object may come, and a tensor of one element is a number too
            number = float(value)
            yield name, number if math.isfinite(number) else str(number)


def _items(value: Any) -> Iterator[tuple[Any, Any]] | None:
    """What a list, an array or a mapping holds. None for anything else."""
    if isinstance(value, Mapping):
        return iter(value.items())
    return enumerate(value) if isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0 else None


def _short(text: object) -> str:
    """Printable text within the limit. It keeps both ends, since long names tend to differ in their last words."""
    whole, half = str(text), LONGEST_METRIC_TEXT // 2
    cut = whole if len(whole) <= LONGEST_METRIC_TEXT else f"{whole[: half - 3]}...{whole[-half:]}"
    return protocol.plain_text(cut) or "?"


def find(metrics: Mapping[str, Any], kind: str) -> float | None:
    """The value of the metric that `name_of` picks. None if that is NaN too, since no other can stand for it."""
    name = name_of(metrics, kind)
    return float(metrics[name]) if name is not None and abs(float(metrics[name])) <= protocol.LARGEST_COUNT else None


def name_of(metrics: Mapping[str, Any], kind: str) -> str | None:
    """The number named `kind`, else one of held-out data such as eval_acc, else any other, and last one of training."""
    named = {key: words for key in metrics if _WORDS[kind] & (words := _words(key)) and not words & _OTHER_STATISTICS}

    def rank(key: str) -> tuple[bool, ...]:
        words = named[key]
        return key != kind, not words <= {*_WORDS[kind], "num"}, "top" in words, "train" in words, not words & _HELD_OUT

    return min((key for key in named if isinstance(metrics[key], numbers.Real)), key=rank, default=None)


def _words(key: str) -> set[str]:
    """The words of a metric's name. A top-5, acc5 or acc@5 has the word "top", and a top-1 does not."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", str(key)).lower().replace("training", "train")
    ranked = re.sub(r"(top.?|@|(?<=acc)_?)(\d+)", lambda found: " " if found[2] == "1" else " top ", spaced)
    return set(re.findall("[a-z]+", ranked))

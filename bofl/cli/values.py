"""Types for options, with errors that say what to pass."""

from __future__ import annotations

import argparse
import contextlib
from typing import Callable, TypeVar

Number = TypeVar("Number", int, float)


def whole(least: int, most: int) -> Callable[[str], int]:
    return _between(int, least, most, f"a whole number from {least} to {most:,}")


def number(least: float, most: float) -> Callable[[str], float]:
    return _between(float, least, most, f"a number from {least:g} to {most:,.0f}")


def _between(parse: Callable[[str], Number], least: float, most: float, wanted: str) -> Callable[[str], Number]:
    def read(text: str) -> Number:
        with contextlib.suppress(ValueError):
            if least <= (value := parse(text)) <= most:
                return value
        raise argparse.ArgumentTypeError(f"pass {wanted}, not {text!r}")

    return read

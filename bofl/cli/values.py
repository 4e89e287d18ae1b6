"""Types for options, with errors that say what to pass."""

from __future__ import annotations

import argparse
import contextlib
from typing import Callable


def whole(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise argparse.ArgumentTypeError(f"pass a whole number from {least} to {most:,}, not {text!r}")

    return read


def number(least: float, most: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise argparse.ArgumentTypeError(f"pass a number from {least:g} to {most:,.0f}, not {text!r}")

    return read

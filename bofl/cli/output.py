"""How commands print."""

from __future__ import annotations

from typing import Sequence


def figure(value: float | None, pattern: str) -> str:
    """An unknown figure is a dash, never 0."""
    return "-" if value is None else pattern.format(value)


def span(domain: str, rates: Sequence[int]) -> str:
    return f"{domain} {len(rates)} ({rates[0] / 1e6:.0f}-{rates[-1] / 1e6:.0f} MHz)" if any(rates) else f"{domain} none"


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], text_columns: Sequence[int] = ()) -> str:
    """Columns are set to the right, but for `text_columns`."""
    lines = [[str(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    aligns = ["<" if column in text_columns else ">" for column in range(len(headings))]
    return "\n".join(
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(line, aligns, widths)).rstrip()
        for line in lines
    )

"""The proof's one plot, as SVG. The installed agent's environment has no plotting library."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from bofl.lab.page import COLOURS

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 900, 330, 75, 120, 15, 50  # in pixels: the whole, and the margins
MOST_TICKS = 6


def dots(series: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str) -> bytes:
    """Each policy's points, of which there is at least one. Both axes start at 0, so that noise looks its size."""
    across, up = (_ticks(max(point[axis] for points in series.values() for point in points)) for axis in (0, 1))
    right, floor = WIDTH - RIGHT, HEIGHT - BOTTOM

    def place(x: float, y: float) -> tuple[float, float]:
        return round(LEFT + (right - LEFT) * x / across[-1], 1), round(floor - (floor - TOP) * y / up[-1], 1)

    parts = [_text((LEFT + right) / 2, HEIGHT - 8, x_label, "middle")]
    parts.append(f'<g transform="rotate(-90)">{_text(-(TOP + floor) / 2, 16, y_label, "middle")}</g>')
    parts += [_text(place(tick, 0)[0], floor + 20, f"{tick:g}", "middle") for tick in across]
    for tick in up:
        y = place(0, tick)[1]
        parts += [f'<path d="M{LEFT} {y}H{right}" stroke="#ddd"/>', _text(LEFT - 8, y + 5, f"{tick:g}", "end")]
    for row, (policy, points) in enumerate(series.items(), 1):
        centres = [*(place(*point) for point in points), (right + 25, TOP + 24 * row)]
        parts += [f'<circle cx="{x}" cy="{y}" r="4.5" fill="{COLOURS[policy]}"/>' for x, y in centres]
        parts.append(_text(right + 36, TOP + 24 * row + 5, policy, "start"))
    style = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="14"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {style}>{"".join(parts)}</svg>'.encode()


def _ticks(largest: float) -> list[float]:
    """Round numbers from 0 to just past `largest`."""
    decade = 10.0 ** math.floor(math.log10(largest / MOST_TICKS))
    step = next(decade * factor for factor in (1, 2, 5, 10, 20) if largest < MOST_TICKS * decade * factor)
    return [step * count for count in range(math.floor(largest / step) + 2)]


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'

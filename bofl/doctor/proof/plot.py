"""The proof's one plot. It draws its own SVG, since the installed agent's environment has no plotting library."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from importlib.util import find_spec
from typing import Any

from bofl.figures.plot import Panel, Plot, Series, to_csv
from bofl.lab.plots import COLOURS

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 360, 260, 62, 14, 30, 42  # in pixels: the whole, and the margins
FONT_PIXELS, MOST_TICKS = 12, 6
LABELS = {"joules": "Energy (J)", "external_joules": "Energy by the external meter (J)", "seconds": "Time (s)"}
MARKERS = {"adaptive": "circle", "max": "square", "governor": "triangle"}
_SHAPES = {"circle": "m-4 0a4 4 0 0 0 8 0a4 4 0 0 0-8 0", "square": "m-3.5-3.5h7v7h-7z", "triangle": "m0-4.5l4.5 8h-9z"}


def rounds_plot(rounds: Sequence[Mapping[str, Any]]) -> Plot:
    """Each round's energy, or its time if no meter measured any. There must be a round."""
    key, series = next(key for key in LABELS if any(one[key] for one in rounds)), []
    for policy, marker in MARKERS.items():
        if points := [
            (one["began_at"] / 60, float(one[key])) for one in rounds if one[key] and one["policy"] == policy
        ]:
            x, y = zip(*points, strict=True)
            series.append(Series(policy, "points", x, y, colour=COLOURS[policy], marker=marker))
    note = "The axis starts at 0, so that noise looks its size."
    return Plot("Each round of the proof", "Start of the round (minutes)", [Panel(LABELS[key], series)], note=note)


def files(plot: Plot) -> dict[str, bytes]:
    """The plot by format: SVG, CSV and, where Matplotlib is installed, PDF."""
    made = {"svg": _svg(plot), "csv": to_csv(plot).encode()}
    if find_spec("matplotlib"):
        from bofl.figures.drawing import to_pdf

        made["pdf"] = to_pdf(plot)
    return made


def _svg(plot: Plot) -> bytes:
    (panel,) = plot.panels
    across, up = (_ticks(max(max(getattr(one, axis)) for one in panel.series)) for axis in "xy")
    right, floor = WIDTH - RIGHT, HEIGHT - BOTTOM

    def place(x: float, y: float) -> tuple[float, float]:
        return round(LEFT + (right - LEFT) * x / across[-1], 1), round(floor - (floor - TOP) * y / up[-1], 1)

    parts = [_text((LEFT + right) / 2, HEIGHT - 6, plot.x_label, "middle")]
    parts.append(f'<g transform="rotate(-90)">{_text(-(TOP + floor) / 2, 12, panel.y_label, "middle")}</g>')
    parts += [_text(place(tick, 0)[0], floor + 17, f"{tick:g}", "middle") for tick in across]
    for tick in up:
        y = place(0, tick)[1]
        parts += [f'<path d="M{LEFT} {y}H{right}" stroke="#ddd"/>', _text(LEFT - 6, y + 4, f"{tick:g}", "end")]
    for column, one in enumerate(panel.series):
        centres = [*map(place, one.x, one.y), (in_legend := LEFT + 10 + 95 * column, 10)]
        parts += [f'<path d="M{x} {y}{_SHAPES[str(one.marker)]}" fill="{one.colour}"/>' for x, y in centres]
        parts.append(_text(in_legend + 10, 14, one.name, "start"))
    style = f'viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="{FONT_PIXELS}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {style}>{"".join(parts)}</svg>'.encode()


def _ticks(largest: float) -> list[float]:
    """Round numbers from 0 to just past `largest`."""
    decade = 10.0 ** math.floor(math.log10(largest / MOST_TICKS))
    step = next(decade * factor for factor in (1, 2, 5, 10, 20) if largest < MOST_TICKS * decade * factor)
    return [step * count for count in range(math.floor(largest / step) + 2)]


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'

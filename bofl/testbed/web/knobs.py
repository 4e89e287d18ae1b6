"""A board's knobs as people read them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_NAMES = {"cpu": "CPU", "gpu": "GPU", "emc": "Memory", "mem": "Memory"}


class Knob(NamedTuple):
    """The knob that is stored under `column`, such as gpu_hz. A clock is shown in MHz."""

    column: str

    @property
    def is_clock(self) -> bool:
        return self.column.endswith("_hz")

    @property
    def name(self) -> str:
        name = self.column.rpartition("_")[0]
        kind = re.split("[^a-z]", name)[0]  # of cpu_little, or of gpu1 for a second card
        return f"{_NAMES[kind]} {name.removeprefix(kind).lstrip('_')}".strip() if kind in _NAMES else name

    @property
    def unit(self) -> str:
        return "MHz" if self.is_clock else self.column.rpartition("_")[2]

    def level(self, knobs: Mapping[str, float | None]) -> float | None:
        level = knobs.get(self.column)
        return level / 1e6 if level and self.is_clock else level


def setting_in_words(knobs: Mapping[str, float | None]) -> str:
    """Such as "CPU 730 MHz, GPU 918 MHz", which may break only at its commas. Unknown levels are left out."""
    known = [Knob(column) for column, level in knobs.items() if level is not None]
    return ", ".join(
        f"{one.name} {one.level(knobs):.0f} {one.unit}".replace(" ", "\N{NO-BREAK SPACE}") for one in known
    )

"""Ways to pin a knob: here the simplest, in limits.py Linux's own, and in tegra_memory.py NVIDIA's."""

from collections.abc import Iterable

from bofl_sysfs.device import Control, Values
from bofl_sysfs.files import Files, read_number

RATE_TOLERANCE = 0.02  # lists are in whole kHz, and a counter reads 3192 MHz at 3199


class LevelFile(Control):
    """A file that holds the level as a whole number. A restore writes its first value back, whoever changed it.

    `values` are those that the file takes, and `scale` turns one into the knob's unit: 1000 for a clock in kHz.
    """

    def __init__(self, files: Files, path: str, values: Iterable[int], scale: int = 1) -> None:
        super().__init__(files, path, [path])
        self._values, self._scale = sorted(set(values)), scale

    def read_levels(self) -> list[int]:
        return [value * self._scale for value in self._values]

    def values_for(self, level: int) -> Values:
        return {self.address: level // self._scale}

    def current(self) -> int:
        return read_number(self.files, self.address) * self._scale


def rate_mismatch(running_hz: int, hz: int) -> str | None:
    """How a clock's true rate differs from the one that it was set to, if it does."""
    if abs(running_hz - hz) > RATE_TOLERANCE * hz:
        return f"it runs at {running_hz / 1e6:.0f} MHz when set to {hz / 1e6:.0f}"
    return None

"""The whole board's power: from its INA3221 or INA238 monitors, else from jetson-stats."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from bofl_sysfs import jetson_stats
from bofl_sysfs.files import BoardError, Files, read_number, read_text

I2C = "/sys/bus/i2c"
# The monitor averages, and follows a load step with about this time constant. Measured on Orin Nanos only.
SENSOR_LAG_SECONDS = 0.45
FIRST_READ_TRIES = 3  # the oldest driver answers EAGAIN now and then


class PowerSource(Protocol):
    name: str

    def watts(self) -> float:
        """Raises BoardError where there is no reading."""


class Rail(NamedTuple):
    chip: str
    paths: list[str]  # their product is the power
    watts_a_unit: float

    def watts(self, files: Files) -> float:
        return math.prod(read_number(files, path) for path in self.paths) * self.watts_a_unit


class RailSum:
    def __init__(self, files: Files, rails: Sequence[Rail]) -> None:
        self._files, self._rails, self.name = files, rails, rails[0].chip

    def watts(self) -> float:
        watts = sum(rail.watts(self._files) for rail in self._rails)
        if watts <= 0:
            raise BoardError(f"the {self.name} reads {watts:g} W, which no running board draws")
        return watts


def find_power_source(files: Files, total_rails: Sequence[str]) -> PowerSource:
    """A source counts only after one real reading. Raises BoardError if there is none."""
    found = find_rails(files)
    if missing := [rail for rail in total_rails if rail not in found]:
        cause = f"{I2C} has no rail named {', '.join(missing)}" + (f", only {', '.join(found)}" if found else "")
    else:
        source = RailSum(files, [found[rail] for rail in total_rails])
        for _ in range(FIRST_READ_TRIES):
            try:
                source.watts()
                return source
            except BoardError as error:
                cause = str(error)
    if files.is_this_machine:
        with contextlib.suppress(BoardError):
            return jetson_stats.connect(tuple(total_rails))
    fix = "name the right rails in /etc/bofl/board.toml, or install jetson-stats beside the agent"
    raise BoardError(f"no power sensor: {cause}; {fix}")


def find_rails(files: Files) -> dict[str, Rail]:
    rails: dict[str, Rail] = {}
    for name, rail in _rails(files):
        if name and name != "NC":
            rails.setdefault(name, rail)  # the module's monitors have lower addresses than a carrier's
    return rails


def _rails(files: Files) -> Iterator[tuple[str | None, Rail]]:
    def inside(folder: str, prefix: str = "") -> list[str]:
        return [f"{folder}/{name}" for name in files.names(folder) if name.startswith(prefix)]

    for chip in inside(f"{I2C}/drivers/ina3221x"):
        for folder in inside(chip, "iio:device"):
            for n in range(3):
                paths = [f"{folder}/in_power{n}_input"]  # mW
                yield read_text(files, f"{folder}/rail_name_{n}"), Rail("INA3221", paths, 1e-3)
    for chip in inside(f"{I2C}/drivers/ina3221"):
        for folder in inside(f"{chip}/hwmon"):
            for n in range(1, 4):
                paths = [f"{folder}/in{n}_input", f"{folder}/curr{n}_input"]  # mV and mA
                yield read_text(files, f"{folder}/in{n}_label"), Rail("INA3221", paths, 1e-6)
    # Thor's INA238 has no label, and sits on the input.
    named = [chip for chip in inside(f"{I2C}/devices") if read_text(files, f"{chip}/name") == "ina238"]
    folders = [folder for chip in (*named, *inside(f"{I2C}/drivers/ina238")) for folder in inside(f"{chip}/hwmon")]
    for folder in folders or [one for one in inside("/sys/class/hwmon") if read_text(files, f"{one}/name") == "ina238"]:
        yield "VIN", Rail("INA238", [f"{folder}/power1_input"], 1e-6)

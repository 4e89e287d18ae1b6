"""The whole board's power, from its INA3221 monitors under either kernel driver."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from bofl_sysfs.files import BoardError, Files, read_number, read_text

DRIVERS = "/sys/bus/i2c/drivers"
# The monitor averages, and follows a load step with about this time constant. Measured on Orin Nanos only.
SENSOR_LAG_SECONDS = 0.45


class PowerSensor:
    def __init__(self, files: Files, total_rails: Sequence[str]) -> None:
        """Raises BoardError unless every rail of the total is there and gives a reading."""
        self._files = files
        found = dict(_rails(files))
        if missing := [rail for rail in total_rails if rail not in found]:
            raise BoardError(f"no power sensor: {DRIVERS} has no INA3221 rail named {', '.join(missing)}")
        self._rails = [found[rail] for rail in total_rails]
        self.watts()

    def watts(self) -> float:
        # One file gives mW; two give mV and mA.
        return sum(math.prod(read_number(self._files, path) / 1000 for path in paths) for paths in self._rails)


def _rails(files: Files) -> Iterator[tuple[str | None, list[str]]]:
    """Each channel's name, and the files whose product is its power."""
    for chip in files.names(f"{DRIVERS}/ina3221x"):
        for device in files.names(f"{DRIVERS}/ina3221x/{chip}"):
            if device.startswith("iio:device"):
                folder = f"{DRIVERS}/ina3221x/{chip}/{device}"
                for n in range(3):
                    yield read_text(files, f"{folder}/rail_name_{n}"), [f"{folder}/in_power{n}_input"]
    for chip in files.names(f"{DRIVERS}/ina3221"):
        for device in files.names(f"{DRIVERS}/ina3221/{chip}/hwmon"):
            folder = f"{DRIVERS}/ina3221/{chip}/hwmon/{device}"
            for n in range(1, 4):
                yield read_text(files, f"{folder}/in{n}_label"), [f"{folder}/in{n}_input", f"{folder}/curr{n}_input"]

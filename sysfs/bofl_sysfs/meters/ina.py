"""The INA3221 and INA238 monitor chips, which measure a board's supply lines, or rails."""

from collections.abc import Iterator, Mapping, Sequence

from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.meters import FileMeter, Meter

I2C = "/sys/bus/i2c"


class RailSum(Meter):
    """The total of the rails named."""

    def __init__(self, rails: Mapping[str, Meter], names: Sequence[str]) -> None:
        self._rails, self.rail_names = rails, names
        self.name = next((rails[name].name for name in names if name in rails), "")

    def watts(self) -> float:
        if missing := [name for name in self.rail_names if name not in self._rails]:
            others = f", only {', '.join(self._rails)}" if self._rails else ""
            raise BoardError(f"{I2C} has no rail named {', '.join(missing)}{others}")
        return sum(self._rails[name].watts() for name in self.rail_names)


def find_rails(files: Files) -> dict[str, Meter]:
    """A meter for each connected rail, by its label."""
    rails: dict[str, Meter] = {}
    for label, rail in _channels(files):
        if label and label != "NC":
            rails.setdefault(label, rail)  # the module's monitors have lower addresses than a carrier's
    return rails


def _channels(files: Files) -> Iterator[tuple[str | None, Meter]]:
    def inside(folder: str, prefix: str = "") -> list[str]:
        return [f"{folder}/{name}" for name in files.names(folder) if name.startswith(prefix)]

    for chip in inside(f"{I2C}/drivers/ina3221x"):
        for folder in inside(chip, "iio:device"):
            for n in range(3):
                paths = [f"{folder}/in_power{n}_input"]  # mW
                yield read_text(files, f"{folder}/rail_name_{n}"), FileMeter(files, "INA3221", paths, 1e-3)
    for chip in inside(f"{I2C}/drivers/ina3221"):
        for folder in inside(f"{chip}/hwmon"):
            for n in range(1, 4):
                paths = [f"{folder}/in{n}_input", f"{folder}/curr{n}_input"]  # mV and mA
                yield read_text(files, f"{folder}/in{n}_label"), FileMeter(files, "INA3221", paths, 1e-6)
    # Thor's INA238 has no label, and sits on the input.
    named = [chip for chip in inside(f"{I2C}/devices") if read_text(files, f"{chip}/name") == "ina238"]
    folders = [folder for chip in (*named, *inside(f"{I2C}/drivers/ina238")) for folder in inside(f"{chip}/hwmon")]
    for folder in folders or [one for one in inside("/sys/class/hwmon") if read_text(files, f"{one}/name") == "ina238"]:
        yield "VIN", FileMeter(files, "INA238", [f"{folder}/power1_input"], 1e-6)

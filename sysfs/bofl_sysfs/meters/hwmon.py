"""Power monitors of the INA2xx family, which the kernel shows as hwmon devices.

Such a chip measures the voltage across a small resistor, the shunt, in whichever supply line it was wired into. It can
tell neither the line nor the shunt, so both must come from the device tree or from the owner.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bofl_sysfs.files import BoardError, Files, read_numbers, read_text
from bofl_sysfs.meters import FileMeter, Meter, UnusableMeter
from bofl_sysfs.meters.ina import I2C
from bofl_sysfs.meters.polled import PolledMeter

HWMON = "/sys/class/hwmon"
DEFAULT_SHUNT_MICROOHMS = 10_000  # what the driver assumes unless told. The common INA219 module has ten times that.
INPUT_LABELS = ("VIN", "VDD_IN", "DC_IN", "DCIN")  # names of a board's input, and of nothing else
QUICK_SECONDS = 0.1  # a chip that has a new value so often has one for each of the agent's readings


@dataclass(frozen=True)
class _Chip:
    files: Files
    folder: str
    model: str  # such as "ina226"
    address: str | None  # on its bus, such as "1-0040"
    label: str | None

    def __str__(self) -> str:
        return f"{self.model} at {self.address}" if self.address else self.model

    def meter(self, shunt_ohms: float | None = None) -> Meter:
        """The owner's shunt corrects the readings by arithmetic, so that the driver is left as it is."""
        name, assumed = self.model.upper(), sum(read_numbers(self.files, f"{self.folder}/shunt_resistor"))
        declared = read_text(self.files, f"{self.folder}/device/of_node/shunt-resistor") is not None
        if assumed == DEFAULT_SHUNT_MICROOHMS and not (declared or shunt_ohms):
            return UnusableMeter(name, f"the shunt of the {self} is not known: give it as shunt_ohms in [meter]")
        scale = assumed / 1e6 / shunt_ohms if assumed and shunt_ohms else 1.0
        meter = FileMeter(self.files, name, [f"{self.folder}/power1_input"], scale / 1e6)
        seconds = sum(read_numbers(self.files, f"{self.folder}/update_interval")) / 1000
        return _Averaging(meter, seconds) if seconds > QUICK_SECONDS else meter


class _Averaging(PolledMeter):
    """A chip that has been set to average over a long time."""

    def __init__(self, meter: Meter, period_seconds: float) -> None:
        super().__init__()
        self._meter, self.name, self.period_seconds = meter, meter.name, period_seconds

    def fetch(self) -> float:
        return self._meter.watts()


def find_inputs(files: Files) -> Iterator[Meter]:
    """The monitor that the device tree puts on the board's input. Of two, neither is sure to be the whole."""
    if len(inputs := [chip for chip in _chips(files) if _is_input(chip)]) == 1:
        yield inputs[0].meter()


def find_unplaced(files: Files) -> Iterator[Meter]:
    """Tells the owner of the monitors that may measure the board, or only a part of it."""
    for chip in _chips(files):
        choice = f'kind = "hwmon" and sensor = "{chip.address or chip.label or chip.model}"'
        cause = f"the {chip} is not known to be on the board's input: if it is, set {choice} in [meter]"
        yield UnusableMeter(chip.model.upper(), cause)


def chosen_meter(files: Files, sensor: str | None, shunt_ohms: float | None) -> Meter:
    """The monitor that the owner names by its address, label or model, or else the only one."""
    chips = _chips(files)
    chosen = [chip for chip in chips if sensor in (None, chip.address, chip.label, chip.model)]
    if len(chosen) != 1:
        found = f"there are {', '.join(map(str, chips))}" if chips else "there is none, so load its driver"
        raise BoardError(f"sensor must name one INA2xx monitor in {HWMON}: {found}")
    return chosen[0].meter(shunt_ohms)


def find_rails(files: Files) -> dict[str, Meter]:
    return {chip.label or str(chip): chip.meter() for chip in _chips(files)}


def _is_input(chip: _Chip) -> bool:
    return (chip.label or "").upper().replace("-", "_") in INPUT_LABELS


def _chips(files: Files) -> list[_Chip]:
    models = {name: read_text(files, f"{HWMON}/{name}/name") or "" for name in files.names(HWMON)}
    if not (models := {name: model for name, model in models.items() if re.fullmatch(r"ina2\d\d", model)}):
        return []
    buses = f"{I2C}/devices"
    addresses = {name: address for address in files.names(buses) for name in files.names(f"{buses}/{address}/hwmon")}
    return [
        _Chip(files, f"{HWMON}/{name}", model, addresses.get(name), read_text(files, f"{HWMON}/{name}/label"))
        for name, model in models.items()
    ]

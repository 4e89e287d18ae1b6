"""The batteries of a machine that runs on them alone."""

from collections.abc import Iterator

from bofl_sysfs.files import BoardError, Files, read_number, read_text
from bofl_sysfs.meters import Meter
from bofl_sysfs.meters.polled import PolledMeter

SUPPLIES = "/sys/class/power_supply"


class Battery(PolledMeter):
    """What all discharging batteries give. With a charger plugged in that is not what the machine draws."""

    name = "battery"
    period_seconds = 5.0  # firmware does not say how often it measures, and too short a period mixes up settings

    def __init__(self, files: Files) -> None:
        super().__init__()
        self._files = files

    def fetch(self) -> float:
        files, (batteries, chargers) = self._files, _supplies(self._files)
        states = {battery: read_text(files, f"{battery}/status") for battery in batteries}
        if "Charging" in states.values() or any(read_text(files, f"{one}/online") in ("1", "2") for one in chargers):
            raise BoardError("the battery shows the machine's power only while no charger is plugged in")
        if not (discharging := [battery for battery, state in states.items() if state == "Discharging"]):
            raise BoardError("no battery is discharging")
        return sum(abs(self._watts(battery)) for battery in discharging)  # drivers differ in the sign

    def _watts(self, battery: str) -> float:
        files = self._files
        if read_text(files, f"{battery}/power_now") not in (None, "0"):
            return read_number(files, f"{battery}/power_now") / 1e6
        return read_number(files, f"{battery}/current_now") * read_number(files, f"{battery}/voltage_now") / 1e12


def find_battery(files: Files) -> Iterator[Meter]:
    if _supplies(files)[0]:
        yield Battery(files)


def _supplies(files: Files) -> tuple[list[str], list[str]]:
    """The machine's batteries, and its other supplies. Those of a mouse or the like are left out."""
    folders = [f"{SUPPLIES}/{name}" for name in files.names(SUPPLIES)]
    own = [folder for folder in folders if read_text(files, f"{folder}/scope") != "Device"]
    batteries = [folder for folder in own if read_text(files, f"{folder}/type") == "Battery"]
    return batteries, [folder for folder in own if folder not in batteries]

"""The power management chip of a Raspberry Pi 5, which measures the twelve rails that it feeds."""

import re

from bofl_sysfs.files import BoardError, Files
from bofl_sysfs.meters.polled import PolledMeter
from bofl_sysfs.videocore import FIRMWARE

READINGS = f"{FIRMWARE}/pmic_read_adc"
_LINE = re.compile(r"(\w+)_([AV]) (?:current|volt)\(\d+\)=(-?\d+(?:\.\d+)?)\2")  # VDD_CORE_A current(7)=0.56259000A


class Pmic(PolledMeter):
    """The sum of the rails, as measured. It misses the chip's own loss, and whatever hangs on the 5 V input."""

    name = "PMIC"
    period_seconds = 0.25  # each question keeps the firmware, which also sets the clocks, busy with 26 conversions
    missed_watts = 1.5  # 0.6 W on one measured bare board, and the rest for a fan or a disk

    def __init__(self, files: Files) -> None:
        super().__init__()
        self._files = files

    def fetch(self) -> float:
        try:
            lines = _LINE.findall(self._files.read(READINGS))
        except OSError as error:
            raise BoardError(f"cannot read the PMIC through {FIRMWARE}: {error.strerror}") from error
        amperes, volts = ({rail: float(value) for rail, unit, value in lines if unit == one} for one in "AV")
        if "VDD_CORE" not in amperes or amperes.keys() - volts.keys():  # the input and the clock's cell have no current
            raise BoardError("the firmware does not list the PMIC's rails in full")
        return sum(amperes[rail] * volts[rail] for rail in amperes)

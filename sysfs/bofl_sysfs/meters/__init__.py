"""Sources of power readings: here the simplest, in ina.py a board's monitor chips, and jetson-stats."""

import math
from dataclasses import dataclass

from bofl_sysfs.files import Files, read_number


@dataclass
class FileMeter:
    """Power from one file that holds it, or as the product of two that hold a voltage and a current."""

    files: Files
    name: str
    paths: list[str]
    watts_per_unit: float  # 1e-3 for milliwatts; 1e-6 for microwatts, or for millivolts times milliamps

    def watts(self) -> float:
        return math.prod(read_number(self.files, path) for path in self.paths) * self.watts_per_unit

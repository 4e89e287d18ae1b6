"""The meters that any Linux machine may have, for a platform to offer."""

from collections.abc import Iterator

from bofl_sysfs.files import Files
from bofl_sysfs.meters import Meter, battery, hwmon, rapl
from bofl_sysfs.meters.hwmon import find_rails as find_rails

FIX = "name a smart plug, or a command that prints watts, under [meter] in /etc/bofl/agent.toml (docs/meters.md)"
BUNDLE_PATTERNS = (  # a battery's serial number is not among them
    f"{rapl.POWERCAP}/intel-rapl.*/name|energy_uj|max_energy_range_uj|constraint_0_max_power_uw",
    f"{hwmon.HWMON}/.*/name|label|power1_input|shunt_resistor|update_interval",
    f"{battery.SUPPLIES}/.*/type|scope|status|online|power_now|current_now|voltage_now",
)


def find_meters(files: Files) -> Iterator[Meter]:
    """Best first. RAPL goes before a battery, which is slow and ends with the next charge."""
    yield from hwmon.find_inputs(files)
    yield from rapl.find_packages(files)
    yield from battery.find_battery(files)
    yield from hwmon.find_unplaced(files)

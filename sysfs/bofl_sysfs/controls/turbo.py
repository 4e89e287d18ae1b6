"""Where a processor's turbo range begins under each cpufreq driver, and which cores show the rate that they achieve."""

import math
import re
import time
from collections.abc import Sequence

from bofl_sysfs.files import Files, read_numbers, read_text

CPU = "/sys/devices/system/cpu"
TURBO_ENTRY_KHZ = 1000  # Intel's ACPI tables stand for all of turbo with one entry, this far above the base rate
OWN_GOVERNORS = ("intel_pstate", "amd-pstate-epp")  # drivers whose "powersave" follows the load
FIXED_GOVERNORS = ("powersave", "userspace")
BUSY_SECONDS = 0.1  # ten of the ticks in which /proc/stat counts idle time
MOST_BUSY_CORES = 4  # before kernel 5.19, reading a core's rate can take 10 ms


def base_khz(files: Files, policy: str, table: Sequence[int], rates: Sequence[int]) -> int | None:
    """The highest rate that is not turbo, or None if the driver does not say.

    Args:
        policy: its folder.
        table: the rates that it lists, if any.
        rates: all that it offers.
    """
    if table:
        boosts = read_text(files, f"{CPU}/cpufreq/boost") == "1"  # AMD's ACPI tables hide turbo in their top entry
        is_acpi = read_text(files, f"{policy}/scaling_driver") == "acpi-cpufreq"
        top_is_turbo = len(table) > 1 and (table[-1] - table[-2] == TURBO_ENTRY_KHZ or (is_acpi and boosts))
        return table[-2 if top_is_turbo else -1]
    if turbo_is_off(files):
        return rates[-1]
    nominal_mhz = read_numbers(files, f"{CPU}/cpu{policy.rpartition('policy')[2]}/acpi_cppc/nominal_freq")
    turbo_percent = read_numbers(files, f"{CPU}/intel_pstate/turbo_pct")  # of the whole range, rounded up
    stated = [
        *read_numbers(files, f"{policy}/base_frequency"),
        *(1000 * mhz for mhz in nominal_mhz),
        *(rates[-1] - (rates[-1] - rates[0]) * percent // 100 for percent in turbo_percent),
    ]
    return next(filter(None, stated), None)


def turbo_is_off(files: Files) -> bool:
    return read_text(files, f"{CPU}/intel_pstate/no_turbo") == "1"


def governor_reaches_turbo(files: Files, policy: str) -> bool:
    """Whether a policy that is left alone runs at its fastest under load."""
    driver, governor = (read_text(files, f"{policy}/scaling_{name}") for name in ("driver", "governor"))
    return driver in OWN_GOVERNORS or governor not in FIXED_GOVERNORS


class BusyCores:
    """A few cores that have not idled lately. An idle core shows an old rate or a nominal one, which proves nothing."""

    def __init__(self, files: Files) -> None:
        self._files, self._looked_at = files, -math.inf
        self._idle_ticks: dict[int, tuple[str, str]] = {}
        self._busy: list[int] = []

    def includes(self, core: int) -> bool:
        """Where no idle time is counted, every core is taken to be busy."""
        if (now := time.monotonic()) >= self._looked_at + BUSY_SECONDS:
            rows = re.findall(r"(?m)^cpu(\d+)(?: \d+){3} (\d+) (\d+)", read_text(self._files, "/proc/stat") or "")
            before, self._idle_ticks = self._idle_ticks, {int(one): (idle, waiting) for one, idle, waiting in rows}
            busy = [one for one, ticks in self._idle_ticks.items() if ticks == before.get(one)]
            self._busy, self._looked_at = busy[:MOST_BUSY_CORES], now
        return core in self._busy or not self._idle_ticks

"""RAPL: the counts of energy that Intel's and AMD's processors keep, which the kernel shows as zones of powercap."""

import re
import weakref
from collections.abc import Iterator, Sequence

from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, read_text
from bofl_sysfs.meters import CountReader, Meter, Reader, Standstill, next_reading

POWERCAP = "/sys/class/powercap"
SMALLEST_RANGE_JOULES = 65_000.0  # AMD's, and that of Intel's memory zones; assumed of a zone that shows none
MOST_ZONE_WATTS = 1000.0  # twice the largest processor's rating. It bounds how soon a count can go round.
# The allowances, which docs/meters.md explains. One measured PC drew 280 W at the wall, with 172 W in its package.
MISSED_SHARE, LEAST_MISSED_WATTS, UNRATED_MISSED_WATTS = 0.65, 10.0, 110.0
PLATFORM_MISSED_WATTS = 10.0  # what psys covers is its maker's choice, and may leave out the screen
# By the zones. Each search for a meter makes a new one, which must know what the last has seen.
_standstills: weakref.WeakKeyDictionary[Files, dict[tuple[str, ...], Standstill]] = weakref.WeakKeyDictionary()


class Rapl(Meter):
    """The sum of some zones, none of which may lie within another."""

    counts = True

    def __init__(self, files: Files, zones: Sequence[str], covers: str, missed_watts: float) -> None:
        self.name, self.covers, self.missed_watts = "RAPL counter", covers, missed_watts
        self._files, self._zones = files, zones
        self._standstill = _standstills.setdefault(files, {}).setdefault(tuple(zones), Standstill())

    def watts(self) -> float:
        return next_reading(self.reader()).watts

    def check(self) -> None:
        self._standstill.check(self.name, self._joules())

    def reader(self) -> Reader:
        ranges = [_in_units(self._files, f"{zone}/max_energy_range_uj") for zone in self._zones]
        longest_seconds = min(joules or SMALLEST_RANGE_JOULES for joules in ranges) / MOST_ZONE_WATTS
        return CountReader(self.name, self._joules, ranges, longest_seconds)

    def _joules(self) -> list[float]:
        try:
            return [_count(self._files, zone) / 1e6 for zone in self._zones]
        except BoardError as error:
            if isinstance(error.__cause__, PermissionError):
                raise BoardError(f"{error} (only root may read RAPL)") from None
            raise


def find_packages(files: Files) -> Iterator[Meter]:
    """One meter for every processor package and its memory, if there are any."""
    packages: dict[str, list[str]] = {}  # by the socket's name: a zone for each die with a count of its own
    for zone, name in _top_zones(files):
        if socket := re.fullmatch(r"(package-\d+)(-die-\d+)?", name):
            dies = packages.setdefault(socket[1], [])
            if not any(_mirrors(files, zone, die) for die in dies):
                dies.append(zone)
    if not (zones := [zone for dies in packages.values() for zone in dies]):
        return
    # A memory zone is listed under its package, but is not a part of it. The cores and the uncore are.
    inner = [f"{POWERCAP}/{name}" for name in files.names(POWERCAP) if f"{POWERCAP}/{name.rpartition(':')[0]}" in zones]
    memory = [zone for zone in inner if read_text(files, f"{zone}/name") == "dram"]
    ratings = [_in_units(files, f"{zone}/constraint_0_max_power_uw") for zone in zones]
    missed = sum(MISSED_SHARE * watts if watts else UNRATED_MISSED_WATTS for watts in ratings)
    yield Rapl(files, [*zones, *memory], "package", round(max(missed, LEAST_MISSED_WATTS), 1))


def platform_meter(files: Files) -> Meter:
    """The zone psys, which holds the packages and whatever else the machine's maker has wired to it."""
    if not (zones := [zone for zone, name in _top_zones(files) if name == "psys"]):
        raise BoardError(f"{POWERCAP} has no zone named psys")
    return Rapl(files, zones[:1], "board", PLATFORM_MISSED_WATTS)


def _top_zones(files: Files) -> list[tuple[str, str]]:
    """Each with its name. The zones of intel-rapl-mmio repeat these."""
    zones = [f"{POWERCAP}/{name}" for name in files.names(POWERCAP) if re.fullmatch(r"intel-rapl:[0-9a-f]+", name)]
    return [(zone, read_text(files, f"{zone}/name") or "") for zone in zones]


def _mirrors(files: Files, zone: str, other: str) -> bool:
    """Whether two zones show one count, as the dies of an AMD package can."""
    try:
        return _count(files, other) <= _count(files, zone) <= _count(files, other)
    except BoardError:
        return False  # the meter fails its check then


def _count(files: Files, zone: str) -> int:
    return read_number(files, f"{zone}/energy_uj")


def _in_units(files: Files, path: str) -> float | None:
    """A file of microjoules or microwatts, which a zone may lack or leave at 0."""
    return sum(read_numbers(files, path)) / 1e6 or None

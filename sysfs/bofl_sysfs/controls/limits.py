"""Linux's cpufreq and devfreq, where a clock is pinned by making its lower and upper limits meet.

A write to a limit replaces user space's one request. A read shows the tightest of all requests, the kernel's included,
so it is not always the owner's: own_limits.py tells them apart. No core is ever taken offline or brought back.
"""

from __future__ import annotations

import re
from functools import cached_property

from bofl_sysfs.controls import rate_mismatch
from bofl_sysfs.controls.turbo import CPU, BusyCores, base_khz, governor_reaches_turbo, turbo_is_off
from bofl_sysfs.device import Control, Interference, Values, Written
from bofl_sysfs.files import Files, read_number, read_numbers, read_text

__all__ = ["CPU", "DEVFREQ", "Cpufreq", "Devfreq", "Limits", "limits_at"]
DEVFREQ = "/sys/class/devfreq"
STEP_KHZ = 100_000  # between the levels of a driver that lists none: one P-state of Intel's, and four of AMD's
FASTEST_KHZ = 20_000_000  # no processor comes near it, so a file that says more is unsound
LIKE_SHARE = 0.85  # of a cluster's capacity or top rate: like cores differ by up to 6%, and unlike by 20% or more
NO_CAP_KHZ = 2**31 - 1  # the kernel's own default request


class Limits(Control):
    """A pair of limits in one folder. Rates are in the files' own unit, and levels in Hz.

    The owner's cap lives in the very file that a pin overwrites, so a limit goes back only if it still holds what the
    agent wrote. If the power mode changed and its cap happens to equal the pin, the mode's own table decides.
    """

    prefix, unit_hz = "", 1  # of the files' names and values
    lags = False  # whether a limit shows only some time after it is written

    def __init__(self, files: Files, folder: str) -> None:
        names = ("min_freq", "max_freq", "cur_freq", "available_frequencies")
        self.lower, self.upper, self._current, self._listed = (f"{folder}/{self.prefix}{name}" for name in names)
        self.found: Values = {}  # what the limits showed when the levels were read
        super().__init__(files, folder, [self.upper, self.lower])  # no pin exceeds the saved upper limit

    @cached_property
    def rates(self) -> list[int]:
        """All that the hardware offers, ascending, whatever the limits."""
        return [rate for rate in read_numbers(self.files, self._listed) if rate]

    def read_levels(self) -> list[int]:
        self.found = self.snapshot()
        self._ceiling = self.found[self.upper]
        return [rate * self.unit_hz for rate in self.rates if not self.is_wider(self.upper, rate, self._ceiling)]

    def values_for(self, level: int) -> Values:
        # The limits must never cross. The last value written decides, since a read can lag behind a write.
        rate = level // self.unit_hz
        rising = self.is_wider(self.upper, rate, self._ceiling)
        return dict.fromkeys((self.upper, self.lower) if rising else (self.lower, self.upper), rate)

    def current(self) -> int:
        return read_number(self.files, self._current) * self.unit_hz

    def mismatch(self, level: int) -> str | None:
        for path, rate in self.values_for(level).items():
            if not self.is_same(shown := read_number(self.files, path), rate):
                return f"{path} reads {shown}, not {rate}"
        return None

    def foreign_values(self, written: Written) -> Values:
        shown = {path: value for path in self.paths if path in written for value in read_numbers(self.files, path)}
        lower, upper = shown.get(self.lower), shown.get(self.upper)
        if lower and upper and self.is_same(lower, upper) and any(rate >= lower for rate in written[self.lower]):
            del shown[self.lower]  # it may be the agent's own, held down by the upper limit
        return {path: rate for path, rate in shown.items() if not any(self.is_same(rate, one) for one in written[path])}

    def restore(self, saved: Values, since: Interference) -> Values:
        values = {path: rate for path, rate in saved.items() if path not in since.foreign}
        if self.upper in values and since.cap is not None and self.rates:
            values[self.upper] = since.cap if since.cap > 0 else self.widest(self.upper)
        if self.lower in values and (upper := values.get(self.upper, since.foreign.get(self.upper))):
            values[self.lower] = min(values[self.lower], upper)
        return super().restore(values, since)

    def is_settling(self, restored: Values) -> bool:
        return self.lags and any(read_numbers(self.files, path) not in ([rate], []) for path, rate in restored.items())

    def is_offline(self) -> bool:
        """Whether it takes no writes until the owner brings it back."""
        return False

    def is_same(self, rate: int, other: int) -> bool:
        """The kernel keeps a limit in whole kHz, so devfreq shows one of 266666666 Hz as 266667000."""
        return abs(rate - other) * self.unit_hz < 1000

    def is_wider(self, path: str, rate: int, other: int) -> bool:
        """Whether, as the limit in `path`, `rate` allows more than `other`. An upper limit of 0 is no limit."""
        if self.is_same(rate, other):
            return False
        return rate < other if path == self.lower else other != 0 and (rate == 0 or rate > other)

    def widest(self, path: str) -> int:
        """The limit that holds nothing back."""
        return self.rates[-1 if path == self.upper else 0]

    def next_wider(self, path: str, rate: int) -> int | None:
        """The nearest limit that allows one more rate, or None if this one allows all."""
        outward = self.rates if path == self.upper else self.rates[::-1]
        candidates = [*outward, self.widest(path)] if outward else []
        return next((one for one in candidates if self.is_wider(path, one, rate)), None)

    def set_limit(self, path: str, rate: int) -> None:
        self._write(path, rate)

    def _write(self, path: str, value: int) -> None:
        super()._write(path, value)
        if path == self.upper:
            self._ceiling = value


class Devfreq(Limits):
    """The clock of a device in /sys/class/devfreq, such as a GPU."""

    def mismatch(self, level: int) -> str | None:
        # An idle GPU may show less than its pin, but never more.
        return super().mismatch(level) or rate_mismatch(max([level, *read_numbers(self.files, self._current)]), level)


class Cpufreq(Limits):
    """The clock of one cpufreq policy: a cluster of cores or, on most PCs, one logical CPU.

    A level up to the base rate is held exactly. One above it is turbo, which the processor grants as its power and heat
    allow, so it is approximate. A top level in turbo is no pin: it gives the policy its own limits back.
    """

    prefix, unit_hz = "scaling_", 1000
    lags = True  # from kernel 5.4 a work queue applies a limit, in some 3 ms

    def __init__(self, files: Files, folder: str, busy_cores: BusyCores | None = None) -> None:
        super().__init__(files, folder)
        self._busy_cores = busy_cores or BusyCores(files)

    @classmethod
    def clusters(cls, files: Files) -> list[Cpufreq]:
        """Every policy, in the order of their cores. One that is offline has no levels."""
        matches = [re.fullmatch(r"policy(\d+)", name) for name in files.names(f"{CPU}/cpufreq")]
        cores, busy_cores = sorted(int(match[1]) for match in matches if match), BusyCores(files)
        return [cls(files, f"{CPU}/cpufreq/policy{core}", busy_cores) for core in cores]

    @classmethod
    def kinds(cls, files: Files) -> list[list[Cpufreq]]:
        """The policies in groups of like cores, the slowest first. One that shows nothing of itself joins the last."""
        clusters = cls.clusters(files)
        atoms = read_text(files, "/sys/devices/cpu_atom/cpus") or ""  # a hybrid Intel's efficient cores
        if 0 < len(little := [one for one in clusters if _lists(atoms, one.first_core)]) < len(clusters):
            return [little, [one for one in clusters if one not in little]]
        for file in (f"{CPU}/cpu{{}}/cpu_capacity", f"{CPU}/cpufreq/policy{{}}/cpuinfo_max_freq"):
            strengths = {one: number for one in clusters for number in read_numbers(files, file.format(one.first_core))}
            tops: list[int] = []  # of each kind, descending
            for strength in sorted(strengths.values(), reverse=True):
                if not tops or strength < LIKE_SHARE * tops[-1]:
                    tops.append(strength)
            if len(tops) > 1:
                top_of = {one: min(top for top in tops if top >= strengths.get(one, tops[0])) for one in clusters}
                return [[one for one in clusters if top_of[one] == top] for top in reversed(tops)]
        return [clusters] if clusters else []

    @property
    def first_core(self) -> int:
        return int(self.address.rpartition("policy")[2])

    @cached_property
    def rates(self) -> list[int]:
        """Its table or, with none, both ends and the round rates between, which unlike cores then have in common."""
        highest = max(self._numbers("cpuinfo_max_freq"), default=0)
        if self._table:
            return sorted(
                {*self._table, *(khz for khz in self._numbers("scaling_boost_frequencies") if khz <= highest)}
            )
        lowest = min(self._numbers("cpuinfo_min_freq"), default=0)
        if not 0 < lowest <= highest <= FASTEST_KHZ:
            return []
        return sorted({lowest, *range(lowest + -lowest % STEP_KHZ, highest, STEP_KHZ), highest})

    @cached_property
    def releases(self) -> bool:
        """Whether its top level leaves the rate to the governor, between the owner's own limits."""
        in_turbo = self._base_khz is None or self.levels[-1] > self._base_khz * self.unit_hz
        return in_turbo and governor_reaches_turbo(self.files, self.address)

    def read_levels(self) -> list[int]:
        levels = [] if self.is_offline() else super().read_levels()
        # AMD's voltage falls no further below this rate, so a lower one is only slower.
        efficient_hz = max(self._numbers("amd_pstate_lowest_nonlinear_freq"), default=0) * self.unit_hz
        return [hz for hz in levels if hz >= efficient_hz] or levels[-1:]

    def values_for(self, level: int) -> Values:
        return dict(self.found) if level == self.levels[-1] and self.releases else super().values_for(level)

    def mismatch(self, level: int) -> str | None:
        return super().mismatch(level) or self._overshoot(level)

    def is_offline(self) -> bool:
        """An offline cluster keeps its folder, and on older kernels even reads well, but lists no running core."""
        online = read_text(self.files, f"{CPU}/online")
        cores = [
            core for core in self._numbers("related_cpus") or [self.first_core] if not online or _lists(online, core)
        ]
        running = any(read_text(self.files, f"{CPU}/cpu{core}/online") != "0" for core in cores)
        return not running or read_text(self.files, f"{self.address}/affected_cpus") == ""

    def widest(self, path: str) -> int:
        """While turbo is off the top rate is the base, and a limit of that would outlast its return."""
        return NO_CAP_KHZ if path == self.upper and turbo_is_off(self.files) else super().widest(path)

    @cached_property
    def _table(self) -> list[int]:
        return [khz for khz in read_numbers(self.files, self._listed) if khz]

    @cached_property
    def _base_khz(self) -> int | None:
        return base_khz(self.files, self.address, self._table, self.rates)

    def _numbers(self, name: str) -> list[int]:
        return read_numbers(self.files, f"{self.address}/{name}")

    def _overshoot(self, level: int) -> str | None:
        """Limits can read back well while the processor runs above them. Only x86 shows a measured rate."""
        khz = level // self.unit_hz
        has_turbo = self._base_khz != self.rates[-1] or not self._table
        is_exact = khz <= (self._base_khz or khz) and not (level == self.levels[-1] and self.releases)
        if not (has_turbo and is_exact and self._busy_cores.includes(self.first_core)):
            return None
        running_khz = max(read_numbers(self.files, self._current), default=0)
        # The processor rounds a request to a step of its own.
        return rate_mismatch(running_khz * self.unit_hz, level) if running_khz > khz + STEP_KHZ else None


def limits_at(files: Files, address: str) -> Limits | None:
    """The limits in a folder, if its path is that of a cpufreq policy or a devfreq device. It need not exist."""
    if re.fullmatch(rf"{CPU}/cpufreq/policy\d+", address):
        return Cpufreq(files, address)
    return Devfreq(files, address) if re.fullmatch(rf"{DEVFREQ}/\w[\w.,@:-]*", address) else None


def _lists(ranges: str, core: int) -> bool:
    """Whether a list of the kernel's, such as "0-3,6", has this core."""
    return any(int(first) <= core <= int(last or first) for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges))

"""The two ways that a Jetson's clocks are pinned: a pair of limits, or a lock in the BPMP's debugfs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Protocol

from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, read_text, write_number

BPMP = "/sys/kernel/debug/bpmp/debug"
EMC_CAPS = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap", f"{BPMP}/clk/emc/max_rate")


class Control(Protocol):
    """One clock. `levels` (Hz, ascending, within the power mode's cap) are read once, while it is not pinned."""

    levels: list[int]

    def settings(self) -> dict[str, int]:
        """The files that `pin` changes, with their present values."""

    def pin(self, hz: int) -> None: ...

    def holds(self, hz: int) -> bool:
        """Whether the files still show the pin."""

    def current_hz(self) -> int: ...


class Limits:
    """cpufreq and devfreq: a clock is pinned by making its lower and upper limits meet."""

    def __init__(self, files: Files, folder: str, *, cpufreq: bool) -> None:
        prefix, self._unit_hz = ("scaling_", 1000) if cpufreq else ("", 1)
        self._files = files
        self._min, self._max, self._current = (f"{folder}/{prefix}{name}_freq" for name in ("min", "max", "cur"))
        # Power modes have no files of their own: their cap is whatever the upper limit holds.
        cap = self._ceiling = read_number(files, self._max)
        rates = read_numbers(files, f"{folder}/{prefix}available_frequencies")
        self.levels = [rate * self._unit_hz for rate in rates if rate <= cap]

    def settings(self) -> dict[str, int]:
        return {path: read_number(self._files, path) for path in (self._min, self._max)}

    def pin(self, hz: int) -> None:
        rate = hz // self._unit_hz
        # The limits must never cross. The last value written decides, since a read can lag behind a write.
        for path in (self._max, self._min) if rate > self._ceiling else (self._min, self._max):
            write_number(self._files, path, rate)
            if path == self._max:
                self._ceiling = rate

    def holds(self, hz: int) -> bool:
        return set(self.settings().values()) == {hz // self._unit_hz}

    def current_hz(self) -> int:
        return read_number(self._files, self._current) * self._unit_hz


class MemoryLock:
    """The memory clock (EMC) up to L4T 36."""

    RATE, LOCK, HALT = f"{BPMP}/clk/emc/rate", f"{BPMP}/clk/emc/mrq_rate_locked", f"{BPMP}/bwmgr/bwmgr_halt"

    def __init__(self, files: Files) -> None:
        self._files = files
        read_number(files, self.LOCK)
        # Where there is a bandwidth manager, it overrides the lock unless it is halted.
        self._flags = [self.LOCK] if read_text(files, self.HALT) is None else [self.LOCK, self.HALT]
        tables = [int(name) for name in files.names(f"{BPMP}/emc/tables/regular") if name.isdecimal()]
        listed = [khz * 1000 for khz in read_numbers(files, f"{BPMP}/emc/possible_rates") or sorted(tables)]
        caps = [cap for path in EMC_CAPS for cap in read_numbers(files, path) if cap]  # 0 means no cap
        self.levels = [hz for hz in listed if all(hz <= cap for cap in caps)]

    def settings(self) -> dict[str, int]:
        values = {path: read_number(self._files, path) for path in (self.RATE, *reversed(self._flags))}
        # An unlocked rate is a passing state. Putting the lowest one back under load could stall the board.
        if not values[self.LOCK] and values[self.RATE] <= self.levels[0]:
            del values[self.RATE]
        return values

    def pin(self, hz: int) -> None:
        for flag in self._flags:
            write_number(self._files, flag, 1)
        write_number(self._files, self.RATE, hz)

    def holds(self, hz: int) -> bool:
        # The lists are in whole kHz, and the clock tree reports its own rounding of them.
        return abs(self.current_hz() - hz) < hz / 100 and all(read_number(self._files, flag) for flag in self._flags)

    def current_hz(self) -> int:
        return read_number(self._files, self.RATE)


def write_back(files: Files, settings: Mapping[str, int]) -> None:
    """Write saved values in a safe order, whatever the board holds now. One failure does not stop the rest."""
    # A pin never exceeds the saved upper limit, so upper limits can always go first. The rest keep their order.
    failures = []
    for path in sorted(settings, key=lambda path: not path.endswith("max_freq")):
        try:
            write_number(files, path, settings[path])
        except BoardError as error:
            failures.append(str(error))
    if failures:
        raise BoardError("; ".join(failures))

"""The two ways that a Jetson's clocks are pinned: a pair of limits, or a lock in debugfs."""

from __future__ import annotations

from typing import Protocol

from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, read_text, write_number

DEBUG = "/sys/kernel/debug"
BPMP = f"{DEBUG}/bpmp/debug"
EMC_CAPS = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap", f"{BPMP}/clk/emc/max_rate")
RATE_TOLERANCE = 0.02  # lists are in whole kHz, and a counter reads 3192 MHz at 3199


class Control(Protocol):
    """One clock. `levels` (Hz, ascending, within the power mode's cap) are read once, while it is not pinned."""

    levels: list[int]

    def settings(self) -> dict[str, int]:
        """The files that `pin` changes, with their present values."""

    def pinned(self, hz: int) -> dict[str, int]:
        """What `pin` writes to them."""

    def pin(self, hz: int) -> None: ...

    def slip(self, hz: int) -> str | None:
        """How the clock differs from a pin at `hz`, if it does."""

    def current_hz(self) -> int: ...


class Limits:
    """cpufreq and devfreq: a clock is pinned by making its lower and upper limits meet."""

    def __init__(self, files: Files, folder: str, *, cpufreq: bool) -> None:
        prefix, self._unit_hz = ("scaling_", 1000) if cpufreq else ("", 1)
        self._files = files
        self._min, self._max, self._current = (f"{folder}/{prefix}{name}_freq" for name in ("min", "max", "cur"))
        # Power modes have no files of their own: their cap is whatever the upper limit holds.
        cap = self._ceiling = read_number(files, self._max)
        read_number(files, self._min)
        rates = read_numbers(files, f"{folder}/{prefix}available_frequencies")
        self.levels = [rate * self._unit_hz for rate in rates if 0 < rate <= cap]

    def settings(self) -> dict[str, int]:
        return {path: read_number(self._files, path) for path in (self._min, self._max)}

    def pinned(self, hz: int) -> dict[str, int]:
        return dict.fromkeys((self._min, self._max), hz // self._unit_hz)

    def pin(self, hz: int) -> None:
        rate = hz // self._unit_hz
        # The limits must never cross. The last value written decides, since a read can lag behind a write.
        for path in (self._max, self._min) if rate > self._ceiling else (self._min, self._max):
            write_number(self._files, path, rate)
            if path == self._max:
                self._ceiling = rate

    def slip(self, hz: int) -> str | None:
        for path, rate in self.settings().items():
            if rate != hz // self._unit_hz:
                return f"{path} reads {rate}, not {hz // self._unit_hz}"
        # A CPU only echoes the request here. An idle GPU may show less than its pin, but never more.
        running = read_numbers(self._files, self._current) if self._unit_hz == 1 else []
        return _runs_at(running[0], hz) if running and running[0] > hz else None

    def current_hz(self) -> int:
        return read_number(self._files, self._current) * self._unit_hz


class MemoryLock:
    """The memory clock (EMC) in debugfs: flags that take it from its governor, then a rate."""

    def __init__(self, files: Files) -> None:
        self._files, self._counter = files, None
        if files.names(override := f"{DEBUG}/clk/override.emc"):  # a Nano, which has no BPMP
            self._flags = [f"{override}/clk_state"]
            self._request, self._rate = f"{override}/clk_update_rate", f"{override}/clk_rate"
            ends, listed = f"{DEBUG}/tegra_bwmgr/emc_", []
        else:
            self._flags, self._request = [f"{BPMP}/clk/emc/mrq_rate_locked"], f"{BPMP}/clk/emc/rate"
            self._rate, ends = self._request, f"{BPMP}/clk/emc/"
            # An Orin's bandwidth manager overrides the lock unless it is halted, while the rate still echoes it.
            if read_text(files, halt := f"{BPMP}/bwmgr/bwmgr_halt") is not None:
                self._flags.append(halt)
                self._counter = f"{BPMP}/clk/emc/pto_counter"
            tables = [int(name) for name in files.names(f"{BPMP}/emc/tables/regular") if name.isdecimal()]
            listed = [khz * 1000 for khz in read_numbers(files, f"{BPMP}/emc/possible_rates") or sorted(tables)]
        read_number(files, self._flags[0])
        listed = listed or sorted({hz for end in ("min", "max") for hz in read_numbers(files, f"{ends}{end}_rate")})
        caps = [cap for path in EMC_CAPS for cap in read_numbers(files, path) if cap]  # 0 means no cap
        self.levels = [hz for hz in listed if hz and all(hz <= cap for cap in caps)]

    def settings(self) -> dict[str, int]:
        rate = next(iter(read_numbers(self._files, self._request)), 0) or self.current_hz()
        flags = {path: read_number(self._files, path) for path in reversed(self._flags)}
        # An unlocked rate is a passing state. Putting the lowest one back under load could stall the board.
        return {self._request: rate, **flags} if flags[self._flags[0]] or rate > self.levels[0] else flags

    def pinned(self, hz: int) -> dict[str, int]:
        return {**dict.fromkeys(self._flags, 1), self._request: hz}

    def pin(self, hz: int) -> None:
        for path, value in self.pinned(hz).items():
            write_number(self._files, path, value)

    def slip(self, hz: int) -> str | None:
        for flag in self._flags:
            if not read_number(self._files, flag):
                return f"{flag} was cleared"
        counted = read_numbers(self._files, self._counter) if self._counter else []
        return next(filter(None, (_runs_at(rate, hz) for rate in (self.current_hz(), *filter(None, counted)))), None)

    def current_hz(self) -> int:
        return read_number(self._files, self._rate)


def open_memory(files: Files) -> Control:
    """From L4T 38 the memory clock is a devfreq device."""
    if files.names(folder := "/sys/class/devfreq/bwmgr"):
        return Limits(files, folder, cpufreq=False)
    try:
        return MemoryLock(files)
    except BoardError as error:
        raise BoardError(f"{error}; it needs root, and debugfs mounted on {DEBUG}") from error


def _runs_at(running_hz: int, hz: int) -> str | None:
    if abs(running_hz - hz) > RATE_TOLERANCE * hz:
        return f"it runs at {running_hz / 1e6:.0f} MHz when set to {hz / 1e6:.0f}"
    return None

"""The ways that a Jetson's clocks are pinned: a pair of limits, the BPMP's lock, or a Nano's override."""

from __future__ import annotations

from typing import Protocol

from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, read_text, write_number

DEBUG = "/sys/kernel/debug"
BPMP = f"{DEBUG}/bpmp/debug"
EMC_CAPS = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap", f"{BPMP}/clk/emc/max_rate")
MEMORY_LOCK, MEMORY_RATE = f"{BPMP}/clk/emc/mrq_rate_locked", f"{BPMP}/clk/emc/rate"
OVERRIDE = f"{DEBUG}/clk/override.emc"
OVERRIDE_STATE, OVERRIDE_RATE = f"{OVERRIDE}/clk_state", f"{OVERRIDE}/clk_update_rate"
STALLING_MEMORY_HZ = 204_000_000  # a lock at this rate or below is reported to stall or hang a board under load
MOST_REFERENCES = 1000  # dropped at one go, so that a state that never clears cannot hold up the agent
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
    """The memory clock (EMC) in the BPMP's debugfs: flags that take it from its governor, then a rate."""

    def __init__(self, files: Files) -> None:
        self._files, self._flags, self._counter = files, [MEMORY_LOCK], None
        read_number(files, MEMORY_LOCK)
        # An Orin's bandwidth manager overrides the lock unless it is halted, while the rate still echoes it.
        if read_text(files, halt := f"{BPMP}/bwmgr/bwmgr_halt") is not None:
            self._flags.append(halt)
            self._counter = f"{BPMP}/clk/emc/pto_counter"
        tables = [int(name) for name in files.names(f"{BPMP}/emc/tables/regular") if name.isdecimal()]
        listed = [khz * 1000 for khz in read_numbers(files, f"{BPMP}/emc/possible_rates") or sorted(tables)]
        self.levels = _memory_levels(files, listed, ends=f"{BPMP}/clk/emc/")

    def settings(self) -> dict[str, int]:
        rate, flags = self.current_hz(), {path: read_number(self._files, path) for path in reversed(self._flags)}
        # An unlocked rate is a passing state. Putting the lowest one back under load could stall the board.
        return {MEMORY_RATE: rate, **flags} if flags[MEMORY_LOCK] or rate > self.levels[0] else flags

    def pinned(self, hz: int) -> dict[str, int]:
        return {**dict.fromkeys(self._flags, 1), MEMORY_RATE: hz}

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
        return read_number(self._files, MEMORY_RATE)


class MemoryOverride:
    """The memory clock of a Nano, which has no BPMP: a request that outranks all others while it is enabled.

    The request cannot be read back. Its file refuses the service, and shows root the enable state.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        read_number(files, OVERRIDE_STATE)
        self.levels = _memory_levels(files, [], ends=f"{DEBUG}/tegra_bwmgr/emc_")

    def settings(self) -> dict[str, int]:
        enabled = read_number(self._files, OVERRIDE_STATE)
        return {OVERRIDE_RATE: self.current_hz(), OVERRIDE_STATE: 1} if enabled else {OVERRIDE_STATE: 0}

    def pinned(self, hz: int) -> dict[str, int]:
        return {OVERRIDE_RATE: hz, OVERRIDE_STATE: 1}

    def pin(self, hz: int) -> None:
        # The rate goes first, since enabling applies whatever was last asked for, however low.
        write_number(self._files, OVERRIDE_RATE, hz)
        set_override(self._files, enabled=True)

    def slip(self, hz: int) -> str | None:
        if not read_number(self._files, OVERRIDE_STATE):
            return f"{OVERRIDE_STATE} was cleared"
        return _runs_at(self.current_hz(), hz)

    def current_hz(self) -> int:
        return read_number(self._files, f"{OVERRIDE}/clk_rate")


def set_override(files: Files, *, enabled: bool) -> None:
    """Enable or disable a Nano's override, whose file counts references: each 1 written needs its own 0."""
    for _ in range(1 if enabled else MOST_REFERENCES):
        if bool(read_number(files, OVERRIDE_STATE)) == enabled:
            return
        write_number(files, OVERRIDE_STATE, int(enabled))
    if not enabled:
        raise BoardError(f"{OVERRIDE_STATE} is still set after {MOST_REFERENCES} writes of 0")


def open_memory(files: Files) -> Control:
    """From L4T 38 the memory clock is a devfreq device."""
    if files.names(folder := "/sys/class/devfreq/bwmgr"):
        return Limits(files, folder, cpufreq=False)
    try:
        return MemoryOverride(files) if files.names(OVERRIDE) else MemoryLock(files)
    except BoardError as error:
        raise BoardError(f"{error}; it needs root, and debugfs mounted on {DEBUG}") from error


def _memory_levels(files: Files, listed: list[int], ends: str) -> list[int]:
    """The rates within the power mode's cap. A board that lists none shows at least the two ends."""
    listed = listed or sorted({hz for end in ("min", "max") for hz in read_numbers(files, f"{ends}{end}_rate")})
    caps = [cap for path in EMC_CAPS for cap in read_numbers(files, path) if cap]  # 0 means no cap
    return [hz for hz in listed if hz and all(hz <= cap for cap in caps)]


def _runs_at(running_hz: int, hz: int) -> str | None:
    if abs(running_hz - hz) > RATE_TOLERANCE * hz:
        return f"it runs at {running_hz / 1e6:.0f} MHz when set to {hz / 1e6:.0f}"
    return None

"""The memory clock (EMC) of NVIDIA's Tegra chips, which before L4T 38 is locked through debugfs."""

from bofl_sysfs.controls import rate_mismatch
from bofl_sysfs.device import Control, Interference, Values
from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, read_text

DEBUG = "/sys/kernel/debug"
BPMP, OVERRIDE = f"{DEBUG}/bpmp/debug", f"{DEBUG}/clk/override.emc"
CAPS = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap", f"{BPMP}/clk/emc/max_rate")
STALLING_HZ = 204_000_000  # a lock at this rate or below is reported to stall or hang a board under load
MOST_REFERENCES = 1000  # dropped at one go, so that a state that never clears cannot hold up the agent


class TegraMemory(Control):
    """A requested rate, and a lock that makes the clock follow the request in place of its governor."""

    request: str
    lock: str
    ends: str  # how the paths of its lowest and highest rates begin

    def read_levels(self) -> list[int]:
        """A board that lists no rates shows at least the two ends."""
        try:
            read_number(self.files, self.lock)
        except BoardError as error:
            raise BoardError(f"{error}; it needs root, and debugfs mounted on {DEBUG}") from error
        tables = [int(name) for name in self.files.names(f"{BPMP}/emc/tables/regular") if name.isdecimal()]
        listed = {khz * 1000 for khz in read_numbers(self.files, f"{BPMP}/emc/possible_rates") or tables}
        rates = listed or {hz for end in ("min", "max") for hz in read_numbers(self.files, f"{self.ends}{end}_rate")}
        caps = [cap for path in CAPS for cap in read_numbers(self.files, path) if cap]  # 0 means no cap
        return sorted(hz for hz in rates if hz and all(hz <= cap for cap in caps))

    def mismatch(self, level: int) -> str | None:
        for flag in self.values_for(level):
            if flag != self.request and not read_number(self.files, flag):
                return f"{flag} was cleared"
        return rate_mismatch(self.current(), level)

    def restore(self, saved: Values, since: Interference) -> Values:
        values = dict(saved)
        # The rate goes back while the lock still holds, so a low one that the owner never locked is left out.
        if (hz := values.pop(self.request, None)) and (hz > STALLING_HZ or saved.get(self.lock)):
            values[self.request] = min(hz, since.cap) if since.cap and since.cap > 0 else hz
        return super().restore(values, since)


class BpmpLock(TegraMemory):
    """The lock of the boot and power processor (BPMP), from the TX2 on."""

    request, lock, ends = f"{BPMP}/clk/emc/rate", f"{BPMP}/clk/emc/mrq_rate_locked", f"{BPMP}/clk/emc/"
    # An Orin's bandwidth manager overrides the lock unless it is halted, while the rate still echoes the request.
    halt, counter = f"{BPMP}/bwmgr/bwmgr_halt", f"{BPMP}/clk/emc/pto_counter"
    transient = (request,)

    def __init__(self, files: Files) -> None:
        super().__init__(files, BPMP, [self.request, self.halt, self.lock])

    def read_levels(self) -> list[int]:
        self._flags = [self.lock] if read_text(self.files, self.halt) is None else [self.lock, self.halt]
        return super().read_levels()

    def values_for(self, level: int) -> Values:
        return {**dict.fromkeys(self._flags, 1), self.request: level}

    def current(self) -> int:
        return read_number(self.files, self.request)

    def mismatch(self, level: int) -> str | None:
        counted_hz = max(read_numbers(self.files, self.counter), default=0) if self.halt in self._flags else 0
        return super().mismatch(level) or rate_mismatch(counted_hz or level, level)

    def snapshot(self) -> Values:
        hz, flags = self.current(), {path: read_number(self.files, path) for path in self._flags}
        # An unlocked rate is a passing state. Putting the lowest one back under load could stall the board.
        return {self.request: hz, **flags} if flags[self.lock] or hz > self.levels[0] else flags


class NanoOverride(TegraMemory):
    """A Nano has no BPMP, but a request that outranks all others while it is enabled.

    The request cannot be read back. Its file refuses the service, and shows root the enable state.
    """

    request, lock, ends = f"{OVERRIDE}/clk_update_rate", f"{OVERRIDE}/clk_state", f"{DEBUG}/tegra_bwmgr/emc_"
    transient = (request,)

    def __init__(self, files: Files) -> None:
        super().__init__(files, OVERRIDE, [self.request, self.lock])

    def values_for(self, level: int) -> Values:
        # The rate goes first, since enabling applies whatever was last asked for, however low.
        return {self.request: level, self.lock: 1}

    def current(self) -> int:
        return read_number(self.files, f"{OVERRIDE}/clk_rate")

    def snapshot(self) -> Values:
        return self.values_for(self.current()) if read_number(self.files, self.lock) else {self.lock: 0}

    def _write(self, path: str, value: int) -> None:
        """The lock counts references: each 1 written needs its own 0."""
        if path != self.lock:
            return super()._write(path, value)
        for _ in range(1 if value else MOST_REFERENCES):
            if bool(read_number(self.files, path)) == bool(value):
                return
            super()._write(path, int(bool(value)))
        if not value:
            raise BoardError(f"{path} is still set after {MOST_REFERENCES} writes of 0")

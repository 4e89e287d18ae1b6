"""An emulated NVIDIA card: the files of `bofl_sysfs.nvml`, with NVML's rules."""

import errno
from collections.abc import Callable, Sequence
from functools import partial

from bofl_sysfs.bundle import Contents, RecordedFiles
from bofl_sysfs.emulator.workload import Activity
from bofl_sysfs.files import failure, read_numbers
from bofl_sysfs.nvml import DRIVER, NVML, UNLOCKED

# Like a GeForce RTX 3060's.
GPU_MHZ, MEMORY_MHZ, AMPERE = tuple(range(210, 2101, 15)), (405, 810, 5001, 7301, 7501), 7
IDLE, HARDWARE_SLOWDOWN, HARDWARE_HEAT = 0x1, 0x8, 0x40  # among NVML's reasons for a clock


def lay_out_card(
    index: int = 0, gpu_mhz: Sequence[int] = GPU_MHZ, memory_mhz: Sequence[int] = MEMORY_MHZ, name: str = "NVIDIA card"
) -> Contents:
    """The files of a machine's card with this index, at rest."""
    address = f"0000:{index + 1:02x}:00.0"
    files = {
        "name": name,
        "architecture": AMPERE,
        "uuids": _uuid(address),
        "pids": "",
        "gpu_rates_mhz": " ".join(map(str, gpu_mhz)),
        "mem_rates_mhz": " ".join(map(str, memory_mhz)),
        "gpu_mhz": min(gpu_mhz),
        "mem_mhz": min(memory_mhz),
        "gpu_lock_mhz": UNLOCKED,
        "mem_lock_mhz": UNLOCKED,
        "event_reasons": IDLE,
        "energy_mj": 0,
        "power_mw": 15_000,
        "busy_percent": 0,
    }
    contents: Contents = {f"{NVML}/{address}/{file}": str(value) for file, value in files.items()}
    return {**contents, f"{DRIVER}/gpus/{address}/information": f"Model: {name}"}


class LockedClock:
    """A card's clock, in MHz. It follows its `demands` unless it is locked, and a lock stays until it is released."""

    unit_hz = 10**6

    def __init__(self, rates: Sequence[int]) -> None:
        self.rates, self.cap = rates, rates[-1]
        self.locked_mhz = UNLOCKED
        self.refusal: int | None = None  # the errno that it answers every write with
        self.demands: dict[Activity, float] = {}

    def lock(self, mhz: int) -> None:
        if self.refusal:
            raise failure(self.refusal)
        self.locked_mhz = mhz

    def rate(self, activity: Activity) -> int:
        wanted = min(self.locked_mhz or self.demands.get(activity, 0), self.cap)
        return next(rate for rate in self.rates if rate >= wanted)


class EmulatedCard:
    """Brings the card in `folder` to life. What the recorded card could not tell stays so.

    A board adds the `readers`, `writers` and `clocks` to its own, and gives the card's power and its energy so far.
    """

    def __init__(
        self,
        folder: str,
        contents: Contents,
        activity: Callable[[], Activity],
        watts: Callable[[], float],
        joules: Callable[[], float],
    ) -> None:
        self._activity, self._hot, recorded = activity, False, RecordedFiles(contents)
        self.pids: set[int] = set()  # of the processes that compute on it
        rates = {clock: read_numbers(recorded, f"{folder}/{clock}_rates_mhz") for clock in ("gpu", "mem")}
        self.clocks = {clock: LockedClock(listed) for clock, listed in rates.items() if listed}
        readers: dict[str, Callable[[], object]] = {
            **{f"{name}_mhz": partial(self._rate, clock) for name, clock in self.clocks.items()},
            "event_reasons": lambda: IDLE * (activity() == "idle") | (HARDWARE_SLOWDOWN | HARDWARE_HEAT) * self._hot,
            "energy_mj": lambda: round(1000 * joules()),
            "power_mw": lambda: round(1000 * watts()),
            "busy_percent": lambda: 99 * (activity() != "idle"),
        }
        readers = {name: read for name, read in readers.items() if isinstance(contents.get(f"{folder}/{name}"), str)}
        readers["pids"] = lambda: " ".join(map(str, self.pids))
        readers["uuids"] = lambda: _uuid(folder.rpartition("/")[2])
        readers |= {f"{name}_lock_mhz": _unreadable for name in self.clocks}
        self.readers = {f"{folder}/{name}": read for name, read in readers.items()}
        self.writers: dict[str, Callable[[int], None]] = {
            f"{folder}/{name}_lock_mhz": clock.lock for name, clock in self.clocks.items()
        }

    def heat(self, hot: bool) -> None:
        """Start or end the hardware's slowdown, which halves the graphics clock."""
        self._hot = hot
        if clock := self.clocks.get("gpu"):
            clock.cap = clock.rates[len(clock.rates) // 2 if hot else -1]

    def _rate(self, clock: LockedClock) -> int:
        return clock.rate(self._activity())


def _uuid(address: str) -> str:
    return f"GPU-{address.split(':')[1] * 4}-0000-4000-8000-000000000000"


def _unreadable() -> object:
    raise failure(errno.EACCES)

"""The emulated board: a snapshot of files, brought to life with the kernel's rules."""

from __future__ import annotations

import errno
import re
import time
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from operator import setitem

from bofl_sysfs.bundle import Snapshot
from bofl_sysfs.emulator.kernel import LimitedClock, MemoryClock, OverrideClock, failure
from bofl_sysfs.emulator.layout import BPMP, DEBUG, DEVFREQ, WATTS, Levels, power_modes
from bofl_sysfs.emulator.load import Load, Physics
from bofl_sysfs.emulator.workload import Workload
from bofl_sysfs.files import names_below

READING_STEPS = {r"/curr\d_input": 8, r"/in_power\d_input": 40, "/power1_input": 1000}  # mA, mW and uW
BUSY_GPU_LOAD = 990  # per mille
EMC_CAPS = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap")


class EmulatedBoard:
    """Implements `Files`. The snapshot's readings were taken at `snapshot_watts`."""

    is_this_machine = False

    def __init__(
        self,
        snapshot: Snapshot,
        workload: Callable[[Levels], Workload],
        snapshot_watts: float = WATTS,
        clock: Callable[[], float] = time.monotonic,
        seed: int = 0,
    ) -> None:
        self._snapshot, self._clock = snapshot, clock
        self._old_kernel = bool(re.match(r"# R(2\d|3[0-2])\b", str(snapshot.get("/etc/nv_tegra_release"))))
        self._readers: dict[str, Callable[[], object]] = {}
        self._writers: dict[str, Callable[[int], None]] = {}
        self.clocks: dict[str, list[LimitedClock | MemoryClock]] = {"cpu": [], "gpu": [], "emc": []}
        for path, value in {**snapshot, "/proc/sys/kernel/random/boot_id": str(uuid.uuid4())}.items():
            self.set(path, value)
        for path in snapshot:
            if path.endswith("available_frequencies"):
                self._add_limits(path.removesuffix("available_frequencies"))
            if path.endswith("/device/load"):
                self._readers[path] = lambda: BUSY_GPU_LOAD * self.physics.busy
            for pattern, step in READING_STEPS.items():
                if re.search(f"{pattern}$", path) and (numbers := self._numbers(path)):
                    self._readers[path] = partial(self._reading, numbers[0] / snapshot_watts, step)
        if not self.clocks["emc"] and (emc := self._override_clock() or self._locked_clock()):
            self._add_memory(emc)
        levels = {
            domain: sorted({rate * one.unit_hz for one in clocks for rate in one.rates}) or [0]
            for domain, clocks in self.clocks.items()
        }
        self.physics = Physics(workload(levels), lambda: self.true_clocks(busy=True), clock, seed)

    def read(self, path: str) -> str:
        if path not in self._readers:
            raise failure(errno.ENOENT)
        with self.physics.lock:
            self.physics.advance()
            return str(self._readers[path]())

    def write(self, path: str, value: int) -> None:
        if path not in self._writers:
            raise failure(errno.EACCES if path in self._readers else errno.ENOENT)
        with self.physics.lock:
            self.physics.advance()
            self._writers[path](value)

    def names(self, folder: str) -> list[str]:
        return names_below(self.paths(), folder)

    def paths(self) -> list[str]:
        return list(self._readers)

    def writable_paths(self) -> list[str]:
        return list(self._writers)

    def start_load(self) -> Load:
        return Load(self.physics)

    def true_clocks(self, *, busy: bool) -> tuple[int, int, int]:
        """What the hardware runs at, in Hz, whatever the files show."""
        cpu, gpu, emc = (
            min((one.rate(busy) * one.unit_hz for one in group), default=0) for group in self.clocks.values()
        )
        return cpu, gpu, emc

    def set(self, path: str, value: str | int) -> None:
        """Make a file hold this text, or fail to be read with this error."""
        self._readers[path] = partial(_refuse, value) if isinstance(value, int) else lambda: value

    def on_write(self, path: str, effect: Callable[[int], None]) -> None:
        """Make a write to a file do this instead."""
        self._writers[path] = effect

    def heat(self, hot: bool) -> None:
        """Start or end thermal throttling, which caps the CPU and GPU at about half their rates."""
        with self.physics.lock:
            self.physics.advance()
            self.set("/sys/class/thermal/cooling_device0/cur_state", "5" if hot else "0")
            for clock in (*self.clocks["cpu"], *self.clocks["gpu"]):
                clock.cap = clock.rates[len(clock.rates) // 2 if hot else -1]

    def set_power_mode(self, mode: int, caps_hz: Mapping[str, int]) -> None:
        """As nvpmodel does: each clock's lower limit, then its upper one, and last the status."""
        with self.physics.lock:
            self.physics.advance()
            for domain, clocks in self.clocks.items():
                for clock in clocks:
                    cap = caps_hz[domain] // clock.unit_hz if domain in caps_hz else clock.rates[-1]
                    if isinstance(clock, MemoryClock):
                        clock.set_cap(cap)
                    else:
                        clock.write("min", clock.rates[0])
                        clock.write("max", cap)
            self.set("/etc/nvpmodel.conf", power_modes(mode, caps_hz))
            self.set("/var/lib/nvpmodel/status", f"pmode:{mode:04}")

    def _numbers(self, path: str) -> list[int]:
        text = self._snapshot.get(path)
        return sorted(int(word) for word in text.split() if word.isdecimal()) if isinstance(text, str) else []

    def _reading(self, units_a_watt: float, step: int) -> int:
        return round(self.physics.sensed_watts() * units_a_watt / step) * step

    def _add_limits(self, prefix: str) -> None:
        folder, cpufreq = prefix.rpartition("/")[0], prefix.endswith("scaling_")
        rates, lowest, highest = (
            self._numbers(prefix + name) for name in ("available_frequencies", "min_freq", "max_freq")
        )
        if not (rates and lowest and highest) or self._snapshot.get(f"{folder}/affected_cpus") == "":
            for limit in ("min", "max"):  # an offline cluster
                self._writers[f"{prefix}{limit}_freq"] = partial(
                    _refuse, errno.EINVAL if self._old_kernel else errno.EBUSY
                )
            return
        clock = LimitedClock(rates, (lowest[0], highest[0]), self._clock, old_kernel=self._old_kernel, cpufreq=cpufreq)
        self._readers[f"{prefix}cur_freq"] = lambda: clock.rate(self.physics.busy)
        for limit in ("min", "max"):
            self._readers[f"{prefix}{limit}_freq"] = partial(clock.read, limit)
            self._writers[f"{prefix}{limit}_freq"] = partial(clock.write, limit)
        if cpufreq or re.search(r"\.(gpu|gp10b|gv11b|ga10b)$|/gpu-gpc|/bwmgr$", folder):
            self.clocks["cpu" if cpufreq else "emc" if folder == f"{DEVFREQ}/bwmgr" else "gpu"].append(clock)

    def _override_clock(self) -> MemoryClock | None:
        folder, rates = f"{DEBUG}/clk/override.emc", self._ends(f"{DEBUG}/tegra_bwmgr/emc_")
        if not rates or not (state := self._numbers(f"{folder}/clk_state")):
            return None
        emc = OverrideClock(rates)
        emc.enable(state[0])
        emc.request(next(iter(self._numbers(f"{folder}/clk_rate")), 0))
        for name, writer in (("clk_state", emc.enable), ("clk_update_rate", emc.request)):
            # The kernel gives both files the same reader, so the second never shows a rate.
            self._readers[f"{folder}/{name}"] = partial(emc.flags.get, "locked")
            self._writers[f"{folder}/{name}"] = writer
        self._readers[f"{folder}/clk_rate"] = lambda: emc.shown_rate(self.physics.busy)
        return emc

    def _locked_clock(self) -> MemoryClock | None:
        folder = f"{BPMP}/clk/emc"
        flags = {"locked": f"{folder}/mrq_rate_locked", "halted": f"{BPMP}/bwmgr/bwmgr_halt"}
        flags = {flag: path for flag, path in flags.items() if self._numbers(path)}
        listed = self._numbers(f"{BPMP}/emc/possible_rates") or map(int, self.names(f"{BPMP}/emc/tables/regular"))
        rates = sorted(1000 * khz for khz in listed) or self._ends(f"{folder}/")
        if not rates or "locked" not in flags:
            return None
        emc = MemoryClock(rates, has_manager="halted" in flags)
        for flag, path in flags.items():
            emc.flags[flag] = self._numbers(path)[0]
            self._readers[path], self._writers[path] = partial(emc.flags.get, flag), partial(setitem, emc.flags, flag)
        emc.request(next(iter(self._numbers(f"{folder}/rate")), 0))
        self._readers[f"{folder}/rate"] = lambda: emc.shown_rate(self.physics.busy)
        self._writers[f"{folder}/rate"] = emc.request
        if f"{folder}/pto_counter" in self._snapshot:
            self._readers[f"{folder}/pto_counter"] = lambda: round(0.998 * emc.rate(self.physics.busy))
        return emc

    def _ends(self, prefix: str) -> list[int]:
        return self._numbers(f"{prefix}min_rate") + self._numbers(f"{prefix}max_rate")

    def _add_memory(self, emc: MemoryClock) -> None:
        self.clocks["emc"].append(emc)
        # The newer file shows the highest rate now reachable, and the older one 0 for no cap.
        caps = (lambda: emc.shown_rate(busy=True), lambda: 0 if emc.cap == emc.rates[-1] else emc.cap)
        for path, reader in zip(EMC_CAPS, caps, strict=True):
            for cap in self._numbers(path):
                emc.set_cap(cap)
                self._readers[path], self._writers[path] = reader, emc.set_cap


def _refuse(code: int, *_: int) -> None:
    raise failure(code)

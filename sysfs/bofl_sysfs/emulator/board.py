"""The emulated board: recorded files, brought to life with the kernel's rules."""

import errno
import re
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from operator import setitem

from bofl_sysfs.bundle import Contents, RecordedFiles
from bofl_sysfs.emulator.card import LockedClock
from bofl_sysfs.emulator.kernel import LimitedClock, MemoryClock, OverrideClock
from bofl_sysfs.emulator.layout import BPMP, DEBUG, DEVFREQ, power_modes
from bofl_sysfs.emulator.load import Load, Physics
from bofl_sysfs.emulator.workload import PARTS, Activity, Costs, Levels, Rates, Workload
from bofl_sysfs.files import failure, read_numbers

READING_STEPS = {r"/curr\d_input": 8, r"/in_power\d_input": 40, "/power(1_input|_now)": 1000}  # mA, mW and uW
BUSY_GPU_LOAD = 990  # per mille
EMC_CAPS = ("/sys/kernel/nvpmodel_clk_cap/emc", "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap")
Clock = LimitedClock | MemoryClock | LockedClock


class EmulatedBoard(RecordedFiles):
    """`Files` whose clocks obey writes, and whose sensors follow the load. The readings given were taken at `watts`."""

    def __init__(
        self, contents: Contents, workload: Callable[[Levels], Workload], watts: float, clock: Callable[[], float]
    ) -> None:
        super().__init__({**contents, "/proc/sys/kernel/random/boot_id": str(uuid.uuid4())})
        self._clock = clock
        self._old_kernel = bool(re.match(r"# R(2\d|3[0-2])\b", str(contents.get("/etc/nv_tegra_release"))))
        self._readers: dict[str, Callable[[], object]] = {}  # of the files that change by themselves
        self.writers: dict[str, Callable[[int], None]] = {}  # what a write does, for each file that takes one
        self.clocks: dict[str, list[Clock]] = {name: [] for name in PARTS}
        for path in contents:
            if path.endswith("available_frequencies"):
                self._add_limits(path.removesuffix("available_frequencies"))
            if path.endswith("/device/load"):
                self._readers[path] = lambda: BUSY_GPU_LOAD * (self.physics.activity != "idle")
            for pattern, step in READING_STEPS.items():
                if re.search(f"{pattern}$", path) and (numbers := self._numbers(path)):
                    self._readers[path] = partial(self._reading, numbers[0] / watts, step)
        self._add_own_parts()
        self.clocks = {name: clocks for name, clocks in self.clocks.items() if clocks}
        levels = {
            name: sorted({rate * one.unit_hz for one in clocks for rate in one.rates})
            for name, clocks in self.clocks.items()
        }
        costs = Costs(workload(levels), levels)
        for name, clocks in self.clocks.items():
            for one in clocks:
                one.demands = {activity: hz / one.unit_hz for activity, hz in costs.demands_hz(name).items()}
        self.physics = Physics(costs, self._rates, clock)

    def read(self, path: str) -> str:
        with self.physics.now():
            return str(self._readers[path]()) if path in self._readers else super().read(path)

    def write(self, path: str, value: int) -> None:
        if path not in self.writers:
            raise failure(errno.EACCES if path in self.contents else errno.ENOENT)
        with self.physics.now():
            self.writers[path](value)

    def start_load(self, pid: int = 0) -> Load:
        """Begin to follow one training loop, which runs in that process."""
        return Load(self.physics)

    def true_clocks(self, *, busy: bool) -> dict[str, int]:
        """What the hardware runs at while it trains or idles, in Hz, whatever the files show."""
        return dict(zip(self.clocks, self._rates("training" if busy else "idle"), strict=True))

    def settings(self) -> dict[str, str]:
        """What each file that takes a write holds."""
        return {path: self.read(path) for path in self.writers}

    def set(self, path: str, value: str | int) -> None:
        """Make a file hold this text, or fail to be read with this error."""
        self.contents[path] = value
        self._readers.pop(path, None)

    def heat(self, hot: bool) -> None:
        """Start or end thermal throttling, which caps the CPU and GPU at about half their rates."""
        with self.physics.now():
            self.set("/sys/class/thermal/cooling_device0/cur_state", "5" if hot else "0")
            for clock in (*self.clocks.get("cpu", ()), *self.clocks.get("gpu", ())):
                clock.cap = clock.rates[len(clock.rates) // 2 if hot else -1]

    def set_power_mode(self, mode: int, caps_hz: Mapping[str, int]) -> None:
        """Choose a mode as nvpmodel does: each clock's lower limit, then its upper one, and last the status."""
        with self.physics.now():
            self.set_caps(caps_hz)
            self.set("/etc/nvpmodel.conf", power_modes(mode, caps_hz))
            self.set("/var/lib/nvpmodel/status", f"pmode:{mode:04}")

    def set_caps(self, caps_hz: Mapping[str, int]) -> None:
        """Write every clock's limits as its owner would, with these caps and no others. A card has no limits."""
        with self.physics.now():
            for name, clocks in self.clocks.items():
                for clock in clocks:
                    cap = caps_hz[name] // clock.unit_hz if name in caps_hz else clock.rates[-1]
                    if isinstance(clock, MemoryClock):
                        clock.set_cap(cap)
                    elif isinstance(clock, LimitedClock):
                        clock.write("min", clock.rates[0])
                        clock.write("max", cap)

    def _add_own_parts(self) -> None:
        """What the device has besides cpufreq and devfreq: on a Jetson, the memory's lock."""
        if not self.clocks["emc"] and (emc := self._override_clock() or self._locked_clock()):
            self._add_memory(emc)

    def _knob_at(self, folder: str) -> str | None:
        """The knob whose limits are in this folder, unless they are of something that does no training."""
        patterns = {"cpu": "/cpufreq/", "gpu": r"\.(gpu|gp10b|gv11b|ga10b)$|/gpu-gpc", "emc": f"{DEVFREQ}/bwmgr$"}
        return next((knob for knob, pattern in patterns.items() if re.search(pattern, folder)), None)

    def _rates(self, activity: Activity) -> Rates:
        return tuple(min(one.rate(activity) * one.unit_hz for one in clocks) for clocks in self.clocks.values())

    def _numbers(self, path: str) -> list[int]:
        return read_numbers(RecordedFiles(self.contents), path)

    def _reading(self, units_a_watt: float, step: int) -> int:
        return round(self.physics.sensed_watts() * units_a_watt / step) * step

    def _add_limits(self, prefix: str) -> None:
        folder, cpufreq = prefix.rpartition("/")[0], prefix.endswith("scaling_")
        rates = self._numbers(f"{prefix}available_frequencies")
        ends = self._numbers(f"{folder}/cpuinfo_min_freq") + self._numbers(f"{folder}/cpuinfo_max_freq")
        if not (listed := bool(rates)) and len(ends) == 2:
            rates = sorted({*ends, *range(ends[0] + -ends[0] % 100_000, ends[1], 100_000)})  # P-states, in kHz
        lowest, highest = self._numbers(f"{prefix}min_freq"), self._numbers(f"{prefix}max_freq")
        if not (rates and lowest and highest) or self.contents.get(f"{folder}/affected_cpus") == "":
            for limit in ("min", "max"):
                self.writers[f"{prefix}{limit}_freq"] = self._refuse_offline
            return
        clock = LimitedClock(
            rates, (lowest[0], highest[0]), self._clock, old_kernel=self._old_kernel, cpufreq=cpufreq, listed=listed
        )
        self._readers[f"{prefix}cur_freq"] = lambda: clock.rate(self.physics.activity)
        for limit in ("min", "max"):
            self._readers[f"{prefix}{limit}_freq"] = partial(clock.read, limit)
            self.writers[f"{prefix}{limit}_freq"] = partial(clock.write, limit)
        if knob := self._knob_at(folder):
            self.clocks[knob].append(clock)

    def _override_clock(self) -> MemoryClock | None:
        folder, rates = f"{DEBUG}/clk/override.emc", self._ends(f"{DEBUG}/tegra_bwmgr/emc_")
        if not rates or not (state := self._numbers(f"{folder}/clk_state")):
            return None
        emc = OverrideClock(rates)
        emc.enable(state[0])
        emc.request(next(iter(self._numbers(f"{folder}/clk_rate")), 0))
        for name, writer in (("clk_state", emc.enable), ("clk_update_rate", emc.request)):
            # The kernel gives both files the same reader, so the second never shows a rate.
            self.contents[f"{folder}/{name}"] = "0"  # a bundle leaves the second out
            self._readers[f"{folder}/{name}"] = partial(emc.flags.get, "locked")
            self.writers[f"{folder}/{name}"] = writer
        self._readers[f"{folder}/clk_rate"] = lambda: emc.shown_rate(self.physics.activity)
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
            self._readers[path], self.writers[path] = partial(emc.flags.get, flag), partial(setitem, emc.flags, flag)
        emc.request(next(iter(self._numbers(f"{folder}/rate")), 0))
        self._readers[f"{folder}/rate"] = lambda: emc.shown_rate(self.physics.activity)
        self.writers[f"{folder}/rate"] = emc.request
        if f"{folder}/pto_counter" in self.contents:
            self._readers[f"{folder}/pto_counter"] = lambda: round(0.998 * emc.rate(self.physics.activity))
        return emc

    def _ends(self, prefix: str) -> list[int]:
        return self._numbers(f"{prefix}min_rate") + self._numbers(f"{prefix}max_rate")

    def _add_memory(self, emc: MemoryClock) -> None:
        self.clocks["emc"].append(emc)
        # The newer file shows the highest rate now reachable, and the older one 0 for no cap.
        caps = (emc.reachable_rate, lambda: 0 if emc.cap == emc.rates[-1] else emc.cap)
        for path, reader in zip(EMC_CAPS, caps, strict=True):
            for cap in self._numbers(path):
                emc.set_cap(cap)
                self._readers[path], self.writers[path] = reader, emc.set_cap

    def _refuse_offline(self, rate: int) -> None:
        raise failure(errno.EINVAL if self._old_kernel else errno.EBUSY)

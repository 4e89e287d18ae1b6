"""The emulated board's files, laid out as its L4T release lays them out."""

from __future__ import annotations

import errno
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import setitem

from bofl_sysfs.emulator.kernel import LimitedClock, MemoryClock, failure
from bofl_sysfs.emulator.load import Load, Physics
from bofl_sysfs.emulator.workload import Workload
from bofl_sysfs.profiles import Profile

# Paths are spelt out here, not shared with the driver, so that a slip in either shows in the tests.
_CPU = "/sys/devices/system/cpu"
_BPMP = "/sys/kernel/debug/bpmp/debug"
RAIL_MILLIVOLTS, STEP_MILLIAMPS = 5000, 8


def board_levels(profile: Profile) -> dict[str, list[int]]:
    """The rates that the emulated board has unless a table supplies them, in Hz."""
    facts = profile.emulation
    cpu = facts["cpu_khz"]
    return {
        "cpu": [khz * 1000 for khz in (*range(cpu["first"], cpu["last"], cpu["step"]), cpu["last"])],
        "gpu": [round(mhz * 1e6) for mhz in facts["gpu_mhz"]],
        "emc": [round(mhz * 1e6) for mhz in facts["emc_mhz"]],
    }


class EmulatedBoard:
    """Implements `Files`. Its levels are those of the workload."""

    def __init__(
        self, profile: Profile, workload: Workload, clock: Callable[[], float] = time.monotonic, seed: int = 0
    ) -> None:
        facts = profile.emulation
        self._l4t: int = facts["l4t"]
        self._readers: dict[str, Callable[[], object]] = {}
        self._writers: dict[str, Callable[[int], None]] = {}
        cpu, gpu, emc = (sorted(set(rates)) for rates in zip(*workload, strict=True))
        limited = partial(LimitedClock, clock=clock, old_kernel=self._l4t < 35)
        self._clusters: list[LimitedClock] = []
        self._gpu = limited(gpu, cpufreq=False)
        self._emc = MemoryClock(emc, has_manager=self._l4t >= 36)
        self.physics = Physics(workload, lambda: self.true_clocks(busy=True), clock, seed)

        self._constant("/proc/device-tree/compatible", "\0".join(facts["compatible"]))
        self._constant("/proc/sys/kernel/random/boot_id", uuid.uuid4())
        online = sorted({core for cores in facts["cpu_policies"] for core in cores} - {*facts.get("offline_cpus", ())})
        self._constant(f"{_CPU}/online", ",".join(map(str, online)))
        for cores in facts["cpu_policies"]:
            self._add_cluster(limited([hz // 1000 for hz in cpu], cpufreq=True), cores, online=cores[0] in online)
        self._add_limits(f"/sys/class/devfreq/{facts['gpu_device']}/", self._gpu)
        gpu_name = facts["gpu_device"].partition(".")[2]
        self._constant(f"/sys/class/devfreq/{facts['gpu_device']}/device/of_node/name", gpu_name)
        self._add_memory(facts["emc_list"])
        for number, (chip, rails) in enumerate(facts["rails"].items()):
            self._add_monitor(chip, number, rails)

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
        prefix = folder.rstrip("/") + "/"
        return sorted({path[len(prefix) :].split("/")[0] for path in self._readers if path.startswith(prefix)})

    def paths(self) -> list[str]:
        return list(self._readers)

    def start_load(self) -> Load:
        return Load(self.physics)

    def true_clocks(self, *, busy: bool) -> tuple[int, int, int]:
        """What the hardware runs at, in Hz, whatever the files show."""
        return min(cluster.rate(busy) for cluster in self._clusters) * 1000, self._gpu.rate(busy), self._emc.rate(busy)

    def _constant(self, path: str, value: object) -> None:
        self._readers[path] = lambda: value

    def _add_limits(self, prefix: str, clock: LimitedClock) -> None:
        self._constant(f"{prefix}available_frequencies", " ".join(map(str, clock.rates)))
        self._readers[f"{prefix}cur_freq"] = lambda: clock.rate(self.physics.busy)
        for limit in ("min", "max"):
            self._readers[f"{prefix}{limit}_freq"] = partial(clock.read, limit)
            self._writers[f"{prefix}{limit}_freq"] = partial(clock.write, limit)

    def _add_cluster(self, clock: LimitedClock, cores: Sequence[int], *, online: bool) -> None:
        folder = f"{_CPU}/cpufreq/policy{cores[0]}"
        self._constant(f"{folder}/related_cpus", " ".join(map(str, cores)))
        self._constant(f"{folder}/affected_cpus", " ".join(map(str, cores)) if online else "")
        self._add_limits(f"{folder}/scaling_", clock)
        if online:
            self._clusters.append(clock)
            return

        def refuse(*_: int) -> None:
            raise failure(errno.EBUSY if self._l4t >= 36 else errno.EINVAL)

        self._writers.update({path: refuse for path in self._writers if path.startswith(f"{folder}/")})
        if self._l4t >= 36:
            self._readers.update({path: refuse for path in self._readers if path.startswith(f"{folder}/")})

    def _add_memory(self, listing: str) -> None:
        emc, folder = self._emc, f"{_BPMP}/clk/emc"
        self._constant(f"{folder}/min_rate", emc.rates[0])
        self._constant(f"{folder}/max_rate", emc.rates[-1])
        self._readers[f"{folder}/rate"] = lambda: emc.shown_rate(self.physics.busy)
        self._writers[f"{folder}/rate"] = emc.request
        flags = {"locked": f"{folder}/mrq_rate_locked"}
        if self._l4t >= 36:
            flags["halted"] = f"{_BPMP}/bwmgr/bwmgr_halt"
            cap_path = "/sys/kernel/nvpmodel_clk_cap/emc"
            self._readers[cap_path] = lambda: emc.shown_rate(busy=True)  # the highest rate now reachable
        else:
            cap_path = "/sys/kernel/nvpmodel_emc_cap/emc_iso_cap"
            self._readers[cap_path] = lambda: 0 if emc.cap == emc.rates[-1] else emc.cap
        self._writers[cap_path] = lambda hz: setattr(
            emc, "cap", max((rate for rate in emc.rates if rate <= hz), default=emc.rates[-1])
        )
        for flag, path in flags.items():
            self._readers[path] = partial(emc.flags.get, flag)
            self._writers[path] = partial(setitem, emc.flags, flag)
        if listing == "tables":
            for hz in emc.rates:
                self._constant(f"{_BPMP}/emc/tables/regular/{hz // 1000}", "")
        else:
            self._constant(f"{_BPMP}/emc/possible_rates", " ".join(str(hz // 1000) for hz in emc.rates) + " (kHz)")

    def _add_monitor(self, chip: str, number: int, rails: Mapping[str, float]) -> None:
        def milliamps(share: float) -> int:
            return round(self.physics.sensed_watts() * share * 1e6 / RAIL_MILLIVOLTS / STEP_MILLIAMPS) * STEP_MILLIAMPS

        def milliwatts(share: float) -> int:
            return milliamps(share) * RAIL_MILLIVOLTS // 1000

        for n, (rail, share) in enumerate(rails.items()):
            if self._l4t < 35:
                folder = f"/sys/bus/i2c/drivers/ina3221x/{chip}/iio:device{number}"
                self._constant(f"{folder}/rail_name_{n}", rail)
                self._readers[f"{folder}/in_power{n}_input"] = partial(milliwatts, share)
            else:
                folder = f"/sys/bus/i2c/drivers/ina3221/{chip}/hwmon/hwmon{number + 1}"
                self._constant(f"{folder}/in{n + 1}_label", rail)
                self._constant(f"{folder}/in{n + 1}_input", RAIL_MILLIVOLTS)
                self._readers[f"{folder}/curr{n + 1}_input"] = partial(milliamps, share)
                self._constant(f"{folder}/in7_label", "sum of shunt voltages")

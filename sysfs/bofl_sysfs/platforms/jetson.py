"""NVIDIA's Jetsons: a CPU, a GPU and a memory clock, power rails, and nvpmodel's power modes."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace

from bofl_sysfs import profiles
from bofl_sysfs.controls.limits import CPU, DEVFREQ, Cpufreq, Devfreq, limits_at
from bofl_sysfs.controls.tegra_memory import BPMP, OVERRIDE, STALLING_HZ, BpmpLock, NanoOverride
from bofl_sysfs.device import Control, Device, DeviceKnob
from bofl_sysfs.files import BoardError, read_numbers, read_text
from bofl_sysfs.meters import Meter, ina, jetson_stats
from bofl_sysfs.profiles import BoardProfile

COMPATIBLE, OWN_PROFILE = "/proc/device-tree/compatible", "/etc/bofl/board.toml"
MODE_STATUS, MODE_TABLE = "/var/lib/nvpmodel/status", "/etc/nvpmodel.conf"
GPU_NODE_NAMES = ("gpu", "gp10b", "gv11b", "ga10b")
MEMORY_DEVFREQ = f"{DEVFREQ}/bwmgr"  # from L4T 38
NO_CPU = f"no online cluster in {CPU}/cpufreq lists its rates; check that the kernel has cpufreq"
NO_GPU = f"no GPU in {DEVFREQ} lists its rates; it can appear only after its first use, and is sought every round"


class Jetson(Device):
    """Levels come from the board's own files. Only the rails that make up its power depend on the model."""

    meter_fix = f"name the right rails in {OWN_PROFILE}, or install jetson-stats beside the agent"
    bundle_patterns = (  # no serial number, address or name of a user is among them
        "/proc/device-tree/compatible|model",
        "/etc/nv_tegra_release|nvpmodel.conf",
        OWN_PROFILE,
        MODE_STATUS,
        f"{CPU}/online",
        rf"{CPU}/cpufreq/policy\d+/scaling_.*|.*_cpus|cpuinfo_m.._freq",
        f"{DEVFREQ}/.*/.*_freq|available_frequencies|governor",
        f"{DEVFREQ}/.*/device/of_node/name",
        f"{DEVFREQ}/.*/device/load",
        "/sys/kernel/nvpmodel_.*/emc.*",
        f"{BPMP}/clk/emc/rate|m.._rate|mrq_rate_locked|pto_counter",
        f"{BPMP}/bwmgr/bwmgr_halt",
        f"{BPMP}/emc/possible_rates",
        rf"{BPMP}/emc/tables/regular/\d+",
        f"{OVERRIDE}/clk_state|clk_rate",
        "/sys/kernel/debug/tegra_bwmgr/emc_m.._rate",
        r"/sys/bus/i2c/drivers/ina3221x/\d.*/iio:device.*/rail_name_.|in_.*_input",
        r"/sys/bus/i2c/drivers/ina3221|ina238/\d.*/hwmon/hwmon.*/name|.*_label|.*_input|samples|update_interval",
        "/sys/class/hwmon/.*/name|oc._event_cnt",
        "/sys/class/thermal/.*/type|temp|cur_state",
    )

    def identify(self) -> None:
        try:
            self.profile = self._find_profile()
        except BoardError:
            # The likeliest rails let `bofl doctor` show an unknown board's power.
            self.total_rails = alike.total_rails if (alike := self._by_rails()) else ["VDD_IN"]
            raise
        self.name, self.title, self.total_rails = self.profile.name, self.profile.title, self.profile.total_rails

    def find_knobs(self) -> list[DeviceKnob]:
        files, self._gpus = self.files, list(self._gpu_folders())
        locks = NanoOverride(files) if files.names(OVERRIDE) else BpmpLock(files)
        memory = Devfreq(files, MEMORY_DEVFREQ) if files.names(MEMORY_DEVFREQ) else locks
        return [
            DeviceKnob("cpu", "hz", "host", Cpufreq.clusters(files), NO_CPU),
            DeviceKnob("gpu", "hz", "accelerator", [Devfreq(files, folder) for folder in self._gpus], NO_GPU),
            DeviceKnob("emc", "hz", "memory", [memory], "the board lists no rates for it"),
        ]

    def find_meters(self) -> Iterator[Meter]:
        yield ina.RailSum(self.rails, self.total_rails)
        if self.files.is_this_machine:
            with contextlib.suppress(BoardError):
                yield jetson_stats.connect(tuple(self.total_rails))

    def find_rails(self) -> dict[str, Meter]:
        return ina.find_rails(self.files)

    def control_at(self, knob: str, address: str) -> Control | None:
        """A GPU's folder or debugfs can be gone, and the other clocks must still go back."""
        locks = {BPMP: BpmpLock(self.files), OVERRIDE: NanoOverride(self.files)}
        return limits_at(self.files, address) or locks.get(address)

    def usable_levels(self, knob: DeviceKnob, floor: float | None) -> list[int]:
        """The lowest memory rate, and any that can stall the board, is used only if a floor admits it."""
        if knob.role != "memory":
            return super().usable_levels(knob, floor)
        safe = [hz for hz in knob.levels if hz > STALLING_HZ]
        if floor is None:
            return [hz for hz in safe if hz > knob.levels[0]] or safe
        return [hz for hz in knob.levels if hz >= floor] or safe[-1:]

    def power_mode(self) -> int | None:
        match = re.search(r"pmode:(\d+)", read_text(self.files, MODE_STATUS) or "")
        return int(match[1]) if match else None

    def mode_cap(self, knob: str, control: Control) -> int | None:
        return self._mode_limit("MAX_FREQ", knob, control)

    def mode_floor(self, knob: str, control: Control) -> int | None:
        return self._mode_limit("MIN_FREQ", knob, control)

    def gpu_percent(self) -> float | None:
        loads = [per_mille for gpu in self._gpus for per_mille in read_numbers(self.files, f"{gpu}/device/load")]
        return max(loads) / 10 if loads else None

    def facts(self) -> dict[str, str | None]:
        release = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", read_text(self.files, "/etc/nv_tegra_release") or "")
        l4t, mode = release and f"{release[1]}.{release[2]}", self.power_mode()
        named = re.search(rf"POWER_MODEL\s+ID={mode}\s+NAME=(\w+)", read_text(self.files, MODE_TABLE) or "")
        mode_name = named[1] if named else str(mode)
        return {"l4t": l4t, "software": l4t and f"L4T {l4t}", "power_mode": None if mode is None else mode_name}

    def notes(self) -> Iterator[str]:
        with contextlib.suppress(BoardError):
            for knob in self.knobs.values():
                if any(len(one.levels) > 1 and one.mismatch(one.levels[-1]) is None for one in knob.controls):
                    yield f"{knob} is held at its top, as by jetson_clocks, so it saves nothing between rounds"

    def _mode_limit(self, kind: str, knob: str, control: Control) -> int | None:
        """nvpmodel's table names a cluster by its first core, and gives its limits in kHz and the others in Hz."""
        targets, limits, mode = {"GPU": "gpu", "EMC": "emc"}, {}, self.power_mode()
        text = re.sub("#.*", "", read_text(self.files, MODE_TABLE) or "")
        for heading, body in re.findall(r"<([^>]*)>([^<]*)", text):
            if (name := re.search(r"PARAM.*NAME=(\w+)", heading)) and (core := re.search(r"/(cpu\d+)/cpufreq/", body)):
                targets[name[1]] = core[1]
            elif re.search(rf"POWER_MODEL\s+ID={mode}\b", heading):
                rows = re.findall(rf"(\w+)\s+{kind}\s+(-?\d+)", body)
                limits = {targets[name]: int(limit) for name, limit in rows if name in targets}
        return limits.get(f"cpu{control.first_core}" if isinstance(control, Cpufreq) else knob)

    def _find_profile(self) -> BoardProfile:
        """The user's own, else by part number, else by the chip and the rails that a known board has."""
        if (text := read_text(self.files, OWN_PROFILE)) is not None:
            return profiles.own_profile(text, OWN_PROFILE)
        if (compatible := read_text(self.files, COMPATIBLE)) is None:
            raise BoardError(f"this is not a Jetson: there is no {COMPATIBLE}")
        # Whole parts are compared, since "jetson-xavier" also begins the Xavier NX's name.
        parts = {part.removesuffix("-super") for part in re.split("[\0\n,+]", compatible)}
        for profile in profiles.boards():
            if parts.intersection(profile.compatible):
                return profile
        if alike := self._by_rails(parts):
            return replace(alike, name=alike.socs[0], title=f"Jetson ({alike.socs[0]})")
        rails = ", ".join(self.find_rails())
        found = f"with the power rails {rails}" if rails else "with no power rail that this user can read"
        names = compatible.split("\0")
        raise BoardError(f"unknown board {names}, {found}: describe it in {OWN_PROFILE} (docs/boards.md)")

    def _by_rails(self, socs: set[str] | None = None) -> BoardProfile | None:
        """A known board whose total's rails are all here. An input rail covers the others, so the fewest come first."""
        rails = self.find_rails().keys()
        alike = [one for one in profiles.boards() if rails >= {*one.total_rails} and (not socs or socs & {*one.socs})]
        return min(alike, key=lambda one: len(one.total_rails), default=None)

    def _gpu_folders(self) -> Iterator[str]:
        """Video and other engines share the devfreq class. On Thor the video decoder is a part of the GPU."""
        for name in self.files.names(DEVFREQ):
            node_name = read_text(self.files, f"{DEVFREQ}/{name}/device/of_node/name") or name.rpartition(".")[2]
            if name.startswith("gpu-gpc") or (node_name in GPU_NODE_NAMES and not name.startswith("gpu-")):
                yield f"{DEVFREQ}/{name}"

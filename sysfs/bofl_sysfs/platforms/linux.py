"""What any Linux machine may have: cpufreq's clusters, devfreq's GPU and memory clocks, NVIDIA cards, and meters."""

import re
from collections.abc import Iterator, Sequence

from bofl_sysfs import cards
from bofl_sysfs.controls.limits import CPU, DEVFREQ, Cpufreq, Devfreq, limits_at
from bofl_sysfs.device import Control, Device, DeviceKnob
from bofl_sysfs.files import BoardError, read_text
from bofl_sysfs.meters import Meter, MeterSum, host
from bofl_sysfs.platforms.unknown_jetson import is_tegra

COMPATIBLE, MODEL = "/proc/device-tree/compatible", "/proc/device-tree/model"
KERNEL_RELEASE = "/proc/sys/kernel/osrelease"
MOST_LEVELS = 15  # of a knob: steps of some 6% of the top rate, which a round's mix of two settings fills in
# The names of devfreq's devices, without their addresses. Video engines, buses and NPUs do no training.
GPU_NODES = re.compile(r"gpu|mali\w*|g3d|kgsl-3d0|adreno")
MEMORY_NODES = re.compile(r"dmc|ddrc|(memory|dram)-controller")
NO_CPU = f"{CPU}/cpufreq has no policy that gives its rates, as is usual in a virtual machine"


class Linux(Device):
    """A machine whose knobs and meters are found, not known. A subclass says which machines, and names them."""

    is_fallback = True
    meter_fix = host.FIX
    bundle_patterns: Sequence[str] = (
        "/proc/device-tree/compatible|model",
        KERNEL_RELEASE,
        f"{CPU}/online|present",
        rf"{CPU}/cpu\d+/cpu_capacity",
        rf"{CPU}/cpufreq/policy\d+/scaling_.*|.*_cpus|cpuinfo_m.._freq|base_frequency|boost|amd_pstate_.*|energy_.*",
        f"{CPU}/cpufreq/boost",
        "/sys/devices/cpu_atom/cpus",
        f"{CPU}/intel_pstate|amd_pstate/status|no_turbo|m.._perf_pct",
        f"{DEVFREQ}/.*/.*_freq|available_frequencies|governor",
        f"{DEVFREQ}/.*/device/of_node/name",
        "/sys/class/thermal/.*/type|temp|cur_state",
        *host.BUNDLE_PATTERNS,
        *cards.BUNDLE_PATTERNS,
    )

    def find_knobs(self) -> list[DeviceKnob]:
        self.cards = cards.find_cards(self.files, self.cards)
        kinds = list(self._clusters_by_kind())
        little = kinds.pop(0) if len(kinds) > 1 else []  # a third kind would make too many settings
        big = [one for kind in kinds for one in kind]
        optional = [
            DeviceKnob("cpu_little", "hz", "host", little),
            DeviceKnob("gpu", "hz", "accelerator", self._devfreq(GPU_NODES)),
            DeviceKnob("mem", "hz", "memory", self._devfreq(MEMORY_NODES)),
        ]
        knobs = [DeviceKnob("cpu", "hz", "host", big, NO_CPU), *(knob for knob in optional if knob.controls)]
        # Training runs on a card, if there is one, so that takes the name from a built-in GPU.
        return list({knob.name: knob for knob in (*knobs, *cards.knobs(self.files, self.cards))}.values())

    def find_meters(self) -> Iterator[Meter]:
        """A meter of the whole machine includes its cards. The processor's does not, so theirs are added to it."""
        of_cards = cards.meters(self.cards)
        for meter in host.find_meters(self.files):
            yield MeterSum([meter, *of_cards]) if meter.covers == "package" and of_cards else meter
        if of_cards:
            yield MeterSum(of_cards)

    def find_rails(self) -> dict[str, Meter]:
        return dict(host.find_rails(self.files))

    def control_at(self, knob: str, address: str) -> Control | None:
        """By its address alone: a cluster may be offline, or a device gone, and the others must still go back."""
        return limits_at(self.files, address) or cards.control_at(self.files, address)

    def usable_levels(self, knob: DeviceKnob, floor: float | None) -> list[int]:
        """As on a Jetson, memory's lowest rate is used only if a floor admits it."""
        levels = super().usable_levels(knob, floor)
        if knob.role == "memory" and floor is None and isinstance(knob.controls[0], Devfreq):
            levels = levels[1:]
        return thinned(levels)

    def gpu_percent(self) -> float | None:
        return cards.busy_percent(self.cards)

    def facts(self) -> dict[str, str | None]:
        kernel = read_text(self.files, KERNEL_RELEASE)
        driver, governor = (self._of_first_cluster(name) for name in ("scaling_driver", "scaling_governor"))
        software = [kernel and f"Linux {kernel}", driver and f"{driver} with the {governor} governor"]
        return {"software": ", ".join(filter(None, software)) or None, "cpufreq_driver": driver, "governor": governor}

    def _refuse_tegra(self) -> None:
        if is_tegra(self.files):
            raise BoardError("this is a Jetson, which only its own platform may set")

    def _clusters_by_kind(self) -> Sequence[Sequence[Cpufreq]]:
        return Cpufreq.kinds(self.files)

    def _devfreq(self, nodes: re.Pattern[str]) -> list[Devfreq]:
        folders = {name: f"{DEVFREQ}/{name}" for name in self.files.names(DEVFREQ)}
        return [
            Devfreq(self.files, folder)
            for name, folder in folders.items()
            for node in [read_text(self.files, f"{folder}/device/of_node/name") or name]
            if nodes.fullmatch(re.split("[.,]", node)[-1])
        ]

    def _of_first_cluster(self, name: str) -> str | None:
        texts = (read_text(self.files, f"{one.address}/{name}") for one in Cpufreq.clusters(self.files))
        return next(filter(None, texts), None)


class DeviceTreeBoard(Linux):
    """A single-board computer, such as one with an RK3588. Its device tree names its model."""

    def identify(self) -> None:
        self._refuse_tegra()
        if not (compatible := read_text(self.files, COMPATIBLE)):
            raise BoardError(f"there is no {COMPATIBLE}")
        self.name = slug(compatible.split("\0")[0]) or "board"
        self.title = one_line(read_text(self.files, MODEL) or "") or self.name


def thinned(levels: Sequence[int]) -> list[int]:
    """At most MOST_LEVELS of them, spread evenly, with both ends."""
    if len(levels) <= MOST_LEVELS:
        return list(levels)
    wanted = [levels[0] + (levels[-1] - levels[0]) * step / (MOST_LEVELS - 1) for step in range(MOST_LEVELS)]
    return sorted({min(levels, key=lambda level: abs(level - rate)) for rate in wanted})


def slug(text: str) -> str:
    """Words in lower case joined by hyphens, short enough for a column of a table."""
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:48].rstrip("-")


def one_line(text: str) -> str:
    """A firmware's text, fit to print."""
    return "".join(filter(str.isprintable, " ".join(text.split())))[:100]

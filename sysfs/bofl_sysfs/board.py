"""Finds which Jetson this is and what can be controlled on it. Discovery only reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from bofl_sysfs.controls import Control, Limits, open_memory
from bofl_sysfs.files import BoardError, Files, read_numbers, read_text
from bofl_sysfs.identity import identify
from bofl_sysfs.power import PowerSource, find_power_source
from bofl_sysfs.profiles import Profile

CPU = "/sys/devices/system/cpu"
DEVFREQ = "/sys/class/devfreq"
GPU_NODE_NAMES = ("gpu", "gp10b", "gv11b", "ga10b")
UNCONTROLLED = 0  # the one level of a clock that is left alone
NOT_FOUND = {
    "cpu": f"no online cluster in {CPU}/cpufreq lists its rates; check that the kernel has cpufreq",
    "gpu": f"no GPU in {DEVFREQ} lists its rates; it can appear only after its first use, and is sought every round",
    "emc": "the board lists no rates for it",
}


class ClockError(BoardError):
    """One clock cannot be set. The others may still be."""

    def __init__(self, domain: str, cause: object) -> None:
        super().__init__(f"the {domain} clock is left alone: {cause}")
        self.domain = domain


@dataclass(frozen=True)
class Board:
    """The board in its present power mode. Discover it again after the mode may have changed."""

    profile: Profile
    files: Files
    controls: Mapping[str, list[Control]]  # by domain; the CPU has one for each cluster
    sensor: PowerSource | None
    problems: list[str]

    @property
    def levels(self) -> dict[str, list[int]]:
        """The usable rates of "cpu", "gpu" and "emc": Hz, ascending, within the power mode's caps."""
        return {
            domain: sorted({hz for control in controls for hz in control.levels}) or [UNCONTROLLED]
            for domain, controls in self.controls.items()
        }

    def settings(self) -> dict[str, int]:
        """Every file that `pin` may change, with its present value."""
        controls = [control for domain in self.controls.values() for control in domain]
        return {path: value for control in controls for path, value in control.settings().items()}

    def pinned(self, clocks: Mapping[str, int]) -> dict[str, int]:
        """What `pin` writes."""
        return {path: value for _, one, hz in self._targets(clocks) for path, value in one.pinned(hz).items()}

    def pin(self, clocks: Mapping[str, int]) -> None:
        """Pin the domains named. Nothing is written unless every rate is one of `levels`, or UNCONTROLLED."""
        levels = self.levels
        for domain, hz in clocks.items():
            if hz not in (*levels[domain], UNCONTROLLED):
                raise BoardError(f"{hz} Hz is not a {domain} level of this board in its present power mode")
        for domain, control, hz in self._targets(clocks):
            try:
                control.pin(hz)
            except BoardError as error:
                raise ClockError(domain, error) from error

    def slips(self, clocks: Mapping[str, int]) -> dict[str, str]:
        """By domain, how a pin fails to read back. Allow it a few milliseconds first."""
        slips = {}
        for domain, control, hz in self._targets(clocks):
            try:
                if slip := control.slip(hz):
                    slips[domain] = slip
            except BoardError as error:
                slips[domain] = str(error)
        return slips

    def current_clocks(self) -> dict[str, int | None]:
        """The rates that the board reports now, or None for a clock that it does not show."""
        clocks: dict[str, int | None] = {}
        for domain, controls in self.controls.items():
            try:
                clocks[domain] = max((control.current_hz() for control in controls), default=None)
            except BoardError:
                clocks[domain] = None
        return clocks

    def _targets(self, clocks: Mapping[str, int]) -> Iterator[tuple[str, Control, int]]:
        """Clusters can have different caps, so each gets its own nearest level below."""
        for domain, hz in clocks.items():
            for control in self.controls[domain] if hz != UNCONTROLLED else ():
                yield domain, control, max((one for one in control.levels if one <= hz), default=control.levels[0])


def discover(files: Files, profile: Profile | None = None, left_alone: Mapping[str, str] | None = None) -> Board:
    """Raises BoardError for an unknown board. A clock or sensor that is unusable is left out and explained.

    `left_alone` gives, by domain, the problem of each clock that is not to be used.
    """
    profile, problems = profile or identify(files), []
    openers: dict[str, list[Callable[[], Control]]] = {
        "cpu": [partial(Limits, files, folder, cpufreq=True) for folder in _online_cpu_policies(files)],
        "gpu": [partial(Limits, files, folder, cpufreq=False) for folder in gpu_nodes(files)],
        "emc": [partial(open_memory, files)],
    }
    controls: dict[str, list[Control]] = {domain: [] for domain in openers}
    for domain, candidates in openers.items():
        if left_alone and domain in left_alone:
            problems.append(left_alone[domain])
            continue
        cause = NOT_FOUND[domain]
        for open_control in candidates:
            try:
                if (control := open_control()).levels:
                    controls[domain].append(control)
            except BoardError as error:
                cause = str(error)
        if not controls[domain]:
            problems.append(str(ClockError(domain, cause)))
    try:
        sensor = find_power_source(files, profile.total_rails)
    except BoardError as error:
        sensor = None
        problems.append(str(error))
    return Board(profile, files, controls, sensor, problems)


def is_offline(files: Files, policy_folder: str) -> bool:
    """An offline cluster keeps its folder, and on older kernels even reads well, but lists no running core."""
    online = re.findall(r"(\d+)(?:-(\d+))?", read_text(files, f"{CPU}/online") or "")
    cores = read_numbers(files, f"{policy_folder}/related_cpus") or [int(policy_folder.rpartition("policy")[2])]
    running = any(int(first) <= core <= int(last or first) for first, last in online for core in cores)
    return read_text(files, f"{policy_folder}/affected_cpus") == "" or bool(online and not running)


def _online_cpu_policies(files: Files) -> Iterator[str]:
    for name in files.names(f"{CPU}/cpufreq"):
        if re.fullmatch(r"policy\d+", name) and not is_offline(files, f"{CPU}/cpufreq/{name}"):
            yield f"{CPU}/cpufreq/{name}"


def gpu_nodes(files: Files) -> Iterator[str]:
    """Video and other engines share the devfreq class. On Thor the video decoder is a part of the GPU."""
    for name in files.names(DEVFREQ):
        node_name = read_text(files, f"{DEVFREQ}/{name}/device/of_node/name") or name.rpartition(".")[2]
        if name.startswith("gpu-gpc") or (node_name in GPU_NODE_NAMES and not name.startswith("gpu-")):
            yield f"{DEVFREQ}/{name}"

"""Finds which Jetson this is and what can be controlled on it. Discovery only reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from bofl_sysfs import profiles
from bofl_sysfs.controls import Control, Limits, MemoryLock
from bofl_sysfs.files import BoardError, Files, read_numbers, read_text
from bofl_sysfs.power import PowerSensor
from bofl_sysfs.profiles import Profile

COMPATIBLE = "/proc/device-tree/compatible"
CPU = "/sys/devices/system/cpu"
DEVFREQ = "/sys/class/devfreq"
GPU_NODE_NAMES = ("gpu", "gp10b", "gv11b", "ga10b")
UNCONTROLLED = 0  # the one level of a clock that is left alone


@dataclass(frozen=True)
class Board:
    """The board in its present power mode. Discover it again after the mode may have changed."""

    profile: Profile
    files: Files
    controls: Mapping[str, list[Control]]  # by domain; the CPU has one for each cluster
    sensor: PowerSensor | None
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

    def pin(self, clocks: Mapping[str, int]) -> None:
        """Pin the domains named. Nothing is written unless every rate is one of `levels`."""
        levels = self.levels
        for domain, hz in clocks.items():
            if hz not in levels[domain]:
                raise BoardError(f"{hz} Hz is not a {domain} level of this board in its present power mode")
        for control, hz in self._targets(clocks):
            control.pin(hz)

    def holds(self, clocks: Mapping[str, int]) -> bool:
        """Whether the pin reads back. Allow it a few milliseconds first."""
        return all(control.holds(hz) for control, hz in self._targets(clocks))

    def current_clocks(self) -> dict[str, int | None]:
        """The rates that the board reports now, or None for a clock that it does not show."""
        return {
            domain: max((control.current_hz() for control in controls), default=None)
            for domain, controls in self.controls.items()
        }

    def _targets(self, clocks: Mapping[str, int]) -> Iterator[tuple[Control, int]]:
        """Clusters can have different caps, so each gets its own nearest level below."""
        for domain, hz in clocks.items():
            for control in self.controls[domain]:
                yield control, max((level for level in control.levels if level <= hz), default=control.levels[0])


def discover(files: Files) -> Board:
    """Raises BoardError for an unknown board. A clock or sensor that is unusable is left out and explained."""
    profile, problems = _identify(files), []
    openers: dict[str, list[Callable[[], Control]]] = {
        "cpu": [partial(Limits, files, folder, cpufreq=True) for folder in _online_cpu_policies(files)],
        "gpu": [partial(Limits, files, folder, cpufreq=False) for folder in _gpu_nodes(files)],
        "emc": [partial(MemoryLock, files)],
    }
    controls: dict[str, list[Control]] = {}
    for domain, candidates in openers.items():
        controls[domain], cause = [], "the board lists no rates for it"
        for open_control in candidates:
            try:
                if (control := open_control()).levels:
                    controls[domain].append(control)
            except BoardError as error:
                cause = str(error)
        if not controls[domain]:
            problems.append(f"the {domain} clock is left alone: {cause}")
    try:
        sensor = PowerSensor(files, profile.total_rails)
    except BoardError as error:
        sensor = None
        problems.append(str(error))
    return Board(profile, files, controls, sensor, problems)


def _identify(files: Files) -> Profile:
    compatible = read_text(files, COMPATIBLE)
    if compatible is None:
        raise BoardError(f"this is not a Jetson: there is no {COMPATIBLE}")
    # Whole parts are compared, since "jetson-xavier" also begins the Xavier NX's name.
    parts = {part.removesuffix("-super") for part in re.split("[\0,+]", compatible)}
    known = [profiles.board_profile(name) for name in profiles.names("boards")]
    for profile in known:
        if parts.intersection(profile.compatible):
            return profile
    titles = ", ".join(profile.title for profile in known)
    raise BoardError(f"unknown board {compatible.split(chr(0))}: the known ones are {titles}")


def _online_cpu_policies(files: Files) -> Iterator[str]:
    """An offline cluster keeps its folder, and on older kernels even reads well, but lists no running core."""
    online = re.findall(r"(\d+)(?:-(\d+))?", read_text(files, f"{CPU}/online") or "")
    for name in files.names(f"{CPU}/cpufreq"):
        folder = f"{CPU}/cpufreq/{name}"
        if not name.startswith("policy") or read_text(files, f"{folder}/affected_cpus") == "":
            continue
        cores = read_numbers(files, f"{folder}/related_cpus")
        if not (online and cores) or any(int(a) <= core <= int(b or a) for a, b in online for core in cores):
            yield folder


def _gpu_nodes(files: Files) -> Iterator[str]:
    """Video and other engines share the devfreq class."""
    for name in files.names(DEVFREQ):
        node_name = read_text(files, f"{DEVFREQ}/{name}/device/of_node/name") or name.rpartition(".")[2]
        if node_name in GPU_NODE_NAMES:
            yield f"{DEVFREQ}/{name}"

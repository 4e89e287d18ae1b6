"""A Jetson that no board profile describes. It is measured, and none of its clocks is set."""

from collections.abc import Mapping

from bofl_sysfs.controls.limits import DEVFREQ
from bofl_sysfs.device import DeviceKnob
from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.platforms.jetson import COMPATIBLE, MODE_TABLE, OWN_PROFILE, Jetson

SOC, GRACE_ID = "/sys/devices/soc0", "36"  # Grace is of the same family, but is a server's processor
TEGRA_FILES = (OWN_PROFILE, MODE_TABLE, "/etc/nv_tegra_release")
TEGRA_FOLDERS = ("/sys/kernel/debug/bpmp", "/sys/module/nvgpu", "/sys/module/tegra_fuse", f"{DEVFREQ}/bwmgr")


def is_tegra(files: Files) -> bool:
    """Whether anything shows NVIDIA's chip. A container hides the device tree and /etc, but not /sys.

    No general platform may take such a board: it would know neither its power modes nor the rates that hang it.
    """
    return (
        "nvidia," in (read_text(files, COMPATIBLE) or "")
        or (read_text(files, f"{SOC}/family") == "Tegra" and read_text(files, f"{SOC}/soc_id") != GRACE_ID)
        or any(read_text(files, path) is not None for path in TEGRA_FILES)
        or any(files.names(folder) for folder in TEGRA_FOLDERS)
    )


class UnknownJetson(Jetson):
    """Its power is that of the likeliest rails, and its first problem says how to describe it."""

    is_fallback, known = True, False

    def identify(self) -> None:
        if not is_tegra(self.files):
            raise BoardError("this is not a Jetson")
        self.name, self.title = "unknown-jetson", "unknown Jetson"
        try:
            super().identify()
        except BoardError as error:
            self._cause = str(error)
        if read_text(self.files, COMPATIBLE) is None and read_text(self.files, OWN_PROFILE) is None:
            self._cause = f"unknown board, with no {COMPATIBLE}: describe it in {OWN_PROFILE} (docs/boards.md)"

    def refresh(self, left_alone: Mapping[str, str] | None = None) -> None:
        super().refresh(left_alone)
        self.problems.insert(0, self._cause)

    def usable_levels(self, knob: DeviceKnob, floor: float | None) -> list[int]:
        return []

"""Raspberry Pis, whose firmware has the last word on the CPU's clock, and tells cpufreq nothing of it."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from bofl_sysfs.controls import rate_mismatch
from bofl_sysfs.controls.limits import Cpufreq
from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.meters import Meter
from bofl_sysfs.meters.pmic import Pmic
from bofl_sysfs.platforms.linux import COMPATIBLE, DeviceTreeBoard
from bofl_sysfs.throttling import Throttling
from bofl_sysfs.videocore import FIRMWARE

PI_5_CHIP = "brcm,bcm2712"
PI_5_LOWEST_HZ = 1_500_000_000  # some kernels list rates below it, and the chip then runs at this one
# By the bit of get_throttled that shows it now. Under-voltage comes first, since it sets the others too.
CAUSES = {0: "under-voltage", 3: "the soft temperature limit", 2: "its temperature", 1: "its temperature"}
SINCE_BOOT = 16  # the same bits, so many places up, show that it has happened
NO_FIRMWARE = f"the firmware does not answer through {FIRMWARE}, so its throttling is not seen"


def _answer(files: Files, command: str) -> int | None:
    """The number in an answer such as "throttled=0x50005" or "frequency(0)=1500012800"."""
    text = read_text(files, f"{FIRMWARE}/{command}") or ""
    match = re.fullmatch(r"(?:throttled|frequency\(\d+\))=(0x[0-9a-f]+|\d+)", text)
    return int(match[1], 16 if "x" in match[1] else 10) if match else None


def _cause(flags: int) -> str | None:
    return next((cause for bit, cause in CAUSES.items() if flags >> bit & 1), None)


class FirmwareThrottling(Throttling):
    """The kernel's signs of throttling, and the firmware's."""

    def heat(self) -> str | None:
        cause = _cause(_answer(self._files, "get_throttled") or 0)
        return f"the firmware is slowing it for {cause}" if cause else super().heat()


class FirmwareClock(Cpufreq):
    """The CPU's clock, with its true rate. `lowest_hz` is the least at which the chip runs."""

    def __init__(self, files: Files, folder: str, lowest_hz: int) -> None:
        super().__init__(files, folder)
        self._lowest_hz = lowest_hz

    def read_levels(self) -> list[int]:
        return [hz for hz in super().read_levels() if hz >= self._lowest_hz]

    def current(self) -> int:
        return _answer(self.files, "measure_clock arm") or super().current()

    def mismatch(self, level: int) -> str | None:
        return super().mismatch(level) or rate_mismatch(_answer(self.files, "measure_clock arm") or level, level)


class RaspberryPi(DeviceTreeBoard):
    """Any model. Only the fifth has a power sensor of its own, in its power-management chip (PMIC)."""

    is_fallback = False
    bundle_patterns = ()  # the firmware's answers cannot be listed, and `refresh` asks for each

    def identify(self) -> None:
        super().identify()
        if not self.name.startswith("raspberrypi-"):
            raise BoardError("this is not a Raspberry Pi")
        model = self.name.removeprefix("raspberrypi-").removesuffix("-model-b")
        self.name = f"pi{model}" if model[0].isdigit() else f"pi-{model}"

    def refresh(self, left_alone: Mapping[str, str] | None = None) -> None:
        super().refresh(left_alone)
        if None in [_answer(self.files, command) for command in ("get_throttled", "measure_clock arm")]:
            self.problems.append(f"{NO_FIRMWARE}; it needs root and Raspberry Pi's own kernel")

    def find_meters(self) -> Iterator[Meter]:
        if self._is_pi_5():
            yield Pmic(self.files)
        yield from super().find_meters()

    @cached_property
    def throttling(self) -> Throttling:
        return FirmwareThrottling(self.files)

    def notes(self) -> Iterator[str]:
        if cause := _cause((_answer(self.files, "get_throttled") or 0) >> SINCE_BOOT):
            fix = "use a stronger power supply" if cause == CAUSES[0] else "cool the board"
            yield f"since boot, the firmware has slowed the CPU for {cause}; nothing is learnt while it does, so {fix}"

    def _clusters_by_kind(self) -> list[list[FirmwareClock]]:
        lowest_hz = PI_5_LOWEST_HZ if self._is_pi_5() else 0
        return [[FirmwareClock(self.files, one.address, lowest_hz) for one in Cpufreq.clusters(self.files)]]

    def _is_pi_5(self) -> bool:
        return PI_5_CHIP in (read_text(self.files, COMPATIBLE) or "").split("\0")

"""PCs, servers and virtual machines: any machine that has no device tree."""

import hashlib
import re
from collections.abc import Iterator
from functools import cached_property

from bofl_sysfs import cards
from bofl_sysfs.controls.limits import CPU, Cpufreq
from bofl_sysfs.files import BoardError, read_text
from bofl_sysfs.platforms.linux import COMPATIBLE, Linux, one_line, slug
from bofl_sysfs.throttling import Throttling

DMI, ARM_MODEL = "/sys/class/dmi/id", f"{CPU}/cpu0/regs/identification/midr_el1"
MODEL_FILES = (*(f"{DMI}/{name}" for name in ("sys_vendor", "product_name", "board_name")), f"{CPU}/present")
# What a processor's name has besides its model, as in "12th Gen Intel(R) Core(TM) i7-12700 CPU @ 2.10GHz".
FILLER = re.compile(r"\((R|TM)\)|\d+th Gen|\b(CPU|Processor|\w+-Cores?)\b|@.*|\b(with|w/) .*", re.IGNORECASE)


class PcThrottling(Throttling):
    """A PC's processor may run at 95 C by design, and then slows itself without touching its limits.

    That is part of a setting's cost, so only the kernel's own cooling counts.
    """

    cuts_clocks = re.compile("cpufreq|Processor|intel_powerclamp")
    hot_millidegrees = float("inf")


class Pc(Linux):
    """Two PCs have one name only if their processors, counts of cores, mainboards and cards are all alike."""

    def identify(self) -> None:
        self._refuse_tegra()
        if read_text(self.files, COMPATIBLE):
            raise BoardError("this is not a PC: it has a device tree")
        self.cards = cards.find_cards(self.files, self.cards)
        # On ARM that file names no model, and may hold a serial number, which a bundle would record.
        arm_model = read_text(self.files, ARM_MODEL)
        about = f"model: {arm_model}" if arm_model else read_text(self.files, "/proc/cpuinfo") or ""
        model = dict(re.findall(r"(?m)^(model name|cpu family|model)\s*: *(.*)", about)[::-1])
        processor, of_cards = one_line(FILLER.sub(" ", model.get("model name", ""))), [one.title for one in self.cards]
        identity = [sorted(model.items()), sorted(of_cards), *(read_text(self.files, path) for path in MODEL_FILES)]
        parts = [*filter(None, [processor]), *dict.fromkeys(of_cards)]
        words = re.sub(r"(?i)\b(Intel|AMD|NVIDIA|GeForce)\b", "", " ".join(parts))
        self.name = f"{slug(f'pc {words}')}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:6]}"
        self.title = f"PC with {' and '.join(parts)}" if parts else "PC"

    @cached_property
    def throttling(self) -> Throttling:
        return PcThrottling(self.files)

    def notes(self) -> Iterator[str]:
        clusters = self.knobs["cpu"].controls if "cpu" in self.knobs else ()
        if any(isinstance(one, Cpufreq) and one.releases for one in clusters):
            yield "cpu levels above the base clock are turbo, so they are approximate, and the top one is no pin"

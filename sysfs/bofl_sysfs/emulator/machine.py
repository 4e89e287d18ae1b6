"""An emulated Raspberry Pi or PC: its firmware, energy counters and cards, and the power at its wall."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from bofl_sysfs.bundle import Contents, RecordedFiles
from bofl_sysfs.emulator.board import EmulatedBoard
from bofl_sysfs.emulator.card import EmulatedCard, LockedClock
from bofl_sysfs.emulator.layout import CPU
from bofl_sysfs.emulator.load import Load
from bofl_sysfs.emulator.machine_layout import FIRMWARE, POWERCAP, pmic_answer
from bofl_sysfs.emulator.workload import PARTS, Activity, Levels, Rates, Workload, true_cpu_hz
from bofl_sysfs.nvml import NVML
from bofl_sysfs.platforms import discover

LAG_SECONDS = 0.02  # assumed: neither the PMIC nor a counter is reported to lag
PMIC_NOISE = 0.02  # assumed spread of a reading; it is reported to be noisy
RAPL_STEP_MICROJOULES = 61
RAPL_SHARES = {"package": 0.94, "dram": 0.06, "core": 0.7, "uncore": 0.02, "psys": 1.3}  # assumed, of package and dram
CARD_STEP_SECONDS = 0.1  # the longest reported between two values of a card's counter
RESTING_CARD_WATTS = 15.0  # of each card but the first, which does the work
THROTTLED_NOW, THROTTLED_SINCE_BOOT = 0x6, 0x60000  # a Pi's flags for a capped and throttled clock


class EmulatedMachine(EmulatedBoard):
    """`physics.joules` is what the machine's own meters see together. `facts` are its profile's."""

    def __init__(
        self,
        contents: Contents,
        workload: Callable[[Levels], Workload],
        watts: float,
        clock: Callable[[], float],
        facts: Mapping[str, Any],
    ) -> None:
        self._facts, self._booted_at = facts, clock()
        knobs = discover(RecordedFiles(contents)).knobs
        self._knobs = {one.address: name for name, knob in knobs.items() if name in PARTS for one in knob.controls}
        self.cards: list[EmulatedCard] = []
        self.locks: dict[str, LockedClock] = {}  # the cards' clocks, by the path of each one's lock
        self.firmware_flags = 0  # a Pi's, as get_throttled shows them
        self._card_step = (0, 0.0)  # the number of the card's last step, and its joules then
        super().__init__(contents, workload, watts, clock)
        self.physics.lag_seconds = LAG_SECONDS
        has_rapl = bool(self.names(POWERCAP))
        self._host_share = facts.get("package_share", 0.0) * has_rapl if self.cards else 1.0

    def wall_watts(self, metered_watts: float) -> float:
        """What the machine draws from the wall while its own meters see so much."""
        return float(self._facts["wall"]["gain"] * metered_watts + self._facts["wall"]["base_watts"])

    def wall_joules(self) -> float:
        """The true energy since it was made, which no file shows."""
        with self.physics.now():
            seconds = self._clock() - self._booted_at
            return seconds and seconds * self.wall_watts(self.physics.joules / seconds)

    def start_load(self, pid: int = 0) -> Load:
        for card in self.cards[:1]:
            card.pids.add(pid)
        return super().start_load()

    def settings(self) -> dict[str, str]:
        """With the cards' locks, which no read shows."""
        limits = {path: self.read(path) for path in self.writers if not path.startswith(NVML)}
        return {**limits, **{path: str(clock.locked_mhz) for path, clock in self.locks.items()}}

    def heat(self, hot: bool) -> None:
        """A Pi's firmware takes the CPU to its lowest rate, unseen by cpufreq. A PC's kernel caps it."""
        with self.physics.now():
            for card in self.cards:
                card.heat(hot)
            if self.names(FIRMWARE):
                self.firmware_flags = (THROTTLED_NOW | THROTTLED_SINCE_BOOT) if hot else THROTTLED_SINCE_BOOT
            else:
                super().heat(hot)

    def _knob_at(self, folder: str) -> str | None:
        return self._knobs.get(folder)

    def _rates(self, activity: Activity) -> Rates:
        rates = dict(zip(self.clocks, super()._rates(activity), strict=True))
        if "cpu" in rates:
            slowed = self.firmware_flags & THROTTLED_NOW
            rates["cpu"] = true_cpu_hz(self._facts, 1000 * self.clocks["cpu"][0].rates[0] if slowed else rates["cpu"])
        return tuple(rates.values())

    def _add_own_parts(self) -> None:
        for folder in (f"{CPU}/cpufreq/{name}" for name in self.names(f"{CPU}/cpufreq")):
            if folder in self._knobs and f"{folder}/scaling_available_frequencies" not in self.contents:
                self._add_limits(f"{folder}/scaling_")
        self._add_firmware()
        self._add_rapl()
        for name in self.names(NVML):
            if self.names(f"{NVML}/{name}"):
                self._add_card(f"{NVML}/{name}")

    def _add_firmware(self) -> None:
        answers: dict[str, Callable[[], object]] = {
            "get_throttled": lambda: f"throttled={self.firmware_flags:#x}",
            "pmic_read_adc": lambda: pmic_answer(
                self.physics.sensed_watts() * self.physics.random.gauss(1, PMIC_NOISE)
            ),
        }
        if self.clocks["cpu"]:
            answers["measure_clock arm"] = lambda: f"frequency(0)={self._rates(self.physics.activity)[0] + 12_800}"
        for command, answer in answers.items():
            if isinstance(self.contents.get(f"{FIRMWARE}/{command}"), str):
                self._readers[f"{FIRMWARE}/{command}"] = answer

    def _add_rapl(self) -> None:
        folders = [f"{POWERCAP}/{zone}" for zone in self.names(POWERCAP)]
        names = {folder: str(self.contents.get(f"{folder}/name")) for folder in folders}
        packages = len({name for name in names.values() if name.startswith("package")}) or 1
        for folder, name in names.items():
            share = RAPL_SHARES.get(re.sub("-.*", "", name), 0.0) / packages
            for first in self._numbers(f"{folder}/energy_uj"):
                span = max(self._numbers(f"{folder}/max_energy_range_uj"), default=2**64)
                self._readers[f"{folder}/energy_uj"] = partial(self._rapl_count, first, share, span)

    def _rapl_count(self, first: int, share: float, span: int) -> int:
        steps = int(1e6 * share * self._host_share * self.physics.joules / RAPL_STEP_MICROJOULES)
        return (first + RAPL_STEP_MICROJOULES * steps) % span

    def _add_card(self, folder: str) -> None:
        if self.cards:
            card = EmulatedCard(folder, self.contents, lambda: "idle", lambda: RESTING_CARD_WATTS, self._resting_joules)
        else:
            card = EmulatedCard(
                folder, self.contents, lambda: self.physics.activity, self._card_watts, self._card_joules
            )
            for name, clock in card.clocks.items():
                if len(clock.rates) > 1:
                    self.clocks[name] = [clock]
        self.cards.append(card)
        self.locks.update({f"{folder}/{name}_lock_mhz": clock for name, clock in card.clocks.items()})
        self._readers.update(card.readers)
        self.writers.update(card.writers)
        self.contents.update({path: "" for path in card.readers if path not in self.contents})  # a bundle omits some

    def _resting_joules(self) -> float:
        return RESTING_CARD_WATTS * (self._clock() - self._booted_at)

    def _card_watts(self) -> float:
        return float((1 - self._host_share) * self.physics.sensed_watts())

    def _card_joules(self) -> float:
        """The count as it stood at its last step."""
        step, since = divmod(self._clock() - self._booted_at, CARD_STEP_SECONDS)
        if step > self._card_step[0]:
            joules = (1 - self._host_share) * self.physics.joules - since * self._card_watts()
            self._card_step = (int(step), max(self._card_step[1], joules))
        return self._card_step[1]

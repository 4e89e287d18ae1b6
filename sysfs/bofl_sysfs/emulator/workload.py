"""What work costs on the emulated board at each setting, and what the board's governors choose for it."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bofl_sysfs import profiles
from bofl_sysfs.profiles import BoardProfile

# The clocks that an emulated device can have, each with the part of a formula that it speeds up.
PARTS = {"cpu": 0, "cpu_little": 0, "gpu": 1, "emc": 2, "mem": 2}
Levels = Mapping[str, Sequence[int]]  # in Hz, of those of PARTS that the board can set, in that order
DEFAULT_WORKLOAD = "vit"
Activity = Literal["idle", "training", "other work"]
Rates = tuple[int, ...]  # one of the levels of each
# The seconds and joules of a minibatch, for every combination of the levels: a tuple in their order.
Workload = Mapping[Any, tuple[float, float]]
IDLE_SHARE = 0.85  # assumed, of the least power of any setting under load: no table has the idle power
# What each clock at its top adds to the idle power, as a share, and the exponent by which that rises. An Orin Nano
# idles at 5.5, 5.8 and 6.9 W with its memory at 665, 2133 and 3199 MHz. The CPU's and the GPU's are assumed.
IDLE_RISE = ((0.1, 2), (0.1, 2), (0.25, 4))  # by part
# Times the idle power, while a client starts up or loads. One busy core took an Orin Nano from 5.6 to 6.6 W at top
# clocks; the rest is the assumed rise of the CPU's clock.
HOST_POWER_RATIO = 1.3
# Other work, such as validation, is assumed to wait for the CPU alone for this share of its time at top clocks,
# and to load the board that much less.
OTHER_WORK_HOST_SHARE = 0.2
# Of its top rate, where the governor holds the memory under load: an Orin Nano's stayed at 2133 of 3199 MHz.
GOVERNED_MEMORY_SHARE = 2 / 3
GOVERNED_CPU_HEADROOM = 1.25  # over the rate that the load needs, as in Linux's schedutil
UNHINDERED_SLOWDOWN = 1.05  # assumed: a load needs the lowest CPU rate that slows it by no more


@dataclass(frozen=True)
class Formula:
    """A minibatch's cost, from each clock's share of its top rate. Lists give the CPU, the GPU and memory."""

    fixed_seconds: float
    busy_seconds: Sequence[float]  # how long each part works at its top rate
    overlap: Sequence[float]  # exponents of the soft maximum: host with device, and GPU with memory
    base_watts: float
    clock_watts: Sequence[float]  # drawn by the clock alone
    busy_watts: Sequence[float]  # drawn while the part works
    exponents: Sequence[float]

    def cost(self, shares: Sequence[float]) -> tuple[float, float]:
        busy = [seconds / share for seconds, share in zip(self.busy_seconds, shares, strict=True)]
        outer, inner = self.overlap
        device = (busy[1] ** inner + busy[2] ** inner) ** (1 / inner)
        seconds = self.fixed_seconds + (busy[0] ** outer + device**outer) ** (1 / outer)
        watts = self.base_watts + sum(
            (self.clock_watts[part] + self.busy_watts[part] * busy[part] / seconds) * share ** self.exponents[part]
            for part, share in enumerate(shares)
        )
        return seconds, seconds * watts


def idle_watts(workload: Workload) -> float:
    return IDLE_SHARE * min(joules / seconds for seconds, joules in workload.values())


def formula_workload(name: str, profile: BoardProfile, levels: Levels) -> Workload:
    """A formula's costs on this board. A clock that `levels` lacks is taken to run at its top."""
    facts, rows = profile.emulation, {}
    formula, usual = (Formula(**profiles.load("workloads", one)) for one in (name, DEFAULT_WORKLOAD))
    slower, hungrier = (facts.get(scale, 1.0) for scale in ("seconds_scale", "watts_scale"))
    if "formula" in facts:  # the workloads were fitted to Jetsons, so on another machine only their length carries over
        formula, slower = Formula(**facts["formula"]), formula.cost([1, 1, 1])[0] / usual.cost([1, 1, 1])[0]
    for rates in itertools.product(*levels.values()):
        shares: list[list[float]] = [[], [], []]
        for clock, hz in zip(levels, rates, strict=True):
            shares[PARTS[clock]].append((true_cpu_hz(facts, hz) if clock == "cpu" else hz) / levels[clock][-1])
        seconds, joules = formula.cost([sum(part) / len(part) if part else 1.0 for part in shares])
        rows[rates] = (seconds * slower, joules * slower * hungrier)
    return rows


def true_cpu_hz(facts: Mapping[str, Any], hz: int) -> int:
    """What a machine's CPU runs at when it is set to a rate, which is not that rate beyond the ends of its range."""
    lowest, highest = (1000 * int(khz) for khz in facts.get("true_cpu_khz", (0, hz)))
    return min(max(hz, lowest), highest)


class Costs:
    """A workload on a board with these levels, and all that is derived from it."""

    def __init__(self, workload: Workload, levels: Levels) -> None:
        self._workload, self._levels = workload, levels
        self._top = tuple(rates[-1] for rates in levels.values())
        self.idle_watts = idle_watts(workload)  # under the governors

    def training(self, rates: Rates) -> tuple[float, float]:
        """A minibatch's seconds, and the watts meanwhile."""
        seconds, joules = self._workload[rates]
        return seconds, joules / seconds

    def other_work(self, rates: Rates) -> tuple[float, float]:
        """The seconds that other work takes for each second at top clocks, and the watts meanwhile."""
        (seconds, watts), resting = self.training(rates), self.resting_watts(rates)
        on_device = (1 - OTHER_WORK_HOST_SHARE) * seconds / self.training(self._top)[0]
        on_host = OTHER_WORK_HOST_SHARE * (self._top[0] / rates[0] if "cpu" in self._levels else 1.0)
        return on_device + on_host, resting + (watts - resting) * on_device / (on_device + on_host)

    def resting_watts(self, rates: Rates) -> float:
        """The power with no work, which is higher where clocks are pinned."""
        rise = sum(
            IDLE_RISE[PARTS[name]][0] * ((hz - levels[0]) / (levels[-1] - levels[0])) ** IDLE_RISE[PARTS[name]][1]
            for (name, levels), hz in zip(self._levels.items(), rates, strict=True)
            if hz > levels[0]
        )
        return min((1 + rise) * self.idle_watts, self.training(rates)[1])

    def demands_hz(self, clock: str) -> dict[Activity, float]:
        """The rate that a clock's governor asks for. The GPU's is assumed to ask for its top under any load."""
        levels = self._levels[clock]
        loaded = levels[-1] * (GOVERNED_MEMORY_SHARE if clock == "emc" else 1.0)
        demands: dict[Activity, float] = {"idle": 0.0, "training": loaded, "other work": loaded}
        if clock == "cpu":
            longest = UNHINDERED_SLOWDOWN * self.training(self._top)[0]
            needed = next(hz for hz in levels if self.training((hz, *self._top[1:]))[0] <= longest)
            demands["training"] = min(loaded, GOVERNED_CPU_HEADROOM * needed)
        return demands

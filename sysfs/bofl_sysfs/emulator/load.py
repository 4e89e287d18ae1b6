"""Training on the emulated board: what a minibatch costs at each setting, and how work and power follow the clocks."""

import contextlib
import itertools
import math
import random
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bofl_sysfs import profiles
from bofl_sysfs.profiles import BoardProfile

CLOCKS = ("cpu", "gpu", "emc")
Levels = Mapping[str, Sequence[int]]  # in Hz, of those of CLOCKS that the board can set, in that order
# The seconds and joules of a minibatch, for every combination of the levels: a tuple in their order.
Workload = Mapping[Any, tuple[float, float]]
IDLE_SHARE = 0.85  # assumed, of the least power of any setting under load: no table has the idle power
JITTER = 0.02  # assumed spread of a minibatch's time
SENSOR_NOISE = 0.007  # assumed spread of a reading
SENSOR_LAG_SECONDS = 0.45  # the time constant with which an INA3221 follows a load step; measured on Orin Nanos only


@dataclass(frozen=True)
class Formula:
    """A minibatch's cost, from each clock's share of its top rate. Lists are in the order of CLOCKS."""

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
    formula, rows = Formula(**profiles.load("workloads", name)), {}
    slower, hungrier = (profile.emulation.get(name, 1.0) for name in ("seconds_scale", "watts_scale"))
    for rates in itertools.product(*levels.values()):
        shares = {clock: hz / levels[clock][-1] for clock, hz in zip(levels, rates, strict=True)}
        seconds, joules = formula.cost([shares.get(clock, 1.0) for clock in CLOCKS])
        rows[rates] = (seconds * slower, joules * slower * hungrier)
    return rows


class Physics:
    """Integrates work and power over time. Whatever they depend on is read or changed only within `now`."""

    def __init__(self, workload: Workload, rates: Callable[[], Iterable[int]], clock: Callable[[], float]) -> None:
        """`rates` gives what the clocks run at under load."""
        self._workload, self._rates, self._clock = workload, rates, clock
        self.random = random.Random(0)
        self.lock = threading.RLock()  # the agent's sampler reads from a thread of its own
        self.loads: list[Load] = []
        self.idle_watts = idle_watts(workload)
        self.joules = 0.0  # the truth, which no file shows
        self._sensed_watts = self.idle_watts
        self._advanced_to = clock()

    @property
    def busy(self) -> bool:
        return any(load.done < load.allowed for load in self.loads)

    def batch_seconds(self) -> float:
        with self.lock:
            return self._workload[tuple(self._rates())][0]

    @contextlib.contextmanager
    def now(self) -> Iterator[None]:
        with self.lock:
            self._advance()
            yield

    def _advance(self) -> None:
        elapsed, self._advanced_to = (now := self._clock()) - self._advanced_to, now
        seconds, joules = self._workload[tuple(self._rates())]
        worked = max((load.work(elapsed, seconds) for load in self.loads), default=0.0)
        for duration, watts in ((worked, joules / seconds), (elapsed - worked, self.idle_watts)):
            self.joules += duration * watts
            self._sensed_watts = watts + (self._sensed_watts - watts) * math.exp(-duration / SENSOR_LAG_SECONDS)

    def sensed_watts(self) -> float:
        return self._sensed_watts * self.random.gauss(1, SENSOR_NOISE)


class Load:
    """One training loop. It runs as far as it is allowed, then idles. Loads do not slow each other."""

    def __init__(self, physics: Physics) -> None:
        self._physics = physics
        self.done, self.allowed = 0.0, 0
        self._size = 1.0
        with physics.now():
            physics.loads.append(self)

    def allow(self, batches: int) -> None:
        """Let the count of finished minibatches rise to `batches`."""
        with self._physics.now():
            if batches > self.allowed:
                self._size = self._physics.random.gauss(1, JITTER / math.sqrt(batches - self.allowed))
                self.allowed = batches

    def stop_at(self, batches: int) -> None:
        """Count exactly `batches` as finished, and idle."""
        with self._physics.now():
            self.done = self.allowed = batches

    def batch_seconds(self) -> float:
        return self._physics.batch_seconds() * self._size

    def seconds_until(self, batches: int) -> float:
        """How long it takes at the present clocks to have finished `batches`."""
        with self._physics.now():
            return max(0.0, batches - self.done) * self.batch_seconds()

    def work(self, seconds: float, batch_seconds: float) -> float:
        """Run for up to `seconds`, and return how long it was busy."""
        needed = (self.allowed - self.done) * batch_seconds * self._size
        self.done = self.allowed if needed <= seconds else self.done + seconds / (batch_seconds * self._size)
        return min(needed, seconds)

    def close(self) -> None:
        with self._physics.now():
            self._physics.loads.remove(self)

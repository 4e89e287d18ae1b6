"""Work on the emulated board: how it, the power and the sensor follow the clocks over time."""

import contextlib
import math
import random
import threading
from collections.abc import Callable, Iterator

from bofl_sysfs.emulator.workload import HOST_POWER_RATIO, Activity, Costs, Rates

JITTER = 0.02  # assumed spread of a minibatch's time
SENSOR_NOISE = 0.007  # assumed spread of a reading
SENSOR_LAG_SECONDS = 0.45  # the time constant with which an INA3221 follows a load step; measured on Orin Nanos only


class Physics:
    """Integrates work and power over time. Whatever they depend on is read or changed only within `now`."""

    def __init__(self, costs: Costs, rates: Callable[[Activity], Rates], clock: Callable[[], float]) -> None:
        """`rates` gives what the clocks run at."""
        self._costs, self._rates, self._clock = costs, rates, clock
        self.random = random.Random(0)
        self.lock = threading.RLock()  # the agent's sampler reads from a thread of its own
        self.loads: list[Load] = []
        self.host_busy = False  # the CPU alone works, as while a client starts up
        self.idle_watts = costs.idle_watts
        self.joules = 0.0  # the truth, over all that the device's own meters cover
        self.lag_seconds = SENSOR_LAG_SECONDS
        self._sensed_watts = self.idle_watts
        self._advanced_to = clock()

    @property
    def activity(self) -> Activity:
        if any(load.done < load.allowed for load in self.loads):
            return "training"
        return "other work" if any(load.in_other_work for load in self.loads) else "idle"

    def batch_seconds(self) -> float:
        with self.lock:
            return self._costs.training(self._rates("training"))[0]

    def other_work_slowdown(self) -> float:
        with self.lock:
            return self._costs.other_work(self._rates("other work"))[0]

    @contextlib.contextmanager
    def now(self) -> Iterator[None]:
        with self.lock:
            self._advance()
            yield

    def sensed_watts(self) -> float:
        return self._sensed_watts * self.random.gauss(1, SENSOR_NOISE)

    def _advance(self) -> None:
        elapsed, self._advanced_to = (now := self._clock()) - self._advanced_to, now
        worked = 0.0
        if self.activity == "training":
            seconds, watts = self._costs.training(self._rates("training"))
            worked = max(load.train(elapsed, seconds) for load in self.loads)
            self._draw(worked, watts)
        if any(load.in_other_work for load in self.loads):
            slowdown, watts = self._costs.other_work(self._rates("other work"))
            trained, worked = worked, max(worked, *(load.do_other_work(elapsed, slowdown) for load in self.loads))
            self._draw(worked - trained, watts)
        if elapsed > worked:
            resting_watts = self._costs.resting_watts(self._rates("idle"))
            self._draw(elapsed - worked, resting_watts * (HOST_POWER_RATIO if self.host_busy else 1.0))

    def _draw(self, seconds: float, watts: float) -> None:
        self.joules += seconds * watts
        self._sensed_watts = watts + (self._sensed_watts - watts) * math.exp(-seconds / self.lag_seconds)


class Load:
    """One training loop. It runs as far as it is allowed, then idles. Loads do not slow each other.

    Its other work has no count. The time that the client takes for it is taken as its time at top clocks.
    """

    def __init__(self, physics: Physics) -> None:
        self._physics = physics
        self.done, self.allowed = 0.0, 0
        self._size = 1.0
        self._client_in_other_work = False
        self._backlog_seconds = 0.0  # of other work at top clocks, by which the board is behind the client
        with physics.now():
            physics.loads.append(self)

    @property
    def in_other_work(self) -> bool:
        return self._client_in_other_work or self._backlog_seconds > 0

    def allow(self, batches: int) -> None:
        """Let the count of finished minibatches rise to `batches`."""
        with self._physics.now():
            if batches > self.allowed:
                self._size = self._physics.random.gauss(1, JITTER / math.sqrt(batches - self.allowed))
                self.allowed = batches

    def stop_at(self, batches: int, *, other_work: bool) -> None:
        """Count exactly `batches` as finished, and go on to other work or idle."""
        with self._physics.now():
            self.done = self.allowed = batches
            self._client_in_other_work = other_work

    def end_other_work(self) -> float:
        """The client has done its other work. Returns how long the board needs for the rest at the present clocks."""
        with self._physics.now():
            self._client_in_other_work = False
            return self._backlog_seconds * self._physics.other_work_slowdown()

    def batch_seconds(self) -> float:
        return self._physics.batch_seconds() * self._size

    def seconds_until(self, batches: int) -> float:
        """How long it takes at the present clocks to have finished `batches`."""
        with self._physics.now():
            return max(0.0, batches - self.done) * self.batch_seconds()

    def train(self, seconds: float, batch_seconds: float) -> float:
        """Run minibatches for up to `seconds`, and return how long it was busy."""
        needed = (self.allowed - self.done) * batch_seconds * self._size
        self.done = self.allowed if needed <= seconds else self.done + seconds / (batch_seconds * self._size)
        return min(needed, seconds)

    def do_other_work(self, seconds: float, slowdown: float) -> float:
        """Run other work for up to `seconds`, and return how long it was busy."""
        needed = (self._backlog_seconds + seconds * self._client_in_other_work) * slowdown
        self._backlog_seconds = max(0.0, needed - seconds) / slowdown
        return min(needed, seconds)

    def close(self) -> None:
        with self._physics.now():
            self._physics.loads.remove(self)

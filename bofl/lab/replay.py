"""Replays rounds on a table in virtual time. The pacer sees only progress and power readings, as on a board."""

import bisect
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bofl.pacing import Cost, Pacer, Setting
from bofl.pacing.accounting import Summary
from bofl.pacing.sensor import SENSOR, SENSOR_LAG_SECONDS, MeterTraits
from bofl.tables import Table
from bofl_sysfs.emulator import idle_watts
from bofl_sysfs.emulator.load import SENSOR_NOISE

TICK_SECONDS = 0.1  # of the agent's sampler, and between the hook's reports
BETWEEN_ROUNDS_SECONDS = 10.0


@dataclass(frozen=True)
class Instruments:
    """How far the board's sensor and clocks fall short of ideal."""

    lag_seconds: float = 0.0
    noise: float = 0.0  # spread of a reading, as a share of it
    step_watts: float = 0.0
    switch_seconds: float = 0.0
    meter: MeterTraits = SENSOR  # the pacer must be told the same


IDEAL = Instruments()
REALISTIC = Instruments(lag_seconds=SENSOR_LAG_SECONDS, noise=SENSOR_NOISE, step_watts=0.04, switch_seconds=0.015)


@dataclass(frozen=True)
class Work:
    """What a round has to do. Every amount is in minibatches of the table, and follows the knobs as they do."""

    sizes: Sequence[float]
    deadline: float  # in seconds
    pauses: Mapping[int, float] = field(default_factory=dict)  # other work, by the minibatches done before it
    tail: float = 0.0  # other work after the last minibatch
    hurry: bool = False  # the pacer is told to ignore the deadline, and to lose no time

    @property
    def amount(self) -> float:
        return sum(self.sizes) + sum(self.pauses.values()) + self.tail


@dataclass(frozen=True)
class Outcome:
    """What a round took."""

    seconds: float
    joules: float
    phase: str | None = None  # in which it began
    switches: int | None = None  # of the setting
    reported: Summary = field(default_factory=Summary)  # what the pacer says of it

    @property
    def top_seconds(self) -> float | None:
        return self.reported.top_seconds


class Averager:
    """A counter or a slow meter. It makes a value in each period, by a clock of its own."""

    def __init__(self, meter: MeterTraits, start: float, idle_watts: float, draw: random.Random) -> None:
        self._meter, self._period = meter, max(meter.period_seconds, 1e-3)
        self._phase, self._read_at = draw.uniform(0, self._period), start - draw.uniform(0, self._period)
        self._times, self._joules = [start - BETWEEN_ROUNDS_SECONDS, start], [-idle_watts * BETWEEN_ROUNDS_SECONDS, 0.0]

    def advance(self, now: float, joules: float) -> None:
        self._times.append(now)
        self._joules.append(joules)

    def read(self, now: float) -> float | None:
        """The mean power since the last reading, as far as the meter has shown it, or None if nothing is new."""
        since, until = (at - (at - self._phase) % self._period for at in (self._read_at, now))
        if until - since < self._period / 2 or (not self._meter.counts and now - self._read_at < self._period):
            return None
        seconds, self._read_at = now - self._read_at if self._meter.counts else until - since, now
        return (self._joules_at(until) - self._joules_at(since)) / seconds

    def _joules_at(self, at: float) -> float:
        after = min(bisect.bisect(self._times, at), len(self._times) - 1)
        return float(np.interp(at, self._times[after - 1 : after + 1], self._joules[after - 1 : after + 1]))


class Replay:
    """A board that follows a table. Time moves from event to event: a minibatch's end, a tick, a change of setting."""

    held_back_seconds = 0.0  # of each deadline
    inline_search = True  # as its pacer must be made

    def __init__(self, table: Table, pacer: Pacer, instruments: Instruments = IDEAL, seed: int = 0) -> None:
        self.table, self.pacer, self._instruments = table, pacer, instruments
        self._random = random.Random(seed)
        self._idle_watts = idle_watts(table)
        self.now = self._joules = self._sensor_watts = self._next_tick = 0.0
        self._setting = self._requested = pacer.top
        self._switch_at, self._switches = math.inf, 0
        self._averager: Averager | None = None

    def run(self, work: Work, rounds_left: int | None = None, subtracted_watts: float | None = None) -> Outcome:
        """Run one round. The pacer is told of `rounds_left`, and of the idle power to subtract, if any."""
        start = self._reported_at = self.now = self.now + BETWEEN_ROUNDS_SECONDS
        self._joules, self._switches, self._sensor_watts = 0.0, 0, self._idle_watts
        self._next_tick = start + self._random.uniform(0, TICK_SECONDS)
        self._setting = self._requested = self.pacer.top
        if (meter := self._instruments.meter).averages:
            self._averager = Averager(meter, start, self._idle_watts, self._random)
        self._meanwhile()
        batches, passes, seconds = len(work.sizes), len(work.pauses) + 1, work.deadline - self.held_back_seconds
        first = self.pacer.begin_round(
            start, batches, seconds, rounds_left, passes=passes, idle_watts=subtracted_watts, hurry=work.hurry
        )
        self._request(first)
        phase = self.pacer.phase
        for done, size in enumerate(work.sizes, 1):
            self._do_minibatch(done, size)
            if self._report_due(done, batches) or done == batches:
                self._reported_at = self.now
                self._request(self.pacer.progress(self.now, done))
            if done in work.pauses:
                self._request(self.pacer.pause(self.now, done))
                self._do_other_work(work.pauses[done])
                self._request(self.pacer.resume(self.now))
        self._do_other_work(work.tail)
        summary = self.pacer.end_round(self.now)
        self._meanwhile()
        return Outcome(self.now - start, self._joules, phase, self._switches, summary)

    def _report_due(self, done: int, batches: int) -> bool:
        return self.now - self._reported_at >= TICK_SECONDS

    def _meanwhile(self) -> None:
        """Other work on the board gets its turn around each round and at each tick."""

    def _request(self, setting: Setting) -> None:
        if setting != self._requested:
            self._requested, self._switch_at = setting, self.now + self._instruments.switch_seconds
            self._switches += 1

    def _do_minibatch(self, number: int, size: float) -> None:
        self._do_work(size, self.table)

    def _do_other_work(self, amount: float) -> None:
        self._do_work(amount, self.table)

    def _as_read(self, watts: float) -> float:
        watts, step = watts * self._random.gauss(1, self._instruments.noise), self._instruments.step_watts
        return round(watts / step) * step if step else watts

    def _do_work(self, amount: float, table: Table) -> None:
        while amount > 0:
            cost = table[self._setting]
            event_at = min(self._next_tick, self._switch_at)
            if self.now + amount * cost.seconds <= event_at:
                self._advance(amount * cost.seconds, cost)
                return
            amount -= (event_at - self.now) / cost.seconds
            self._advance(event_at - self.now, cost)
            if event_at == self._switch_at:
                self._setting, self._switch_at = self._requested, math.inf
            else:
                self._next_tick += TICK_SECONDS
                self._tick()

    def _advance(self, seconds: float, cost: Cost) -> None:
        watts, lag = cost.joules / cost.seconds, self._instruments.lag_seconds
        self.now += seconds
        self._joules += watts * seconds
        self._sensor_watts += (watts - self._sensor_watts) * (-math.expm1(-seconds / lag) if lag else 1.0)
        if self._averager:
            self._averager.advance(self.now, self._joules)

    def _tick(self) -> None:
        self._meanwhile()
        watts = self._averager.read(self.now) if self._averager else self._sensor_watts
        self._request(self.pacer.power(self.now, watts and self._as_read(watts)))

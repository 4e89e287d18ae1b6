"""Charges each joule of the device once: to the rounds, to the search, or to nobody. It also counts them all."""

import asyncio
import contextlib
import math
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from bofl.pacing import Setting
from bofl.pacing.accounting import EnergyIntegral
from bofl.pacing.sensor import SENSOR_LAG_SECONDS, ReadingFilter
from bofl_agent.accounting import RoundAccount
from bofl_agent.round import Round
from bofl_agent.sampler import LATE_SECONDS, SAMPLE_SECONDS
from bofl_agent.spans import Spans

# After work, the sensor needs 2 s to come to rest. The later readings see past an upload or an evaluation.
IDLE_READINGS_AFTER_SECONDS = (2.5, 5.0, 10.0)
FIRST_IDLE_READING_SECONDS = 3.5  # one more while the idle power is unknown, so that 5 s of rest show it
IDLE_READINGS_KEPT, LEAST_IDLE_READINGS = 60, 3
COUNT_READING_SECONDS = 1.0  # outside rounds: about twice a sensor's lag, so that no burst of work goes unseen
LONGEST_COUNT_GAP_SECONDS = 5.0  # without a reading; a board that is short of memory can stall for a few
# No node hears of its job's end, and one that is seldom chosen waits for many rounds.
JOB_OVER_AFTER_SECONDS = 3600.0


class RunningCount:
    """The whole device's energy since `start`, for as long as readings keep coming."""

    def __init__(self, start: float, lag_seconds: float) -> None:
        self._name, self._began_at, self._meter = uuid.uuid4().hex, start, EnergyIntegral(start, lag_seconds)
        self._read_at, self._joules, self._search_joules = start, 0.0, 0.0

    def lapse(self) -> None:
        """Its latest readings were false."""
        self._read_at = -math.inf

    def has_lapsed(self, now: float) -> bool:
        return now > self._read_at + LONGEST_COUNT_GAP_SECONDS

    def add(self, at: float, watts: float, watts_without_search: float | None) -> None:
        """Take a reading. `watts_without_search` is given if only the search has run since the last."""
        self._meter.add(at, watts)
        joules = self._meter.running_joules(at)
        if watts_without_search is not None:
            self._search_joules += joules - self._joules - watts_without_search * (at - self._read_at)
        self._read_at, self._joules = at, joules

    def reading(self, now: float) -> dict[str, Any]:
        """The count so far. Only readings with one name can be subtracted."""
        amounts = {"joules": self._meter.running_joules(now), "search_joules": self._search_joules}
        return {"name": self._name, "seconds": now - self._began_at, **{key: max(0.0, amounts[key]) for key in amounts}}


class EnergyAccounts:
    """Shares the readings out among the open `rounds`, a list that the scheduler keeps, and learns the idle power.

    `in_handler` says whether a Flower handler runs, so that the device is not idle even with no round.
    """

    def __init__(self, rounds: list[Round], in_handler: Callable[[], bool], take_reading: Callable[[], None]) -> None:
        self._rounds, self._in_handler, self._take_reading = rounds, in_handler, take_reading
        self.latest_reading: tuple[float, float] | None = None  # when, and watts
        self.search_joules = 0.0  # the whole device's, while it searched and no round was open
        self.lag_seconds = SENSOR_LAG_SECONDS  # until a pacer has found this sensor's own
        self._readings, self._sensor_has_moved = ReadingFilter(), False
        self._believed: tuple[float, float] | None = None  # the latest reading that passed it
        self._search: EnergyIntegral | None = None
        self._count: RunningCount | None = None  # only while a Flower job is live
        self._job_seen_at = 0.0
        self._idle_readings: deque[float] = deque(maxlen=IDLE_READINGS_KEPT)
        self._timers: list[asyncio.TimerHandle] = []
        self.work_ended()

    @property
    def idle_watts(self) -> float | None:
        """The least of recent idle readings: too low a figure only forgoes some saving, too high wastes energy."""
        return min(self._idle_readings) if len(self._idle_readings) >= LEAST_IDLE_READINGS else None

    @property
    def sensor_fault(self) -> str | None:
        """Why the sensor is not believed at present."""
        return self._readings.fault

    def add_reading(self, at: float, watts: float, pinned: Setting | None) -> None:
        """Take a raw reading. A sensor shows itself stuck only after a while, so that spoils what it said before."""
        self._sensor_has_moved |= self.latest_reading is not None and watts != self.latest_reading[1]
        self.latest_reading, running = (at, watts), [round_ for round_ in self._rounds if round_.running(at)]
        # A sensor that can move does so while minibatches go by, even in a round whose setting never changes.
        load = (pinned, [round_.done if self._sensor_has_moved else round_ for round_ in running])
        believed = self._readings.take(at, watts, self.lag_seconds, load)
        for reading in believed:
            self._believed = reading
            self._charge(*reading, running or self._rounds)
        if not believed and (fault := self.sensor_fault):
            self._idle_readings.clear()
            for round_ in self._rounds:
                round_.account.sensor_fault = fault
            if self._count:
                self._count.lapse()

    def open_account(self, now: float, spans: Spans) -> RoundAccount:
        """An account for a round that begins `now`."""
        account = RoundAccount(now, spans, self.lag_seconds)
        # A sampler that has just read does not read again at once, and the first rise in power would go unseen.
        if self._believed and now - self._believed[0] < SAMPLE_SECONDS + LATE_SECONDS:
            account.meter.add(now, self._believed[1])
        return account

    def job_count(self, now: float) -> dict[str, Any] | None:
        """A Flower job is live, so count from now on if need be. Returns the count, or None while readings fail."""
        self._job_seen_at = now
        if self._count is None:
            self._count = RunningCount(now, self.lag_seconds)
            self._keep_counting()
        return None if self._count.has_lapsed(now) else self._count.reading(now)

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        """Wraps one search."""
        search = self._search = EnergyIntegral(time.monotonic())
        try:
            yield
        finally:
            self._search = None
            self.search_joules += max(0.0, search.running_joules(time.monotonic()))
            self.work_ended()

    def work_ended(self) -> None:
        """Arrange for a few readings of the idle power."""
        for timer in self._timers:
            timer.cancel()
        self._rested_at, loop = time.monotonic() + IDLE_READINGS_AFTER_SECONDS[0], asyncio.get_running_loop()
        waits = [*IDLE_READINGS_AFTER_SECONDS, *([FIRST_IDLE_READING_SECONDS] if self.idle_watts is None else [])]
        self._timers = [loop.call_later(seconds, self._take_reading) for seconds in waits]

    def _charge(self, at: float, watts: float, charged: list[Round]) -> None:
        """Charge a reading to the rounds that run, else to those that pause, else to the search."""
        for round_ in self._rounds:
            if at > round_.account.began_at - SAMPLE_SECONDS:  # the filter may have held one back since long before
                round_.account.meter.add(at, watts, 1 / len(charged) if round_ in charged else 0.0)
        unused = not charged and not self._in_handler()
        if self._search:
            self._search.add(at, 0.0 if charged else watts)
        elif unused and at >= self._rested_at:
            self._idle_readings.append(watts)
        if self._count:
            if self._count.has_lapsed(at):
                self._count = RunningCount(at, self.lag_seconds)
            self._count.add(at, watts, self.idle_watts if self._search and unused else None)

    def _keep_counting(self) -> None:
        if self._in_handler() or time.monotonic() < self._job_seen_at + JOB_OVER_AFTER_SECONDS:
            self._take_reading()
            asyncio.get_running_loop().call_later(COUNT_READING_SECONDS, self._keep_counting)
        else:
            self._count = None

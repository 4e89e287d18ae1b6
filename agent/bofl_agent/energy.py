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
from bofl.pacing.accounting import LONGEST_GAP_PERIODS, LONGEST_GAP_SECONDS, EnergyIntegral
from bofl.pacing.sensor import SENSOR, SENSOR_LAG_SECONDS, MeterTraits, ReadingFilter
from bofl_agent.accounting import RoundAccount
from bofl_agent.round import Round
from bofl_agent.sampler import LATE_SECONDS, SAMPLE_SECONDS, traits
from bofl_agent.scopes import Scope
from bofl_agent.shares import ALL_THE_HOSTS, Shares
from bofl_agent.spans import Spans
from bofl_sysfs.meters import Meter, Reading

# After work, the sensor needs 2 s to come to rest. The later readings see past an upload or an evaluation.
IDLE_READINGS_AFTER_SECONDS = (2.5, 5.0, 10.0)
FIRST_IDLE_READING_SECONDS = 3.5  # one more while the idle power is unknown, so that 5 s of rest show it
IDLE_READINGS_KEPT, LEAST_IDLE_READINGS = 60, 3
SHORTEST_IDLE_MEAN_SECONDS = 0.5  # of a counter: a shorter one can fall between an idle machine's bursts of work
COUNT_READING_SECONDS = 1.0  # outside rounds: about twice a sensor's lag, so that no burst of work goes unseen
LONGEST_COUNT_GAP_SECONDS = 5.0  # without a reading; a board that is short of memory can stall for a few
# No node hears of its job's end, and one that is seldom chosen waits for many rounds.
JOB_OVER_AFTER_SECONDS = 3600.0


class RunningCount:
    """The whole device's energy since `start`, for as long as readings keep coming."""

    def __init__(self, start: float, lag_seconds: float, meter: MeterTraits = SENSOR) -> None:
        self._name, self._began_at, self._meter = uuid.uuid4().hex, start, EnergyIntegral(start, lag_seconds, meter)
        self._longest_gap = max(LONGEST_COUNT_GAP_SECONDS, LONGEST_GAP_PERIODS * meter.period_seconds)
        self._read_at, self._joules, self._search_joules = start, 0.0, 0.0

    def lapse(self) -> None:
        """Its latest readings were false."""
        self._read_at = -math.inf

    def has_lapsed(self, now: float) -> bool:
        return now > self._read_at + self._longest_gap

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
        self.meter: Meter | None = None
        self._traits, self._shares = SENSOR, ALL_THE_HOSTS  # the latter of the latest reading
        self._readings, self._sensor_has_moved = ReadingFilter(), False
        self._believed: tuple[float, float] | None = None  # the latest reading that passed it
        self._search: EnergyIntegral | None = None
        self._count: RunningCount | None = None  # only while a Flower job is live
        self._job_seen_at = 0.0
        self._idle_readings: deque[tuple[float, Shares]] = deque(maxlen=IDLE_READINGS_KEPT)
        self._timers: list[asyncio.TimerHandle] = []
        self.work_ended()

    @property
    def idle_watts(self) -> float | None:
        """The least of recent idle readings: too low a figure only forgoes some saving, too high wastes energy."""
        return self._least_idle(lambda _: 1.0)

    @property
    def sensor_fault(self) -> str | None:
        """Why the sensor is not believed at present."""
        return self._readings.fault

    def idle_watts_in(self, scope: Scope) -> float | None:
        """The idle power of the host and of the scope's cards."""
        return self._least_idle(lambda shares: shares.of_host(scope) + shares.of_cards(scope))

    def watts_in(self, scope: Scope, watts: float) -> float:
        """What a pacer in the scope is shown of the latest reading: the power of the host and of its own cards.

        A host that it does not set counts as at rest, so that other clients' work there is no part of its costs.
        """
        if not self._shares.cards:
            return watts
        host_watts = None if scope.sets_host else self._least_idle(lambda shares: shares.of_host(scope))
        if host_watts is None:
            host_watts = watts * self._shares.of_host(scope)
        return watts * self._shares.of_cards(scope) + host_watts

    def use_meter(self, meter: Meter | None) -> None:
        """Readings come from this meter. Nothing that another has shown holds for it."""
        if meter is not self.meter:
            self.meter, self._traits, self.lag_seconds = meter, traits(meter), SENSOR_LAG_SECONDS
            self._readings, self._sensor_has_moved = ReadingFilter(self._traits), False
            self.latest_reading = self._believed = None
            self._idle_readings.clear()
            for round_ in self._rounds:
                round_.account.change_meter(self._traits)
            if self._count:
                self._count.lapse()

    def add_reading(self, reading: Reading, pinned: Setting | None, shares: Shares = ALL_THE_HOSTS) -> None:
        """Take a new reading. A sensor shows itself stuck only after a while, so that spoils what it said before."""
        watts, at, self._shares = reading.watts, reading.at, shares
        if self._traits.counts:
            self._note_gap(until=at - reading.seconds)
        self._sensor_has_moved |= self.latest_reading is not None and watts != self.latest_reading[1]
        self.latest_reading, running = (at, watts), [round_ for round_ in self._rounds if round_.running(at)]
        # A sensor that can move does so while minibatches go by, even in a round whose setting never changes.
        load = (pinned, [round_.done if self._sensor_has_moved else round_ for round_ in running])
        believed = self._readings.take(at, watts, self.lag_seconds, load)
        for one in believed:
            self._charge(*one, running, brief=0 < reading.seconds < SHORTEST_IDLE_MEAN_SECONDS)
            self._believed = one
        if not believed and (fault := self.sensor_fault):
            self._idle_readings.clear()
            for round_ in self._rounds:
                round_.account.sensor_fault = fault
            if self._count:
                self._count.lapse()

    def open_account(self, now: float, spans: Spans) -> RoundAccount:
        """An account for a round that begins `now`."""
        account = RoundAccount(now, spans, self.lag_seconds, self._traits)
        # A meter that has just been read has nothing new at once, and the first rise in power would go unseen.
        fresh_for = max(SAMPLE_SECONDS, self._traits.period_seconds) + LATE_SECONDS
        if self._believed and now - self._believed[0] < fresh_for:
            account.meter.add(now, self._believed[1], 1.0 if self._shares.whole_machine else self._shares.host)
        return account

    def job_count(self, now: float) -> dict[str, Any] | None:
        """A Flower job is live, so count from now on if need be. Returns the count, or None without readings."""
        self._job_seen_at = now
        if self._count is None:
            self._count = RunningCount(now, self.lag_seconds, self._traits)
            self._keep_counting()
        if self.meter is None or self._count.has_lapsed(now):
            return None
        return {**self._count.reading(now), "covers": self.meter.covers}

    @contextlib.contextmanager
    def searching(self) -> Iterator[None]:
        """Wraps one search."""
        search = self._search = EnergyIntegral(time.monotonic(), meter=self._traits)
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

    def _charge(self, at: float, watts: float, running: list[Round], brief: bool) -> None:
        """Charge a reading to the rounds that run, else to those that pause, else to the search."""
        for round_ in self._rounds:
            account, scope = round_.account, round_.scope
            if at > account.began_at - SAMPLE_SECONDS:  # the filter may have held one back since long before
                account.meter.add(at, watts, share := self._shares.charged(round_, running, self._rounds))
                if not scope.sets_host:
                    account.unseen_joules += (share * watts - self.watts_in(scope, watts)) * self._unread(account, at)
                if self._shares.cards:
                    account.unused_joules += self._idle_watts_beside(round_, running) * self._unread(account, at)
        unused = not self._rounds and not self._in_handler()
        if self._search:
            self._search.add(at, 0.0 if self._rounds else watts)
        elif unused and at >= self._rested_at and not brief:
            self._idle_readings.append((watts, self._shares))
        if self._count:
            if self._count.has_lapsed(at):
                self._count = RunningCount(at, self.lag_seconds, self._traits)
            self._count.add(at, watts, self.idle_watts if self._search and unused else None)

    def _idle_watts_beside(self, round_: Round, running: list[Round]) -> float:
        """The part of the idle power that the round does not pay."""
        return self._least_idle(lambda shares: 1 - shares.charged(round_, running, self._rounds)) or 0.0

    def _note_gap(self, until: float) -> None:
        """A counter's mean reaches back `until` then. If its last one ended well before, the count broke between."""
        for round_ in self._rounds:
            if (seconds := self._unread(round_.account, until)) > LONGEST_GAP_SECONDS:
                round_.account.sensor_fault = f"the meter's count is missing for {seconds:.1f} s"

    def _unread(self, account: RoundAccount, until: float) -> float:
        """The round's seconds since the last reading."""
        return max(0.0, until - max(account.began_at, self._believed[0] if self._believed else -math.inf))

    def _least_idle(self, share: Callable[[Shares], float]) -> float | None:
        if len(self._idle_readings) < LEAST_IDLE_READINGS:
            return None
        return max(0.0, min(watts * share(shares) for watts, shares in self._idle_readings))

    def _keep_counting(self) -> None:
        if self._in_handler() or time.monotonic() < self._job_seen_at + JOB_OVER_AFTER_SECONDS:
            self._take_reading()
            asyncio.get_running_loop().call_later(COUNT_READING_SECONDS, self._keep_counting)
        else:
            self._count = None

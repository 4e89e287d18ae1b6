"""Meters that are slow to answer or to change, such as a smart plug: a thread asks them, and nobody else waits."""

import math
import threading
import time
from abc import abstractmethod

from bofl_sysfs.files import BoardError
from bofl_sysfs.meters import Meter, Reader, Reading, plausible

# A meter that has given nothing for the longer of these has failed. A request lost on Wi-Fi is made up for sooner.
SILENT_SECONDS, SILENT_PERIODS = 3.0, 3
RETRY_SECONDS = 5.0  # once it has failed: a Shelly shuts out a client that keeps sending a wrong password
FRESH_SECONDS = 0.5  # beyond its period, for a value to be handed out; an older one is from before a rest


class PolledMeter(Meter):
    """Asks for a value once in each period, for as long as anyone reads it. A subclass gives `name` and `fetch`."""

    period_seconds = 1.0
    keeps_trying = False  # while it fails, even if nobody reads it. Such a meter must be closed.

    def __init__(self) -> None:
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._reading: Reading | None = None
        self._failure: str | None = None  # of the last fetch
        self._polling, self._fetches = False, 0
        self._wanted_at = self._heard_at = -math.inf  # the latter: its last value, or the start of the polling

    @abstractmethod
    def fetch(self) -> float:
        """The present power in watts. It may block, and raises BoardError if there is no reading."""

    def watts(self) -> float:
        with self._changed:
            is_current = self._polling and (self._failure or self._is_fresh(self._reading))
            self._want()
            if not is_current:
                self._await_fetch()
            if self._failure or not self._reading:
                raise BoardError(self._failure)
            return self._reading.watts

    def check(self) -> None:
        """It waits only if the meter is at rest and was not last seen to work."""
        with self._changed:
            in_doubt = not self._polling and (self._failure or not self._reading)
            self._want()
            if in_doubt or not self._fetches:
                self._await_fetch()
            self._raise_if_failed()

    def reader(self) -> Reader:
        seen = None

        def read() -> Reading | None:
            nonlocal seen
            with self._changed:
                self._want()
                self._raise_if_failed()
                before, seen = seen, self._reading
            return seen if seen is not before and self._is_fresh(seen) else None

        return read

    def close(self) -> None:
        self._closed.set()

    @property
    def silent_seconds(self) -> float:
        """For how long it may give no value before it counts as failed."""
        return max(SILENT_SECONDS, SILENT_PERIODS * self.period_seconds)

    def _want(self) -> None:
        if self._closed.is_set():
            raise BoardError(f"the {self.name} has been closed")
        self._wanted_at = time.monotonic()
        if not self._polling:
            self._polling, self._heard_at = True, -math.inf if self._failure else self._wanted_at
            threading.Thread(target=self._poll, name="meter", daemon=True).start()

    def _is_fresh(self, reading: Reading | None) -> bool:
        return reading is not None and time.monotonic() - reading.at < self.period_seconds + FRESH_SECONDS

    def _await_fetch(self) -> None:
        fetches = self._fetches
        self._changed.wait_for(lambda: self._fetches > fetches or not self._polling)

    def _has_failed(self) -> bool:
        return time.monotonic() - self._heard_at > self.silent_seconds or bool(self._failure and not self._reading)

    def _raise_if_failed(self) -> None:
        if self._has_failed():
            raise BoardError(self._failure or f"the {self.name} has not answered for {self.silent_seconds:g} s")

    def _poll(self) -> None:
        due = time.monotonic()
        while self._goes_on():
            failure, reading = None, self._reading
            try:
                reading = Reading(plausible(self.name, self.fetch()), time.monotonic())
            except Exception as error:  # with this thread gone, the meter would never come back
                failure = str(error) if isinstance(error, BoardError) else f"the {self.name} failed: {error!r}"
            with self._changed:
                self._failure, self._reading, self._fetches = failure, reading, self._fetches + 1
                if failure is None:
                    self._heard_at = time.monotonic()
                rests = self.keeps_trying and self._has_failed()
                self._changed.notify_all()
                if not (reading or self.keeps_trying):  # it was only tried, and another may be made for each round
                    self._polling = False
                    return
            due = max(due + (RETRY_SECONDS if rests else self.period_seconds), time.monotonic())
            self._closed.wait(due - time.monotonic())

    def _goes_on(self) -> bool:
        with self._changed:
            wanted = time.monotonic() - self._wanted_at < self.silent_seconds or not self._fetches
            self._polling = not self._closed.is_set() and (wanted or bool(self.keeps_trying and self._failure))
            self._changed.notify_all()
            return self._polling

"""Follows a second meter, such as a smart plug, beside the agent's."""

import contextlib
import threading
from collections.abc import Iterator

from bofl.pacing.accounting import EnergyIntegral
from bofl.pacing.sensor import MeterTraits, Reading
from bofl_sysfs import BoardError
from bofl_sysfs.meters import Meter

POLL_SECONDS = 0.1  # as the agent reads its own


class Recording:
    """All that a meter has read, and its failures."""

    def __init__(self, meter: Meter) -> None:
        self.meter, self.readings, self.failures = meter, list[Reading](), set[str]()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        (thread := threading.Thread(target=self._read_until, args=[stop], daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def joules(self, start: float, end: float) -> float | None:
        """The energy between two times, or None if readings are missing."""
        integral = EnergyIntegral(start, 0.0, MeterTraits(self.meter.period_seconds, self.meter.counts))
        for at, watts in self.readings:
            if start < at <= end:
                integral.add(at, watts)
        return integral.joules(end)

    def _read_until(self, stop: threading.Event) -> None:
        read = self.meter.reader()
        while not stop.wait(POLL_SECONDS):
            try:
                if reading := read():
                    self.readings.append((reading.at, reading.watts))
            except BoardError as error:
                self.failures.add(str(error))

"""Which meter a device uses: the owner's, or else the first of its own that works."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait

from bofl_sysfs.files import BoardError
from bofl_sysfs.meters import Meter

FIRST_READ_TRIES = 3  # the oldest INA3221 driver answers EAGAIN now and then
PATIENCE_SECONDS = 0.5  # a sensor answers in milliseconds, so this is spent only on one that hangs
FindMeters = Callable[[], Iterable[Meter]]


class MeterChoice:
    """Keeps to one meter for as long as it works, so that a device's figures are alike from round to round.

    Args:
        find_owners: gives the meter that the owner has chosen. The device's own are then never used.
        missed_watts: the owner's allowance, in place of the meter's.
    """

    def __init__(self, find_owners: FindMeters | None = None, missed_watts: float | None = None) -> None:
        self.latest: Meter | None = None  # the last that worked. Follow this one, so as to see it come back.
        self._find_owners, self._missed_watts = find_owners, missed_watts
        self._search: Future[Meter] | None = None  # that has yet to be used
        self._verdict: Future[Meter] | None = None

    def pick(self, find_meters: FindMeters, fix: str) -> Meter:
        """A meter that works. Raises BoardError with the cause and the `fix` if there is none.

        Only the first call waits for as long as the meters take. If they hang later, the last answer stands.
        """
        if self._search is None:
            self._search = search = Future[Meter]()
            threading.Thread(target=self._run, args=[search, find_meters, fix], name="meters", daemon=True).start()
            wait([search], PATIENCE_SECONDS if self._verdict else None)
        if self._verdict is None or self._search.done():
            self._verdict, self._search = self._search, None
        return self.follow(self._verdict.result())

    def follow(self, meter: Meter) -> Meter:
        """Make it the `latest`, with the owner's allowance."""
        if self._missed_watts is not None:
            meter.missed_watts = self._missed_watts
        self.latest = meter
        return meter

    def _run(self, search: Future[Meter], find_meters: FindMeters, fix: str) -> None:
        try:
            search.set_result(self._first_working(self._find_owners or find_meters))
        except BoardError as error:
            advice = "see [meter] in the agent's settings (docs/meters.md)" if self._find_owners else fix
            search.set_exception(BoardError(f"no power sensor: {error}; {advice}"))
        except Exception as error:
            search.set_exception(error)

    def _first_working(self, find_meters: FindMeters) -> Meter:
        if self.latest and _failure(self.latest) is None:
            return self.latest
        causes = []
        for meter in find_meters():
            if (cause := _failure(meter)) is None:
                return meter
            causes.append(cause)
        raise BoardError(causes[0] if causes else "the device has none")


def _failure(meter: Meter) -> str | None:
    causes = []
    for _ in range(FIRST_READ_TRIES):
        try:
            meter.check()
            return None
        except BoardError as error:
            causes.append(str(error))
    return causes[0]

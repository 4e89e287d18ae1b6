"""The power of one NVIDIA card: its energy counter from Volta on, and otherwise its present power."""

import threading
import time
from typing import NamedTuple

from bofl_sysfs.files import BoardError, Files, read_number, read_text
from bofl_sysfs.meters import MOST_WATTS, STOPPED_SECONDS, Counter, Meter, Reader, Reading

MISSED_WATTS = 100.0  # the whole of the host: assumed, between a desktop with one busy core and a server's share
STEP_SECONDS = 0.1  # between a card's new values, at most; some have one every 20 ms
PERIOD_SECONDS = 2 * STEP_SECONDS  # between the steps that are timed, which takes some 15 calls of NVML a second
POLL_SECONDS = 0.01  # while a step is due. A window of a second is then right to within 1%.
FRESH_SECONDS = 3 * PERIOD_SECONDS  # an older step is from before a rest
WANTED_SECONDS = 2.0  # after the last read, for which steps are still timed


class Step(NamedTuple):
    """The moment at which a counter moved, and its count then."""

    at: float
    joules: float


class CardCounter(Counter):
    """The energy since the driver was loaded. It is preferred, since newer cards average their power over a second.

    It moves in steps that bear no time, so a second read at random can be a tenth off. A thread therefore watches for
    the steps, for as long as anyone reads, and a reading is the mean power from one step to another.
    """

    name, covers, period_seconds, missed_watts = "card's energy counter", "card", PERIOD_SECONDS, MISSED_WATTS

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._path = files, f"{folder}/energy_mj"
        self._latest: Step | str | None = None  # or why the last watch failed
        self._watching, self._wanted_at = threading.Lock(), 0.0

    def joules(self) -> float:
        return read_number(self._files, self._path) / 1000

    def reader(self) -> Reader:
        seen: Step | None = None

        def read() -> Reading | None:
            nonlocal seen
            before, seen = seen, None  # after a failure, the count is not trusted to have gone on
            seen = self.latest_step() or before
            if before is None or seen is None or seen == before:
                return None
            if not 0 < (watts := (seen.joules - before.joules) / (seconds := seen.at - before.at)) < MOST_WATTS:
                raise BoardError(f"the {self.name} jumped, so the energy of the last {seconds:.1f} s is unknown")
            return Reading(watts, seen.at, seconds)

        return read

    def latest_step(self) -> Step | None:
        """None unless it is recent. It never waits, and raises BoardError while the counter fails."""
        self._wanted_at = time.monotonic()
        if self._watching.acquire(blocking=False):
            self._latest = None
            threading.Thread(target=self._watch, name="card", daemon=True).start()
        if isinstance(latest := self._latest, str):
            raise BoardError(latest)
        return latest if latest and self._wanted_at - latest.at < FRESH_SECONDS else None

    def next_step(self) -> Step:
        """Wait for the count to move. The longer that takes, the less often it looks."""
        began_at = looked_at = time.monotonic()
        first = self.joules()
        while looked_at - began_at < STOPPED_SECONDS:
            time.sleep(max(POLL_SECONDS, (looked_at - began_at) / 10))
            before, looked_at = looked_at, time.monotonic()
            if (joules := self.joules()) != first:
                return Step((before + looked_at) / 2, joules)
        raise BoardError(f"the {self.name} does not count")

    def _watch(self) -> None:
        try:
            while time.monotonic() < self._wanted_at + WANTED_SECONDS:
                try:
                    self._latest = self.next_step()
                except BoardError as error:
                    self._latest = str(error)
                time.sleep(PERIOD_SECONDS - 2.5 * POLL_SECONDS)  # until just before the step after next
        finally:
            self._watching.release()


class CardPower(Meter):
    """The power of a card that has no counter."""

    name, covers, period_seconds, missed_watts = "card's power sensor", "card", STEP_SECONDS, MISSED_WATTS

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._path = files, f"{folder}/power_mw"

    def watts(self) -> float:
        return read_number(self._files, self._path) / 1000


def card_meter(files: Files, folder: str) -> Meter | None:
    """The card's best meter. Some small cards have none."""
    if read_text(files, f"{folder}/energy_mj") is not None:
        return CardCounter(files, folder)
    return None if read_text(files, f"{folder}/power_mw") is None else CardPower(files, folder)

"""A clock of an NVIDIA card, which is pinned by a lock that cannot be read and that outlives its process."""

import errno
import weakref
from typing import Literal, NamedTuple

from bofl_sysfs.controls import rate_mismatch
from bofl_sysfs.device import Control, Interference, Values
from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, read_text
from bofl_sysfs.nvml import DRIVER, UNLOCKED

Clock = Literal["gpu", "mem"]
MHZ = 10**6
MOST_LEVELS = 15  # a card lists some hundred rates, 7 or 15 MHz apart
# Of the top rate. Below it the voltage falls no further, and the memory's rates are those of a card at rest.
LOWEST_SHARE = {"gpu": 0.25, "mem": 0.4}
FIRST_ARCHITECTURE = {"gpu": (5, "Volta"), "mem": (7, "Ampere")}  # that takes the lock, by NVML's number and by name
_REFUSALS = {
    errno.ENOTSUP: "",
    errno.EPERM: "; the agent needs root with CAP_SYS_ADMIN, which scripts/install grants where it finds a card",
}


class _Refusal(NamedTuple):
    """Why a card did not take a lock."""

    errno: int
    cause: str


# By the lock's path. A card that refuses a lock refuses its release too, and a restore, which makes controls of its
# own, has no other way to tell that nothing is left.
_refusals: weakref.WeakKeyDictionary[Files, dict[str, _Refusal]] = weakref.WeakKeyDictionary()


class CardLock(Control):
    """One clock of the card in `folder`. Its top level is no lock at all: even a lock at the top can slow a card.

    Nothing is written until a lower level is pinned, so a lock of the owner's on another card is left alone.
    """

    def __init__(self, files: Files, folder: str, clock: Clock) -> None:
        super().__init__(files, f"{folder}/{clock}_lock_mhz", [f"{folder}/{clock}_lock_mhz"])
        self._folder, self._clock, self._locked = folder, clock, False
        self._refusals = _refusals.setdefault(files, {})

    def read_levels(self) -> list[int]:
        if (refusal := self._refusals.get(self.address)) and refusal.errno == errno.ENOTSUP:
            raise BoardError(refusal.cause)
        first, name = FIRST_ARCHITECTURE[self._clock]
        if read_number(self.files, f"{self._folder}/architecture") < first:
            raise BoardError(f"cards older than {name} take no lock, so this one is only measured")
        rates = read_numbers(self.files, f"{self._folder}/{self._clock}_rates_mhz")
        rates = [mhz for mhz in rates if mhz >= LOWEST_SHARE[self._clock] * rates[-1]]
        places = {round(step * (len(rates) - 1) / (MOST_LEVELS - 1)) for step in range(MOST_LEVELS)} if rates else set()
        return [rates[place] * MHZ for place in sorted(places)]

    def values_for(self, level: int) -> Values:
        if level < self.levels[-1]:
            return {self.address: level // MHZ}
        return {self.address: UNLOCKED} if self._locked else {}

    def current(self) -> int:
        return read_number(self.files, f"{self._folder}/{self._clock}_mhz") * MHZ

    def mismatch(self, level: int) -> str | None:
        """A card runs below its lock while it rests or meets its power limit, but never above it."""
        return rate_mismatch(max(level, self.current()), level) if level < self.levels[-1] else None

    def snapshot(self) -> Values:
        return {self.address: UNLOCKED}

    def restore(self, saved: Values, since: Interference) -> Values:
        if self.address not in saved or self.address in self._refusals:
            return {}
        try:
            self.files.write(self.address, UNLOCKED)
        except OSError as error:
            if not self._holds_no_lock(error):
                fix = _REFUSALS.get(error.errno or 0, "")
                raise BoardError(f"cannot release {self.address}: {error.strerror}{fix}") from error
        return saved

    def _write(self, path: str, value: int) -> None:
        try:
            self.files.write(path, value)
        except OSError as error:
            cause = f"the card refuses {value} for {path}: {error.strerror}{_REFUSALS.get(error.errno or 0, '')}"
            self._refusals.pop(path, None)
            if error.errno in _REFUSALS and not self._locked:
                self._refusals[path] = _Refusal(error.errno, cause)
            raise BoardError(cause) from error
        self._refusals.pop(path, None)
        self._locked = value != UNLOCKED

    def _holds_no_lock(self, error: OSError) -> bool:
        """A lock goes with its card or driver. A card that the driver still lists is only hidden from this process."""
        address = self._folder.rpartition("/")[2]
        gone = error.errno == errno.ENOENT and read_text(self.files, f"{DRIVER}/gpus/{address}/information") is None
        return gone or error.errno in (errno.ENOTSUP, errno.ENODEV)

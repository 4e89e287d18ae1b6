"""Which meter a device uses: the owner's, or else the first of its own that works."""

from collections.abc import Callable, Iterable

from bofl_sysfs.files import BoardError
from bofl_sysfs.meters import Meter

FIRST_READ_TRIES = 3  # the oldest INA3221 driver answers EAGAIN now and then


class MeterChoice:
    """Keeps to one meter for as long as it works, so that a device's figures are alike from round to round."""

    def __init__(self) -> None:
        self.latest: Meter | None = None  # the last that worked

    def pick(self, find_meters: Callable[[], Iterable[Meter]], fix: str) -> Meter:
        """A meter that works. Raises BoardError with the cause and the `fix` if there is none."""
        if self.latest and _failure(self.latest) is None:
            return self.latest
        causes = []
        try:
            for meter in find_meters():
                if (cause := _failure(meter)) is None:
                    self.latest = meter
                    return meter
                causes.append(cause)
        except BoardError as error:
            causes.append(str(error))
        raise BoardError(f"no power sensor: {causes[0] if causes else 'the device has none'}; {fix}")


def _failure(meter: Meter) -> str | None:
    causes = []
    for _ in range(FIRST_READ_TRIES):
        try:
            meter.check()
            return None
        except BoardError as error:
            causes.append(str(error))
    return causes[0]

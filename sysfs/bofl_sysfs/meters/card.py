"""The power of one NVIDIA card: its energy counter from Volta on, and otherwise its present power."""

from bofl_sysfs.files import Files, read_number, read_text
from bofl_sysfs.meters import Counter, Meter

MISSED_WATTS = 100.0  # the whole of the host: assumed, between a desktop with one busy core and a server's share
# A card's figures move every 20 to 100 ms, with no time on them.
PERIOD_SECONDS = 0.1


class CardCounter(Counter):
    """The energy since the driver was loaded. It is preferred, since newer cards average their power over a second."""

    name, covers, period_seconds, missed_watts = "card's energy counter", "card", PERIOD_SECONDS, MISSED_WATTS

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._path = files, f"{folder}/energy_mj"

    def joules(self) -> float:
        return read_number(self._files, self._path) / 1000


class CardPower(Meter):
    """The power of a card that has no counter."""

    name, covers, period_seconds, missed_watts = "card's power sensor", "card", PERIOD_SECONDS, MISSED_WATTS

    def __init__(self, files: Files, folder: str) -> None:
        self._files, self._path = files, f"{folder}/power_mw"

    def watts(self) -> float:
        return read_number(self._files, self._path) / 1000


def card_meter(files: Files, folder: str) -> Meter | None:
    """The card's best meter. Some small cards have none."""
    if read_text(files, f"{folder}/energy_mj") is not None:
        return CardCounter(files, folder)
    return None if read_text(files, f"{folder}/power_mw") is None else CardPower(files, folder)

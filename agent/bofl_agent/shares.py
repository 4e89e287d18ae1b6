"""How a reading of the device's power divides between its cards and its host, and so between its rounds."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bofl_agent.round import Round
from bofl_agent.scopes import Scope
from bofl_sysfs import BoardError
from bofl_sysfs.cards import Card
from bofl_sysfs.meters import Meter, Reader, Reading


class Shares(NamedTuple):
    """The parts of a reading that the host and each card drew. They add up to 1."""

    host: float
    cards: Mapping[Card, float]

    def of_cards(self, scope: Scope) -> float:
        return sum(self.cards.get(card, 0.0) for card in scope.cards)

    def charged(self, round_: Round, running: Sequence[Round], open_: Sequence[Round]) -> float:
        """What a round pays: each part is divided among those that run on it, or with none, those that pause on it."""
        share = self.host * _part(round_, running or open_)
        for card in round_.scope.cards:
            runs, pauses = ([one for one in rounds if card in one.scope.cards] for rounds in (running, open_))
            share += self.cards.get(card, 0.0) * _part(round_, runs or pauses)
        return share


ALL_THE_HOSTS = Shares(1.0, {})


class MeterWithCards(Meter):
    """A `meter` that sees these `cards` too. It reads their own meters beside it, to tell `shares`."""

    def __init__(self, meter: Meter, cards: Sequence[Card]) -> None:
        self.meter, self.cards = meter, cards
        self.name, self.covers, self.counts = meter.name, meter.covers, meter.counts
        self.period_seconds, self.missed_watts = meter.period_seconds, meter.missed_watts
        self.shares = ALL_THE_HOSTS  # of the latest reading

    def watts(self) -> float:
        return self.meter.watts()

    def reader(self) -> Reader:
        read_total, readers = self.meter.reader(), {card: card.meter.reader() for card in self.cards if card.meter}
        watts: dict[Card, float] = {}

        def read_cards() -> None:
            for card, read_card in readers.items():
                before = watts.pop(card, 0.0)
                with contextlib.suppress(BoardError):  # what it draws then passes for the host's
                    watts[card] = reading.watts if (reading := read_card()) else before

        def read() -> Reading | None:
            if total := read_total():
                read_cards()
                whole = sum(watts.values()) if self.covers == "card" else total.watts
                of_cards = {card: own / whole for card, own in watts.items() if own}
                self.shares = Shares(1 - sum(of_cards.values()), of_cards)
            return total

        read_cards()  # a counter needs a first count
        return read


def _part(round_: Round, payers: Sequence[Round]) -> float:
    return 1 / len(payers) if round_ in payers else 0.0

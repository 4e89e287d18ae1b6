"""How a reading of the device's power divides between its cards and its host, and so between its rounds."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bofl_agent.round import Round
from bofl_agent.scopes import Scope
from bofl_sysfs import BoardError
from bofl_sysfs.cards import Card
from bofl_sysfs.meters import Meter, Reader, Reading, joined
from bofl_sysfs.meters.card import FRESH_SECONDS

WHOLE_MACHINE = ("wall", "board")  # a figure that covers one of these leaves out no card


class Shares(NamedTuple):
    """The parts of a reading that the host and each card drew. They add up to 1."""

    host: float
    cards: Mapping[Card, float]
    whole_machine: bool = False  # then the cards that a round does not use count with the host

    def of_cards(self, scope: Scope) -> float:
        return sum(self.cards.get(card, 0.0) for card in scope.cards)

    def of_host(self, scope: Scope) -> float:
        """All that counts for the scope besides its cards."""
        return 1 - self.of_cards(scope) if self.whole_machine else self.host

    def charged(self, round_: Round, running: Sequence[Round], open_: Sequence[Round]) -> float:
        """What a round pays: each part is divided among those that run on it, or with none, those that pause on it."""
        share = self.host
        if self.whole_machine:
            share += sum(own for card, own in self.cards.items() if not any(card in one.scope.cards for one in open_))
        share *= _part(round_, running or open_)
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
        latest: dict[Card, Reading] = {}
        held: Reading | None = None
        held_since = 0.0

        def read_cards() -> list[Card]:
            """Returns those whose meters work. What another draws passes for the host's."""
            working = []
            for card, read_card in readers.items():
                with contextlib.suppress(BoardError):
                    if reading := read_card():
                        latest[card] = reading
                    working.append(card)
            return working

        def read() -> Reading | None:
            """After a rest, a reading waits for the cards' own, since their last ones are of the work before it."""
            nonlocal held, held_since
            held_since = held_since if held else time.monotonic()
            if not (held := joined(held, read_total())):
                return None
            working, oldest = read_cards(), held.at - FRESH_SECONDS
            watts = {card: latest[card].watts for card in working if card in latest and latest[card].at > oldest}
            if len(watts) < len(working) and time.monotonic() < held_since + FRESH_SECONDS:
                return None
            total, held = held, None
            whole = sum(watts.values()) if self.covers == "card" else total.watts
            of_cards = {card: own / whole for card, own in watts.items()}
            self.shares = Shares(1 - sum(of_cards.values()), of_cards, self.covers in WHOLE_MACHINE)
            return total

        read_cards()  # a counter needs a first count
        return read


def _part(round_: Round, payers: Sequence[Round]) -> float:
    return 1 / len(payers) if round_ in payers else 0.0

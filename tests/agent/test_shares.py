"""A reading is divided by what the cards drew at its own time."""

import time
from dataclasses import dataclass

import pytest

from bofl_agent.shares import MeterWithCards
from bofl_sysfs.meters import Meter, Reading


class Fed(Meter):
    """It has a new value whenever the test gives it one."""

    name, covers = "plug", "wall"

    def __init__(self):
        self.new = []

    def watts(self):
        raise NotImplementedError

    def reader(self):
        return lambda: self.new.pop() if self.new else None


@dataclass(frozen=True)
class Card:
    meter: Fed


@pytest.mark.parametrize(("card_at_rest", "now", "host_watts"), [([Reading(20, 10.2, 10.2)], 10.2, 40), ([], 11, 60)])
def test_after_a_rest_a_plugs_reading_waits_briefly_for_the_cards(monkeypatch, card_at_rest, now, host_watts):
    plug, card = Fed(), Card(Fed())
    read = (meter := MeterWithCards(plug, [card])).reader()
    plug.new, card.meter.new = [Reading(300, 0)], [Reading(250, 0, 1)]
    assert (read().watts, 300 * meter.shares.host) == (300, pytest.approx(50))
    plug.new = [Reading(60, 10)]
    monkeypatch.setattr(time, "monotonic", lambda: 10)
    assert read() is None
    card.meter.new = list(card_at_rest)
    monkeypatch.setattr(time, "monotonic", lambda: now)
    assert (read(), 60 * meter.shares.host) == (Reading(60, 10), pytest.approx(host_watts))

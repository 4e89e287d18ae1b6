"""A round's scope: the part of the device that it uses, the knobs that it sets, and what it learns them under.

A device is a host and any number of cards. Every round uses the host, and sets the knobs of the cards that it uses. It
sets the host's too, unless it leaves a card free for another client, whose work the host's clock would also slow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import get_args

from bofl import protocol
from bofl.pacing.space import GOVERNORS, Setting, Space
from bofl_sysfs import Device
from bofl_sysfs.cards import Card
from bofl_sysfs.controls.card_lock import Clock


@dataclass(frozen=True)
class Scope:
    """What one round has of the device. On a device without cards, that is all of it."""

    space: Space  # in which a card's knobs are gpu and mem, whichever card it is, so that like cards learn alike
    board: str  # names the hardware in learnt profiles
    covers: str | None  # what the round's energy covers; None if no meter sees any of its parts
    cards: tuple[Card, ...] = ()
    sets_host: bool = True
    device_knobs: Mapping[str, Sequence[str]] = field(default_factory=dict)  # that each knob in `space` moves

    @classmethod
    def of(cls, device: Device, space: Space, cards: Sequence[Card]) -> Scope:
        """That of a round which computes on these of the device's cards, or on none. `space` is the device's."""
        knobs, sets_host = {knob.name: knob for knob in space.knobs}, len(cards) in (0, len(device.cards))
        of_cards = [name for card in device.cards for name in card.knob_names.values()]
        moved = {name: [name] for name in knobs if sets_host and name not in of_cards}
        for clock in get_args(Clock):
            alike: dict[Sequence[int], list[str]] = {}  # cards with the same levels move together
            for knob in filter(None, (knobs.get(card.knob_names[clock]) for card in cards)):
                alike.setdefault(knob.levels, []).append(knob.name)
            moved |= {f"{clock}{place or ''}": names for place, names in enumerate(alike.values())}
        models = Counter(card.title for card in cards).items()
        board = " + ".join([device.name, *(f"{count} x " * (count > 1) + title for title, count in models)])
        meter = device.meter_choice.latest
        covers = "+".join(part for part in (meter.covers.split("+") if meter else ()) if cards or part != "card")
        own = Space([replace(knobs[names[0]], name=name) for name, names in moved.items()])
        return cls(own, board[: protocol.LONGEST_NAME], covers or None, tuple(cards), sets_host, moved)

    @classmethod
    def whole(cls, device: Device, space: Space) -> Scope:
        """Every knob by itself and under the device's name for it, as the tools that test a device need them."""
        moved = {knob.name: [knob.name] for knob in space.knobs}
        return replace(cls.of(device, space, device.cards), space=space, device_knobs=moved)

    @property
    def place(self) -> list[str]:
        """Its cards' addresses, where the device has others. Rounds in two places can run side by side."""
        return [] if self.sets_host else [card.address for card in self.cards]

    @cached_property
    def device_names(self) -> tuple[str, ...] | None:
        """Its knobs' names, if they are the device's too. Then settings pass as they are, which saves time."""
        names = tuple(self.device_knobs)
        return names if all([name] == moved for name, moved in self.device_knobs.items()) else None

    def is_disturbed_by(self, other: Scope) -> bool:
        """Whether a round in the `other` scope uses a part that this one sets."""
        return self.sets_host or any(card in other.cards for card in self.cards)

    def sets(self, device_knob: str) -> bool:
        return any(device_knob in names for names in self.device_knobs.values())

    def on_device(self, setting: Setting) -> dict[str, int]:
        """The levels of one of its settings, by the device's names for its knobs."""
        return {name: level for knob, level in setting.by_name().items() for name in self.device_knobs[knob]}

    def part_of(self, in_force: Setting | None) -> Setting | None:
        """Its own part of the device's setting, or None if that is none of its settings."""
        if not in_force or self.device_names == in_force.names:
            return in_force
        pinned = in_force.by_name()
        if not (levels := [pinned[names[0]] for names in self.device_knobs.values() if names[0] in pinned]):
            return GOVERNORS
        return type(self.space.top)(levels) if len(levels) == len(self.space.knobs) else None

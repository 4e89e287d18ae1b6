"""Finds out which cards each round's client computes on, and so the round's scope."""

import math
import weakref
from collections.abc import Sequence

from bofl.hook.arguments import SWEEP_POLICY
from bofl.pacing import Space
from bofl_agent.actuator import Actuator
from bofl_agent.round import Round
from bofl_agent.scopes import Scope
from bofl_agent.states import State
from bofl_sysfs import cards
from bofl_sysfs.cards import Card

LOOK_EVERY_SECONDS = 0.5  # for a client that names no card: less than CUDA takes to start


class Placement:
    """A client's cards are those that it names, or else those on which NVML sees its process, or else none.

    A card is never guessed. A client may start on one at any time, so one that names none is looked for all along.
    """

    def __init__(self, actuator: Actuator) -> None:
        self._actuator, self._device = actuator, actuator.device
        # By round: the names that were last looked up, and when to look again.
        self._looks: weakref.WeakKeyDictionary[Round, tuple[Sequence[str], float]] = weakref.WeakKeyDictionary()

    def scope(self, policy: str | None, used: Sequence[Card] = ()) -> Scope:
        """A sweep measures the whole device, whatever its client uses."""
        return self.whole() if policy == SWEEP_POLICY else Scope.of(self._device, self._actuator.space, used)

    def whole(self) -> Scope:
        return Scope.whole(self._device, self._actuator.space)

    def scope_with(self, space: Space) -> Scope:
        """A scope with these levels, or else that of all the cards."""
        choices = [self._device.cards, *([card] for card in self._device.cards), []]
        scopes = [self.scope(None, used) for used in choices]
        return next((scope for scope in scopes if scope.space.levels == space.levels), scopes[0])

    def new_scope(self, now: float, round_: Round) -> Scope | None:
        """The round's scope, if its client turns out to use other cards than its present one has."""
        if not (present := self._device.cards) or round_.policy == SWEEP_POLICY or round_.state is State.HELD:
            return None
        names, due_at = self._looks.get(round_, ((), now))
        if now < due_at and names == round_.card_names:
            return None
        named = cards.named(present, round_.card_names)
        self._looks[round_] = (round_.card_names, math.inf if named else now + LOOK_EVERY_SECONDS)
        used = named or [card for card in present if card.computes_for(round_.request.pid)]
        if round_.card_names and not used:
            round_.reason = f"the client names {round_.card_names[0]}, which is not the UUID of one card here"
        return self.scope(round_.policy, used) if used and tuple(used) != round_.scope.cards else None

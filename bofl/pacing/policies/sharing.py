"""Costs that one board tells another of its kind, so that a fleet searches once.

They are relative to the top setting, since like boards differ most in their overall speed and power. The taker uses
them as it would a search's predictions: to choose probes. It plans only with settings that it has measured itself.
"""

import json
import math
from collections import deque
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from bofl.pacing.cost_model import CostModel, Estimate
from bofl.pacing.deadlines import EDGES
from bofl.pacing.planner import above_idle, lower_hull
from bofl.pacing.space import GOVERNORS, Cost, Setting, Space

MOST_SHARED, LARGEST_BYTES = 24, 2900  # the hull and its near neighbours, in a message that stays small
CONVERGED = 1000  # added to the weight of a search that has ended, which is otherwise the settings that it has seen
OWN_ERROR = 0.005  # of each cost against the others. More would have a board probe them all, which does not pay.
MOST_GIVEN_UP = 2  # priors, after which a board listens no more. A hostile one could offer new ones for ever.
PATIENCE_ROUNDS = 4  # for a like board's search to go on. It may have left, or seldom be chosen.
OFFERS_REMEMBERED = 20  # so that one that comes again is not taken again
Log = Annotated[float, Meta(ge=-10, le=10)]
Share = Annotated[float, Meta(ge=0, le=1)]


class SharedCosts(Struct, frozen=True):
    """What `Pacer.shared_costs` gives."""

    knobs: list[str]
    top: list[int]
    weight: Annotated[float, Meta(ge=1, le=1e12)]
    settings: Annotated[list[tuple[list[int], Log, Log]], Meta(min_length=1, max_length=MOST_SHARED)]  # time, power
    # What the search was for: each bin's probability, and whether idle power was subtracted, or both.
    deadlines: Annotated[list[Share], Meta(min_length=len(EDGES) - 1, max_length=len(EDGES) - 1)]
    idle: Annotated[list[bool], Meta(max_length=2)]


def share(costs: Mapping[Setting, Cost], space: Space, idle_watts: float, **search: Any) -> dict[str, Any] | None:
    """The settings nearest to the hull, if any, as plain data with the other fields of `SharedCosts`."""
    top, pinned = costs[space.top], {one: cost for one, cost in costs.items() if one != GOVERNORS}
    aims, rows = above_idle({**pinned, space.top: top}, idle_watts), []
    hull = np.array(list(lower_hull(aims).values())).T
    excess = {one: joules - np.interp(seconds, *hull) for one, (seconds, joules) in aims.items() if one != space.top}
    for setting in sorted(excess, key=excess.__getitem__)[:MOST_SHARED]:
        slower, dearer = (math.log(own / usual) for own, usual in zip(costs[setting], top, strict=True))
        rows.append([list(setting), round(slower, 3), round(dearer - slower, 3)])
    data = {"knobs": list(space.top.columns()), "top": list(space.top), "settings": rows, **search}
    while rows and len(json.dumps(data)) > LARGEST_BYTES:
        rows.pop()
    return data if rows else None


class Prior:
    """Another board's costs. Raises ValueError if `data` is malformed, or belongs to other knobs or levels."""

    def __init__(self, data: Any, space: Space) -> None:
        shared = self.shared = msgspec.convert(data, SharedCosts)
        if shared.knobs != list(space.top.columns()) or shared.top != list(space.top):
            raise ValueError("the shared costs are of a device with other knobs or another top setting")
        self._top, self._logs = space.top, {space.setting(levels): logs for levels, *logs in shared.settings}
        self._logs.pop(space.top, None)
        self.converged = shared.weight >= CONVERGED

    def predictions(self, model: CostModel) -> dict[Setting, tuple[Estimate, Estimate]]:
        """Of time and power on this board, whose top setting is measured."""
        seconds, watts = model.seconds.at[self._top], model.watts.at[self._top]
        return {
            setting: (
                Estimate(seconds.mean + slower, seconds.variance + OWN_ERROR**2),
                Estimate(watts.mean + higher, watts.variance + OWN_ERROR**2),
            )
            for setting, (slower, higher) in self._logs.items()
        }

    def holds(self, model: CostModel) -> bool:
        """Whether this board has measured some of these settings, and found most of them as they were told."""
        fits = [
            model.seconds.at[setting].agrees(seconds) and model.watts.at[setting].agrees(watts)
            for setting, (seconds, watts) in self.predictions(model).items()
            if setting in model.windows
        ]
        return 2 * sum(fits) > len(fits)


class Offers:
    """The priors that a board has been offered. A weight is only a claim, so it sets no more than their order."""

    def __init__(self) -> None:
        self.in_use: Prior | None = None
        self._waiting: list[Prior] = []
        self._taken: deque[SharedCosts] = deque(maxlen=OFFERS_REMEMBERED)
        self._given_up = 0

    def add(self, prior: Prior) -> bool:
        """Keep an offer, and return whether it is new and may be used."""
        if is_new := self._given_up < MOST_GIVEN_UP and prior.shared not in self._taken:
            self._waiting = [*self._waiting[-1:], prior]  # a server sends two at a time
        return is_new

    def take_better(self) -> Prior | None:
        """Put the weightiest offer in use and return it, if it outweighs the present one."""
        least = self.in_use.shared.weight if self.in_use else 0
        best = max(self._waiting, key=lambda prior: prior.shared.weight, default=None)
        if best is None or best.shared.weight <= least:
            return None
        self._waiting = [prior for prior in self._waiting if prior.shared != best.shared]
        self._taken.append(best.shared)
        self.in_use = best
        return best

    def put_aside(self) -> None:
        """The board searches for itself."""
        self.in_use = None

    def give_up(self) -> None:
        """The one in use has proved wrong, or has led nowhere."""
        self.in_use, self._given_up = None, self._given_up + 1
        if self._given_up >= MOST_GIVEN_UP:
            self._waiting = []

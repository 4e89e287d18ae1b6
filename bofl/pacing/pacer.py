"""The pacer runs a policy's legs, measures its probes, and lets the guard overrule it.

Legs change only at a progress report, so each interval between reports belongs to one setting. The
exceptions come at a power tick and lead to top clocks: the guard's, for the rest of the round, and
giving up on a probe that yields nothing.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bofl.pacing.guard import Guard
from bofl.pacing.paper import PaperPolicy
from bofl.pacing.policy import Leg, Policy, Setup
from bofl.pacing.settings import Clocks, Cost, all_settings
from bofl.pacing.window import WINDOW_SECONDS, Window

POLICIES: dict[str, type[Policy]] = {"paper": PaperPolicy, "max": Policy}
DEFAULT_POLICY = "paper"
# A probe is given up after this many windows, or minibatches at top clocks if those are longer.
# The slowest settings of real boards take 15 times as long as top clocks.
PROBE_PATIENCE = (4, 20)


@dataclass
class _Round:
    reported_at: float
    probe_after: int  # nothing but top clocks until so many minibatches are done
    done: int = 0
    legs: list[Leg] = field(default_factory=list)
    leg_began: tuple[float, int] = (0.0, 0)  # time, minibatches done
    steady: bool = False  # the present interval is plain minibatches at one setting: no warm-up, no switch
    mixed: bool = False  # the clocks changed within the present interval
    paused: bool = False
    hurried: bool = False


class Pacer:
    """Chooses the clocks for one task on one board, round after round.

    `levels` maps "cpu", "gpu" and "emc" to ascending rates in Hz. `now` is seconds on any monotonic
    clock. Call `power` at least every 0.1 s in a round, with None if there is no reading: the guard
    acts on those ticks. `idle_watts` is subtracted from every setting's power, which suits only a
    round whose length this board does not set.
    """

    def __init__(
        self,
        levels: Mapping[str, Sequence[int]],
        policy: str = DEFAULT_POLICY,
        idle_watts: float = 0.0,
        seed: int = 0,
        *,
        window_seconds: float = WINDOW_SECONDS,
        inline_search: bool = True,
    ) -> None:
        if policy not in POLICIES:
            raise ValueError(f"there is no policy {policy!r}: choose from {', '.join(POLICIES)}")
        if not 0 <= idle_watts < math.inf or not 0 < window_seconds < math.inf:
            raise ValueError("idle_watts must be 0 or more, and window_seconds more than 0")
        self._policy = POLICIES[policy](Setup(all_settings(levels), idle_watts, window_seconds, seed))
        self.top = self._clocks = self._policy.top
        self._inline_search = inline_search
        self._guard = Guard()
        self._window = Window(window_seconds)
        self._round: _Round | None = None

    @property
    def phase(self) -> str:
        return self._policy.phase

    @property
    def costs(self) -> dict[Clocks, Cost]:
        """What a minibatch was measured to cost the whole board at each setting."""
        return dict(self._policy.costs)

    @property
    def hurried(self) -> bool:
        """Whether the guard has taken over the present round."""
        return self._round is not None and self._round.hurried

    def begin_round(
        self, now: float, batches: int, seconds: float, rounds_left: int | None = None, *, passes: int = 1
    ) -> Clocks:
        """Start `batches` minibatches, due in `seconds`. Other work may lie between its equal `passes`."""
        if batches < 1 or passes < 1 or not math.isfinite(seconds):
            raise ValueError("a round needs at least one minibatch and one pass, and a finite number of seconds")
        self.abandon_round()
        if self._inline_search and (request := self.search_request()):
            from bofl.pacing.search import search  # torch takes seconds to import, and the agent never does

            self.search_answer(search(request))
        extras = self._guard.extras
        if passes > 1 and not extras.seen_a_round:
            probe_after = batches // passes + 1  # see what lies between passes before spending any time
        else:
            probe_after = 0 if extras.seen_warm_up else 1
        self._round = _Round(reported_at=now, probe_after=probe_after)
        self._guard.begin(now, batches, seconds)
        self._policy.begin_round(seconds, rounds_left)
        self._window.settled_at = math.inf
        return self._steer(now)

    def power(self, now: float, watts: float | None) -> Clocks:
        """Take a raw reading of the whole board's power, or None. The clocks may rise in mid-minibatch."""
        round_ = self._round
        if round_ is None or round_.paused:
            return self.top
        if watts is not None and 0 < watts < math.inf:
            self._window.add_reading(now, watts)
        if self._clocks != self.top:
            cost = self._policy.costs.get(self._clocks)
            unreported = (now - round_.reported_at) / cost.seconds if cost else 0.0
            round_.hurried = self._guard.spare_seconds(now, round_.done, unreported) < 0
            if round_.hurried or (cost is None and now - round_.leg_began[0] > self._probe_patience_seconds()):
                self._drop_legs()
                self._switch(now, self.top)
                round_.steady, round_.mixed = False, True
        return self._clocks

    def progress(self, now: float, done: int, total: int | None = None) -> Clocks:
        """`done` minibatches of the round are finished. `total` corrects the count that the round began with."""
        round_ = self._round
        if round_ is None or done <= round_.done:
            return self._clocks
        self.resume(now)
        if total is not None and total != self._guard.extras.batches:
            self._guard.extras.batches = max(1, total)
            self._drop_legs()
        self._close_interval(now, done)
        if self._window.full:
            self._file_window(now)
        return self._steer(now)

    def pause(self, now: float, done: int) -> Clocks:
        """Minibatches have stopped for other work, such as validation, which is timed and never probed."""
        round_ = self._round
        if round_ is not None and not round_.paused:
            round_.steady = False
            self._close_interval(now, max(done, round_.done))
            round_.paused = True
        return self.top

    def resume(self, now: float) -> Clocks:
        round_ = self._round
        if round_ is None or not round_.paused:
            return self._clocks
        paused_seconds = now - round_.reported_at
        self._guard.extras.add_pause(round_.done, paused_seconds)
        round_.leg_began = (round_.leg_began[0] + paused_seconds, round_.leg_began[1])
        round_.reported_at, round_.paused, round_.steady = now, False, False
        self._window.settled_at = math.inf
        return self._steer(now)

    def discard_window(self) -> None:
        """Something else drew power or held the clocks: forget what the present window has seen."""
        self._window = Window(self._window.length_seconds)
        if self._round is not None:
            self._round.steady = False

    def end_round(self, now: float) -> None:
        round_ = self._round
        if round_ is None:
            return
        self._guard.extras.add_interval(round_.done, round_.done, now - round_.reported_at)
        self._guard.extras.end(round_.done)
        self._drop_legs()
        self.abandon_round()

    def abandon_round(self) -> None:
        """End the round without learning its shape: it died, or shared the board."""
        if self._round is not None:
            self._switch(math.inf, self.top)
            self._round = None
            self._policy.end_round()

    def search_request(self) -> dict[str, Any] | None:
        """Plain data for `bofl.pacing.search.search`, while the pacer waits for an answer. Rounds go on meanwhile."""
        return self._policy.search_request()

    def search_answer(self, answer: Sequence[Sequence[int]]) -> None:
        self._policy.search_answer(answer)
        if self._round is not None and not self._probing:
            self._round.legs = []

    @property
    def _probing(self) -> bool:
        return self._round is not None and bool(self._round.legs) and self._round.legs[0].batches is None

    def _probe_patience_seconds(self) -> float:
        windows, minibatches = PROBE_PATIENCE
        return max(windows * self._window.length_seconds, minibatches * self._policy.costs[self.top].seconds)

    def _close_interval(self, now: float, done: int) -> None:
        round_ = self._round
        assert round_ is not None
        seconds, batches = now - round_.reported_at, done - round_.done
        cost = None if round_.mixed else self._policy.costs.get(self._clocks)
        expected = batches * cost.seconds if cost else None
        if round_.done >= self._guard.extras.batches:
            expected = 0.0  # more minibatches than declared: all their time comes after the last step
        self._guard.extras.add_interval(round_.done, done, None if expected is None else seconds - expected)
        if not round_.steady:
            self._window.unsettle(now)  # warm-up draws a different power, so the sensor starts again from here
        elif seconds > 0:
            self._window.add_interval(seconds, batches)
            self._guard.learn_interval(seconds, batches, expected or None)
        round_.reported_at, round_.done, round_.steady, round_.mixed = now, done, True, False

    def _file_window(self, now: float) -> None:
        """Top clocks are measured whenever they run, since the guard rests on them; others only as probes."""
        window, cost = self._window, self._window.cost
        assert self._round is not None
        assert cost is not None
        if self._clocks == self.top:
            self._policy.probe_ended(self.top, cost)
            self._guard.learn_top(cost.seconds, window.batches)
        elif self._probing:
            self._drop_legs()
        self._window = Window(window.length_seconds, settled_at=window.settled_at)

    def _drop_legs(self) -> None:
        assert self._round is not None
        if self._probing and self._round.legs[0].clocks == self._clocks:
            self._policy.probe_ended(self._clocks, self._window.cost)
        self._round.legs = []

    def _steer(self, now: float) -> Clocks:
        """Choose the clocks for the interval that starts now."""
        round_ = self._round
        assert round_ is not None
        left = self._guard.extras.batches - round_.done
        if round_.hurried or left <= 0 or round_.done < round_.probe_after or self.top not in self._policy.costs:
            self._drop_legs()
            return self._switch(now, self.top)
        spare = self._guard.spare_seconds(now, round_.done)
        if spare < 0:
            round_.hurried = True
            return self._steer(now)
        if round_.legs and (count := round_.legs[0].batches) and round_.done - round_.leg_began[1] >= count:
            round_.legs.pop(0)
            round_.leg_began = (now, round_.done)
        if not round_.legs:
            round_.legs, round_.leg_began = self._policy.next_legs(left, spare), (now, round_.done)
        if self._probing and round_.done == 0:
            round_.legs = [Leg(self.top, 1)]  # warm-up has no known length at an unknown setting
        return self._switch(now, round_.legs[0].clocks)

    def _switch(self, now: float, clocks: Clocks) -> Clocks:
        if clocks != self._clocks:
            self._clocks, self._window = clocks, Window(self._window.length_seconds)
            self._window.unsettle(now)
            self._guard.clocks_changed()
        return clocks

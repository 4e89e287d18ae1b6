"""The policy `paper`: BoFL as published (Guo et al., Middleware 2022), which moves through three phases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bofl.pacing import construction, exploitation, exploration
from bofl.pacing.policy import Leg, Policy, Setup
from bofl.pacing.settings import Clocks, Cost
from bofl.pacing.window import SETTLING_SHARE


class PaperPolicy(Policy):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.phase = "exploration"
        self._to_probe = exploration.random_order(setup.settings, setup.seed)
        self._tried = {self.top}
        self._deadline_sum, self._deadlines = 0.0, 0
        self._reference = Cost(0.0, 0.0)
        self._before_batch: dict[Clocks, Cost] = {}
        self._needs_batch = False

    def begin_round(self, seconds: float, rounds_left: int | None) -> None:
        if seconds > 0:
            self._deadline_sum += seconds
            self._deadlines += 1

    def next_legs(self, batches_left: int, spare_seconds: float) -> list[Leg]:
        top_seconds = batches_left * self.costs[self.top].seconds
        # A probe that the round's end would cut off before the sensor settles could teach nothing.
        if self._to_probe and top_seconds > SETTLING_SHARE * self.setup.window_seconds:
            if spare_seconds < self.setup.window_seconds:
                return [Leg(self.top, batches_left)]
            return [Leg(self._to_probe[0])]
        counts = exploitation.plan(self._objectives(), batches_left, top_seconds + spare_seconds)
        # Fastest first: the spare time is then spent last, and absorbs surprises until the end.
        return [Leg(clocks, count) for clocks, count in (counts or {self.top: batches_left}).items()]

    def probe_ended(self, clocks: Clocks, cost: Cost | None) -> None:
        super().probe_ended(clocks, cost)
        self._tried.add(clocks)
        if clocks in self._to_probe:
            self._to_probe.remove(clocks)
        if self.phase == "exploration" and len(self.costs) >= exploration.starting_points_wanted(self.setup.settings):
            self._to_probe = []

    def end_round(self) -> None:
        if self.phase == "exploitation" or self.top not in self.costs:
            return
        objectives = self._objectives()
        if self.phase == "exploration":
            if self._to_probe:
                return
            self.phase, self._reference = "construction", construction.reference_point(objectives)
        elif len(objectives) > len(self._before_batch):
            if construction.settled(self._before_batch, objectives, self._reference, len(self.setup.settings)):
                self.phase = "exploitation"
        elif self._to_probe or self._needs_batch:
            return  # the round had no time for the batch, which stands for the next
        if len(self._tried) == len(self.setup.settings):
            self.phase = "exploitation"
        self._to_probe, self._before_batch = [], objectives
        self._needs_batch = self.phase == "construction"

    def search_request(self) -> dict[str, Any] | None:
        if not self._needs_batch:
            return None
        objectives = self._objectives()
        return {
            "top": list(self.top),
            "observed": [list(clocks) for clocks in objectives],
            "costs": [list(cost) for cost in objectives.values()],
            "candidates": [list(clocks) for clocks in self.setup.settings if clocks not in self._tried],
            "reference": list(self._reference),
            "count": construction.batch_size(self._deadline_sum / self._deadlines, self.setup.window_seconds),
            "seed": self.setup.seed,
        }

    def search_answer(self, answer: Sequence[Sequence[int]]) -> None:
        batch = [Clocks(*clocks) for clocks in answer]
        if unknown := set(batch).difference(self.setup.settings):
            raise ValueError(f"the search answered with clocks that the board does not have: {sorted(unknown)}")
        if self._needs_batch:
            self._to_probe, self._needs_batch = [clocks for clocks in batch if clocks not in self._tried], False

    def _objectives(self) -> dict[Clocks, Cost]:
        """Costs less what the board would have drawn anyway."""
        idle_watts = self.setup.idle_watts
        return {
            clocks: Cost(seconds, joules - idle_watts * seconds) for clocks, (seconds, joules) in self.costs.items()
        }

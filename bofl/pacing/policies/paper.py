"""The policy `paper`: BoFL as published (Guo et al., Middleware 2022), which moves through three phases."""

from collections.abc import Mapping
from typing import Any

from bofl.pacing.guard import Outlook
from bofl.pacing.planner import above_idle, hypervolume
from bofl.pacing.policies import exploitation, exploration
from bofl.pacing.policies.base import Segment
from bofl.pacing.policies.baselines import SurveyPolicy
from bofl.pacing.space import Cost, Setting

# All three are the paper's.
LARGEST_BATCH = 10
LEAST_SHARE_OBSERVED = 0.03
LEAST_GAIN = 0.01

# Beyond the worst starting point, so that a front of one point, or one that holds the worst, still has an area.
REFERENCE_ROOM = 0.01


class PaperPolicy(SurveyPolicy):
    """Probes random settings, then batches of the best expected hypervolume improvement, and then plans by the ILP."""

    def prepare(self) -> None:
        if self.record.phase == "top" or not self.record.first_costs:
            self.record.phase = "exploration"
        self._queue = exploration.random_order(self.space, self.seed) if self.record.phase == "exploration" else []
        self._deadline_seconds_sum, self._deadline_count = 0.0, 0
        self._before_batch = self._objectives()
        self._starting_points = exploration.starting_points_wanted(self.space)

    def begin_round(self, batches: int, seconds: float, rounds_left: int | None) -> None:
        if seconds > 0:
            self._deadline_seconds_sum += seconds
            self._deadline_count += 1

    def measured(self, setting: Setting, cost: Cost) -> None:
        super().measured(setting, cost)
        if self.record.phase == "exploration" and len(self.record.first_costs) >= self._starting_points:
            self._queue = []

    def end_round(self) -> None:
        record, objectives = self.record, self._objectives()
        if record.phase == "exploitation" or self.top not in objectives:
            return
        if record.phase == "exploration":
            if self._waiting():
                return
            record.phase = "construction"
        elif len(objectives) > len(self._before_batch):
            if self._converged(objectives):
                record.phase = "exploitation"
        elif self._waiting() or self.searching:
            return  # the round had no time for the batch, which stands for the next
        if not self._untried():
            record.phase = "exploitation"
        self._queue, self._before_batch = [], objectives
        self.searching = record.phase == "construction"

    def search_request(self) -> dict[str, Any]:
        objectives = self._objectives()
        mean_deadline_seconds = self._deadline_seconds_sum / max(1, self._deadline_count)
        return {
            "method": "hypervolume",
            "top": list(self.top),
            "observed": [list(setting) for setting in objectives],
            "costs": [list(cost) for cost in objectives.values()],
            "candidates": [list(setting) for setting in self._untried()],
            "reference": list(self._reference_point()),
            "count": max(1, min(LARGEST_BATCH, int(mean_deadline_seconds / self.window_seconds))),
            "seed": self.seed,
        }

    def search_answer(self, answer: Mapping[str, Any]) -> None:
        if self.searching:
            super().search_answer(answer)
            self.searching = False

    def _exploit(self, outlook: Outlook) -> list[Segment]:
        seconds = outlook.batches * self.record.first_costs[self.top].seconds * outlook.slowdown
        return exploitation.segments(self._objectives(), self.top, outlook.batches, seconds)

    def _converged(self, objectives: Mapping[Setting, Cost]) -> bool:
        """The stop rule: enough has been observed, and the last batch added little to the hypervolume."""
        before, after = (hypervolume(costs, self._reference_point()) for costs in (self._before_batch, objectives))
        return len(objectives) > LEAST_SHARE_OBSERVED * self.space.size and after < (1 + LEAST_GAIN) * before

    def _reference_point(self) -> Cost:
        """The worst time and the worst energy of the starting points."""
        starts = list(self._objectives().values())[: self._starting_points]
        return Cost(*(worst + REFERENCE_ROOM * abs(worst) for worst in map(max, zip(*starts, strict=True))))

    def _untried(self) -> list[Setting]:
        tried = {*self.record.first_costs, *self.record.failed}
        return [setting for setting in self.space.settings if setting not in tried]

    def _objectives(self) -> dict[Setting, Cost]:
        return above_idle(self.record.first_costs, self.idle_watts)

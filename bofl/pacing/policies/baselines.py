"""The simple policies: two baselines, and the survey behind `bofl sweep`."""

from collections.abc import Mapping
from typing import Any

from bofl.pacing.guard import Outlook
from bofl.pacing.planner import above_idle
from bofl.pacing.policies.base import Policy, Segment
from bofl.pacing.space import Cost, Setting
from bofl.pacing.window import LEAST_INTERVALS


class MaxPolicy(Policy):
    """Runs everything at the top setting."""

    def prepare(self) -> None:
        self.record.phase = "top"

    def next_segments(self, outlook: Outlook, probe_seconds: float | None) -> list[Segment]:
        return [Segment(self.top, outlook.batches)]


class SurveyPolicy(Policy):
    """Measures each of a list of settings once, and runs at the top when none is left. `search_answer` names them."""

    window_seconds: float = 5.0  # as the BoFL paper and Zeus both measure

    def prepare(self) -> None:
        self._queue: list[Setting] = []

    def next_segments(self, outlook: Outlook, probe_seconds: float | None) -> list[Segment]:
        if not (waiting := self._waiting()) or outlook.batches <= LEAST_INTERVALS:
            return self._exploit(outlook)
        if outlook.spare_seconds < self.window_seconds:
            return [Segment(self.top, outlook.batches)]
        return [Segment.probe(waiting[0]) if probe_seconds else Segment(self.top, 1)]

    def measured(self, setting: Setting, cost: Cost) -> None:
        self.record.first_costs.setdefault(setting, cost)

    def costs(self) -> dict[Setting, Cost]:
        return dict(self.record.first_costs)

    def search_answer(self, answer: Mapping[str, Any]) -> None:
        self._queue = [self.space.setting(levels) for levels in answer["probes"]]

    def _waiting(self) -> list[Setting]:
        """The settings of the queue that have not had their probe."""
        return [one for one in self._queue if one not in self.record.first_costs and one not in self.record.failed]

    def _exploit(self, outlook: Outlook) -> list[Segment]:
        """What runs when no probe does."""
        return [Segment(self.top, outlook.batches)]


class GpuOnlyPolicy(SurveyPolicy):
    """In the manner of Zeus (You et al., NSDI 2023): tries each GPU level from the top down, then uses the best."""

    def prepare(self) -> None:
        gpus = [knob for knob in self.space.knobs if knob.role == "accelerator"]
        self._queue = [self.top.replace(**{gpu.name: level}) for gpu in gpus[:1] for level in gpu.levels[-2::-1]]

    def end_round(self) -> None:
        self.record.phase = "exploration" if self._waiting() else "exploitation"

    def _exploit(self, outlook: Outlook) -> list[Segment]:
        costs = above_idle(self.record.first_costs, self.idle_watts)
        allowed = max(1.0, outlook.slowdown) * costs[self.top].seconds
        fitting = [setting for setting, cost in costs.items() if cost.seconds <= allowed]
        return [Segment(min(fitting, key=lambda setting: costs[setting].joules), outlook.batches)]

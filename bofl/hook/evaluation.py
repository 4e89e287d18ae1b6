"""The round of a Flower evaluation handler, which has no steps: all of it is one stretch of other work."""

from __future__ import annotations

from bofl import protocol
from bofl.hook import arguments
from bofl.hook.budget import Budget
from bofl.hook.report import Report
from bofl.hook.round import Round
from bofl.hook.states import WrappingUp


class EvaluationRound(Round):
    """Lasts until its handler returns, or begins a round of its own. `policy` is the one that training asked for."""

    def __init__(self, budget: Budget, policy: str | None) -> None:
        super().__init__(0, policy=policy)
        self._budget = budget

    def start(self) -> EvaluationRound:
        assert self._budget is not None
        environment = arguments.environment_options()  # whose deadline and task are the training's
        self._start_clock()
        terms = self._budget.admit(self)
        self.terms = terms._replace(policy=environment.policy or terms.policy or self._options.policy)
        self._task = f"evaluation {environment.task or self._budget.model_name or ''}"[: protocol.LONGEST_NAME].strip()
        self._begin(passes=1, evaluation=True)
        self._machine.move(WrappingUp(irregular=True))
        return self

    def _record(self, report: Report) -> None:
        """BOFL_REPORTS is for the rounds of training."""

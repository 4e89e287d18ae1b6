"""How `adaptive` measures the baselines, the top setting and the governors, and which of the two it hurries at."""

import math
from collections.abc import Callable, Mapping

from bofl.pacing.learnt import Learnt
from bofl.pacing.space import GOVERNORS, Cost, Setting
from bofl.pacing.window import LEAST_INTERVALS

# A saving is only as exact as its baseline, so that is measured to this error, or for so many minibatches if they are
# too uneven. It takes at most the first share of a round, and the second of a job whose length is known.
BASELINE_ERROR, BASELINE_BATCHES, BASELINE_SHARES = 0.007, 600, (0.25, 0.08)
# After the search, one that costs less than this share extra is cheap to measure, and a small saving needs it exact.
# Its variance is then brought down in proportion, at most to the second share.
CHEAP_EXCESS, LEAST_VARIANCE_SHARE = 0.1, 0.15
AS_FAST, DECIDING_WINDOWS = 1.01, 10  # times the top setting's time, and the most windows of each to tell a close call


class BaselineProbes:
    """Spends an allowance of minibatches on the baselines.

    `governors` says whether the device has them, and `energy_variance` how well a measured setting is known.
    """

    def __init__(self, learnt: Learnt, governors: bool, energy_variance: Callable[[Setting], float]) -> None:
        self._learnt, self._model, self._record, self._top = learnt, learnt.model, learnt.record, learnt.space.top
        self._governors, self._energy_variance = governors, energy_variance
        self._round_allowance = self._job_allowance = self._spent = 0.0  # minibatches
        if not governors and self._top != GOVERNORS:  # a stored record may have them
            self._model.forget([GOVERNORS])

    @property
    def governors_are_untried(self) -> bool:
        return self._governors and GOVERNORS not in self._model.windows and GOVERNORS not in self._record.failed

    def begin_round(self, batches: int, job_rounds: float) -> None:
        self._record.failed -= {GOVERNORS, self._top}  # each round tries them again
        of_round, of_job = BASELINE_SHARES
        self._round_allowance = min(0.0, self._round_allowance) + of_round * batches
        self._job_allowance = of_job * batches * job_rounds

    def take_probe(self, seconds: float) -> Setting | None:
        """A baseline to measure for so long, if one is rough and the allowance lasts."""
        if self._round_allowance <= 0 or self._spent >= self._job_allowance or (rough := self._rough()) is None:
            return None
        batches = max(LEAST_INTERVALS, seconds / math.exp(self._model.seconds.at[rough].mean))
        self._round_allowance -= batches
        self._spent += batches
        return rough

    def fast_setting(self, costs: Mapping[Setting, Cost], can_probe: bool) -> Setting:
        """The governors if they are as fast as the top setting and cheaper, or whichever must be measured to tell."""
        if GOVERNORS not in costs or not self._governors:
            return GOVERNORS if can_probe and self.governors_are_untried else self._top
        own, top, known = costs[GOVERNORS], costs[self._top], self._model.seconds.at
        excess = math.log(own.seconds / top.seconds / AS_FAST)
        doubt = 2 * math.sqrt(known[GOVERNORS].variance + known[self._top].variance)
        if can_probe and excess < doubt:
            if (rough := self._rough()) is not None:
                return rough
            rougher = max((GOVERNORS, self._top), key=lambda setting: known[setting].variance)
            if -doubt < excess and self._model.windows[rougher] < DECIDING_WINDOWS:
                return rougher
        return GOVERNORS if excess <= 0 and own.joules < top.joules else self._top

    def _rough(self) -> Setting | None:
        """A baseline that is worth another window, so that the saving that is reported against it is true."""
        measured = self._model.windows.keys() - self._record.failed
        baselines = [setting for setting in (GOVERNORS, self._top) if setting in measured]
        if GOVERNORS in baselines and self._model.windows[GOVERNORS] < 2:  # other load may have spoilt the only one
            return GOVERNORS
        return next((one for one in baselines if self._energy_variance(one) > self._enough_variance(one)), None)

    def _enough_variance(self, baseline: Setting) -> float:
        share = 1.0
        if self._record.phase == "exploitation":
            costs = self._model.costs()
            excess = costs[baseline].joules / min(cost.joules for cost in costs.values()) - 1
            share = min(max(LEAST_VARIANCE_SHARE, excess / CHEAP_EXCESS), 1.0)
        return max(share * BASELINE_ERROR**2, self._learnt.jitter.variance / BASELINE_BATCHES)

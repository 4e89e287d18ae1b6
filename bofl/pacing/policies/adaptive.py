"""The policy `adaptive`: the paper's three phases, each made to earn its energy.

The phase says what the search is doing:

    from           to             when
    exploration    construction   each starting point has had its probe, or a like board has told its costs
    construction   exploitation   nothing left to find would repay another search, or 120 settings are measured
    exploitation   construction   the deadlines move, or idle power is subtracted for the first time
    any            exploration    the workload changes

Exploration lasts longer while nothing beats the governors, since a search that finds nothing is a loss.

In every phase a round follows the plan of phase 3, and leaves it for any probe that pays. So a setting on the last
shortlist can still be probed in exploitation, as when the horizon has grown. A like board's costs stand in for the
search, as long as they hold here and that board's own search moves on.
"""

import math
from collections.abc import Mapping
from typing import Any

from bofl.pacing.guard import Outlook
from bofl.pacing.learnt import Phase
from bofl.pacing.planner import above_idle, lower_hull
from bofl.pacing.policies import exploitation, exploration, sharing
from bofl.pacing.policies.base import Policy, Segment
from bofl.pacing.policies.construction import Construction
from bofl.pacing.space import GOVERNORS, Cost, Setting
from bofl.pacing.window import LEAST_INTERVALS

# A probe must pay back within a horizon that grows with the job's age, so that a job that stops early loses little.
FIRST_HORIZON_ROUNDS, HORIZON_GROWTH, LONGEST_HORIZON_ROUNDS = 4, 2, 60
REPLAN_SHARE = 1 / 3  # of the minibatches left, after which the plan is corrected
PROBES_BETWEEN_CHECKS = 4  # a known setting then shows whether the speed moved under them
LONG_ROUND_SECONDS = 120.0  # with less left, a search waits for the round's end, where it disturbs nothing
SEARCH_SECONDS = 0.5  # a search is charged as this long at the top setting
FRESH_LOOK_GAIN = 0.003  # of the top setting's energy: what one more search may find, which a short job cannot repay
MOST_MEASURED = 120  # the search ends here, since the luckiest of ever more noisy windows always looks like a gain
ROUNDS_BETWEEN_STARTS = 5  # a workload that never stays the same must not be explored for ever
# A saving is only as exact as its baseline, so that is measured to this error, or for so many minibatches if they are
# too uneven. It takes at most the first share of a round, and the second of a job whose length is known.
BASELINE_ERROR, BASELINE_BATCHES, BASELINE_SHARES = 0.01, 600, (0.25, 0.08)
PRIOR_PATIENCE_ROUNDS = 4  # for a like board's search to go on. It may have left, or seldom be chosen.
# While no setting has saved this share against the governors, the search waits for so much work at the top setting.
# That is 200 times its cost, with the start of its process.
LEAST_PROMISE, SPECULATION_SECONDS = 0.01, 1000.0
AS_FAST, DECIDING_WINDOWS = 1.01, 10  # times the top setting's time, and the most windows of each to tell a close call


class AdaptivePolicy(Policy):
    """Probes a setting only when the energy that it may save in later rounds exceeds what the probe costs."""

    paces_other_work = True

    def prepare(self) -> None:
        self._model, self._construction = self.learnt.model, Construction(self.learnt)
        self._restarts = 0  # the answer to a search from before the last one is out of date
        self._starting_points: list[Setting] = []
        # Minibatches that may yet be spent on the baselines, in this round and in the job, and those that have been.
        self._baseline_allowance = self._job_allowance = self._baseline_batches = 0.0
        self._searched_with_idle: set[bool] = set()  # for each search so far, whether idle power was subtracted
        self._offers, self._prior_round = sharing.Offers(), 0
        if not self.governors and self.top != GOVERNORS:  # a stored record may have them
            self._model.forget([GOVERNORS])
        searched = self.record.searched_with and self.learnt.deadlines.seen()
        if not searched or self.record.phase not in ("construction", "exploitation"):
            self._enter("exploration")

    def begin_round(self, batches: int, seconds: float, rounds_left: int | None) -> None:
        self.record.rounds += 1
        self.record.failed -= {GOVERNORS, self.top}  # the baselines get another try in each round
        self._batches, self._round_has_plan = batches, False
        self._horizon = min(LONGEST_HORIZON_ROUNDS, math.inf if rounds_left is None else rounds_left)
        of_round, of_job = BASELINE_SHARES
        self._baseline_allowance = min(0.0, self._baseline_allowance) + of_round * batches
        self._job_allowance = of_job * batches * (self.record.rounds + self._horizon)

    def next_segments(self, outlook: Outlook, probe_seconds: float | None) -> list[Segment]:
        seconds = outlook.batches * outlook.slowdown * math.exp(self._model.seconds.at[self.top].mean)
        self._review_phase(seconds)
        hull = lower_hull(above_idle(self._construction.costs(), self.idle_watts))
        # The ILP makes a round's first plan. Its corrections are many, and take the closed form.
        planned, *_ = exploitation.segments(hull, self.top, outlook.batches, seconds, closed_form=self._round_has_plan)
        if not self._round_has_plan:
            self.learnt.deadlines.add(outlook.slowdown)
            self._round_has_plan = True
        if probe_seconds is None:
            return [Segment(planned.setting, 1)]
        can_probe = outlook.batches >= LEAST_INTERVALS and not self.searching
        setting = self._next_probe(hull, outlook, seconds / outlook.batches, probe_seconds) if can_probe else None
        if setting is not None:
            must_check = len(self._model.unconfirmed) >= PROBES_BETWEEN_CHECKS or not self._model.checked
            return [Segment.probe(planned.setting if must_check and setting not in self._model.windows else setting)]
        return [Segment(planned.setting, min(planned.batches or 1, math.ceil(REPLAN_SHARE * outlook.batches)))]

    def fast_setting(self, can_probe: bool = True) -> Setting:
        costs = self.costs()
        if not self.governors or GOVERNORS not in costs:
            return GOVERNORS if self.governors and can_probe and GOVERNORS not in self.record.failed else self.top
        own, top, known = costs[GOVERNORS], costs[self.top], self._model.seconds.at
        excess = math.log(own.seconds / top.seconds / AS_FAST)
        doubt = 2 * math.sqrt(known[GOVERNORS].variance + known[self.top].variance)
        if can_probe and excess < doubt:
            if (rough := self._rough_baseline()) is not None:
                return rough
            rougher = max((GOVERNORS, self.top), key=lambda setting: known[setting].variance)
            if -doubt < excess and self._model.windows[rougher] < DECIDING_WINDOWS:
                return rougher
        return GOVERNORS if excess <= 0 and own.joules < top.joules else self.top

    def end_round(self) -> None:
        if not self._round_has_plan or self.searching:
            return
        if self.record.phase == "exploration":
            # After two rounds, random probes do not fit these deadlines, and the search finds ones that do.
            if (self.record.rounds > 1 or not self._untried_starting_points()) and self._search_may_pay():
                self._enter("construction")
        elif self.record.phase == "construction" and self._offers.in_use:
            self._review_prior(self._offers.in_use)
        elif self._offers.in_use and self.record.rounds < self._prior_round + PRIOR_PATIENCE_ROUNDS:
            pass  # a few deadlines of its own say little against those that the other board searched for
        elif self._construction.deadlines_moved or self._idle_power_is_new():
            self._enter("construction")
        elif self.record.phase == "construction":
            self._search_or_converge()

    def costs(self) -> dict[Setting, Cost]:
        slower = math.exp(self._model.seconds.drift.mean)
        dearer = slower * math.exp(self._model.watts.drift.mean)
        costs = self._construction.costs()
        return {setting: Cost(seconds * slower, joules * dearer) for setting, (seconds, joules) in costs.items()}

    def shared_costs(self) -> dict[str, Any] | None:
        if not self.record.own_search:  # a part of another's costs would only crowd out the whole
            return None
        return sharing.share(
            self._construction.costs(),
            self.space,
            self.idle_watts,
            weight=self.record.own_search + sharing.CONVERGED * (self.record.phase == "exploitation"),
            deadlines=self._construction.searched_for.round(3).tolist(),
            idle=sorted(self._searched_with_idle),
        )

    def take_shared_costs(self, data: Any) -> None:
        offer = sharing.Prior(data, self.space)
        is_wanted = self.record.phase != "exploitation" and offer.shared.weight > self.record.own_search
        if is_wanted and self._offers.add(offer):
            self.searching = False

    def search_request(self) -> dict[str, Any]:
        return {**self._construction.request(), "idle_watts": self.idle_watts, "start": self._restarts}

    def search_answer(self, answer: Mapping[str, Any]) -> None:
        if self.searching and answer["start"] == self._restarts:
            self._construction.take(answer)
            self._searched_with_idle.add(self.idle_watts > 0)
            self.searching, self.record.own_search = False, self.record.searched_with
            self.record.failed.clear()  # the search left them out this once; what spoilt them may have passed

    def _enter(self, phase: Phase) -> None:
        """Construction begins with a search, and exploration forgets every earlier one."""
        self.record.phase, self.searching, self._starting_points = phase, phase == "construction", []
        if phase != "exploitation":
            self._offers.in_use = None
        if phase == "exploration":
            self.record.predictions, self.record.searched_with, self._searched_with_idle = {}, 0, set()
            self._starting_points = exploration.spread_over_upper_levels(self.space, self.seed + self._restarts)

    def _review_phase(self, seconds_left: float) -> None:
        """Make the transitions that cannot wait for the round's end."""
        may_restart = self.record.rounds > ROUNDS_BETWEEN_STARTS or len(self._model.windows) == 1
        if self._model.take_workload_change() and may_restart:
            self._model.start_again()
            self.record.rounds, self.record.failed, self._restarts = 0, set(), self._restarts + 1
            self._enter("exploration")
            self.record.own_search = 0
        if self.record.phase != "exploitation" and (prior := self._offers.take_better()):
            self._use_prior(prior)
        if self.record.phase == "exploration" and not self._untried_starting_points():
            if self._search_may_pay():
                self._enter("construction")
            else:
                self._starting_points = exploration.one_knob_lower(self.space)
        elif self.record.phase == "construction" and not self.searching and not self._offers.in_use:
            if len(self._model.windows) >= MOST_MEASURED:
                self._enter("exploitation")
            elif seconds_left > LONG_ROUND_SECONDS:
                self.searching = self._construction.search_is_stale

    def _search_may_pay(self) -> bool:
        costs = above_idle(self._construction.costs(), self.idle_watts)
        baselines = [costs.pop(setting) for setting in (self.top, GOVERNORS) if setting in costs]
        if len(baselines) < 2 or not costs:
            return True
        least, usual = min(one.joules for one in costs.values()), min(one.joules for one in baselines)
        worked_seconds = self.record.rounds * self._batches * baselines[0].seconds
        return least < (1 - LEAST_PROMISE) * usual or worked_seconds > SPECULATION_SECONDS

    def _use_prior(self, prior: sharing.Prior) -> None:
        self._enter("construction")
        self._construction.take_predictions(prior.predictions(self._model), prior.shared.deadlines)
        self._offers.in_use, self._prior_round, self.searching = prior, self.record.rounds, False
        self._searched_with_idle, self.record.own_search = set(prior.shared.idle), 0

    def _review_prior(self, prior: sharing.Prior) -> None:
        """At a round's end: give the prior up, or wait for the other board, or end phase 2 as that one has."""
        converged, waited = prior.shared.weight >= sharing.CONVERGED, self.record.rounds - self._prior_round
        if not prior.holds(self._model) or (not converged and waited >= PRIOR_PATIENCE_ROUNDS):
            self._offers.give_up()
            if other := self._offers.take_better():
                self._use_prior(other)
            else:
                self._enter("construction")
        elif converged:
            self._enter("exploitation")

    def _untried_starting_points(self) -> list[Setting]:
        tried = {*self._model.windows, *self.record.failed}
        self._starting_points = [setting for setting in self._starting_points if setting not in tried]
        return self._starting_points

    def _next_probe(
        self, hull: Mapping[Setting, Cost], outlook: Outlook, batch_seconds: float, probe_seconds: float
    ) -> Setting | None:
        """The governors or a starting point if there is time, or the probe that pays best, or a rough baseline."""
        has_time = outlook.spare_seconds > LEAST_INTERVALS * batch_seconds
        if has_time and self.governors and GOVERNORS not in self._model.windows and GOVERNORS not in self.record.failed:
            return GOVERNORS
        if has_time and self._untried_starting_points():
            return self._starting_points[0]
        later_batches = self._batches * min(self._horizon, FIRST_HORIZON_ROUNDS + HORIZON_GROWTH * self.record.rounds)
        paying = self._construction.next_probe(hull, self.idle_watts, outlook, later_batches, probe_seconds)
        may_spend = self._baseline_allowance > 0 and self._baseline_batches < self._job_allowance
        if paying is None and has_time and may_spend and (rough := self._rough_baseline()) is not None:
            batches = max(LEAST_INTERVALS, probe_seconds / math.exp(self._model.seconds.at[rough].mean))
            self._baseline_allowance -= batches
            self._baseline_batches += batches
            return rough
        return paying

    def _rough_baseline(self) -> Setting | None:
        """A baseline that is worth another window, so that the saving that is reported against it is true."""
        enough = max(BASELINE_ERROR**2, self.learnt.jitter.variance / BASELINE_BATCHES)
        measured = self._model.windows.keys() - self.record.failed
        baselines = [setting for setting in (GOVERNORS, self.top) if setting in measured]
        if GOVERNORS in baselines and self._model.windows[GOVERNORS] < 2:  # other load may have spoilt the only one
            return GOVERNORS
        return next((one for one in baselines if self._construction.energy_variance(one) > enough), None)

    def _idle_power_is_new(self) -> bool:
        """With it subtracted, far slower settings pay. A stored search counts as made for the first round seen."""
        self._searched_with_idle = self._searched_with_idle or {self.idle_watts > 0}
        return (self.idle_watts > 0) not in self._searched_with_idle

    def _search_or_converge(self) -> None:
        """Phase 2 ends when nothing that is left to find would pay for another search."""
        construction, costs = self._construction, self._construction.costs()
        top, hull = costs[self.top], lower_hull(above_idle(costs, self.idle_watts))
        later_batches, search_joules = self._horizon * self._batches, SEARCH_SECONDS * top.joules / top.seconds
        exhausted = construction.best_gain(hull, self.idle_watts) * later_batches <= search_joules
        # An exhausted shortlist shows that nothing is left only if its search had seen everything.
        look_again = construction.unsearched and FRESH_LOOK_GAIN * top.joules * later_batches > search_joules
        if exhausted and not look_again:
            self._enter("exploitation")
        else:
            self.searching = exhausted or construction.search_is_stale

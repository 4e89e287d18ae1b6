"""The policy `adaptive`: the paper's three phases, each made to earn its energy.

The phase says what the search is doing:

    from           to             when
    exploration    construction   each starting point has had its probe, or a like board has told its costs
    construction   exploitation   nothing left to find would repay another search, or it stalls, or 120 are measured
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
from bofl.pacing.policies.baseline_probes import BaselineProbes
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
STALLED_ROUNDS = 30  # with no search, which end phase 2: the horizon has grown, and the shortlist's probes do not fit
ROUNDS_BETWEEN_STARTS = 5  # a workload that never stays the same must not be explored for ever
# While no setting has saved this share against the governors, the search waits for so much work at the top setting.
# That is 200 times its cost, with the start of its process.
LEAST_PROMISE, SPECULATION_SECONDS = 0.01, 1000.0


class AdaptivePolicy(Policy):
    """Probes a setting only when the energy that it may save in later rounds exceeds what the probe costs."""

    paces_other_work = True

    def prepare(self) -> None:
        self._model, self._construction = self.learnt.model, Construction(self.learnt)
        self._restarts = 0  # the answer to a search from before the last one is out of date
        self._starting_points: list[Setting] = []
        self._baselines = BaselineProbes(self.learnt, self.governors, self._construction.energy_variance)
        self._searched_with_idle: set[bool] = set()  # for each search so far, whether idle power was subtracted
        self._offers = sharing.Offers()
        self._searched_in_round = self.record.rounds  # or took a like board's search
        searched = self.record.searched_with and self.learnt.deadlines.seen()
        if not searched or self.record.phase not in ("construction", "exploitation"):
            self._enter("exploration")

    def begin_round(self, batches: int, seconds: float, rounds_left: int | None) -> None:
        self.record.rounds += 1
        self._batches, self._round_has_plan = batches, False
        self._horizon = min(LONGEST_HORIZON_ROUNDS, math.inf if rounds_left is None else rounds_left)
        self._baselines.begin_round(batches, self.record.rounds + self._horizon)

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
        return self._baselines.fast_setting(self.costs(), can_probe)

    def end_round(self) -> None:
        if not self._round_has_plan or self.searching:
            return
        if self.record.phase == "exploration":
            # After two rounds, random probes do not fit these deadlines, and the search finds ones that do.
            if (self.record.rounds > 1 or not self._untried_starting_points()) and self._search_may_pay():
                self._enter("construction")
        elif self.record.phase == "construction" and self._offers.in_use:
            self._review_prior(self._offers.in_use)
        elif self._offers.in_use and self._rounds_since_search < sharing.PATIENCE_ROUNDS:
            pass  # a few deadlines of its own say little against those that the other board searched for
        elif self._needs_another_shortlist():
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
            self._searched_in_round = self.record.rounds
            self.record.failed.clear()  # the search left them out this once; what spoilt them may have passed

    @property
    def _rounds_since_search(self) -> int:
        return self.record.rounds - self._searched_in_round

    def _enter(self, phase: Phase) -> None:
        """Construction begins with a search, and exploration forgets every earlier one."""
        self.record.phase, self.searching, self._starting_points = phase, phase == "construction", []
        if phase != "exploitation":
            self._offers.put_aside()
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
        self.record.phase, self.searching, self._starting_points = "construction", False, []
        self._construction.take_predictions(prior.predictions(self._model), prior.shared.deadlines)
        self._searched_in_round = self.record.rounds
        self._searched_with_idle, self.record.own_search = set(prior.shared.idle), 0

    def _review_prior(self, prior: sharing.Prior) -> None:
        """At a round's end: give the prior up, or wait for the other board, or end phase 2 as that one has."""
        has_stalled = not prior.converged and self._rounds_since_search >= sharing.PATIENCE_ROUNDS
        if has_stalled or not prior.holds(self._model):
            self._offers.give_up()
            if other := self._offers.take_better():
                self._use_prior(other)
            else:
                self._enter("construction")
        elif prior.converged:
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
        if has_time and self._baselines.governors_are_untried:
            return GOVERNORS
        if has_time and self._untried_starting_points():
            return self._starting_points[0]
        later_batches = self._batches * min(self._horizon, FIRST_HORIZON_ROUNDS + HORIZON_GROWTH * self.record.rounds)
        paying = self._construction.next_probe(hull, self.idle_watts, outlook, later_batches, probe_seconds)
        return self._baselines.take_probe(probe_seconds) if paying is None and has_time else paying

    def _needs_another_shortlist(self) -> bool:
        construction = self._construction
        return not construction.covers_the_space and (construction.deadlines_moved or self._idle_power_is_new())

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
        exhausted |= self._rounds_since_search >= STALLED_ROUNDS
        # An exhausted shortlist shows that nothing is left only if its search had seen everything.
        look_again = construction.unsearched and FRESH_LOOK_GAIN * top.joules * later_batches > search_joules
        if exhausted and not look_again:
            self._enter("exploitation")
        else:
            self.searching = exhausted or construction.search_is_stale

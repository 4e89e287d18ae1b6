"""The controller's front door: a `Pacer` takes a task's progress and power readings, and answers with settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

from bofl.pacing import state as stored
from bofl.pacing.accounting import Baseline, EnergyIntegral, Summary
from bofl.pacing.guard import Outlook
from bofl.pacing.learnt import Learnt, OtherStage, Phase
from bofl.pacing.other_work import OtherWork
from bofl.pacing.planner import above_idle, lower_hull
from bofl.pacing.policies import DEFAULT_POLICY, POLICIES
from bofl.pacing.policies.base import Policy, Segment
from bofl.pacing.policies.baselines import MaxPolicy
from bofl.pacing.progress import Counts, Progress
from bofl.pacing.round import PacedRound
from bofl.pacing.sensor import SENSOR, MeterTraits, ReadingFilter
from bofl.pacing.space import MOST_SETTINGS, Cost, Setting, Space


class Pacer:
    """Chooses the settings for one task on one device, round after round.

    Every `now` is seconds on any monotonic clock. Each call that takes one returns the setting to run at from then on.

    Args:
        levels: a `Space`, or each knob's name with its rates in Hz, ascending, such as {"gpu": [...]}.
        policy: a name in `POLICIES`.
        idle_watts: subtracted from every setting's power, which suits only a round whose length others set.
        seed: for the starting points and the search.
        window_seconds: how long a probe lasts, if not as long as the policy chooses.
        meter: how its readings come, and what power it misses. Plans count that, and reported energy does not.
        governors: the device can be left to its own governors, so the setting `GOVERNORS` may be returned.
        inline_search: run the search inside the call that needs it. In real time, turn this off and answer
            `search_request` elsewhere.
        verify: called before a window is filed. It returns False if the setting did not hold.
    """

    def __init__(
        self,
        levels: Space | Mapping[str, Sequence[int]],
        policy: str = DEFAULT_POLICY,
        idle_watts: float = 0.0,
        seed: int = 0,
        *,
        window_seconds: float | None = None,
        meter: MeterTraits = SENSOR,
        governors: bool = False,
        inline_search: bool = True,
        verify: Callable[[], bool] = lambda: True,
    ) -> None:
        self.space = Space.of(levels)
        if policy not in POLICIES:
            raise ValueError(f"there is no policy {policy!r}: choose from {', '.join(POLICIES)}")
        if not 0 <= idle_watts < math.inf or not (window_seconds is None or 0 < window_seconds < math.inf):
            raise ValueError("idle_watts must be 0 or more, and window_seconds more than 0")
        if self.space.size > MOST_SETTINGS:
            raise ValueError(f"there are {self.space.size} settings, and may be {MOST_SETTINGS}: leave out some levels")
        self.top, self._inline_search, self._verify = self.space.top, inline_search, verify
        self._meter, self._policy_type = meter, POLICIES[policy]
        self._options = (seed, self._subtracted(idle_watts), window_seconds, governors)
        self._began_at, self._energy, self._readings = 0.0, EnergyIntegral(0.0), ReadingFilter(meter)
        self._sensor_fault: str | None = None  # in this round
        self._round: PacedRound | None = None
        self._start_from(Learnt(self.space, meter))

    @property
    def phase(self) -> Phase:
        """The paper's phase that the search is in, or "top" for a policy that does not search.

        It is construction while that of any of the task's work is, and otherwise that of its main work.
        """
        phases = [policy.record.phase for policy in self._policies().values() if policy.learnt.model.windows]
        return "construction" if "construction" in phases else next(iter(phases), self._learnt.record.phase)

    @property
    def costs(self) -> dict[Setting, Cost]:
        """What a minibatch costs the whole device at each setting measured."""
        return self._policy.costs()

    @property
    def settings_measured(self) -> int:
        """How many have a cost, for the task's main work."""
        return next((len(costs) for policy in self._policies().values() if (costs := policy.costs())), 0)

    @property
    def failed(self) -> set[Setting]:
        """The settings whose probe gave no measurement."""
        return set(self._learnt.record.failed)

    @property
    def counts(self) -> Counts:
        """For a caller whose rounds may declare the wrong count. It is stored with all else that is learnt."""
        return self._learnt.counts

    @property
    def sensor_lag_seconds(self) -> float | None:
        """The power sensor's time constant, once steps of load have shown it."""
        return self._learnt.sensor.known_lag_seconds

    @property
    def searching(self) -> bool:
        """Whether the policy waits for an answer to `search_request`."""
        return any(policy.searching for policy in self._policies().values())

    @property
    def hurried(self) -> bool:
        """Whether the present round has no time to spare."""
        return self._round is not None and self._round.hurried

    def begin_round(
        self,
        now: float,
        batches: int,
        seconds: float,
        rounds_left: int | None = None,
        *,
        passes: int = 1,
        idle_watts: float | None = None,
        hurry: bool = False,
    ) -> Setting:
        """Start a round.

        Args:
            batches: its minibatches. With 0, it is all one stretch of other work, such as an evaluation.
            seconds: until its deadline.
            rounds_left: after this one, if known. Probes must pay back within them.
            passes: equal parts of it, such as epochs, between which other work may lie.
            idle_watts: takes the place of the pacer's own from this round on.
            hurry: ignore `seconds`, and run at the top setting, or under the governors once they have proved as
                fast and cheaper. To find out, it runs them for a while, as the device would without a pacer.
        """
        if batches < 0 or passes < 1 or not math.isfinite(seconds):
            raise ValueError("a round needs 0 minibatches or more, at least one pass, and a finite number of seconds")
        self.abandon_round()
        if idle_watts is not None:
            for policy in self._policies().values():
                policy.idle_watts = self._subtracted(idle_watts)
        self._policy.begin_round(batches, seconds, rounds_left)
        for stage, work in self._other_work.items():
            work.begin_round(passes - 1 if stage == "validation" else 1, rounds_left)
        self._began_at, self._energy = now, EnergyIntegral(now, self._learnt.sensor.assumed_lag_seconds, self._meter)
        self._sensor_fault = None
        progress = Progress(batches, seconds, due_at=math.inf if hurry else now + seconds, reported_at=now)
        self._round = PacedRound(
            progress, passes, self._learnt, self._policy, self._other_work, self._ask, self._verify
        )
        return self._answer()

    def power(self, now: float, watts: float | None) -> Setting:
        """Take a raw reading of the power, or None if there is no new one. Call it every 0.1 s: the guard acts then."""
        if self._round is not None:
            if watts is not None and 0 < watts < math.inf:
                believed = self._readings.take(now, watts, self._learnt.sensor.assumed_lag_seconds, self._round.setting)
                if not believed and not self._sensor_fault and self._readings.fault:
                    self._sensor_fault = self._readings.fault
                    self._round.discard_window()
                for reading in (one for one in believed if one[0] >= self._began_at):  # some were held back
                    self._energy.add(*reading)
                    self._round.add_reading(*reading)
            self._round.tick(now)
        return self._answer()

    def progress(self, now: float, done: int, total: int | None = None) -> Setting:
        """Report that `done` minibatches of the round are finished. `total` corrects the count that it began with."""
        if self._round is not None and done > self._round.progress.done:
            self._round.report(now, done, total)
        return self._answer()

    def pause(self, now: float, done: int) -> Setting:
        """Report that other work, such as validation, begins after `done` minibatches. It has costs of its own."""
        if self._round is not None and not self._round.paused:
            self._round.pause(now, done)
        return self._answer()

    def resume(self, now: float) -> Setting:
        """Report that minibatches go on after a pause."""
        if self._round is not None:
            self._round.resume(now)
        return self._answer()

    def discard_window(self) -> None:
        """Forget what the present window has seen, since something else drew power or changed the setting."""
        if self._round is not None:
            self._round.discard_window()

    def baselines(self, now: float) -> dict[Baseline, Cost]:
        """How much more the open round's work so far would have taken at each baseline that is known."""
        return self._round.baselines(now) if self._round else {}

    def end_round(self, now: float) -> Summary:
        """End the round, and return its energy and the estimate for the top setting. With no round, all is unknown."""
        if self._round is None:
            return Summary()
        self._round.end(now)
        reason = self._sensor_fault or self._energy.why_unknown(now)
        summary = Summary(
            now - self._began_at, None if reason else self._energy.joules(now), reason, self.baselines(now)
        )
        self._round.learn_sizes()
        self.abandon_round()
        return summary

    def abandon_round(self) -> None:
        """End the round without learning its overhead, since it died or shared the device."""
        if self._round is not None:
            self._round = None
            self._policy.end_round()
            for work in self._other_work.values():
                work.end_round()

    def search_request(self) -> dict[str, Any] | None:
        """Plain data for `bofl.pacing.search.search`, while the pacer waits for an answer. Rounds go on meanwhile."""
        waiting = ((stage, policy) for stage, policy in self._policies().items() if policy.searching)
        return next(({**policy.search_request(), "stage": stage} for stage, policy in waiting), None)

    def search_answer(self, answer: Mapping[str, Any]) -> None:
        """Take what the search returned. Raises ValueError if it names a setting that the device lacks."""
        self._policies()[answer.get("stage", "training")].search_answer(answer)
        if self._round is not None:
            self._round.plan_again()

    def front(self, idle_watts: float = 0.0) -> list[Cost]:
        """The time and energy of the settings that plans mix, as shares of the top setting's, fastest first.

        With `idle_watts`, it goes on to the slower settings that pay where the device would otherwise wait.
        """
        if not (top := (costs := self.costs).get(self.top)):
            return []
        hull = [costs[setting] for setting in lower_hull(above_idle(costs, idle_watts))]
        return [Cost(seconds / top.seconds, joules / top.joules) for seconds, joules in hull]

    def shared_costs(self) -> dict[str, Any] | None:
        """What a like board could start from, as under 3,000 bytes of plain data. A greater "weight" is worth more.

        It is of the task's main work, and None until a search has run.
        """
        found = ((stage, policy.shared_costs()) for stage, policy in self._policies().items())
        return next(({**costs, "stage": stage} for stage, costs in found if costs), None)

    def take_shared_costs(self, data: Any) -> None:
        """Take a like board's `shared_costs` as a prior, unless this pacer knows better. No deadline rests on them.

        Raises ValueError if they are malformed, or belong to other knobs or levels.
        """
        stage = data.get("stage") if isinstance(data, Mapping) else None
        if not isinstance(stage, str) or stage not in (policies := self._policies()):
            raise ValueError("the shared costs do not name their stage")
        policies[stage].take_shared_costs(data)

    def state(self) -> dict[str, Any]:
        """All that has been learnt, as plain data."""
        return stored.dump(self._learnt)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take over the `state` of a pacer with the same knobs and policy. Raises ValueError if it does not fit."""
        self._start_from(stored.load(state, self.space, self._meter))

    def _start_from(self, learnt: Learnt) -> None:
        self._learnt, self._policy = learnt, self._policy_type(learnt, *self._options)
        self._round = None
        self._other_work: dict[OtherStage, OtherWork] = {}
        for stage in get_args(OtherStage):
            own = learnt.other_work.setdefault(stage, Learnt(self.space))
            policy = (self._policy_type if self._policy.paces_other_work else MaxPolicy)(own, *self._options)
            self._other_work[stage] = OtherWork(own, policy, self._ask)

    def _subtracted(self, idle_watts: float) -> float:
        """From every setting's power. What the meter misses is added, unless it would be drawn in the wait as well."""
        return idle_watts or -self._meter.missed_watts

    def _policies(self) -> dict[str, Policy]:
        return {"training": self._policy, **{stage: work.policy for stage, work in self._other_work.items()}}

    def _answer(self) -> Setting:
        return self._round.setting if self._round else self.top

    def _ask(self, policy: Policy, outlook: Outlook, probe_seconds: float | None) -> list[Segment]:
        segments = policy.next_segments(outlook, probe_seconds)
        if self._inline_search and policy.searching:
            from bofl.pacing.search import search  # torch takes seconds to import, and the agent never does

            policy.search_answer(search(policy.search_request()))
            return self._ask(policy, outlook, probe_seconds)
        return segments

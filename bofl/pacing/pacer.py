"""The controller's front door: a `Pacer` takes a task's progress and power readings, and answers with settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bofl.pacing import state as stored
from bofl.pacing.accounting import SENSOR_LAG_SECONDS, Baseline, EnergyIntegral, Summary
from bofl.pacing.guard import Outlook
from bofl.pacing.learnt import Learnt, Phase
from bofl.pacing.policies import DEFAULT_POLICY, POLICIES
from bofl.pacing.policies.base import Segment
from bofl.pacing.progress import Counts, Progress
from bofl.pacing.round import PacedRound, State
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
        self._learnt = Learnt(self.space)
        self._policy = POLICIES[policy](self._learnt, seed, idle_watts, window_seconds)
        self._round: PacedRound | None = None
        self._began_at, self._meter = 0.0, EnergyIntegral(0.0)

    @property
    def phase(self) -> Phase:
        """The paper's phase that the search is in, or "top" for a policy that does not search."""
        return self._learnt.record.phase

    @property
    def costs(self) -> dict[Setting, Cost]:
        """What a minibatch costs the whole device at each setting measured."""
        return self._policy.costs()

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
        return self._learnt.sensor.known_lag_seconds()

    @property
    def searching(self) -> bool:
        """Whether the policy waits for an answer to `search_request`."""
        return self._policy.searching

    @property
    def hurried(self) -> bool:
        """Whether the guard holds the present round at the top setting."""
        return self._round is not None and self._round.state is State.GUARDED

    def begin_round(
        self,
        now: float,
        batches: int,
        seconds: float,
        rounds_left: int | None = None,
        *,
        passes: int = 1,
        idle_watts: float | None = None,
    ) -> Setting:
        """Start a round.

        Args:
            batches: its minibatches.
            seconds: until its deadline.
            rounds_left: after this one, if known. Probes must pay back within them.
            passes: equal parts of it, such as epochs, between which other work may lie.
            idle_watts: takes the place of the pacer's own from this round on.
        """
        if batches < 1 or passes < 1 or not math.isfinite(seconds):
            raise ValueError("a round needs at least one minibatch and one pass, and a finite number of seconds")
        self.abandon_round()
        if idle_watts is not None:
            self._policy.idle_watts = idle_watts
        self._policy.begin_round(batches, seconds, rounds_left)
        self._began_at, self._meter = now, EnergyIntegral(now, self.sensor_lag_seconds or SENSOR_LAG_SECONDS)
        progress = Progress(batches, seconds, due_at=now + seconds, reported_at=now)
        self._round = PacedRound(progress, passes, self._learnt, self._policy, self._ask_policy, self._verify)
        return self._answer()

    def power(self, now: float, watts: float | None) -> Setting:
        """Take a raw reading of the whole device's power, or None. Call it every 0.1 s: the guard acts then."""
        if self._round is not None:
            if watts is not None and 0 < watts < math.inf:
                self._meter.add(now, watts)
            else:
                watts = None
            self._round.tick(now, watts)
        return self._answer()

    def progress(self, now: float, done: int, total: int | None = None) -> Setting:
        """Report that `done` minibatches of the round are finished. `total` corrects the count that it began with."""
        if self._round is not None and done > self._round.progress.done:
            self._round.report(now, done, total)
        return self._answer()

    def pause(self, now: float, done: int) -> Setting:
        """Report that other work, such as validation, begins after `done` minibatches. It is timed and never probed."""
        if self._round is not None and not self._round.progress.paused:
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
        return self._round.baselines() if self._round else {}

    def end_round(self, now: float) -> Summary:
        """End the round, and return its energy and the estimate for the top setting. With no round, all is unknown."""
        if self._round is None:
            return Summary()
        self._round.end(now)
        summary = Summary(
            now - self._began_at, self._meter.joules(now), self._meter.why_unknown(now), self.baselines(now)
        )
        self.abandon_round()
        return summary

    def abandon_round(self) -> None:
        """End the round without learning its overhead, since it died or shared the device."""
        if self._round is not None:
            self._round = None
            self._policy.end_round()

    def search_request(self) -> dict[str, Any] | None:
        """Plain data for `bofl.pacing.search.search`, while the pacer waits for an answer. Rounds go on meanwhile."""
        return self._policy.search_request() if self.searching else None

    def search_answer(self, answer: Mapping[str, Any]) -> None:
        """Take what the search returned. Raises ValueError if it names a setting that the device lacks."""
        self._policy.search_answer(answer)
        if self._round is not None:
            self._round.plan_again()

    def state(self) -> dict[str, Any]:
        """All that has been learnt, as plain data."""
        return stored.dump(self._learnt)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take over the `state` of a pacer with the same knobs and policy. Raises ValueError if it does not fit."""
        self._learnt, self._round, old = stored.load(state, self.space), None, self._policy
        self._policy = type(old)(self._learnt, old.seed, old.idle_watts, old.window_seconds)

    def _answer(self) -> Setting:
        return self._round.setting if self._round else self.top

    def _ask_policy(self, outlook: Outlook, probe_seconds: float | None) -> list[Segment]:
        segments = self._policy.next_segments(outlook, probe_seconds)
        if self._inline_search and (request := self.search_request()):
            from bofl.pacing.search import search  # torch takes seconds to import, and the agent never does

            self._policy.search_answer(search(request))
            return self._ask_policy(outlook, probe_seconds)
        return segments

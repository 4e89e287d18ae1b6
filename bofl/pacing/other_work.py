"""Paces work that reports no progress: validation between passes, and the wrap-up after the last step.

Such work slows by other factors than training does, so each kind has its own costs and its own copy of the policy. A
stretch of it is one measurement, at one setting from its start. Nothing shows how far it has come, so its guard counts
as done only what a setting's measured speed makes sure of. If the rest then has to run at the top setting, the time
that this takes still tells how fast the setting was.
"""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from bofl.pacing.accounting import EnergyIntegral, Usage
from bofl.pacing.cost_model import Estimate
from bofl.pacing.guard import JITTER_DEVIATIONS, LEAST_MARGIN_SECONDS, REACTION_SECONDS, Outlook
from bofl.pacing.learnt import Learnt
from bofl.pacing.overhead import ROUNDS_RESERVED, Extra
from bofl.pacing.policies.base import Policy, Segment
from bofl.pacing.progress import ROUNDS_KEPT
from bofl.pacing.sensor import Reading, Sensor
from bofl.pacing.space import Setting
from bofl.pacing.window import LEAST_ERROR, LEAST_INTERVALS

PARTS = 4  # a policy plans in minibatches, and a stretch counts as so many.
SHORTEST_SECONDS = 0.4  # four readings; anything shorter cannot be measured, and is not slowed
LEAST_SHARE = 0.2  # of a stretch that must have run at a setting to measure it
SLOWEST = 2.5  # times the whole stretch at the top setting, after which a probe is ended. It has shown enough by then.
POWER_ERROR = 0.01  # of the mean power over one second. The sensor's lag leaves that much doubt at the two ends.
END_ERROR = 0.3  # of one period's energy: a slow meter's values at the two ends hold other work too
LARGEST_SURPRISE = 3.0  # deviations that count towards the jitter, so that a first stretch's warm-up does not swamp it
PAYING_SECONDS = 15.0  # of such work in the rest of the job: a fifth of their energy repays a search


@dataclass
class _Stretch:
    """One run of the work."""

    began_at: float
    due_at: float  # the latest that it may end
    setting: Setting
    meter: EnergyIntegral  # of the part at that setting
    period_seconds: float  # of the meter
    most_seconds: float = math.inf  # that all of it may take at the top setting
    least_speed: float = 0.0  # of its setting, as a share of the top setting's
    raised_at: float | None = None
    spoilt: bool = False

    def slow_seconds(self, now: float) -> float:
        """How long it has run at its own setting."""
        return max(0.0, (now if self.raised_at is None else min(now, self.raised_at)) - self.began_at)


class OtherWork:
    """One kind of a task's other work, round after round. `ask` is `Policy.next_segments`, with any search it needs."""

    def __init__(
        self, learnt: Learnt, policy: Policy, ask: Callable[[Policy, Outlook, float | None], list[Segment]]
    ) -> None:
        self.policy, self._model, self._jitter, self._ask = policy, learnt.model, learnt.jitter, ask
        self.usage = Usage()  # in this round
        self._stretch: _Stretch | None = None
        self._recent: deque[float] = deque(maxlen=ROUNDS_KEPT)  # seconds at the top setting
        self._has_repeated = False  # its length at the top setting. No deadline rests on one that has not.
        self._stretches, self._rounds_left, self._planning = 1, math.inf, False

    @property
    def setting(self) -> Setting:
        """The setting for the stretch that is open."""
        stretch = self._stretch
        return stretch.setting if stretch and stretch.raised_at is None else self._model.top

    @property
    def hurried(self) -> bool:
        """Whether the guard has cut the stretch's setting short."""
        return self._stretch is not None and self._stretch.raised_at is not None

    @property
    def top_seconds(self) -> float:
        """A stretch's usual length at the top setting, or 0 until that is measured."""
        return PARTS * (self._model.batch_seconds(self._model.top) or 0.0)

    def begin_round(self, stretches: int, rounds_left: int | None) -> None:
        """A round begins, which may hold so many stretches."""
        self.usage, self._stretches = Usage(), max(1, stretches)
        self._rounds_left = math.inf if rounds_left is None else rounds_left

    def end_round(self) -> None:
        if self._planning:
            self.policy.end_round()
        self._stretch, self._planning = None, False

    def begin(self, now: float, due_at: float, slowdown: float, before: Reading, sensor: Sensor) -> None:
        """Choose the setting of a stretch that begins now.

        Args:
            due_at: the latest that it may end. Infinite if it has no deadline but must hurry.
            slowdown: its even share of the round's spare time.
            before: the last power reading.
        """
        meter, period = EnergyIntegral(now, sensor.assumed_lag_seconds, sensor.meter), sensor.meter.period_seconds
        stretch = self._stretch = _Stretch(now, due_at, self._model.top, meter, period)
        if now - before[0] < REACTION_SECONDS + period:
            stretch.meter.add(now, before[1])
        latest = list(self._recent)[-ROUNDS_RESERVED:]
        if not self.top_seconds or min(latest, default=0.0) < SHORTEST_SECONDS:
            return
        if self._model.top_is_due or (due_at < math.inf and not self._has_repeated):
            return
        recurring = sorted(self._recent)[-2:-1]  # the longest that has come twice, such as a checkpoint now and then
        stretch.most_seconds = max(self.top_seconds * self._doubt(self._jitter.variance), *latest, *recurring)
        if (spare := self._spare_seconds(stretch, now)) <= 0:
            return
        to_come = self.top_seconds * self._stretches * (self._rounds_left + 1)
        if due_at == math.inf or (to_come < PAYING_SECONDS and not self.policy.record.searched_with):
            stretch.setting = self.policy.fast_setting()
        else:
            if not self._planning:
                left = None if self._rounds_left == math.inf else int(self._rounds_left)
                self.policy.begin_round(PARTS * self._stretches, due_at - now, left)
                self._planning = True
            # The policy wants time for the shortest window. Here a probe tells something in less than that.
            for_probes = spare * LEAST_INTERVALS / PARTS / LEAST_SHARE
            outlook = Outlook(PARTS, min(slowdown, 1 + spare / stretch.most_seconds), for_probes)
            stretch.setting = self._ask(self.policy, outlook, self.top_seconds)[0].setting
        if own_seconds := self._model.trusted_seconds(stretch.setting):
            variance = sum(self._model.seconds.at[one].variance for one in (stretch.setting, self._model.top))
            stretch.least_speed = min(1.0, self.top_seconds / PARTS / own_seconds / self._doubt(variance))

    def add_reading(self, now: float, watts: float) -> None:
        if (stretch := self._stretch) and stretch.raised_at is None and now > stretch.began_at:
            stretch.meter.add(now, watts)

    def tick(self, now: float) -> None:
        """Rise to the top setting if the deadline needs it, or if the stretch has outlasted all that were seen."""
        if (stretch := self._stretch) and self.setting != self._model.top:
            overlong = (now - stretch.began_at) * max(stretch.least_speed, 1 / SLOWEST) > stretch.most_seconds
            if overlong or self._spare_seconds(stretch, now) < 0:
                stretch.raised_at = now

    def spoil(self) -> None:
        """The open stretch is no measurement: something else drew power or set the device, or it is other work."""
        if self._stretch:
            self._stretch.spoilt = True

    def end(self, now: float, verify: Callable[[], bool]) -> Extra:
        """End the open stretch, and return its time. `verify` says whether its setting really held."""
        stretch, self._stretch, model = self._stretch, None, self._model
        assert stretch is not None
        seconds = max(0.0, now - stretch.began_at)
        slow_seconds = stretch.slow_seconds(now)
        if stretch.spoilt or (seconds >= SHORTEST_SECONDS and not verify()):
            return Extra.fixed(seconds)
        measured = slow_seconds >= SHORTEST_SECONDS and self._measure(stretch, slow_seconds, seconds - slow_seconds)
        if stretch.setting != model.top and not measured and stretch.setting not in model.windows:
            self.policy.record.failed.add(stretch.setting)
        self._use(self.usage, stretch, now)
        if own_seconds := model.trusted_seconds(stretch.setting):
            seconds -= slow_seconds * (1 - self.top_seconds / PARTS / own_seconds)
        self._recent.append(seconds)
        return Extra(seconds, 0.0, seconds) if self._planning else Extra.fixed(seconds)

    def usage_until(self, now: float) -> Usage:
        """The round's work of this kind, with the open stretch."""
        usage = Usage(self.usage)
        if self._stretch and not self._stretch.spoilt:
            self._use(usage, self._stretch, now)
        return usage

    def _use(self, usage: Usage, stretch: _Stretch, now: float) -> None:
        """A setting with no cost is left out: nothing says whether it was slow or the stretch was long."""
        seconds, slow_seconds = now - stretch.began_at, stretch.slow_seconds(now)
        if seconds >= SHORTEST_SECONDS:
            for setting, part in ((stretch.setting, slow_seconds), (self._model.top, seconds - slow_seconds)):
                if setting in self._model.windows or setting == self._model.top:
                    usage.add(setting, part)

    def _measure(self, stretch: _Stretch, slow_seconds: float, rest_seconds: float) -> bool:
        """File a stretch whose last `rest_seconds` ran at the top setting, and return whether it gave a cost."""
        model, setting, jitter = self._model, stretch.setting, self._jitter
        share = 1 - rest_seconds / self.top_seconds if rest_seconds else 1.0
        if share < LEAST_SHARE:
            return False
        # No setting is much faster than the top one, and none so slow is of use. Likelier, the work was not the usual.
        slowdown = slow_seconds / share / (self.top_seconds or slow_seconds)
        if setting != model.top and not 1 / self._doubt(jitter.variance) < slowdown < SLOWEST:
            return False
        log_seconds, surprise = math.log(slow_seconds / share / PARTS), math.inf
        if known := model.batch_seconds(setting):
            surprise = share * (log_seconds - math.log(known)) / math.sqrt(1 + 1 / model.windows[setting])
            surprise = surprise**2 / (jitter.variance + LEAST_ERROR**2)
            jitter.add(min(surprise, LARGEST_SURPRISE**2) * (jitter.variance + LEAST_ERROR**2), 1)
        joules = stretch.meter.joules(stretch.began_at + slow_seconds)
        variance = POWER_ERROR**2 / min(slow_seconds, PARTS) + (END_ERROR * stretch.period_seconds / slow_seconds) ** 2
        watts = Estimate(math.log(joules / slow_seconds), variance) if joules else None
        model.add(setting, Estimate(log_seconds, jitter.variance / share**2 + LEAST_ERROR**2), watts)
        if setting == model.top:
            self._has_repeated = surprise <= JITTER_DEVIATIONS**2
        return watts is not None

    def _spare_seconds(self, stretch: _Stretch, now: float) -> float:
        rest = max(0.0, stretch.most_seconds - (now - stretch.began_at) * stretch.least_speed)
        return stretch.due_at - now - rest - LEAST_MARGIN_SECONDS - REACTION_SECONDS * (1 - stretch.least_speed)

    @staticmethod
    def _doubt(variance: float) -> float:
        """The factor by which a quantity with this variance in its logarithm may exceed its estimate."""
        return math.exp(min(JITTER_DEVIATIONS * math.sqrt(variance), 30.0))

"""Phase 2, Pareto construction, as `adaptive` does it: which probe pays now, and when to search again.

The search predicts time and power for a shortlist, and for each measured setting from all the others. A prediction,
joined with the setting's own windows, is the belief that probes are chosen by and plans are made with. All of them are
logarithms, and free of drift.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bofl.pacing.cost_model import Estimate
from bofl.pacing.deadlines import EDGES
from bofl.pacing.guard import Outlook
from bofl.pacing.learnt import Learnt
from bofl.pacing.policies.acquisition import Belief, expected_saving
from bofl.pacing.space import GOVERNORS, Cost, Setting
from bofl.pacing.window import LEAST_INTERVALS

TRIAL_SECONDS = 8.0  # a probe that looks good is run again, so it is valued as a measurement this long
LEAST_VARIANCES = (0.004**2, 0.002**2)  # of such a measurement, in time and in power
LEAST_EXCESS = 0.01  # of the top setting's energy, charged to any probe for the switches and the search that follow
SEARCH_GROWTH = 0.25  # search again once the settings measured have grown by this share
DEADLINE_SHIFT = 0.4  # or once this share of the deadlines' probability has moved


class Construction:
    """Holds the search's last answer, and weighs each probe that it suggests against the probe's cost."""

    def __init__(self, learnt: Learnt) -> None:
        self._learnt, self._model, self._record = learnt, learnt.model, learnt.record
        # The deadlines' probabilities when the search last ran.
        self.searched_for = learnt.deadlines.expected()[1] if learnt.deadlines.seen() else np.zeros(len(EDGES) - 1)

    @property
    def unsearched(self) -> int:
        """Settings measured since the last search."""
        return abs(len(self._model.windows.keys() - {GOVERNORS}) - self._record.searched_with)

    @property
    def search_is_stale(self) -> bool:
        return self.unsearched >= max(2, SEARCH_GROWTH * self._record.searched_with)

    @property
    def covers_the_space(self) -> bool:
        """Whether every setting is measured or on the shortlist, as on a device with one knob."""
        return len({*self._record.predictions, *self._model.windows} - {GOVERNORS}) >= self._learnt.space.size

    @property
    def deadlines_moved(self) -> bool:
        return bool(np.abs(np.cumsum(self._learnt.deadlines.expected()[1] - self.searched_for)).max() > DEADLINE_SHIFT)

    def costs(self) -> dict[Setting, Cost]:
        """Of the settings measured. No plan rests on any other."""
        return {setting: self._cost(setting) for setting in self._model.windows}

    def energy_variance(self, setting: Setting) -> float:
        """Of the logarithm of a measured setting's energy."""
        belief = self._belief(setting)
        return belief.seconds_variance + belief.watts_variance

    def next_probe(
        self, hull: Mapping[Setting, Cost], idle_watts: float, outlook: Outlook, later_batches: float, seconds: float
    ) -> Setting | None:
        """The probe of `seconds` that returns most for its cost, if any returns more than that over `later_batches`."""
        # The hull's own settings are measured whenever a plan uses them.
        known = dict.fromkeys([*self._record.predictions, *self._model.windows])
        candidates = [setting for setting in known if setting not in hull and setting not in self._record.failed]
        if not candidates:
            return None
        top, beliefs = self._cost(self._model.top), [self._belief(setting) for setting in candidates]
        slowdowns, weights = self._learnt.deadlines.expected()
        allowed = top.seconds * np.append(slowdowns, outlook.slowdown)
        gain, excess = expected_saving(np.array(beliefs), list(hull.values()), allowed, idle_watts, self._noise())
        returns = gain @ np.append(weights * later_batches, outlook.batches)
        batch_seconds, drift = (
            np.exp([belief.log_seconds for belief in beliefs]),
            math.exp(self._model.seconds.drift.mean),
        )
        batches = np.clip(np.ceil(seconds / batch_seconds / drift), LEAST_INTERVALS, outlook.batches)
        costs = batches * (np.maximum(0.0, excess[:, -1]) + LEAST_EXCESS * top.joules)
        # The guard counts no part of an unknown setting's minibatch until it is reported.
        fits = (batches * (batch_seconds - top.seconds) + top.seconds) * drift < outlook.spare_seconds
        scores = np.where(fits, returns / costs, 0.0)
        return candidates[int(scores.argmax())] if scores.max() > 1 else None

    def best_gain(self, hull: Mapping[Setting, Cost], idle_watts: float) -> float:
        """The most joules a minibatch that one more setting promises."""
        tried = {*self._model.windows, *self._record.failed}
        if not (beliefs := [self._belief(setting) for setting in self._record.predictions if setting not in tried]):
            return 0.0
        slowdowns, weights = self._learnt.deadlines.expected()
        allowed = self._cost(self._model.top).seconds * slowdowns
        saving = expected_saving(np.array(beliefs), list(hull.values()), allowed, idle_watts, self._noise())
        return float((saving.gain @ weights).max())

    def request(self) -> dict[str, Any]:
        """For `bofl.pacing.search.savings`. The top setting is the first of those measured."""
        seconds, watts = self._model.seconds.at, self._model.watts.at
        pinned = sorted(seconds.keys() - {GOVERNORS} | {self._model.top}, reverse=True)
        slowdowns, weights = (one.tolist() for one in self._learnt.deadlines.expected())
        return {
            "method": "savings",
            "knobs": [dataclasses.asdict(knob) for knob in self._learnt.space.knobs],
            "measured": [[list(one), *seconds[one], *watts[one]] for one in pinned],
            "failed": [list(setting) for setting in sorted(self._record.failed - {GOVERNORS})],
            "deadlines": [[slowdown, weight] for slowdown, weight in zip(slowdowns, weights, strict=True) if weight],
            "noise": self._noise(),
        }

    def take(self, answer: Mapping[str, Any]) -> None:
        """Keep the search's answer. Raises ValueError if it names a setting that the device lacks."""
        self._record.predictions = {
            self._learnt.space.setting(levels): (Estimate(log_seconds, seconds_variance), Estimate(*watts))
            for levels, log_seconds, seconds_variance, *watts in answer["predictions"]
        }
        self._record.searched_with, self.searched_for = answer["measured"], self._learnt.deadlines.expected()[1]

    def take_predictions(self, predictions: dict[Setting, tuple[Estimate, Estimate]], deadlines: list[float]) -> None:
        """Keep what another board's search, for deadlines with those probabilities, has found."""
        self._record.predictions, self.searched_for = predictions, np.array(deadlines)
        self._record.searched_with = len(self._model.windows)

    def _belief(self, setting: Setting) -> Belief:
        predicted = self._record.predictions.get(setting)
        if predicted and setting not in self._model.windows:
            return Belief(*predicted[0], *predicted[1])
        seconds, watts = self._model.seconds.at[setting], self._model.watts.at[setting]
        if predicted and seconds.agrees(predicted[0]) and watts.agrees(predicted[1]):
            seconds, watts = seconds.joined(predicted[0]), watts.joined(predicted[1])
        return Belief(*seconds, *watts)

    def _cost(self, setting: Setting) -> Cost:
        belief = self._belief(setting)
        return Cost(math.exp(belief.log_seconds), math.exp(belief.log_seconds + belief.log_watts))

    def _noise(self) -> list[float]:
        """A probe's variance in log time and in log power."""
        batches = max(2 * LEAST_INTERVALS, TRIAL_SECONDS / math.exp(self._model.seconds.at[self._model.top].mean))
        return [LEAST_VARIANCES[0] + self._learnt.jitter.variance / batches, LEAST_VARIANCES[1]]

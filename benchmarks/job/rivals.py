"""Other ways to choose a round's nodes. Each is told every node's samples and true time at top clocks, for free."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


class ByLot:
    """FedAvg's choice, and Flower's."""

    def __init__(self, samples: Sequence[float], seconds: Sequence[float], seed: int) -> None:
        self._samples, self._seconds, self._draw = np.array(samples), np.array(seconds), np.random.default_rng(seed)

    def choose(self, number: int, count: int) -> list[int]:
        """The nodes of a round. Rounds count from 1."""
        return self._among(np.arange(len(self._samples)), count)

    def learn(self, number: int, node: int, losses: Any) -> None:
        """Take the losses of a node's samples, by epoch."""

    def _among(self, nodes: Any, count: int, weights: Any = None) -> list[int]:
        odds = None if weights is None else weights[nodes] / weights[nodes].sum()
        return list(self._draw.choice(nodes, count, replace=False, p=odds).tolist()) if count else []


class Tiers(ByLot):
    """TiFL (Chai et al., HPDC 2020) with its uniform policy: a round's nodes all come from one tier of like speed."""

    TIERS = 5

    def choose(self, number: int, count: int) -> list[int]:
        return self._among(np.array_split(self._seconds.argsort(), self.TIERS)[self._draw.integers(self.TIERS)], count)


class Oort(ByLot):
    """Algorithm 1 of Lai et al. (OSDI 2021), with the defaults of their code, which also settles what the paper leaves
    open: utilities are scaled to 0..1, and the preferred time is a percentile of the nodes' times.
    """

    EXPLORATION, DECAY, LEAST_EXPLORATION, EXPLORED_AMONG = 0.9, 0.98, 0.3, 5
    PERCENTILE, PACER_STEP, PACER_ROUNDS, FLAT = 30, 5, 20, 0.1
    PENALTY, CLIP, CUT_OFF = 2.0, 0.9, 0.95

    def __init__(self, samples: Sequence[float], seconds: Sequence[float], seed: int) -> None:
        super().__init__(samples, seconds, seed)
        self._utility, self._last_round = np.zeros(len(samples)), np.zeros(len(samples))
        self._percentile, self._gained = self.PERCENTILE, [0.0]  # the utility of each round

    def choose(self, number: int, count: int) -> list[int]:
        self._pace(number)
        penalty = np.minimum(1, np.percentile(self._seconds, self._percentile) / self._seconds) ** self.PENALTY
        explored, new = np.flatnonzero(self._last_round), np.flatnonzero(self._last_round == 0)
        exploration = max(self.LEAST_EXPLORATION, self.EXPLORATION * self.DECAY**number)
        exploring = min(len(new), count - min(len(explored), int(count * (1 - exploration))))
        promise = self._samples * penalty
        likely = new[np.argsort(-promise[new])[: self.EXPLORED_AMONG * exploring]]
        chosen = self._among(likely, exploring, promise)
        if places := count - exploring:
            scores = np.zeros(len(penalty))
            scores[explored] = self._scores(number, explored) * penalty[explored]
            good = np.flatnonzero(scores >= self.CUT_OFF * np.sort(scores)[-places])
            chosen += self._among(good, places, scores)
        return chosen

    def learn(self, number: int, node: int, losses: Any) -> None:
        self._utility[node], self._last_round[node] = self._samples[node] * math.sqrt(np.mean(losses[0] ** 2)), number
        self._gained[-1] += self._utility[node]

    def _scores(self, number: int, explored: Any) -> Any:
        utility = self._utility[explored]
        scaled = (np.minimum(utility, np.quantile(utility, self.CLIP)) - utility.min()) / max(np.ptp(utility), 1e-4)
        return scaled + np.sqrt(0.1 * math.log(number) / self._last_round[explored])

    def _pace(self, number: int) -> None:
        """Allow longer rounds once the utility gained has gone flat."""
        window = self.PACER_ROUNDS
        if number >= 2 * window and number % window == 0:
            earlier, later = sum(self._gained[-2 * window : -window]), sum(self._gained[-window:])
            if abs(later - earlier) <= self.FLAT * earlier:
                self._percentile = min(100, self._percentile + self.PACER_STEP)
        self._gained.append(0.0)


RIVALS = {"lot": ByLot, "tiers": Tiers, "oort": Oort}

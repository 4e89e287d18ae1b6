"""How a minibatch's size depends on its place in a pass, as when the data is sorted by length.

Without this, a setting that was probed late in a pass would look slower than it is. Sizes are in average minibatches.
They are learnt only from how the pace moved at one setting within one round, so no setting's cost enters into them.
"""

import math
from collections import defaultdict, deque

import numpy as np

from bofl.pacing.progress import Interval
from bofl.pacing.space import Array, Setting

KNOTS = 32  # evenly spread over a pass, with straight lines between them
ROUNDS_COMPARED = 3  # their median is used, so that what one round alone had, such as a board warming up, is not
STEPS = (0.005, 0.02, 0.08, 0.3)  # the deviations from knot to knot that are tried: from barely a slope to jumps
LEAST_EVIDENCE = 7.0  # log odds of a change against none, which noise reaches in under one round of a thousand
LEAST_NOISE = 0.005  # of the pace around one knot, however many minibatches it rests on
LEAST_AGREEMENT = 2.0  # a profile must be so many times as large as what the rounds differ by
LEAST_SPREAD, LEAST_CHANGE = 0.03, 0.01  # smaller ones are left to the drift, since a change costs measurements


class SizeProfile:
    """The logarithm of the size at each knot, in recent rounds and as it is used."""

    def __init__(self) -> None:
        self.rounds: deque[list[float]] = deque(maxlen=ROUNDS_COMPARED)
        self.in_use = [0.0] * KNOTS

    def add(self, log_sizes: Array) -> float:
        """Take one round's profile. Returns the variance of the change that this makes to the one in use."""
        log_sizes = log_sizes - log_sizes.mean()
        self.rounds.append(log_sizes.tolist())
        usual = np.median(self.rounds, axis=0) if len(self.rounds) == ROUNDS_COMPARED else log_sizes
        others = np.median(np.std(np.subtract(self.rounds, usual), axis=1))  # how far a typical round is from that
        repeats = usual.std() > max(LEAST_SPREAD, LEAST_AGREEMENT * others)
        usual = usual - math.log(np.exp(usual).mean()) if repeats else np.zeros(KNOTS)
        if (change := float(np.var(usual - self.in_use))) < LEAST_CHANGE**2:
            return 0.0
        self.in_use = usual.tolist()
        return change


class Sizes:
    """The sizes of one round's minibatches: as expected, and as they turn out."""

    def __init__(self, profile: SizeProfile, pass_batches: float) -> None:
        self._profile, self._pass_batches = profile, pass_batches
        self._even = not any(profile.in_use)
        self._edges = np.linspace(0.0, 1.0, min(math.ceil(pass_batches), 8 * KNOTS) + 1)
        middles = (self._edges[1:] + self._edges[:-1]) / 2
        sizes = np.exp(np.interp(middles * KNOTS - 0.5, range(KNOTS), profile.in_use))
        self._share_before = np.append(0.0, np.cumsum(sizes) / sizes.sum())
        # By setting: the minibatches near each knot, and the sum of their log paces.
        self._seen: dict[Setting, list[list[float]]] = defaultdict(lambda: [[0.0] * KNOTS, [0.0] * KNOTS])

    def between(self, start: int, end: int) -> float:
        """The expected size of the minibatches after `start` are done and until `end` are."""
        return end - start if self._even else self._before(end) - self._before(start)

    def add(self, setting: Setting, intervals: list[Interval]) -> None:
        """Take intervals that are no stalls."""
        counts, sums = self._seen[setting]
        for one in intervals:
            knot = int((one.done_before + one.batches / 2) / self._pass_batches % 1 * KNOTS)
            counts[knot] += one.batches
            sums[knot] += one.batches * math.log(one.seconds / one.size)

    def end(self, jitter_variance: float) -> float:
        """Keep the round's profile. Returns as `SizeProfile.add` does."""
        precision, pull = np.zeros((KNOTS, KNOTS)), np.zeros(KNOTS)
        for counts, sums in map(np.array, self._seen.values()):
            if counts.any():  # each setting has a level of its own, which is integrated out
                some = np.maximum(counts, 1)
                weights, paces = counts / (max(0.0, jitter_variance) + some * LEAST_NOISE**2), sums / some
                precision += np.diag(weights) - np.outer(weights, weights) / weights.sum()
                pull += weights * (paces - weights @ paces / weights.sum())
        return self._profile.add(self._profile.in_use + _likeliest_walk(precision, pull)) if precision.any() else 0.0

    def _before(self, done: int) -> float:
        passes, share = divmod(done / self._pass_batches, 1)
        return (passes + float(np.interp(share, self._edges, self._share_before))) * self._pass_batches


def _likeliest_walk(precision: Array, pull: Array) -> Array:
    """The random walk over the knots that best explains these normal equations, or zeros if none is called for."""
    walks = np.tril(np.ones((KNOTS, KNOTS)))[:, 1:]  # each column is one step
    strengths, shapes = np.linalg.eigh(walks.T @ precision @ walks)
    pulls, variances = shapes.T @ walks.T @ pull, np.square(STEPS)[:, None]
    gains = 1 + variances * np.maximum(0.0, strengths)
    evidence = (variances * pulls**2 / gains - np.log(gains)).sum(axis=1) / 2
    best = int(evidence.argmax())
    return walks @ shapes @ (variances * pulls / gains)[best] if evidence[best] > LEAST_EVIDENCE else np.zeros(KNOTS)

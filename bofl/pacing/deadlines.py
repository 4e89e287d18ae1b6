"""The deadlines that a job really has, each as the slowdown from the top setting that it allows."""

import numpy as np

from bofl.pacing.space import Array

# Of the spare time, as a share of the work. The bins are finest where a little time is worth much energy.
EDGES = np.append(0.0, np.geomspace(0.03, 12, 17))
KEPT = 0.98  # at each round, so that a job whose deadlines change is followed
UNSEEN_ROUNDS = 3.0  # the weight of a guess that any spare time up to twice the usual is as likely as any other


class DeadlineHistogram:
    """How often each slowdown has been allowed of late. The search looks for settings that help at those."""

    def __init__(self) -> None:
        self.rounds, self.spare_sums = np.zeros(len(EDGES) - 1), np.zeros(len(EDGES) - 1)  # by bin

    def add(self, slowdown: float, weight: float = 1.0, kept: float = KEPT) -> None:
        spare = min(max(0.001, slowdown - 1), EDGES[-1])
        here = weight * (np.arange(len(self.rounds)) == np.searchsorted(EDGES, spare) - 1)
        self.rounds, self.spare_sums = kept * self.rounds + here, kept * self.spare_sums + spare * here

    def seen(self) -> list[tuple[float, float]]:
        """Slowdowns and weights that add up to the same again."""
        pairs = zip(self.spare_sums.tolist(), self.rounds.tolist(), strict=True)
        return [(1 + spare / rounds, rounds) for spare, rounds in pairs if rounds > 1e-9]

    def expected(self) -> tuple[Array, Array]:
        """A slowdown for each bin, and its probability. At least one deadline must have been added."""
        reach = np.minimum(EDGES, 2 * self.spare_sums.sum() / self.rounds.sum())
        guess = UNSEEN_ROUNDS * np.diff(reach) / reach[-1]
        weights = self.rounds + guess
        spares = (self.spare_sums + guess * (reach[:-1] + reach[1:]) / 2) / np.maximum(weights, 1e-300)
        return 1 + spares, weights / weights.sum()

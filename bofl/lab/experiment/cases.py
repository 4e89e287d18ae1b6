"""The jobs of a comparison of policies."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Case(NamedTuple):
    """One job of the comparison."""

    ratio: float  # of the deadline to a round at top clocks
    policy: str
    seed: int

    def __str__(self) -> str:
        return f"{self.policy} at {self.ratio:g}x, seed {self.seed}"


def all_cases(ratios: Sequence[float], policies: Sequence[str], seeds: int) -> list[Case]:
    """Every combination, once, with the seeds of a deadline and policy side by side."""
    return list(dict.fromkeys(itertools.starmap(Case, itertools.product(sorted(ratios), policies, range(seeds)))))

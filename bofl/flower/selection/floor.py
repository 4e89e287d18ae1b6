"""The nodes that a round must have, whatever they cost: new ones, and those about to fall under their least share."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from bofl.flower.selection.candidate import Candidate

LEAST_SHARE = 1 / 3  # of its even share of rounds, that every node gets


def by_urgency(candidates: Sequence[Candidate], count: int) -> tuple[list[Candidate], int]:
    """The candidates, most urgent first, and how many of them must be in this round of `count` nodes."""
    rounds_to_spare = _rounds_to_spare(candidates, count)
    order = np.lexsort(([-one.rounds_waited for one in candidates], rounds_to_spare))
    # The rounds to come must have room for all the others, each in its time.
    due = int(np.clip(np.max(np.arange(1, len(order) + 1) - count * rounds_to_spare[order]), 0, count))
    ranked = [candidates[one] for one in order.tolist()]
    # New nodes go together, since a round lasts as long as its slowest, and any of them may be that.
    new = [one for one in ranked[due:] if not one.rounds_chosen]
    return [*ranked[:due], *new, *(one for one in ranked[due:] if one.rounds_chosen)], min(count, due + len(new))


def _rounds_to_spare(candidates: Sequence[Candidate], count: int) -> Any:
    """For how many more rounds each node may be passed over, before it falls under the floor."""
    ahead = np.array([one.rounds_chosen / LEAST_SHARE - one.even_rounds for one in candidates])
    return np.floor(ahead * len(candidates) / count + 1e-9).clip(0)

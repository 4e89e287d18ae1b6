"""When a job has reached an accuracy, as CoLExT defines it."""

from __future__ import annotations

from typing import Sequence

EVALUATIONS_HELD = 3


def reached_at(accuracies: Sequence[float | None], target: float) -> int | None:
    """The index of the third evaluation in a row at the target or above. None stands for a round with no evaluation."""
    held = 0
    for index, accuracy in enumerate(accuracies):
        if accuracy is not None:
            held = held + 1 if accuracy >= target else 0
            if held == EVALUATIONS_HELD:
                return index
    return None

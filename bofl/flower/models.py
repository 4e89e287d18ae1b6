"""The model's part of a task's default name, which must be the same in every round."""

from __future__ import annotations

import math
from typing import Any, MutableMapping, Sequence

# A model that reaches a new size in so many messages in a row grows. One that is drawn from a few sizes seldom does.
GROWING_MESSAGES = 3


def model_name(arrays: Sequence[Any], memory: MutableMapping[str, Any]) -> str | None:
    """The count of weights, or None if that says nothing of the work. `arrays` have a `shape` and a `dtype`."""
    if all(len(array.shape) == 1 and str(array.dtype) == "uint8" for array in arrays):
        return None  # a saved model's bytes, such as XGBoost's, whose length differs from round to round
    weights = sum(math.prod(array.shape) for array in arrays if len(array.shape))
    largest, grown = memory.get("most_weights", 0), memory.get("times_grown", 0)
    if grown < GROWING_MESSAGES:
        grown = grown + 1 if 0 < largest < weights else 0
    memory.update(most_weights=max(largest, int(weights)), times_grown=grown)
    return f"weights={weights}" if weights and grown < GROWING_MESSAGES else None

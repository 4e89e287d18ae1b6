"""A task's default name. It must be the same in every round and process, and differ between workloads."""

from __future__ import annotations

import math
import os
import sys
from types import FrameType
from typing import Any, Iterable, Mapping, Sequence

IMAGE_DIMENSIONS = 4
LONGEST_CALLER = 100


def caller_name() -> str:
    """The script or top-level package that called BoFL. Flower's own process name would say nothing."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("bofl", "contextlib"):
        frame = frame.f_back
    scope = frame.f_globals if frame else {}
    name = scope.get("__name__", "__main__").partition(".")[0]
    if name in ("__main__", "__mp_main__"):
        name = os.path.splitext(os.path.basename(scope.get("__file__") or "python"))[0]
    return "".join(filter(str.isprintable, name))[:LONGEST_CALLER] or "python"


def model_name(shapes: Iterable[Sequence[int]]) -> str | None:
    weights = sum(math.prod(shape) for shape in shapes if len(shape))
    return f"weights={weights}" if weights else None


def batch_name(batch: Any, batch_size: Any) -> str | None:
    """The batch's size and, for images, their shape. The lengths of text and sound change from batch to batch."""
    while isinstance(batch, (Mapping, list, tuple)) and len(batch):
        parts = list(batch.values() if isinstance(batch, Mapping) else batch)
        batch = next((part for part in parts if hasattr(part, "shape")), parts[0])
    try:
        shape = [int(length) for length in batch.shape]
    except Exception:  # a batch can be anything, and naming it must never stop training
        shape = []
    size = [batch_size] if isinstance(batch_size, int) else shape[:1]
    lengths = size + (shape[1:] if len(shape) == IMAGE_DIMENSIONS else [])
    return "batch=" + "x".join(map(str, lengths)) if lengths else None

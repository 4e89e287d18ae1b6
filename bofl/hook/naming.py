"""A task's default name. It must be the same in every round and process, and differ between workloads."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from types import FrameType
from typing import Any, Mapping

IMAGE_DIMENSIONS, MOST_CHANNELS = 4, 4
LONGEST_CALLER = 100


def calling_frame() -> FrameType | None:
    """The innermost frame outside BoFL."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in ("bofl", "contextlib"):
        frame = frame.f_back
    return frame


def caller_name() -> str:
    """The script or top-level package that called BoFL. Flower's own process name would say nothing."""
    frame = calling_frame()
    scope = frame.f_globals if frame else {}
    name = scope.get("__name__", "__main__").partition(".")[0]
    if name in ("__main__", "__mp_main__"):
        name = os.path.splitext(os.path.basename(scope.get("__file__") or "python"))[0]
    return "".join(filter(str.isprintable, name))[:LONGEST_CALLER] or "python"


def batch_name(batch: Any, loader: Any) -> str | None:
    """The batch's size and, for images, their shape. The lengths of text and sound change from batch to batch.

    So may a size that the loader does not state, and the sides of an image that is not square, so those are rounded.
    """
    try:
        while isinstance(batch, (Mapping, list, tuple)) and len(batch):
            parts = list(batch.values() if isinstance(batch, Mapping) else batch)
            batch = next((part for part in parts if hasattr(part, "shape")), parts[0])
        shape = [int(length) for length in batch.shape]
    except Exception:  # a batch can be anything, and naming it must never stop training
        shape = []
    stated = stated_batch_size(loader)
    size = [stated] if stated else [_power_of_two(length) for length in shape[:1]]
    image = shape[1:] if len(shape) == IMAGE_DIMENSIONS else []
    if image and image[1] not in (image[0], image[2]):  # the middle one is a side, whether channels come first or last
        image = [length if length <= MOST_CHANNELS else _power_of_two(length) for length in image]
    return "batch=" + "x".join(map(str, size + image)) if size + image else None


def stated_batch_size(loader: Any) -> int | None:
    """By a torch DataLoader or its sampler. Poisson sampling states the share of the data that a batch has."""
    with contextlib.suppress(Exception):
        for source in (loader, getattr(loader, "batch_sampler", None)):
            if isinstance(size := getattr(source, "batch_size", None), int):
                return size
            if rate := getattr(source, "sample_rate", None):
                return _power_of_two(rate * len(loader.dataset)) if rate <= 1 else None
    return None


def _power_of_two(length: float) -> int:
    return 1 << round(math.log2(max(1, length)))

"""The codecs, on one flat array. `base` is what the node was sent, and `update` what is to be added to it.

int8    a float32 scale for each block of numbers, then a signed byte for each number
topk    a bit for each number that says whether it is sent, then those numbers as int8

Neither makes an update longer in the Euclidean norm, so one that was clipped stays so. Neither takes a number below
zero that would not have gone there. What is decoded has the base's size, whatever the bytes say.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bofl.flower.compression import BLOCK, TOP_SHARE, MalformedUpdate

Array = Any  # NumPy's own type takes no subscript on Python 3.8
MOST_CODE = 127
SCALE = np.dtype("<f4")
NORM_ROOM = 1 - 1e-5  # for the rounding errors of a block's norm in float32


def encode_int8(update: Array, base: Array | None = None) -> bytes:
    """Round each number to the nearest of 255 levels, which span its block."""
    levels = _in_blocks(update, np.float32)
    scales = np.maximum(levels.max(axis=1), -levels.min(axis=1)) / np.float32(MOST_CODE)
    scales[scales < np.finfo(SCALE).tiny] = 0  # a subnormal one has too few digits to keep the norm
    levels /= np.where(scales > 0, scales, np.float32(1))[:, None]
    codes = np.rint(levels).clip(-MOST_CODE, MOST_CODE)
    if base is not None:
        below = np.flatnonzero(base + (codes * scales[:, None]).ravel()[: update.size] < 0)
        codes.ravel()[below[(base[below] >= 0) & (base[below] + update[below] >= 0)]] += 1
    true, coded = (np.einsum("ij,ij->i", one, one) for one in (levels, codes))
    scales *= np.minimum(1, NORM_ROOM * np.sqrt(true / np.maximum(coded, 1)))
    return b"".join((scales.astype(SCALE).tobytes(), codes.astype(np.int8).ravel()[: update.size].tobytes()))


def decode_int8(data: bytes | memoryview, size: int) -> Array:
    blocks = math.ceil(size / BLOCK)
    if len(data) != (due := blocks * SCALE.itemsize + size):
        raise MalformedUpdate(f"{size} numbers take {due} bytes, not {len(data)}")
    scales = np.frombuffer(data[: blocks * SCALE.itemsize], SCALE)
    if not (np.isfinite(scales) & (scales >= 0)).all():
        raise MalformedUpdate("a scale is negative or not finite")
    update = _in_blocks(np.frombuffer(data[blocks * SCALE.itemsize :], np.int8), np.float32)
    update *= scales[:, None]
    return update.ravel()[:size]


def encode_topk(update: Array, base: Array) -> bytes:
    """Send the largest numbers. Their count is fixed, so that the server knows beforehand how long the upload takes."""
    count, magnitudes = math.ceil(TOP_SHARE * update.size), np.abs(update)
    least = np.partition(magnitudes, -count)[-count]
    chosen = magnitudes > least
    chosen[np.flatnonzero(magnitudes == least)[: count - np.count_nonzero(chosen)]] = True
    places = np.flatnonzero(chosen)
    return b"".join((np.packbits(chosen).tobytes(), encode_int8(update[places], base[places])))


def decode_topk(data: bytes | memoryview, size: int) -> Array:
    if len(data) < (marks := math.ceil(size / 8)):
        raise MalformedUpdate(f"the places of {size} numbers take {marks} bytes, and there are only {len(data)}")
    places = np.flatnonzero(np.unpackbits(np.frombuffer(data[:marks], np.uint8)).view(bool))
    if places.size and places[-1] >= size:
        raise MalformedUpdate(f"it has a number at place {places[-1]}, in an array of {size}")
    update = np.zeros(size, np.float32)
    update[places] = decode_int8(data[marks:], places.size)
    return update


def _in_blocks(numbers: Array, dtype: type) -> Array:
    """A copy with a row for each block, the last filled up with zeros."""
    blocks: Array = np.zeros((math.ceil(numbers.size / BLOCK), BLOCK), dtype)
    blocks.ravel()[: numbers.size] = numbers
    return blocks

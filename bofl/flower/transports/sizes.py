"""Counts the bytes of a message's payload, in either of Flower's APIs. What the transport adds is not in them."""

from __future__ import annotations

from typing import Any, Mapping

NUMBER_BYTES = 8  # as Flower counts one
_PARTS = ("parameters", "tensors", "config", "metrics")  # of the older API's messages


def payload_bytes(value: Any) -> int:
    """The bytes of the arrays, names and values in it. Flower's own `count_bytes` raises on an empty text or list."""
    if isinstance(value, (bytes, str)):
        return len(value)
    if isinstance(value, (int, float)):
        return NUMBER_BYTES
    if isinstance(value, Mapping):
        return sum(payload_bytes(key) + payload_bytes(one) for key, one in value.items())
    if isinstance(value, list):
        return sum(map(payload_bytes, value))
    if isinstance(data := getattr(value, "data", None), bytes):  # an Array
        return len(data)
    return sum(payload_bytes(getattr(value, part)) for part in _PARTS if hasattr(value, part))

"""Smaller uploads: a node sends its *update*, its reply minus what it was sent, through a lossy codec.

`codecs` encodes one array, and `updates` a model. `choice` says on the server which codec each node is to use. Those
three know nothing of Flower or of any clock. `replies` applies them to Flower's messages, on both sides.
Only the modules that touch arrays import NumPy, and only once there is an update to compress.
"""

from __future__ import annotations

from typing import NamedTuple

INT8, TOPK, AUTO = "int8", "topk", "auto"
BLOCK = 1024  # numbers that share a scale, so that one outlier coarsens few others
# Of each array's numbers, that top-k sends: under a tenth of the bytes. Sending 0.1 would save only 4% more of a whole
# upload, and on Fashion-MNIST it lost four times as much accuracy at each round.
TOP_SHARE = 0.25
BYTES_A_WEIGHT = {INT8: 1 + 4 / BLOCK, TOPK: 1 / 8 + TOP_SHARE * (1 + 4 / BLOCK)}


class Ask(NamedTuple):
    """How the server wants one update sent."""

    codec: str
    name: str | None = None  # under which the node keeps what top-k left out; None forbids error feedback
    follows: str | None = None  # the name of this node's last update, if the server used it


class Packing(NamedTuple):
    """What a node says of how it sent an update."""

    codec: str
    seconds: float  # that it took to compress; they follow the handler's return
    weights: int  # that went through the codec
    saved_bytes: int
    why_not: str | None = None  # if none did


class MalformedUpdate(ValueError):
    """A compressed update that cannot be decoded into a model like the one that was sent."""

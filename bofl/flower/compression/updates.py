"""Compresses a model's update, array by array, and puts the model together again on the server.

A compressed array keeps its name and becomes a string of bytes: a header, then the codec's. Every other array travels
as it is. Such are small ones, as of batch normalisation; integers and types that NumPy does not know; and those that
are no trained copy of what was sent.
"""

from __future__ import annotations

import struct
import zlib
from typing import Any, Mapping, MutableMapping, NamedTuple

import numpy as np

from bofl.flower.compression import INT8, TOPK, Ask, MalformedUpdate, codecs
from bofl.flower.compression.codecs import Array

Model = Mapping[Any, Array]
SMALL = 4096  # numbers: the widest layers' biases and statistics, which weigh nothing and do not bear errors well
# The most that an update's norm may be, over its reply's. Unrelated arrays give 1.4. A reply that is itself a
# difference, as in SCAFFOLD, gives far more, and the errors of coding minus the model would drown it.
MOST_CHANGE = 2.0
MAGIC = b"\x89BoFL"
_HEADER = struct.Struct("<5sBBI")  # the magic, the codec, the bytes of each of the reply's numbers, the base's CRC-32
_NUMBERS = {INT8: 1, TOPK: 2}
_DECODERS = {1: codecs.decode_int8, 2: codecs.decode_topk}
_FLOATS: dict[int, Any] = {2: np.dtype(np.float16), 4: np.dtype(np.float32), 8: np.dtype(np.float64)}
_NAME, _RESIDUAL = "name", "residual "  # keys of what a node keeps


class Packed(NamedTuple):
    """The arrays that take the place of a reply's own."""

    arrays: dict[Any, Array]
    weights: int
    saved_bytes: int


def pack_update(ask: Ask, sent: Model, reply: Model, kept: MutableMapping[str, Any]) -> Packed:
    """Compress what can be of `reply`. `kept` is the node's own, and lasts from one message to the next.

    What top-k leaves out, the *residual*, is kept and added to the next update. It is kept as int8, since Flower copies
    a node's state for every message. It is dropped unless the server used the update that left it, in this same job.
    """
    residuals = dict(kept) if ask.follows is not None and kept.get(_NAME) == ask.follows else {}
    kept.clear()
    namesakes = [name for name in reply if name in sent]
    if any(reply[name].shape != sent[name].shape for name in namesakes):  # it is another model, or a part of this one
        return Packed({}, 0, 0)
    arrays = {}
    for name in filter(lambda name: _compressible(sent[name]) and _compressible(reply[name]), namesakes):
        with np.errstate(all="ignore"):
            base, key = _flat(sent[name], reply[name].dtype), f"{_RESIDUAL}{name} {sent[name].shape}"
            if (update := _update(base, reply[name], residuals.get(key))) is None:
                continue
            data = (codecs.encode_topk if ask.codec == TOPK else codecs.encode_int8)(update, base)
            if ask.codec == TOPK and ask.name is not None:
                update -= codecs.decode_topk(data, update.size)
                kept[_NAME], kept[key] = ask.name, codecs.encode_int8(update)
        header = _HEADER.pack(MAGIC, _NUMBERS[ask.codec], reply[name].itemsize, _checksum(sent[name]))
        arrays[name] = np.frombuffer(header + data, np.uint8)
    saved_bytes = sum(reply[name].nbytes - packed.nbytes for name, packed in arrays.items())
    return Packed(arrays, sum(reply[name].size for name in arrays), saved_bytes)


def unpack_update(sent: Model, reply: Model) -> dict[Any, Array]:
    """The arrays that the compressed ones of `reply` stand for. None has more numbers than its namesake in `sent`."""
    arrays = {}
    for name, array in reply.items():
        try:
            if is_packed(array):
                arrays[name] = _unpacked(sent.get(name), memoryview(array))
            elif name in sent and array.shape != sent[name].shape:
                raise MalformedUpdate(f"its shape is {array.shape}, not {sent[name].shape}")
        except MalformedUpdate as error:
            raise MalformedUpdate(f"array {label(name)}: {error}") from None
    return arrays


def label(name: Any) -> str:
    """An array's name for a message. Of a record's name and a key, the key says enough."""
    return str(name[-1] if isinstance(name, tuple) else name)[:100]


def is_packed(array: Array) -> bool:
    return bool(array.dtype == np.uint8 and array.ndim == 1 and array[: len(MAGIC)].tobytes() == MAGIC)


def _update(base: Array, reply: Array, residual: bytes | None) -> Array | None:
    """What the server is owed. None if the array must go whole."""
    trained = _flat(reply, reply.dtype)
    update = trained - base
    if np.dot(update, update) > MOST_CHANGE**2 * np.dot(trained, trained):
        return None
    if residual is not None:
        owed = update + codecs.decode_int8(residual, update.size)
        # An array with no negative number may hold variances, which an old debt must not take below the node's own.
        update = np.maximum(owed, np.minimum(update, 0)) if min(base.min(), trained.min()) >= 0 else owed
    room = min(float(np.finfo(reply.dtype).max), float(np.finfo(np.float32).max)) / 2
    return update if _peak(base) + _peak(update) < room else None  # which a NaN is not


def _unpacked(sent: Array | None, data: memoryview) -> Array:
    if sent is None or not _compressible(sent):
        raise MalformedUpdate("the node was sent no such array to compress")
    if len(data) < _HEADER.size:
        raise MalformedUpdate("its header is cut short")
    _, codec, width, checksum = _HEADER.unpack_from(data)
    if codec not in _DECODERS or width not in _FLOATS:
        raise MalformedUpdate("its codec or its type is unknown")
    if checksum != _checksum(sent):
        raise MalformedUpdate("it is the update of another array than was sent")
    with np.errstate(all="ignore"):
        trained = _flat(sent, _FLOATS[width]) + _DECODERS[codec](data[_HEADER.size :], sent.size)
        trained = trained.astype(_FLOATS[width], copy=False)
    if not np.isfinite(trained).all():
        raise MalformedUpdate("it decodes to numbers that are not finite")
    return trained.reshape(sent.shape)


def _compressible(array: Array) -> bool:
    return bool(array.size > SMALL and any(array.dtype == one for one in _FLOATS.values()))


def _flat(array: Array, dtype: Any) -> Array:
    """In the type that both sides calculate in, for a reply of `dtype`. The server's own may be wider."""
    return array.ravel().astype(dtype, copy=False).astype(np.promote_types(dtype, np.float32), copy=False)


def _peak(array: Array) -> float:
    return float(np.maximum(array.max(), -array.min()))


def _checksum(array: Array) -> int:
    return zlib.crc32(array.ravel())

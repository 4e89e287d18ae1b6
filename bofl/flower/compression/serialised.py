"""Compresses and restores arrays as Flower carries them in either API: as the bytes of NumPy's .npy files."""

from __future__ import annotations

import io
import math
from typing import Any, Mapping, MutableMapping

import numpy as np

from bofl.flower.compression import Ask, MalformedUpdate
from bofl.flower.compression.codecs import Array
from bofl.flower.compression.updates import Packed, is_packed, label, pack_update, unpack_update

LONGEST_HEADER = 1024  # bytes; NumPy writes 128 for any layer of a network
Files = Mapping[Any, bytes]


def pack_files(ask: Ask, sent: Files, reply: Files, kept: MutableMapping[str, Any]) -> Packed:
    """As `pack_update`. A reply that has another kind of file in the place of an array is left as it is."""
    base, trained = arrays_in(sent), arrays_in(reply)
    return pack_update(ask, base, {} if _unreadable(base, reply, trained) else trained, kept)


def unpack_files(sent: Files, reply: Files, claimed: bool) -> dict[Any, Array]:
    """As `unpack_update`. A reply is not judged unless it has compressed arrays, or is `claimed` to by its node."""
    trained = arrays_in(reply)
    if not any(map(is_packed, trained.values())):
        if claimed:
            raise MalformedUpdate("it is said to be compressed, and none of its arrays is")
        return {}
    if unreadable := _unreadable(base := arrays_in(sent), reply, trained):
        raise MalformedUpdate(f"array {label(unreadable[0])} cannot be read")
    return unpack_update(base, trained)


def to_file(array: Array) -> bytes:
    np.save(stream := io.BytesIO(), array, allow_pickle=False)
    return stream.getvalue()


def _unreadable(base: Mapping[Any, Array], reply: Files, trained: Mapping[Any, Array]) -> list[Any]:
    return [name for name in reply if name in base and name not in trained]


def arrays_in(files: Files) -> dict[Any, Array]:
    """The arrays of the files that hold one."""
    return {name: array for name, data in files.items() if (array := _view(data)) is not None}


def _view(data: bytes) -> Array | None:
    """The array in a file, with no copy. `np.load` would first allocate whatever size the header claims."""
    try:
        stream = io.BytesIO(data[:LONGEST_HEADER])
        if np.lib.format.read_magic(stream) != (1, 0):
            return None
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        array = np.frombuffer(data, dtype, offset=stream.tell())
        return array.reshape(shape, order="F" if fortran else "C") if array.size == math.prod(shape) else None
    except Exception:  # the header is parsed as Python, which can fail in many ways
        return None

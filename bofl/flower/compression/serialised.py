"""Compresses and restores arrays as Flower carries them in either API: as the bytes of NumPy's .npy files."""

from __future__ import annotations

import io
import math
import re
from typing import Any, Mapping, MutableMapping

import numpy as np

from bofl.flower.compression import Ask, MalformedUpdate
from bofl.flower.compression.codecs import Array
from bofl.flower.compression.updates import Packed, is_packed, label, pack_update, unpack_update

LONGEST_HEADER = 1024  # bytes; NumPy writes 128 for any layer of a network
# NumPy reads a header with Python's parser. In Python 3.11.7 that can fail in two threads at once, and an older server
# has a thread for each reply.
_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00(..)\{'descr': '([<>|]\w+)', 'fortran_order': (True|False), 'shape': \(([\d, ]*)\), \} *\n",
    re.S,
)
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
        header = _HEADER.match(data[:LONGEST_HEADER])
        if not header or header.end(1) + int.from_bytes(header[1], "little") != header.end():
            return None
        shape, fortran = [int(one) for one in re.findall(rb"\d+", header[4])], header[3] == b"True"
        array = np.frombuffer(data, header[2].decode(), offset=header.end())
        return array.reshape(shape, order="F" if fortran else "C") if array.size == math.prod(shape) else None
    except Exception:  # NumPy can refuse a type in many ways
        return None

"""Turns plain data, arrays and Flower's records into JSON and raw bytes, and back. Reading never runs stored code.

JSON's own scalars and lists stand for themselves. Anything else is an object whose "type" says what it was. Raw bytes
go into `Blobs` under their SHA-256, so equal values have equal JSON, and equal bytes are stored once.
"""

from __future__ import annotations

import collections
import hashlib
import importlib
import sys
from pathlib import Path
from typing import Any, Dict

Blobs = Dict[str, bytes]
_SCALARS = (type(None), bool, int, float, str)
_SEQUENCES = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, collections.OrderedDict, collections.Counter)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}  # of a defaultdict
_RECORDS = ("ArrayRecord", "MetricRecord", "ConfigRecord", "RecordDict")


class UnsavableError(TypeError):
    """A value that is not data, such as an open file or an object of the user's own class."""


def add_blob(data: bytes, blobs: Blobs) -> str:
    name = hashlib.sha256(data).hexdigest()
    blobs[name] = data
    return name


def encode(value: Any, blobs: Blobs) -> Any:
    """The JSON for a value, whose bytes are added to `blobs`."""
    try:
        return _encode(value, blobs)
    except RecursionError:
        raise UnsavableError("it holds itself") from None


def _encode(value: Any, blobs: Blobs) -> Any:
    kind = type(value)  # exactly, since a subclass would come back as its base
    if kind in _SCALARS:
        return value
    if kind is list:
        return [_encode(one, blobs) for one in value]
    name, package = kind.__name__, kind.__module__.partition(".")[0]

    def items() -> list[Any]:
        return [[_encode(key, blobs), _encode(one, blobs)] for key, one in value.items()]

    if kind in _SEQUENCES.values():
        listed = _encode(list(value), blobs)
        return {"type": name, "items": listed if kind is tuple else sorted(listed, key=repr)}
    if kind is collections.deque:
        return {"type": name, "items": _encode(list(value), blobs), "longest": value.maxlen}
    if kind in _MAPPINGS.values() or (package == "flwr" and name in _RECORDS):
        return {"type": name, "items": items()}
    if kind is collections.defaultdict and value.default_factory in _FACTORIES.values():
        return {"type": name, "items": items(), "factory": value.default_factory.__name__}
    if kind in (bytes, bytearray):
        return {"type": name, "data": add_blob(bytes(value), blobs)}
    if isinstance(value, Path):
        return {"type": "Path", "path": str(value)}
    if package == "flwr" and name == "Array":
        described = {"dtype": value.dtype, "shape": list(value.shape), "stype": value.stype}
        return {"type": name, **described, "data": add_blob(value.data, blobs)}
    if package == "flwr" and name == "Parameters":
        return {"type": name, "tensors": _encode(list(value.tensors), blobs), "tensor_type": value.tensor_type}
    if package == "numpy" and _is_plain_numpy(value):
        described = {"dtype": value.dtype.str, "shape": list(value.shape) if name == "ndarray" else None}
        return {"type": "numpy", **described, "data": add_blob(value.tobytes(), blobs)}
    if package == "torch" and name == "Tensor" and not value.requires_grad and not value.is_sparse:
        as_bytes = value.cpu().contiguous().flatten().view(sys.modules["torch"].uint8).numpy()  # NumPy has no bfloat16
        described = {"dtype": str(value.dtype).partition(".")[2], "shape": list(value.shape)}
        return {"type": name, **described, "device": str(value.device), "data": add_blob(as_bytes.tobytes(), blobs)}
    raise UnsavableError(f"a {name} is not plain data")


def _is_plain_numpy(value: Any) -> bool:
    import numpy as np

    return (type(value) is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcmMSU"


def decode(encoded: Any, blobs: Blobs) -> Any:
    """A new value, equal to the one that was encoded."""
    if isinstance(encoded, list):
        return [decode(one, blobs) for one in encoded]
    if not isinstance(encoded, dict):
        return encoded
    name, items = encoded["type"], decode(encoded.get("items"), blobs)
    data = blobs[encoded["data"]] if "data" in encoded else b""
    if name in _SEQUENCES:
        return _SEQUENCES[name](items)
    if name == "deque":
        return collections.deque(items, encoded["longest"])
    if name in _MAPPINGS:
        return _MAPPINGS[name](dict(items))
    if name == "defaultdict":
        return collections.defaultdict(_FACTORIES[encoded["factory"]], items)
    if name in _RECORDS:
        return getattr(importlib.import_module("flwr.app"), name)(dict(items))
    if name in ("bytes", "bytearray"):
        return data if name == "bytes" else bytearray(data)
    if name == "Path":
        return Path(encoded["path"])
    if name == "Array":
        from flwr.app import Array

        return Array(encoded["dtype"], tuple(encoded["shape"]), encoded["stype"], data)
    if name == "Parameters":
        from flwr.common import Parameters

        return Parameters(decode(encoded["tensors"], blobs), encoded["tensor_type"])
    return {"numpy": _numpy, "Tensor": _tensor}[name](encoded, data)


def _numpy(encoded: dict[str, Any], data: bytes) -> Any:
    import numpy as np

    flat = np.frombuffer(bytearray(data), encoded["dtype"])
    return flat[0] if encoded["shape"] is None else flat.reshape(encoded["shape"])


def _tensor(encoded: dict[str, Any], data: bytes) -> Any:
    import torch

    dtype = getattr(torch, encoded["dtype"])
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(encoded["shape"]).to(encoded["device"])

"""Finds the model in Flower's messages, so that a node can compress its reply and the server can restore it.

Each side notes the model as it is sent, before any handler or strategy can change it. Flower holds arrays as bytes,
which cannot change, so that costs no copy but for a NumPyClient.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import time
from collections import OrderedDict
from typing import Any, Callable, Dict, Iterator, MutableMapping, Tuple

from bofl.flower import messages
from bofl.flower.compression import BYTES_A_WEIGHT, Ask, Packing
from bofl.flower.records import has_content, records_of
from bofl.flower.wrapping import calling_frames, configuring_strategies

Model = Dict[Tuple[str, Any], Any]  # its arrays by record and key: as files, or as NumPy's own for a NumPyClient
RESIDUAL_KEY = "bofl.residual"  # in `context.state`
NOTHING_TO_COMPRESS = "its reply has no large array of floats that is a trained copy of one that it was sent"
NOT_OUTERMOST = "{} would be handed the compressed update: put pace_mod first among the mods, or paced_client outermost"


class Compressor:
    """Compresses a node's reply to one message.

    Args:
        received: The Message, its FitIns, or a NumPyClient's list of arrays.
        own_memory: Holds the residual if Flower has no context for the node.
        own_mod: The mod that is doing this.
    """

    def __init__(
        self, ask: Ask, received: Any, own_memory: MutableMapping[str, Any], own_mod: Callable[..., Any]
    ) -> None:
        self._ask, self._own_memory = ask, own_memory
        self._why_not = _outer_code(own_mod) if ask.codec in BYTES_A_WEIGHT else "its release lacks that codec"
        # A NumPyClient often trains the very arrays that it is given.
        self._sent = {} if self._why_not else {name: copy.copy(one) for name, one in model_in(received).items()}

    def __call__(self, result: Any) -> tuple[Any, Packing]:
        """The handler's result with its update compressed. Whatever goes wrong, the update is not lost."""
        began = time.monotonic()
        with _kept(self._own_memory) as kept:
            try:
                result, weights, saved_bytes = (result, 0, 0) if self._why_not else self._packed(result, kept)
            except Exception as error:  # such as a board that has no memory left
                self._why_not, weights, saved_bytes = f"compressing it failed with {error!r}", 0, 0
            if not weights:
                kept.clear()
        why_not = None if weights else self._why_not or NOTHING_TO_COMPRESS
        return result, Packing(self._ask.codec, time.monotonic() - began, weights, saved_bytes, why_not)

    def _packed(self, result: Any, kept: MutableMapping[str, Any]) -> tuple[Any, int, int]:
        from bofl.flower.compression import serialised, updates

        if isinstance(result, (tuple, list)):
            packed = updates.pack_update(self._ask, self._sent, trained := model_in(result[0]), kept)
            result = ([*{**trained, **packed.arrays}.values()], *result[1:]) if packed.arrays else result
        else:
            packed = serialised.pack_files(self._ask, self._sent, model_in(result, self._sent), kept)
            result = _with_arrays(result, self._sent, packed.arrays)
        return result, packed.weights, packed.saved_bytes


def restored(sent: Model, reply: Any, report: Any) -> Any:
    """A Message or FitRes with its model whole again. `report` is its text under BoFL's key. Raises MalformedUpdate."""
    from bofl.flower.compression.serialised import unpack_files

    told = messages.decode_report(report)
    claimed = bool(told and told.packing and told.packing.weights)
    return _with_arrays(reply, sent, unpack_files(sent, model_in(reply, sent), claimed))


def model_in(message: Any, sent: Model | None = None) -> Model:
    """The arrays in a Message, a FitIns or FitRes, or a list. Those of a reply are named like those `sent`."""
    if has_content(message):
        records, names = records_of(message.content, "array"), _record_names(message.content, sent or {})
        return {(names[name], key): array.data for name, record in records.items() for key, array in record.items()}
    listed = message if isinstance(message, list) else getattr(getattr(message, "parameters", None), "tensors", ())
    return {("", place): array for place, array in enumerate(listed)}


def refuse_secure_aggregation() -> None:
    """Raises ValueError if SecAgg or SecAgg+ runs this round. Flower gives a strategy no other way to see that."""
    for frame in calling_frames():
        if any(kind.__name__ == "SecAggPlusWorkflow" for kind in type(frame.f_locals.get("self")).__mro__):
            why = "the server sees only the sum of masked updates, so it cannot decode any node's own"
            raise ValueError(f"compress cannot go with SecAgg+: {why}. Leave compress out")


def refuse_wrapper() -> None:
    """Raises TypeError if another strategy has called `Paced`, which under a workflow would see the replies first."""
    if len(configuring_strategies()) > 1:
        raise TypeError("under a workflow, compress needs Paced as the outermost strategy: Paced(Wrapper(FedAvg()))")


def _record_names(content: Any, sent: Model) -> dict[str, str]:
    """What each record of arrays was called when it was sent. A reply's only one may be called otherwise."""
    names, sent_names = list(records_of(content, "array")), {record for record, _ in sent}
    return dict(zip(names, sent_names if len(names) == len(sent_names) == 1 else names))


def _with_arrays(reply: Any, sent: Model, arrays: Model) -> Any:
    """A Message or FitRes with these arrays in place of their namesakes. What held those may be the user's own."""
    from bofl.flower.compression.serialised import to_file

    if arrays and has_content(reply):
        records = records_of(reply.content, "array")
        for name, sent_name in _record_names(reply.content, sent).items():
            own = OrderedDict(records[name].items())
            for key, old in own.items():
                if (new := arrays.get((sent_name, key))) is not None:
                    own[key] = type(old)(str(new.dtype), type(old.shape)(new.shape), old.stype, to_file(new))
            records[name] = type(records[name])(own)
    elif arrays:
        files = model_in(reply).items()
        tensors = [to_file(arrays[name]) if name in arrays else file for name, file in files]
        reply = copy.copy(reply)
        reply.parameters = dataclasses.replace(reply.parameters, tensors=tensors)
    return reply


@contextlib.contextmanager
def _kept(own_memory: MutableMapping[str, Any]) -> Iterator[MutableMapping[str, Any]]:
    """What the node keeps from one message to the next. Under a `client_fn`, only Flower's context lasts so long."""
    import flwr.common

    found = (frame.f_locals.get("context") for frame in calling_frames())
    if (context := next((one for one in found if isinstance(one, flwr.common.Context)), None)) is None:
        yield own_memory
        return
    state = records_of(context.state, "config")
    yield (kept := dict(state.pop(RESIDUAL_KEY) if RESIDUAL_KEY in state else {}))
    if kept:  # Flower 1.11 has another name for the record
        state[RESIDUAL_KEY] = (getattr(flwr.common, "ConfigRecord", None) or flwr.common.ConfigsRecord)(kept)


def _outer_code(own_mod: Callable[..., Any]) -> str | None:
    """Why not to compress here, if a mod or a client further out would take the bytes for weights, as DP's do."""
    from flwr.client import Client, NumPyClient
    from flwr.common import Context

    for frame in calling_frames():
        code, found = frame.f_code, frame.f_locals
        given = [found.get(name) for name in code.co_varnames[: code.co_argcount]]
        is_mod = any(isinstance(one, Context) and callable(following) for one, following in zip(given[1:], given[2:]))
        is_client = code.co_name == "fit" and isinstance(found.get("self"), (Client, NumPyClient))
        only_counts = frame.f_globals.get("__name__", "").endswith(".comms_mods")  # Flower's own, that log sizes
        if (is_mod or is_client) and code is not own_mod.__code__ and not only_counts:
            return NOT_OUTERMOST.format(type(found["self"]).__name__ if "self" in found else code.co_name)
    return None

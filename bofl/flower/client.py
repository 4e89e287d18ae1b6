"""`pace_mod` and `paced_client`: take the instruction out of Flower's message, and put the account in the reply."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, Dict, TypeVar, cast

from bofl.flower import notes
from bofl.flower.handling import StaleError, handle

AnyClient = TypeVar("AnyClient")
_Memory = Dict[str, Any]
_OLD_RECORDS = {"config": "configs_records", "array": "parameters_records", "metric": "metrics_records"}
_OLD_STYLE_METRICS = "fitres.metrics"  # the one record of a NumPyClient's reply that reaches its strategy whole


def pace_mod(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
    """A Flower mod: `ClientApp(mods=[bofl.flower.pace_mod])`. Messages with no deadline pass untouched."""
    configs = _records(message.content, "config") if message.has_content() else {}
    config = next((record for record in configs.values() if notes.KEY in record), None)
    if config is None:
        return call_next(message, context)
    shapes = [array.shape for record in _records(message.content, "array").values() for array in record.values()]
    state = _records(context.state, "config")
    memory = dict(state.get(notes.KEY, {}))
    try:
        reply, account = handle(config.pop(notes.KEY), memory, shapes, lambda: call_next(message, context), _metrics)
    except StaleError:
        reply, account = _empty_reply(message), notes.SKIPPED  # Flower's own mods raise on an error reply
    finally:
        _records(context.state, "config")[notes.KEY] = type(config)(memory)
    if account is not None and reply.has_content():
        records = _records(reply.content, "config")
        if _OLD_STYLE_METRICS in records:
            records[_OLD_STYLE_METRICS][notes.KEY] = account
        else:
            records[notes.KEY] = type(config)({notes.KEY: account})
    return reply


def paced_client(client: AnyClient) -> AnyClient:
    """The same for `start_client`, which takes no mods. Wraps a NumPyClient's or Client's methods, and returns it."""
    if isinstance(client, type) or not callable(getattr(client, "fit", None)):
        raise TypeError(f"paced_client needs a NumPyClient or Client object, such as MyClient(), not {client!r}")
    from flwr.client import NumPyClient

    wrap, memory = _on_arrays if isinstance(client, NumPyClient) else _on_instructions, cast(_Memory, {})
    for name in ("fit", "evaluate"):
        method = getattr(client, name)
        setattr(client, name, functools.wraps(method)(functools.partial(wrap, method, memory)))
    return client


def _on_arrays(method: Callable[..., Any], memory: _Memory, parameters: Any, config: Any) -> Any:
    """Both of a NumPyClient's methods return three things: arrays or a loss, a count, and metrics."""
    if notes.KEY not in config:
        return method(parameters, config)
    text, shapes = config.pop(notes.KEY), [array.shape for array in parameters]
    try:
        result, account = handle(
            text, memory, shapes, lambda: method(parameters, config), lambda got: _old_metrics(*got)
        )
    except StaleError:
        return [], 0, {notes.KEY: notes.SKIPPED}
    return (*result[:2], {**result[2], notes.KEY: account}) if account else result


def _on_instructions(method: Callable[..., Any], memory: _Memory, ins: Any) -> Any:
    from flwr.common import Code, FitRes, Parameters, Status

    def metrics_of(got: Any) -> dict[str, Any]:
        return _old_metrics(getattr(got, "loss", None), got.num_examples, got.metrics)

    if notes.KEY not in ins.config:
        return method(ins)
    try:
        result, account = handle(ins.config.pop(notes.KEY), memory, [], lambda: method(ins), metrics_of)
    except StaleError:
        return FitRes(Status(Code.OK, ""), Parameters([], ""), 0, {notes.KEY: notes.SKIPPED})
    return dataclasses.replace(result, metrics={**result.metrics, notes.KEY: account}) if account else result


def _old_metrics(loss_or_arrays: Any, examples: int, metrics: Any) -> dict[str, Any]:
    return {"loss": loss_or_arrays, "examples": examples, **metrics}


def _metrics(reply: Any) -> dict[str, Any]:
    kinds = ("config", "metric") if reply.has_content() else ()
    return {
        key: one for kind in kinds for record in _records(reply.content, kind).values() for key, one in record.items()
    }


def _records(content: Any, kind: str) -> Any:
    """Flower 1.11, the last for Python 3.8, has other names for its kinds of record."""
    name = f"{kind}_records"
    return getattr(content, name if hasattr(content, name) else _OLD_RECORDS[kind])


def _empty_reply(message: Any) -> Any:
    content = type(message.content)()
    if hasattr(content, "config_records"):
        return type(message)(content, reply_to=message)
    return message.create_reply(content)  # Flower 1.11

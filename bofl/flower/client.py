"""`pace_mod` and `paced_client`: take the instruction out of Flower's message, and put the account in the reply."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Callable, TypeVar

from bofl.flower import notes
from bofl.flower.handling import StaleError, handle

AnyClient = TypeVar("AnyClient")
_OLD_RECORDS = {"config": "configs_records", "array": "parameters_records"}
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
        reply, account = handle(config.pop(notes.KEY), memory, shapes, lambda: call_next(message, context))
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
    """The same for `start_client`, which takes no mods. Wraps `fit` of a NumPyClient or Client, and returns it."""
    fit = getattr(client, "fit", None)
    if isinstance(client, type) or not callable(fit):
        raise TypeError(f"paced_client needs a NumPyClient or Client object, such as MyClient(), not {client!r}")
    from flwr.client import NumPyClient
    from flwr.common import Code, FitRes, Parameters, Status

    memory: dict[str, Any] = {}

    def fit_arrays(parameters: Any, config: Any) -> Any:
        if notes.KEY not in config:
            return fit(parameters, config)
        shapes = [array.shape for array in parameters]
        try:
            result, account = handle(config.pop(notes.KEY), memory, shapes, lambda: fit(parameters, config))
        except StaleError:
            return [], 0, {notes.KEY: notes.SKIPPED}
        arrays, examples, metrics = result
        return arrays, examples, {**metrics, notes.KEY: account} if account else metrics

    def fit_instructions(ins: Any) -> Any:
        if notes.KEY not in ins.config:
            return fit(ins)
        try:
            result, account = handle(ins.config.pop(notes.KEY), memory, [], lambda: fit(ins))
        except StaleError:
            return FitRes(Status(Code.OK, ""), Parameters([], ""), 0, {notes.KEY: notes.SKIPPED})
        return dataclasses.replace(result, metrics={**result.metrics, notes.KEY: account}) if account else result

    wrapper = fit_arrays if isinstance(client, NumPyClient) else fit_instructions
    client.fit = functools.wraps(fit)(wrapper)  # type: ignore[attr-defined]
    return client


def _records(content: Any, kind: str) -> Any:
    """Flower 1.11, the last for Python 3.8, has other names for its kinds of record."""
    name = f"{kind}_records"
    return getattr(content, name if hasattr(content, name) else _OLD_RECORDS[kind])


def _empty_reply(message: Any) -> Any:
    content = type(message.content)()
    return (
        type(message)(content, reply_to=message)
        if hasattr(content, "config_records")
        else message.create_reply(content)
    )

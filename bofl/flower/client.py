"""`pace_mod` and `paced_client`: take the instruction out of Flower's message, and put the report in the reply."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable, MutableMapping, TypeVar

from bofl.flower import messages
from bofl.flower.compression.replies import Compressor
from bofl.flower.handler import Memory, StaleError, handle
from bofl.flower.records import has_content, records_of, reply_metrics, result_metrics
from bofl.flower.wrapping import argument

AnyClient = TypeVar("AnyClient")
_OLD_STYLE_CONFIG = "fitins.config"
# The one record of a NumPyClient's reply that reaches its strategy whole.
_OLD_STYLE_METRICS = ("fitres.metrics", "evaluateres.metrics")


def pace_mod(message: Any, context: Any, call_next: Callable[[Any, Any], Any]) -> Any:
    """Pace a node: `ClientApp(mods=[bofl.flower.pace_mod])`. Messages with no instruction pass untouched."""
    configs = records_of(message.content, "config") if message.has_content() else {}
    name = next((name for name, record in configs.items() if messages.KEY in record), None)
    if name is None:
        return call_next(message, context)
    config = configs[name]
    text = config.pop(messages.KEY)
    if name == messages.KEY:  # the strategy sent no config, so the instruction came in one of its own
        del configs[name]
    arrays = [array for record in records_of(message.content, "array").values() for array in record.values()]
    memory = dict(records_of(context.state, "config").get(messages.KEY, {}))
    compressor = functools.partial(Compressor, received=message, own_memory={}, own_mod=pace_mod)
    try:
        reply, report = handle(
            text, memory, arrays, lambda: call_next(message, context), reply_metrics, context.node_config, compressor
        )
    except StaleError:
        # Flower's own mods raise on an error reply, but the older servers on any other that is not a FitRes.
        reply, report = _reply_to(message, error=name == _OLD_STYLE_CONFIG), messages.SKIPPED
    finally:
        records_of(context.state, "config")[messages.KEY] = type(config)(memory)
    if report is not None and has_content(reply):
        records = records_of(reply.content, "config")
        if old_style := next((one for one in _OLD_STYLE_METRICS if one in records), None):
            records[old_style][messages.KEY] = report
        else:
            records[messages.KEY] = type(config)({messages.KEY: report})
    return reply


def paced_client(client: AnyClient) -> AnyClient:
    """Pace a NumPyClient or Client for `start_client`, which takes no mods. It wraps its methods, and returns it."""
    if isinstance(client, type) or not callable(getattr(client, "fit", None)):
        raise TypeError(f"paced_client needs a NumPyClient or Client object, such as MyClient(), not {client!r}")
    from flwr.client import NumPyClient

    memory: Memory = {}
    kept: Memory = {}
    for name in ("fit", "evaluate"):
        method = getattr(client, name)
        paced = functools.partial(_call_client, method, isinstance(client, NumPyClient), memory, kept)
        setattr(client, name, functools.wraps(method)(paced))
    return client


def _call_client(
    method: Callable[..., Any], on_arrays: bool, memory: Memory, kept: Memory, /, *args: Any, **kwargs: Any
) -> Any:
    """Pass a call on as it is. A NumPyClient takes arrays and a config, and a Client one object that holds both."""
    from flwr.common import Code, FitRes, Parameters, Status

    first = argument(args, kwargs, 0, "parameters" if on_arrays else "ins")
    config = argument(args, kwargs, 1, "config") if on_arrays else getattr(first, "config", None)
    if not (isinstance(config, MutableMapping) and messages.KEY in config):
        return method(*args, **kwargs)
    text, arrays = config.pop(messages.KEY), first if on_arrays else []
    metrics_of = _tuple_metrics if on_arrays else result_metrics
    compressor = functools.partial(Compressor, received=first, own_memory=kept, own_mod=pace_mod)
    try:
        result, report = handle(text, memory, arrays, lambda: method(*args, **kwargs), metrics_of, None, compressor)
    except StaleError:
        skipped: dict[str, Any] = {messages.KEY: messages.SKIPPED}
        return ([], 0, skipped) if on_arrays else FitRes(Status(Code.OK, ""), Parameters([], ""), 0, skipped)
    if not (report and metrics_of(result)):  # a result of the wrong form is left for Flower to refuse
        return result
    if on_arrays:
        return (*result[:2], {**result[2], messages.KEY: report})
    result = copy.copy(result)
    result.metrics = {**result.metrics, messages.KEY: report}
    return result


def _tuple_metrics(result: Any) -> dict[str, Any]:
    """The figures in a NumPyClient's result, which is arrays or a loss, a count, and metrics. Empty if it is not."""
    sound = isinstance(result, (tuple, list)) and len(result) == 3 and isinstance(result[2], dict)
    return {"loss": result[0], "examples": result[1], **result[2]} if sound else {}


def _reply_to(message: Any, error: bool) -> Any:
    """An empty reply, or an error that says that the message was skipped."""
    from flwr.common import Error

    content = type(message.content)()
    body = Error(messages.ERROR_CODE, messages.SKIPPED_ERROR) if error else content
    if hasattr(content, "config_records"):
        return type(message)(body, reply_to=message)
    return message.create_error_reply(body) if error else message.create_reply(body)  # Flower 1.11

"""The node's side: give the handler's rounds the server's deadline, and send back what they took."""

from __future__ import annotations

import dataclasses
import functools
import time
from typing import Any, Callable, Iterable, Sequence, TypeVar

from bofl.flower import notes
from bofl.hook import naming
from bofl.hook.budget import Budget, Stretch, current_budget
from bofl.hook.link import warn_once

Result = TypeVar("Result")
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
    reply, account = _handle(config.pop(notes.KEY), shapes, lambda: call_next(message, context))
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

    def fit_arrays(parameters: Any, config: Any) -> Any:
        if notes.KEY not in config:
            return fit(parameters, config)
        shapes = [array.shape for array in parameters]
        (arrays, examples, metrics), account = _handle(config.pop(notes.KEY), shapes, lambda: fit(parameters, config))
        return arrays, examples, {**metrics, notes.KEY: account} if account else metrics

    def fit_instructions(ins: Any) -> Any:
        if notes.KEY not in ins.config:
            return fit(ins)
        result, account = _handle(ins.config.pop(notes.KEY), [], lambda: fit(ins))
        return dataclasses.replace(result, metrics={**result.metrics, notes.KEY: account}) if account else result

    from flwr.client import NumPyClient

    wrapper = fit_arrays if isinstance(client, NumPyClient) else fit_instructions
    client.fit = functools.wraps(fit)(wrapper)  # type: ignore[attr-defined]
    return client


def _records(content: Any, kind: str) -> Any:
    """Flower 1.11, the last for Python 3.8, has other names for its kinds of record."""
    name = f"{kind}_records"
    return getattr(content, name if hasattr(content, name) else _OLD_RECORDS[kind])


def _handle(text: Any, shapes: Iterable[Sequence[int]], handler: Callable[[], Result]) -> tuple[Result, str | None]:
    instruction = notes.decode_instruction(text)
    if instruction is None:
        warn_once("the server's deadline is not understood: give server and node the same release of BoFL")
        return handler(), None
    entered_at = time.monotonic()
    sent_at, expected = instruction.sent_at, instruction.expected
    if sent_at is None or sent_at > entered_at:  # the first message, or the first since a reboot
        sent_at, expected = entered_at, []
    budget = Budget(
        sent_at + instruction.seconds, expected, instruction.rounds_left, instruction.policy, naming.model_name(shapes)
    )
    token = current_budget.set(budget)
    try:
        result = handler()
    finally:
        current_budget.reset(token)
        for round_ in budget.rounds:
            round_.finish()
    return result, notes.encode(_account(budget, entered_at, time.monotonic()))


def _account(budget: Budget, entered_at: float, returned_at: float) -> notes.Account:
    reports = [report for report in (round_.report for round_ in budget.rounds) if report is not None]
    starts = [round_.started_at for round_ in budget.rounds] + [returned_at]
    reasons = dict.fromkeys(report.reason for report in reports if report.reason)
    return notes.Account(
        returned_at=returned_at,
        handler_seconds=returned_at - entered_at,
        stretches=[
            Stretch(report.top_seconds or report.seconds, max(0.0, following - start - report.seconds))
            for report, start, following in zip(reports, starts, starts[1:])
        ],
        train_seconds=sum(report.seconds for report in reports),
        joules=_total([report.joules for report in reports]),
        top_joules=_total([report.top_joules for report in reports]),
        paced=bool(reports) and all(report.paced for report in reports),
        phase=reports[0].phase if reports else None,
        reason=("; ".join(reasons) or None) if reports else "the handler used neither bofl.paced nor bofl.Round",
    )


def _total(amounts: Sequence[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known and len(known) == len(amounts) else None

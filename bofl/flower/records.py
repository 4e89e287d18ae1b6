"""Reads Flower's replies, in either API and in every version."""

from __future__ import annotations

from typing import Any, Mapping

_OLD_RECORDS = {"config": "configs_records", "array": "parameters_records", "metric": "metrics_records"}


def records_of(content: Any, kind: str) -> Any:
    """The records of one kind. Flower 1.11, the last for Python 3.8, has other names for them."""
    name = f"{kind}_records"
    return getattr(content, name if hasattr(content, name) else _OLD_RECORDS[kind])


def has_content(reply: Any) -> bool:
    """False too for a handler's result that is no message, which is for Flower to refuse."""
    return hasattr(reply, "has_content") and bool(reply.has_content())


def reply_metrics(reply: Any) -> dict[str, Any]:
    """The figures in a message."""
    kinds = ("config", "metric") if has_content(reply) else ()
    return {
        key: one for kind in kinds for record in records_of(reply.content, kind).values() for key, one in record.items()
    }


def result_metrics(result: Any) -> dict[str, Any]:
    """The figures in a FitRes or EvaluateRes. Empty if it is neither."""
    from flwr.common import EvaluateRes, FitRes

    sound = isinstance(result, (FitRes, EvaluateRes)) and isinstance(result.metrics, Mapping)
    return {"loss": getattr(result, "loss", None), "examples": result.num_examples, **result.metrics} if sound else {}

"""Tells a restarted job from another that was given the same folder, which must not take over its model or result."""

from __future__ import annotations

import contextlib
import inspect
import os
from typing import Any, Mapping

from bofl.flower.checkpoint.callers import held_by_caller
from bofl.flower.checkpoint.state import layers

DIFFERENCES_SHOWN = 3
_NUMBERS = (bool, int, float)


def identity(strategy: Any, model: Any, options: Mapping[str, Any], configs: Mapping[str, Any]) -> dict[str, Any]:
    """What marks a job, before its first round. The model's values do not, since it often begins at random."""
    arguments = _settings("Paced", options, (*_NUMBERS, str, type(None)))
    for layer in layers(strategy):
        own = {name: vars(layer).get(name) for name in _parameters(type(layer))}
        arguments.update(_settings(type(layer).__name__, own, _NUMBERS))  # a text is often a path with the date in it
    configured = {}
    for name, config in {**configs, "run_config": held_by_caller(dict, "run_config")}.items():
        configured.update(_settings(name, config if isinstance(config, Mapping) else {}, (*_NUMBERS, str)))
    return {
        "job": os.environ.get("BOFL_JOB"),
        "strategy": " around ".join(type(layer).__name__ for layer in layers(strategy)),
        "model": _shapes(model),
        "arguments": arguments,
        "configs": configured,
    }


def difference(saved: dict[str, Any], own: dict[str, Any]) -> str | None:
    """How the job of a checkpoint differs from this one, in words. None if it is the same job."""
    if saved["strategy"] != own["strategy"]:
        return f"its strategy is {saved['strategy']}, and this job's is {own['strategy']}"
    if saved["model"] and own["model"] and (changes := _changes(saved["model"], own["model"])):
        return f"its model is another: {changes}"
    if saved["job"] and own["job"]:  # whoever gives ids has said which job this is
        return None if saved["job"] == own["job"] else f"its job is {saved['job']}, and this one is {own['job']}"
    shared = [name for name in own["arguments"] if name in saved["arguments"]]  # a later release may take more
    return _changes(*({**{name: one["arguments"][name] for name in shared}, **one["configs"]} for one in (saved, own)))


def _settings(owner: str, values: Mapping[str, Any], kinds: tuple[type, ...]) -> dict[str, str]:
    """Those that must stay as they are. A job may be given more rounds, or go on with fewer nodes."""
    fixed = (key for key in values if "round" not in str(key).lower() and not str(key).startswith("min_"))
    return {f"{owner}'s {key}": repr(values[key]) for key in fixed if type(values[key]) in kinds}


def _changes(saved: Mapping[str, str], own: Mapping[str, str]) -> str | None:
    names = [name for name in {**saved, **own} if saved.get(name) != own.get(name)]
    told = [f"{name} was {saved.get(name, 'absent')} and is {own.get(name, 'absent')}" for name in names]
    if len(told) > DIFFERENCES_SHOWN:
        told[DIFFERENCES_SHOWN:] = [f"and {len(told) - DIFFERENCES_SHOWN} more"]
    return "; ".join(told) or None


def _parameters(kind: type) -> list[str]:
    """The names of the arguments that a class and its bases take."""
    names: list[str] = []
    for base in kind.__mro__:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            names += inspect.signature(vars(base)["__init__"]).parameters
    return names


def _shapes(model: Any) -> dict[str, str]:
    """Of each array. The older API's are bytes in a form of the strategy's own choice, so only their sizes show."""
    if isinstance(model, Mapping):
        shapes = {name: (getattr(one, "dtype", None), list(getattr(one, "shape", ()))) for name, one in model.items()}
        return {f"array {name}": f"{dtype} {shape}" for name, (dtype, shape) in shapes.items()}
    return {f"array {place}": f"{len(data)} bytes" for place, data in enumerate(getattr(model, "tensors", ()))}

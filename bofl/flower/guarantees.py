"""Finds strategies whose guarantee rests on every chosen node's reply, so that a deadline leaves none out.

Under central differential privacy the noise is set for the number of nodes chosen. More noise for fewer replies would
not be enough: who is late depends on the size of their data, and so would the noise. An accountant, and every wrapper
of the older kind, would also discard each round that has a straggler.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable

from bofl.flower.fleet import Fleet


def why_every_reply_is_needed(strategy: Any) -> str | None:
    """Why no reply may be left out. None if the strategy, and all that it wraps, can do without some."""
    for layer in _layers(strategy):
        name = type(layer).__name__
        if hasattr(layer, "noise_multiplier"):
            return f"{name} sets its noise for all the chosen nodes"
        if getattr(layer, "num_malicious_nodes", 0) or getattr(layer, "num_malicious_clients", 0):
            return f"{name} needs the honest nodes to outnumber the others"
        if not getattr(layer, "accept_failures", True):
            return f"{name} has accept_failures=False"
    return None


def adds_noise(strategy: Any) -> bool:
    """Whether the strategy, or one that it wraps, promises central differential privacy."""
    return any(hasattr(layer, "noise_multiplier") for layer in _layers(strategy))


def noise_wrappers(strategy: Any) -> list[Any]:
    """The central DP wrappers that would release a short round. One with an accountant discards it."""
    private = (layer for layer in _layers(strategy) if hasattr(layer, "noise_multiplier"))
    return [one for one in private if "num_sampled_clients" in vars(one) and getattr(one, "accountant", None) is None]


def with_noise_for_replies(aggregate: Callable[..., Any], strategy: Any, fleet: Fleet) -> Callable[..., Any]:
    """Wrap an aggregation, to set its noise for the replies that came. Flower's own timeout can leave some out."""

    def call(*args: Any, **kwargs: Any) -> Any:
        chosen, used = len(fleet.last_rows), sum(row.met for row in fleet.last_rows)
        with contextlib.ExitStack() as restore:
            for wrapper in noise_wrappers(strategy) if 0 < used < chosen else ():
                restore.callback(setattr, wrapper, "num_sampled_clients", wrapper.num_sampled_clients)
                wrapper.num_sampled_clients = min(wrapper.num_sampled_clients, used)
            return aggregate(*args, **kwargs)

    return call


def _layers(strategy: Any) -> list[Any]:
    """The strategy, and those that it holds under any name, outermost first."""
    layers = [strategy]
    for layer in layers:
        for held in getattr(layer, "__dict__", {}).values():
            is_strategy = hasattr(type(held), "aggregate_train") or hasattr(type(held), "aggregate_fit")
            if is_strategy and all(held is not known for known in layers):
                layers.append(held)
    return layers

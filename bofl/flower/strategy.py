"""`Paced`: any Flower strategy, with a deadline on each training round."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from bofl.flower.fleet import Fleet, NodeRound
from bofl.flower.grid import PacedGrid
from bofl.flower.proxies import PacedProxies, unwrapped
from bofl.hook import arguments

_ADVICE = "pass the seconds from the send to the reply's arrival, such as deadline=60.0, or a function of the round"


class Paced:
    """Wraps a strategy of the Message API or of the older kind. Attributes that it lacks are the strategy's.

    `deadline` is the seconds from the server's send to a reply's arrival, or a function that gives them
    for a round's number, from 1. A later reply is left out of the round.
    """

    def __init__(self, strategy: Any, deadline: float | Callable[[int], float], *, policy: str | None = None) -> None:
        if isinstance(strategy, type) or not (hasattr(strategy, "configure_fit") or hasattr(strategy, "start")):
            raise TypeError(f"Paced needs a Flower strategy object, such as FedAvg(), not {strategy!r}")
        self.strategy = strategy
        self._deadline = deadline if callable(deadline) else _checked(deadline)
        self._fleet = Fleet(arguments.checked_policy(policy))
        self._proxies = PacedProxies(self._fleet)

    def __getattr__(self, name: str) -> Any:
        if name == "strategy":  # not yet set, while being copied
            raise AttributeError(name)
        return getattr(self.strategy, name)

    @property
    def report(self) -> list[NodeRound]:
        """A row for each node and round so far."""
        return list(self._fleet.rows)

    # The Message API.

    def start(self, grid: Any, *args: Any, **kwargs: Any) -> Any:
        """The strategy's own `start`. For training, the deadline takes the place of its `timeout`."""
        call = inspect.signature(self.strategy.start).bind(grid, *args, **kwargs)
        call.apply_defaults()
        paced_grid = PacedGrid(grid, self._fleet, self._deadline_of, call.arguments.get("num_rounds"))
        return self.strategy.start(paced_grid, *args, **kwargs)

    def configure_train(self, *_: Any, **__: Any) -> Any:
        raise TypeError("Paced must be the outermost strategy and be run by start(): Paced(Wrapper(FedAvg()), ...)")

    # The older kind.

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        pairs = self.strategy.configure_fit(server_round, parameters, client_manager)
        return self._proxies.send(pairs or [], self._deadline_of(server_round))

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        self._proxies.receive(server_round, results)
        return self.strategy.aggregate_fit(server_round, unwrapped(results), unwrapped(failures))

    def configure_evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self._proxies.in_turn(self.strategy.configure_evaluate(*args, **kwargs) or [])

    def aggregate_evaluate(self, server_round: int, results: Any, failures: Any) -> Any:
        return self.strategy.aggregate_evaluate(server_round, unwrapped(results), unwrapped(failures))

    def _deadline_of(self, round_: int) -> float:
        return _checked(self._deadline(round_)) if callable(self._deadline) else self._deadline


def _checked(deadline: Any) -> float:
    seconds = arguments.checked_seconds(deadline, _ADVICE)
    if seconds <= 0:
        raise ValueError(f"deadline={deadline!r} leaves no time: {_ADVICE}")
    return seconds

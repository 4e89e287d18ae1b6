"""`Paced`: any Flower strategy, with a deadline on each training round."""

from __future__ import annotations

import inspect
from typing import Any

from bofl.flower.fleet import Deadline, Fleet
from bofl.flower.grid import PacedGrid
from bofl.flower.proxies import PacedProxies, unwrapped
from bofl.flower.report import FleetReport


class Paced:
    """Wraps a strategy of the Message API or of the older kind. Attributes that it lacks are the strategy's.

    With `deadline="auto"` each round lasts as long as its slowest node needs at top clocks, plus the share
    `slack` (1% by default), and every reply is used. Otherwise `deadline` is the seconds from the server's
    send to a reply's arrival, or a function that gives them for a round's number, from 1, and a later reply
    is left out.
    """

    def __init__(
        self, strategy: Any, deadline: Deadline = "auto", *, slack: float | None = None, policy: str | None = None
    ) -> None:
        if isinstance(strategy, type) or not (hasattr(strategy, "configure_fit") or hasattr(strategy, "start")):
            raise TypeError(f"Paced needs a Flower strategy object, such as FedAvg(), not {strategy!r}")
        self.strategy = strategy
        self._fleet = Fleet(deadline, slack, policy)
        self._proxies = PacedProxies(self._fleet)

    def __getattr__(self, name: str) -> Any:
        if name == "strategy":  # not yet set, while being copied
            raise AttributeError(name)
        return getattr(self.strategy, name)

    @property
    def report(self) -> FleetReport:
        """A row for each node and round so far."""
        self._proxies.collect_overdue()
        return self._fleet.report

    # The Message API.

    def start(self, grid: Any, *args: Any, **kwargs: Any) -> Any:
        """The strategy's own `start`. For training, a deadline in seconds takes the place of its `timeout`."""
        call = inspect.signature(self.strategy.start).bind(grid, *args, **kwargs)
        call.apply_defaults()
        paced_grid = PacedGrid(grid, self._fleet, call.arguments.get("num_rounds"))
        result = self.strategy.start(paced_grid, *args, **kwargs)
        paced_grid.collect_overdue()
        return result

    def configure_train(self, *_: Any, **__: Any) -> Any:
        raise TypeError("Paced must be the outermost strategy and be run by start(): Paced(Wrapper(FedAvg()), ...)")

    # The older kind.

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        return self._proxies.send(
            server_round, self.strategy.configure_fit(server_round, parameters, client_manager) or []
        )

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        return self.strategy.aggregate_fit(server_round, unwrapped(self._proxies.receive(results)), unwrapped(failures))

    def configure_evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self._proxies.one_at_a_time(self.strategy.configure_evaluate(*args, **kwargs) or [])

    def aggregate_evaluate(self, server_round: int, results: Any, failures: Any) -> Any:
        return self.strategy.aggregate_evaluate(server_round, unwrapped(results), unwrapped(failures))

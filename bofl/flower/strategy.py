"""`Paced`: any Flower strategy, with a deadline on each training round."""

from __future__ import annotations

import importlib.util
import inspect
import json
import logging
import os
from typing import TYPE_CHECKING, Any, Callable

from bofl.flower.deadlines import Deadline
from bofl.flower.fleet import Fleet
from bofl.flower.grid import PacedGrid
from bofl.flower.proxies import PacedProxies, unwrapped
from bofl.flower.report import FleetReport
from bofl.uplink.channel import Endpoint

if TYPE_CHECKING:
    from bofl.flower.journal import Journal


class Paced:
    """Wraps a strategy of the Message API or of the older kind. Attributes that it lacks are the strategy's.

    With `deadline="auto"` each round lasts as long as its slowest node needs at top clocks, plus the share
    `slack` (1% by default), and every reply is used. Otherwise `deadline` is the seconds from the server's send
    to a reply's arrival, and a later reply is left out. It may be a list by round, or a function of the
    round's number, from 1. `stragglers` sets such a deadline where that share of the fleet cannot meet it.
    """

    def __init__(
        self,
        strategy: Any,
        deadline: Deadline = "auto",
        *,
        slack: float | None = None,
        stragglers: float | None = None,
        policy: str | None = None,
    ) -> None:
        if isinstance(strategy, type) or not (hasattr(strategy, "configure_fit") or hasattr(strategy, "start")):
            raise TypeError(f"Paced needs a Flower strategy object, such as FedAvg(), not {strategy!r}")
        self.strategy = strategy
        self._options = _overridden({"deadline": deadline, "slack": slack, "stragglers": stragglers, "policy": policy})
        self._fleet = Fleet(**self._options)
        self._proxies = PacedProxies(self._fleet)
        self._collector = _collector()
        self._journal: Journal | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "strategy":  # not yet set, while being copied
            raise AttributeError(name)
        return getattr(self.strategy, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "strategy" or name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self.strategy, name, value)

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
        if journal := self._new_journal():
            if call.arguments.get("evaluate_fn"):
                call.arguments["evaluate_fn"] = journal.timed("server_evaluate", call.arguments["evaluate_fn"])
            with journal.watching(self.strategy):
                result = self.strategy.start(paced_grid, *call.args[1:], **call.kwargs)
        else:
            result = self.strategy.start(paced_grid, *args, **kwargs)
        paced_grid.collect_overdue()
        return result

    def configure_train(self, *_: Any, **__: Any) -> Any:
        raise TypeError("Paced must be the outermost strategy and be run by start(): Paced(Wrapper(FedAvg()), ...)")

    # The older kind.

    def configure_fit(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        pairs = self._timed("configure_train", self.strategy.configure_fit)(server_round, parameters, client_manager)
        return self._proxies.send(server_round, pairs or [])

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        aggregate = self._timed("aggregate_train", self.strategy.aggregate_fit)
        return aggregate(server_round, unwrapped(self._proxies.receive(results)), unwrapped(failures))

    def evaluate(self, server_round: int, parameters: Any) -> Any:
        return self._timed("server_evaluate", self.strategy.evaluate)(server_round, parameters)

    def configure_evaluate(self, server_round: int, parameters: Any, client_manager: Any) -> Any:
        configure = self._timed("configure_evaluate", self.strategy.configure_evaluate)
        pairs = configure(server_round, parameters, client_manager)
        if self._journal and not pairs:
            self._journal.end_round()
        return self._proxies.send_evaluation(server_round, pairs or [])

    def aggregate_evaluate(self, server_round: int, results: Any, failures: Any) -> Any:
        aggregate = self._timed("aggregate_evaluate", self.strategy.aggregate_evaluate)
        result = aggregate(server_round, unwrapped(results), unwrapped(failures))
        if self._journal:
            self._journal.end_round()
        return result

    def _timed(self, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        self._journal = self._journal or self._new_journal()
        return self._journal.timed(step, function) if self._journal else function

    def _new_journal(self) -> Journal | None:
        if self._collector is None:
            return None
        from bofl.flower.journal import Journal  # it needs a POSIX system, which a server otherwise does not

        given = {key: "a function" if callable(one) else one for key, one in self._options.items() if one is not None}
        try:
            return Journal(self._collector, self._fleet, {"strategy": type(self.strategy).__name__, **given})
        except OSError as error:
            logging.getLogger("flwr.bofl").warning("BoFL cannot report this job: %s; set BOFL_SPOOLS", error)
            self._collector = self._fleet.job = None
            return None


def _overridden(options: dict[str, Any]) -> dict[str, Any]:
    """BOFL_PACED outranks the code, so that `bofl launch` can sweep an app with no edit."""
    text = os.environ.get("BOFL_PACED") or "{}"
    try:
        given = json.loads(text)
        known = given.keys() <= options.keys()
    except (ValueError, AttributeError):
        known = False
    if not known:
        raise ValueError(f"BOFL_PACED={text!r} is not a JSON object with any of {', '.join(options)}")
    if given.keys() - {"policy"}:  # the others together say how the deadline is found
        options = {"deadline": "auto", "policy": options["policy"]}
    return {**options, **given}


def _collector() -> Endpoint | None:
    if not (text := os.environ.get("BOFL_COLLECTOR")):
        return None
    if importlib.util.find_spec("zmq") is None:
        raise ModuleNotFoundError("BOFL_COLLECTOR is set, which needs pyzmq here: pip install pyzmq")
    return Endpoint.named(text)

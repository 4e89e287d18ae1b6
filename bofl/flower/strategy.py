"""`Paced`: any Flower strategy, with a deadline on each round of training and of evaluation."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import logging
import os
from typing import Any, Callable, ContextManager, Iterable

from bofl.flower import guarantees
from bofl.flower.checkpoint import steps
from bofl.flower.checkpoint.job import JobCheckpoints
from bofl.flower.checkpoint.series import JobSeries, shared_series
from bofl.flower.deadlines import Deadline
from bofl.flower.fleet import Fleet
from bofl.flower.recording import STEPS, RunningTotal, StepTimer
from bofl.flower.report import FleetReport, Node, Totals
from bofl.flower.rounds import EVALUATE, TRAIN
from bofl.flower.selection import Candidate, Select
from bofl.flower.transports.grid import Inbox, PacedGrid
from bofl.flower.transports.proxies import PacedProxies, calling_server
from bofl.flower.transports.sampling import SelectingGrid, selecting
from bofl.flower.wrapping import StartCall, argument, configuring_strategies, replacing
from bofl.protocol import json_object
from bofl.telemetry.channel import Endpoint

_log = logging.getLogger("flwr.bofl")
_DEFAULT_TIMING = {"deadline": "auto", "slack": None, "stragglers": None}


class Paced:
    """Gives each training round of a Flower strategy a deadline. Attributes that it lacks are the strategy's.

    An evaluation lasts as long as its slowest node needs, whatever the options, and every reply to one is used.

    Args:
        strategy: Of the Message API or of the older kind. If it needs every reply, none is ever left out.
        deadline: With "auto", a round lasts as long as its slowest node needs at its fastest, and every reply is used.
            Or else the seconds from the server's send to a reply's arrival, after which a reply is left out:
            a number, a list by round, or a function of the round's number, from 1.
        slack: The share of time that is added to a deadline that `Paced` finds; 0.01, or 0.05 with `stragglers`.
        stragglers: Sets the deadline where this share of the fleet cannot meet it, and leaves later replies out.
        policy: Every node's policy, as for `bofl.Round`.
        select: "energy" chooses each round's nodes and its deadline, for the least energy of the whole fleet. Or else
            a function that takes a list of `Candidate`s and the strategy's count, and returns those to train.
        compress: How nodes shrink their updates: "int8", "topk", or "auto" to pick for each node.
        checkpoint: A folder in which each round is saved. A job that is started again goes on from there.
    """

    def __init__(
        self,
        strategy: Any,
        deadline: Deadline = "auto",
        *,
        slack: float | None = None,
        stragglers: float | None = None,
        policy: str | None = None,
        select: Select = None,
        compress: str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        if isinstance(strategy, type) or not (hasattr(strategy, "configure_fit") or hasattr(strategy, "start")):
            raise TypeError(f"Paced needs a Flower strategy object, such as FedAvg(), not {strategy!r}")
        self.strategy = strategy
        timing = {"deadline": deadline, "slack": slack, "stragglers": stragglers}
        features = {"policy": policy, "select": select, "compress": compress, "checkpoint": checkpoint}
        self._options = _overridden({**timing, **features})
        folder = self._options.pop("checkpoint")
        self._series = None if folder is None else JobSeries(folder) if folder is checkpoint else shared_series(folder)
        self._checkpoints: JobCheckpoints | None = None  # of an older strategy's job
        self._refuse_selection_under_privacy(strategy)
        self._fleet = Fleet(**self._options)
        self._training, self._evaluation = (PacedProxies(self._fleet, stage) for stage in (TRAIN, EVALUATE))
        self._total = RunningTotal(self._fleet)
        self._collector = _collector()
        self._timer: StepTimer | None = None
        self._said_why = self._said_no_sample = False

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
        """A row for each node and round so far, and the savings in its `total`."""
        self._training.collect_overdue()
        return self._fleet.report

    def candidates(self, nodes: Iterable[Node]) -> list[Candidate]:
        """What is known of these nodes, by Flower's ids, for a strategy that chooses among them itself."""
        return self._fleet.selector.candidates(nodes)

    # The Message API.

    def start(self, grid: Any, *args: Any, **kwargs: Any) -> Any:
        """The strategy's own `start`. For training, a deadline in seconds takes the place of its `timeout`."""
        call = None
        with contextlib.suppress(TypeError):
            call = StartCall(self.strategy.start, args, kwargs)
        if call is None:  # so that the error is the strategy's own
            return self.strategy.start(grid, *args, **kwargs)
        with contextlib.ExitStack() as stack:
            inbox = stack.enter_context(contextlib.closing(Inbox(grid)))
            rounds, wait_for_all = call.arguments.get("num_rounds"), self._keep_guarantees(self.strategy)
            job = self._series and self._series.open_for_start(
                self.strategy, self._fleet, self._options, call.arguments
            )
            if job:
                stack.callback(job.close)
            paced_grid = PacedGrid(grid, inbox, self._fleet, rounds, wait_for_all, job.rounds_done if job else 0)
            for wrapper in guarantees.noise_wrappers(self.strategy):
                aggregate = guarantees.with_noise_for_replies(wrapper.aggregate_train, wrapper, self._fleet)
                stack.enter_context(replacing(wrapper, {"aggregate_train": aggregate}))
            if timer := self._new_timer():
                stack.push(timer.exit)
                stack.enter_context(self._wrapping_steps(timer.timed, call.arguments))
            if job:  # outermost, so that the timer sees no round a second time
                job.begin(timer)
                stack.enter_context(self._wrapping_steps(functools.partial(steps.message_step, job), call.arguments))
            outer_grid = SelectingGrid(paced_grid, self._fleet) if self._options["select"] else paced_grid
            result = call.make(outer_grid)
            paced_grid.last_look()
            if job:
                job.finish()
        _log_savings(self._fleet.report.total, "BoFL: ")
        return result

    def _wrapping_steps(self, wrap: Callable[..., Any], arguments: dict[str, Any]) -> ContextManager[None]:
        """Wrap the strategy's steps, and the `evaluate_fn` among the arguments of its `start`."""
        if arguments.get("evaluate_fn"):
            arguments["evaluate_fn"] = wrap("server_evaluate", arguments["evaluate_fn"])
        own = {step: getattr(self.strategy, step) for step in STEPS if hasattr(self.strategy, step)}
        return replacing(self.strategy, {step: wrap(step, own[step]) for step in own})

    def configure_train(self, *_: Any, **__: Any) -> Any:
        raise TypeError("Paced must be the outermost strategy and be run by start(): Paced(Wrapper(FedAvg()), ...)")

    # The older kind. A server of the user's own may pass these more than Flower's does.

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> Any:
        parameters = self.strategy.initialize_parameters(*args, **kwargs)
        if self._series is None:
            return parameters
        job = self._checkpoints = self._series.open_for_server(self, self._fleet, self._options, parameters)
        self._timer = self._timer or self._new_timer()
        job.begin(self._timer)
        return job.model or parameters

    def configure_fit(self, *args: Any, **kwargs: Any) -> Any:
        if self._series and not self._checkpoints:
            self._series = None
            _log.warning("BoFL saves no checkpoint, since the server did not ask for initialize_parameters")
        number, server = argument(args, kwargs, 0, "server_round"), calling_server()
        around = [getattr(server, "strategy", None), *configuring_strategies()]
        self._refuse_selection_under_privacy(*around)
        with contextlib.ExitStack() as stack:
            if self._options["select"]:
                clients = argument(args, kwargs, 2, "client_manager")
                samples = stack.enter_context(selecting(clients, self._fleet, number))
            pairs = self._step("configure_train", self.strategy.configure_fit)(*args, **kwargs)
        if not _are_pairs(pairs):
            return pairs
        if self._options["select"] and not (samples or self._said_no_sample):
            self._said_no_sample = True
            _log.warning("BoFL selects no nodes, since the strategy does not take them from client_manager.sample")
        wait_for_all = self._keep_guarantees(self.strategy, *around)
        return self._training.send(number, pairs, server, wait_for_all)

    def aggregate_fit(self, *args: Any, **kwargs: Any) -> Any:
        self._training.receive(*_replies(args, kwargs))
        aggregate = self._step("aggregate_train", self.strategy.aggregate_fit)
        return guarantees.with_noise_for_replies(aggregate, self.strategy, self._fleet)(*args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        return self._step("server_evaluate", self.strategy.evaluate)(*args, **kwargs)

    def configure_evaluate(self, *args: Any, **kwargs: Any) -> Any:
        pairs = self._step("configure_evaluate", self.strategy.configure_evaluate)(*args, **kwargs)
        if not pairs:
            self._end_round()
        if not _are_pairs(pairs):
            return pairs
        return self._evaluation.send(argument(args, kwargs, 0, "server_round"), pairs, calling_server(), True)

    def aggregate_evaluate(self, *args: Any, **kwargs: Any) -> Any:
        self._evaluation.receive(*_replies(args, kwargs))
        result = self._step("aggregate_evaluate", self.strategy.aggregate_evaluate)(*args, **kwargs)
        self._end_round()
        return result

    def _end_round(self) -> None:
        """Nothing tells an older strategy that the job has ended, so the log gets the savings after each round."""
        if self._checkpoints and self._checkpoints.resuming:
            return
        if self._timer:
            self._timer.end_round()
        _log_savings(self._total.if_due(), "BoFL: so far, ")

    # Both.

    def _refuse_selection_under_privacy(self, *strategies: Any) -> None:
        if self._options["select"] and any(map(guarantees.adds_noise, strategies)):
            raise ValueError("select cannot go with differential privacy, whose guarantee rests on random sampling")

    def _keep_guarantees(self, *strategies: Any) -> bool:
        """Returns whether no reply may be left out. Says why, once, if the options would have left some out."""
        # Costs depend a little on a node's data, and would reach the other nodes with no noise on them.
        self._fleet.private = any(map(guarantees.adds_noise, strategies))
        why = next(filter(None, map(guarantees.why_every_reply_is_needed, strategies)), None)
        if why and self._fleet.deadline_rule.firm and not self._said_why:
            self._said_why = True
            _log.warning("BoFL paces nodes to the deadline, but leaves no late reply out: %s", why)
        return why is not None

    def _step(self, step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """A step of an older strategy, under the timer and the checkpoints."""
        self._timer = self._timer or self._new_timer()
        timed = self._timer.timed(step, function) if self._timer else function
        return steps.older_step(self._checkpoints, step, timed) if self._checkpoints else timed

    def _new_timer(self) -> StepTimer | None:
        if self._collector is None:
            return None
        from bofl.telemetry.recorder import JobRecorder  # it needs a POSIX system, which a server otherwise does not

        given = {key: "a function" if callable(one) else one for key, one in self._options.items() if one is not None}
        settings = {"strategy": type(self.strategy).__name__, **given}
        try:
            return StepTimer(JobRecorder(self._collector, settings), self._fleet)
        except OSError as error:
            _log.warning("BoFL cannot report this job: %s; set BOFL_SPOOLS", error)
            self._collector = None
            return None


def _log_savings(total: Totals | None, opening: str) -> None:
    if total is not None and total.joules is not None:
        _log.info("%s%s", opening, total)


def _replies(args: Any, kwargs: Any) -> list[Any]:
    """An aggregation's own lists of results and of failures, in which a reply may have to change sides."""
    both = (argument(args, kwargs, 1, "results"), argument(args, kwargs, 2, "failures"))
    return [[] if one is None else one for one in both]


def _are_pairs(pairs: Any) -> bool:
    """Whether a strategy chose any clients, in the form that Flower takes. Anything else is for Flower to refuse."""
    try:
        return len(pairs) > 0 and all(hasattr(proxy, "cid") for proxy, _ in pairs)
    except (TypeError, ValueError):
        return False


def _overridden(options: dict[str, Any]) -> dict[str, Any]:
    """The options after BOFL_PACED, which outranks the code, so that `bofl launch` can sweep an app with no edit."""
    text = os.environ.get("BOFL_PACED") or "{}"
    if (given := json_object(text)) is None or given.keys() - options.keys():
        raise ValueError(f"BOFL_PACED={text!r} is not a JSON object with any of {', '.join(options)}")
    if given.keys() & _DEFAULT_TIMING.keys():  # these together say how the deadline is found
        options = {**options, **_DEFAULT_TIMING}
    return {**options, **given}


def _collector() -> Endpoint | None:
    if not (text := os.environ.get("BOFL_COLLECTOR")):
        return None
    if importlib.util.find_spec("zmq") is None:
        raise ModuleNotFoundError("BOFL_COLLECTOR is set, which needs pyzmq here: pip install pyzmq")
    return Endpoint.named(text)

"""Stands before a strategy's steps: it answers for those that were done before a restart, and saves after the rest.

A step has its name in the Message API, under either API: one of `recording.STEPS`, or "server_evaluate".
"""

from __future__ import annotations

import logging
import numbers
from typing import Any, Callable

from bofl.flower.checkpoint.callers import held_by_caller
from bofl.flower.checkpoint.job import JobCheckpoints
from bofl.flower.wrapping import argument

_log = logging.getLogger("flwr.bofl")
Step = Callable[..., Any]
RECONNECT_SECONDS = 180.0  # for the clients of a restarted server, which import their libraries and load their data


def message_step(job: JobCheckpoints, step: str, function: Step) -> Step:
    """Wrap a step of a strategy of the Message API, or its `evaluate_fn`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        round_, configures = argument(args, kwargs, 0, "server_round"), step.startswith("configure")
        if not isinstance(round_, numbers.Integral):  # a `start` of the user's own may call it otherwise
            return function(*args, **kwargs)
        round_, config = int(round_), argument(args, kwargs, 2, "config") if configures else None
        if job.passes_over(round_, evaluation=step.endswith("evaluate")):
            job.configs.see(step, config)
            if step == "aggregate_train":
                return job.model if job.updated else None, job.output(round_, step)
            return [] if configures else job.output(round_, step)
        _before(job, round_, step, argument(args, kwargs, 1, "arrays"))
        job.configs.follow(step, config)
        return _after(job, round_, step, function(*args, **kwargs))

    return call


def older_step(job: JobCheckpoints, step: str, function: Step) -> Step:
    """Wrap a step of a strategy of the older kind."""

    def call(*args: Any, **kwargs: Any) -> Any:
        round_ = argument(args, kwargs, 0, "server_round")
        if job.passes_over(round_, evaluation=step.endswith("evaluate")):
            return _older_answer(job, round_, step)
        _before(job, round_, step, argument(args, kwargs, 1, "parameters"))
        if step.startswith("configure"):
            _count_clients(job, argument(args, kwargs, 2, "client_manager"))
        result = _after(job, round_, step, function(*args, **kwargs))
        if step == "aggregate_evaluate" or (step == "configure_evaluate" and not result):
            job.end_round()  # now, since nothing says whether another follows
        return result

    return call


def _before(job: JobCheckpoints, round_: int, step: str, model: Any) -> None:
    if step == "configure_train":
        job.begin_round(round_, model)
    elif not step.startswith("aggregate"):
        job.begin_evaluation(model)


def _after(job: JobCheckpoints, round_: int, step: str, result: Any) -> Any:
    if step == "aggregate_train":
        if isinstance(result, (tuple, list)) and len(result) == 2:  # anything else is for Flower to refuse
            job.aggregated(result[0])
            job.keep_output(round_, step, result[1])
    elif not step.startswith("configure"):
        job.keep_output(round_, step, result)
    return result


def _older_answer(job: JobCheckpoints, round_: int, step: str) -> Any:
    """With no client chosen, Flower aggregates nothing. So what the aggregation gave goes straight into its History."""
    from flwr.server import History

    if step == "server_evaluate":
        return job.output(round_, step)
    if step.startswith("aggregate"):
        return None, {}
    history = held_by_caller(History, "history") or History()
    if step == "configure_train":
        history.add_metrics_distributed_fit(round_, job.output(round_, "aggregate_train") or {})
        return []
    loss, metrics = job.output(round_, "aggregate_evaluate") or (None, {})
    if loss is not None:
        history.add_loss_distributed(round_, loss)
        history.add_metrics_distributed(round_, metrics)
    if job.position == (round_, True):
        job.go_on()  # not at the next step: there may be none, or a wrapper's part of it may come first
    return []


def _count_clients(job: JobCheckpoints, clients: Any) -> None:
    """A restarted server waits for its clients, or its first round would go ahead with the quickest to connect."""
    if not hasattr(clients, "num_available"):
        return
    awaited, job.awaited_clients = job.awaited_clients, 0
    if clients.num_available() < awaited:
        _log.info("BoFL waits up to %g s for the %d clients that the job had", RECONNECT_SECONDS, awaited)
        clients.wait_for(awaited, RECONNECT_SECONDS)
    job.clients = clients.num_available()

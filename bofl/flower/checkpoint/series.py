"""Gives each of a program's jobs its own folder: the first has the folder itself, the next `2` in it, and so on."""

from __future__ import annotations

import functools
import logging
import os
import threading
from pathlib import Path
from typing import Any, Mapping

from bofl.flower.checkpoint.callers import held_by_caller
from bofl.flower.checkpoint.identity import identity
from bofl.flower.checkpoint.job import JobCheckpoints
from bofl.flower.checkpoint.state import layers
from bofl.flower.fleet import Fleet
from bofl.flower.rounds import EVALUATE, TRAIN
from bofl.flower.transports.proxies import calling_server

_log = logging.getLogger("flwr.bofl")


class JobSeries:
    """The jobs that one `Paced` runs, or all those that BOFL_PACED gives one folder."""

    def __init__(self, folder: Any) -> None:
        if not isinstance(folder, (str, os.PathLike)) or not os.fspath(folder):
            raise ValueError(f'checkpoint={folder!r} is not the path of a folder, such as "checkpoints/job-1"')
        self._path, self._count, self._lock = Path(folder).expanduser().resolve(), 0, threading.Lock()
        self._latest: JobCheckpoints | None = None

    def open_for_start(
        self, strategy: Any, fleet: Fleet, options: Mapping[str, Any], arguments: dict[str, Any]
    ) -> JobCheckpoints:
        """For a job of the Message API. A saved model takes the initial one's place among the `start`'s `arguments`."""
        configs = {name: arguments.get(name) for name in ("train_config", "evaluate_config")}
        own = identity(strategy, arguments.get("initial_arrays"), options, configs)
        job = self._open(strategy, fleet, own, arguments.get("num_rounds"))
        for stage in (TRAIN, EVALUATE):  # now, since `evaluate_fn` may change one before any step has seen it
            job.configs.see(f"configure_{stage}", configs[f"{stage}_config"])
        if job.model is not None and "initial_arrays" in arguments:
            arguments["initial_arrays"] = job.model
        if job.resuming and not getattr(strategy.start, "__module__", "").startswith("flwr."):
            seen = "What it evaluates or saves by itself in those rounds is of the latest model"
            _log.warning("BoFL runs %s's own start over the saved rounds again. %s.", type(strategy).__name__, seen)
        return job

    def open_for_server(self, paced: Any, fleet: Fleet, options: Mapping[str, Any], parameters: Any) -> JobCheckpoints:
        """For a job of an older strategy, where a wrapper with state of its own may stand around `Paced`."""
        from flwr.server import ServerConfig
        from flwr.server.strategy import Strategy

        outer = getattr(calling_server(), "strategy", None) or held_by_caller(Strategy, "strategy")
        strategy = outer if any(layer is paced for layer in layers(outer)[1:]) else paced.strategy
        config = None if calling_server() else held_by_caller(ServerConfig, "config")  # a workflow's
        rounds = config.num_rounds if config else held_by_caller(int, "num_rounds")
        return self._open(strategy, fleet, identity(strategy, parameters, options, {}), rounds)

    def _open(self, strategy: Any, fleet: Fleet, own: dict[str, Any], rounds: int | None) -> JobCheckpoints:
        """The next job's checkpoints. A job like the last, if that broke off, is the same one again."""
        with self._lock:
            last = self._latest
            again = last is not None and last.broken_off and not last.runs_elsewhere and last.identity == own
            count = self._count + (not again)
            path = self._path if count == 1 else self._path / str(count)
            self._latest, self._count = JobCheckpoints(path, strategy, fleet, own, rounds), count
            return self._latest


shared_series = functools.lru_cache(maxsize=None)(JobSeries)

"""Runs replays on every core."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from typing import TypeVar

from bofl.lab.progress import progress_bar

Case = TypeVar("Case")
Result = TypeVar("Result")
MOST_WORKERS = 16  # each holds torch


def run_parallel(function: Callable[[Case], Result], cases: Sequence[Case], title: str) -> list[Result]:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the workers, which start afresh
    workers = min(len(cases), MOST_WORKERS, os.cpu_count() or 1)
    # Ctrl-C reaches this process alone, which then ends the pool.
    pool = multiprocessing.get_context("spawn").Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    with pool, progress_bar() as progress:
        return list(progress.track(pool.imap(function, cases), total=len(cases), description=title))

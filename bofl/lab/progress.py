"""Long work under a progress bar. The bar goes to standard error, so that results can be piped."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

Case = TypeVar("Case")
Result = TypeVar("Result")
MOST_WORKERS = 16  # each holds torch


def progress_bar() -> Progress:
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    times = (TimeElapsedColumn(), TimeRemainingColumn())
    columns = (BarColumn(20), MofNCompleteColumn(), *times, TextColumn("{task.description}", markup=False))
    return Progress(*columns, console=console, transient=True, refresh_per_second=2, speed_estimate_period=600)


def run_parallel(function: Callable[[Case], Result], cases: Sequence[Case], title: str) -> dict[Case, Result]:
    """Call `function` for each case, in a process on each core. The results are in the order of the cases."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # for the workers, which start afresh
    workers = min(len(cases), MOST_WORKERS, os.cpu_count() or 1)
    # Ctrl-C reaches this process alone, which then ends the pool.
    pool = multiprocessing.get_context("spawn").Pool(workers, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    with pool, progress_bar() as progress:
        results = progress.track(pool.imap(function, cases), total=len(cases), description=title)
        return dict(zip(cases, results, strict=True))

"""The progress bar of the lab's commands. It goes to standard error, so that results can be piped."""

from __future__ import annotations

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn


def progress_bar() -> Progress:
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    times = (TimeElapsedColumn(), TimeRemainingColumn())
    columns = (BarColumn(20), MofNCompleteColumn(), *times, TextColumn("{task.description}", markup=False))
    return Progress(*columns, console=console, transient=True, refresh_per_second=2, speed_estimate_period=600)

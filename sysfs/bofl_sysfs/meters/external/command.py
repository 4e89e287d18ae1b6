"""The owner's command, which prints watts: once, to be run again for each reading, or line by line for good."""

import contextlib
import math
import os
import statistics
import subprocess
import threading
import time
from collections import deque
from collections.abc import Sequence

from bofl_sysfs.meters.external import NoReadingError

LONGEST_LINE_BYTES = 100
MOST_LINES = 10_000  # in one mean: a second of a bench supply that samples at 5 kHz, twice over
MOST_WATTS = 20_000.0  # twice a server with eight cards; more than that was printed in milliwatts


class Command:
    """Gives the mean of the lines that the command has printed in the last period."""

    def __init__(self, command: Sequence[str], period_seconds: float) -> None:
        self._command, self._period_seconds = command, period_seconds
        self._run: _Run | None = None

    def watts(self, password: bytes) -> float:
        """It waits for a line. The parent ends this process if none comes."""
        values = self._run.take(since=time.monotonic() - self._period_seconds) if self._run else []
        if not values:
            self._run = _Run(self._command, password)
            if not (values := self._run.take(since=0.0)):
                raise NoReadingError(f"ended with status {self._run.status}, and printed no watts")
        if not all(0 <= value <= MOST_WATTS for value in values):
            raise NoReadingError(f"printed a line that is not a number of watts from 0 to {MOST_WATTS:g}")
        return statistics.fmean(values)


class _Run:
    """One run of the command. It gets the password as a line of input, and its errors, which may quote that, go."""

    def __init__(self, command: Sequence[str], password: bytes) -> None:
        environment, pipe = {"PATH": os.environ.get("PATH", os.defpath)}, subprocess.PIPE
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
        except OSError as error:
            raise NoReadingError(f"cannot be started: {error.strerror}") from None
        self.status: int | None = None
        self._lines: deque[tuple[float, float]] = deque(maxlen=MOST_LINES)  # when, and watts or NaN
        self._changed = threading.Condition()
        threading.Thread(target=self._follow, args=[process, password], daemon=True).start()

    def take(self, since: float) -> list[float]:
        """The values printed after `since` and not yet taken. It waits for one, and gives none if the run has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self.status is not None or (self._lines and self._lines[-1][0] >= since))
            values = [watts for at, watts in self._lines if at >= since]
            self._lines.clear()
        return values

    def _follow(self, process: subprocess.Popen[bytes], password: bytes) -> None:
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(password and password + b"\n")
        with process.stdout:
            while line := process.stdout.readline(LONGEST_LINE_BYTES):
                if line.strip():
                    with self._changed:
                        self._lines.append((time.monotonic(), _watts_in(line)))
                        self._changed.notify()
        status = process.wait()
        with self._changed:
            self.status = status
            self._changed.notify()


def _watts_in(line: bytes) -> float:
    try:
        return float(line.strip().removesuffix(b"W")) if len(line) < LONGEST_LINE_BYTES else math.nan
    except ValueError:
        return math.nan

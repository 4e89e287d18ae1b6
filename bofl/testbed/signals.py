"""The signals that ask a command to stop."""

from __future__ import annotations

import signal
from collections.abc import Callable
from types import FrameType

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def on_stop(handler: Callable[[int, FrameType | None], object]) -> None:
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in STOP_SIGNALS - {signal.SIGHUP} if under_nohup else STOP_SIGNALS:
        signal.signal(number, handler)

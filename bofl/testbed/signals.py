"""The signals that ask a command to stop."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


def on_stop(handler: Callable[[int, FrameType | None], object]) -> None:
    """Call `handler` at a signal to stop, but not at a hang-up under nohup."""
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    for number in STOP_SIGNALS - {signal.SIGHUP} if under_nohup else STOP_SIGNALS:
        signal.signal(number, handler)


@contextlib.contextmanager
def stops_held_back() -> Iterator[None]:
    """Put off the signals during a clean-up that a second Ctrl-C must not cut short. They come once it is done."""
    if threading.current_thread() is not threading.main_thread():  # which alone is interrupted
        yield
        return
    came: set[int] = set()
    # Blocking them would not do: another thread would take the signal, and the handler would run here all the same.
    handlers = {number: signal.signal(number, lambda number, _: came.add(number)) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for one in came:
            signal.raise_signal(one)

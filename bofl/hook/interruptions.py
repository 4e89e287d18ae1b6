"""Python drops whatever is raised in `__del__`, which is where a loop's `break` reaches the hook.

So a Ctrl-C that lands there, or the exit of a signal's handler, is kept and raised at the hook's next call.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Iterator

_kept: dict[int, BaseException] = {}  # by thread


@contextlib.contextmanager
def kept() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as interruption:
        _kept[threading.get_ident()] = interruption.with_traceback(None)


def raise_any() -> None:
    if _kept and (interruption := _kept.pop(threading.get_ident(), None)):
        raise interruption

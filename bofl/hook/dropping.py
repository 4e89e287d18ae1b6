"""Acts when an object is dropped, which is the only sign of a loop's `break`, and loses no Ctrl-C in doing so.

Python discards whatever a finaliser raises. So a Ctrl-C that lands in one, or the exit of a signal's handler, is
raised again in the frame that dropped the object, at its next instruction.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any, Callable, Iterator, NoReturn

_GENERATOR_FLAG = 0x20  # `inspect.CO_GENERATOR`, from a module that is slow to import


def when_dropped(action: Callable[[], None]) -> object:
    """An object that calls `action` as its last reference goes. `action` must not refer to its holder."""
    next(watcher := _watch(action))
    return watcher


def _watch(action: Callable[[], None]) -> Iterator[None]:
    """A generator wakes up inside its `try`. A `__del__` would meet a pending signal before it got there."""
    finalizing = sys.is_finalizing  # by then the modules' own names may be gone
    try:
        try:
            yield
        finally:
            if not finalizing():
                action()
    except (KeyboardInterrupt, SystemExit) as interruption:
        _raise_in_caller(interruption.with_traceback(None))


def _raise_in_caller(interruption: BaseException) -> None:
    frame: FrameType | None = sys._getframe(1)
    # A generator around the loader, such as tqdm's, is being finalised too.
    while frame is not None and (frame.f_code.co_flags & _GENERATOR_FLAG or frame.f_code.co_name == "__del__"):
        frame = frame.f_back

    def interrupt(*_: Any) -> NoReturn:
        raise interruption  # which also turns the tracing off

    if frame is not None:
        frame.f_trace, frame.f_trace_opcodes = interrupt, True
        sys.settrace(lambda *_: None)

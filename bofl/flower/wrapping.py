"""Helpers for wrapping the methods of a strategy or a client, which leave each call as its caller made it."""

from __future__ import annotations

import contextlib
import inspect
import sys
from types import FrameType
from typing import Any, Callable, Iterator, Mapping, Sequence

START_ARGUMENTS = ("grid", "initial_arrays", "num_rounds", "timeout", "train_config", "evaluate_config", "evaluate_fn")


@contextlib.contextmanager
def replacing(strategy: Any, steps: Mapping[str, Callable[..., Any]]) -> Iterator[None]:
    """Put `steps` in place of the methods of those names, for a strategy whose `start` calls its own."""
    own = {step: vars(strategy)[step] for step in steps if step in vars(strategy)}
    vars(strategy).update(steps)
    try:
        yield
    finally:
        for step in steps:
            del vars(strategy)[step]
        vars(strategy).update(own)


def argument(args: Sequence[Any], kwargs: Mapping[str, Any], position: int, name: str) -> Any:
    """One argument of a call, passed by position or by Flower's name for it. None if it was not."""
    return args[position] if position < len(args) else kwargs.get(name)


def calling_frames() -> Iterator[FrameType]:
    """The calls that this thread is in, the innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def configuring_strategies() -> list[Any]:
    """The older strategies whose `configure_fit` this thread is in, the innermost first.

    A strategy has no other way to the wrappers around it, where a workflow takes the place of a `Server`.
    """
    found = (frame.f_locals.get("self") for frame in calling_frames() if frame.f_code.co_name == "configure_fit")
    return list({id(one): one for one in found}.values())


class StartCall:
    """A call of a strategy's `start`, whose `arguments` can be read and replaced by name before it is made.

    Raises TypeError if they do not fit. What a `start` of the user's own takes as `*args` has Flower's names.
    """

    def __init__(self, start: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        signature = inspect.signature(start)
        signature.bind(None, *args, **kwargs)
        own = signature.parameters.values()
        names = [one.name for one in own if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
        names += [name for name in START_ARGUMENTS[len(names) :] if name not in (*names, *kwargs)]
        self._start, self._by_place, self._unnamed = start, names[1 : len(args) + 1], args[len(names) - 1 :]
        self._defaults = {one.name: one.default for one in own if one.default is not one.empty}
        self._by_name = list(kwargs)
        self.arguments = {**self._defaults, **dict(zip(self._by_place, args)), **kwargs}

    def make(self, grid: Any) -> Any:
        replaced = (name for name, default in self._defaults.items() if self.arguments[name] is not default)
        by_name = {name: self.arguments[name] for name in (*self._by_name, *replaced) if name not in self._by_place}
        return self._start(grid, *(self.arguments[name] for name in self._by_place), *self._unnamed, **by_name)

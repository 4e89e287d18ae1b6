"""Finds the size of the model that a loop trains, for the task's name, without a line or a hook in the user's code.

It is the first model that the calling code goes on to name, itself or as an attribute such as `self.model`.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any, Mapping

FRAMES_SEARCHED = 16  # a loop may reach its loader through a progress bar and a trainer
_FUNCTION_FLAG = 0x1  # `inspect.CO_OPTIMIZED`


def name_in_use(frame: FrameType | None) -> str | None:
    if not any(name in sys.modules for name in ("torch", "keras", "jax")):
        return None
    for _ in range(FRAMES_SEARCHED):
        if frame is None:
            break
        variables = _variables(frame)
        names = _names_from(frame.f_code, frame.f_lasti)
        for name in names:
            value = variables.get(name, frame.f_globals.get(name))
            if weights := _weights_of(value, name) or _weights_among_attributes(value, names):
                return f"weights={weights}"
        frame = frame.f_back
    return None


def _weights_of(value: Any, name: str) -> int | None:
    """Of a torch or Keras model. JAX has only trees of arrays, of which one named `params` is taken for a model."""
    with contextlib.suppress(Exception):  # such as a layer that is not built yet; naming must never stop training
        if "keras" in sys.modules and issubclass(type(value), sys.modules["keras"].Model):
            return int(value.count_params())
        if "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].nn.Module):
            return sum(parameter.numel() for parameter in value.parameters())
        if "jax" in sys.modules and name == "params":
            return sum(leaf.size for leaf in sys.modules["jax"].tree_util.tree_leaves(value))
    return None


def _weights_among_attributes(value: Any, names: tuple[str, ...]) -> int | None:
    """Those that the code names come first."""
    with contextlib.suppress(Exception):
        if not issubclass(type(value), (ModuleType, type)):
            attributes = object.__getattribute__(value, "__dict__")
            named = (name for name in (*names, *attributes) if name in attributes)
            return next(filter(None, (_weights_of(attributes[name], name) for name in named)), None)
    return None


@functools.lru_cache(maxsize=256)
def _names_from(code: CodeType, offset: int) -> tuple[str, ...]:
    """The variables and attributes that the code reads, from the present instruction on and then from its start."""
    import dis

    loads = [one for one in dis.get_instructions(code) if "LOAD" in one.opname and one.opname != "LOAD_CONST"]
    loads.sort(key=lambda one: one.offset < offset)
    names = (name for one in loads for name in (one.argval if isinstance(one.argval, tuple) else [one.argval]))
    return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))


def _variables(frame: FrameType) -> Mapping[str, Any]:
    """Before Python 3.13, reading a function's variables leaves a copy in its frame, which would keep them alive."""
    shared = frame.f_locals
    variables = dict(shared)
    ours_alone = sys.getrefcount(shared) == 3  # the frame's, this name and the argument; `locals()` would be a fourth
    if sys.version_info < (3, 13) and frame.f_code.co_flags & _FUNCTION_FLAG and ours_alone:
        shared.clear()
    return variables

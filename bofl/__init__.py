"""BoFL: finish each training round on a Jetson by its deadline, on the least energy."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from bofl.hook.loader import paced
from bofl.hook.report import Report
from bofl.hook.round import Round

if TYPE_CHECKING:
    from bofl import flower, pacing, tables

__all__ = ["Report", "Round", "flower", "paced", "pacing", "tables"]


def __getattr__(name: str) -> Any:
    """Submodules load on first use, so that `import bofl` needs only the standard library."""
    if name in __all__:
        return importlib.import_module(f"bofl.{name}")
    raise AttributeError(f"module 'bofl' has no attribute {name!r}")

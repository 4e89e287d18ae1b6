"""BoFL: finish each training round on a Jetson by its deadline, on the least energy."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False  # as typing's, which takes longer to import than all of this
if TYPE_CHECKING:
    from bofl import coreset, flower, pacing, tables, trainers
    from bofl.hook.loader import paced
    from bofl.hook.report import Report
    from bofl.hook.round import Round

__all__ = ["Report", "Round", "coreset", "flower", "paced", "pacing", "tables", "trainers"]
_HOOK_MODULES = {"paced": "loader", "Report": "report", "Round": "round"}


def __getattr__(name: str) -> object:
    """Everything loads on first use, so that `import bofl` needs only the standard library."""
    if name in _HOOK_MODULES:
        return getattr(importlib.import_module(f"bofl.hook.{_HOOK_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"bofl.{name}")
    raise AttributeError(f"module 'bofl' has no attribute {name!r}")

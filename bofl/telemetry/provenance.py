"""What a Flower server can know of how its job was made, so that one run without `bofl launch` keeps that too."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import platform
import re
import sys
from types import FrameType
from typing import Any

from bofl.protocol import plain_text
from bofl.telemetry import LARGEST_PROVENANCE_BYTES

HIDDEN = "(hidden)"
_SECRET = re.compile(
    r"passw|passphrase|secret|credential|(token|key|auth|pwd|signature)(?![a-z])|://[^/]*@", re.IGNORECASE
)


def server_provenance() -> dict[str, Any]:
    """The packages' versions, with the run config and the app's hash under a ServerApp, and otherwise the command."""
    found: dict[str, Any] = {"server": {"python": platform.python_version(), "packages": packages()}}
    if (names := _server_app_locals()) is None:
        found["command"] = [shown(before, word) for before, word in zip(["", *sys.argv], sys.argv)]
    else:
        found["config"] = {plain_text(name): shown(name, one) for name, one in names["context"].run_config.items()}
        if run := getattr(names.get("grid"), "run", None):
            found["app"] = {"name": run.fab_id, "version": run.fab_version, "fab_hash": run.fab_hash}
    return {name: part for name, part in found.items() if len(json.dumps(part)) < LARGEST_PROVENANCE_BYTES / len(found)}


def _server_app_locals() -> dict[str, Any] | None:
    """The variables of Flower's call of the ServerApp. A strategy is given no other way to its `context`."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("flwr.") and hasattr(
            frame.f_locals.get("context"), "run_config"
        ):
            return frame.f_locals
        frame = frame.f_back
    return None


def shown(name: str, value: Any) -> Any:
    """A setting's value as JSON can hold it, unless it or its name suggests a secret: all may see the dashboard."""
    if isinstance(value, str):
        is_secret = _SECRET.search(name) or (_SECRET.search(value) and ("=" in value or "@" in value))
        return HIDDEN if is_secret else plain_text(value)
    return value if isinstance(value, (int, float)) and abs(value) < 2**63 else plain_text(str(value))


@functools.lru_cache(maxsize=None)
def packages() -> dict[str, str]:
    """The version of each installed package. Of two with one name, the first on the path is the one imported."""
    found = [one.metadata for one in importlib.metadata.distributions()]
    return dict(sorted({one["Name"]: one["Version"] for one in reversed(found) if one and one["Name"]}.items()))

"""What a Flower server can know of how its job was made, so that one run without `bofl launch` keeps that too."""

from __future__ import annotations

import functools
import importlib.metadata
import json
import os
import platform
import re
import sys
from types import FrameType
from typing import Any

from bofl.protocol import plain_text
from bofl.telemetry import LARGEST_PROVENANCE_BYTES, LAUNCH_MARK

HIDDEN = "(hidden)"
_SECRET = re.compile(
    r"passw|passphrase|secret|credential|(token|key|auth|pwd|signature)(?![a-z])|://[^/]*@", re.IGNORECASE
)
_WORD = re.compile(r"""(--?[\w.-]+ +(?!-)|[\w.-]+=)?((?:"[^"]*"|'[^']*'|\S)+)""")  # with its option or variable
SHORTEST_SECRET = 8  # of a variable's values that are looked for in other text; "true" is none


def server_provenance() -> dict[str, Any]:
    """The packages' versions, with the run config and the app's hash under a ServerApp, and otherwise the command."""
    found: dict[str, Any] = {"server": {"python": platform.python_version(), "packages": packages()}}
    if LAUNCH_MARK in os.environ:  # the launcher keeps the rest, from before a shell put the secrets of `env` in it
        return found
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
        return HIDDEN if _suggests_secret(name, value) or redacted(value) != value else plain_text(value)
    return value if isinstance(value, (int, float)) and abs(value) < 2**63 else plain_text(str(value))


def redacted(text: str) -> str:
    """A command or an error without the values of options and variables such as --token, and URLs with passwords."""
    for name, value in os.environ.items() if text else ():
        if _SECRET.search(name) and len(value) >= SHORTEST_SECRET and not value.startswith("/"):  # as PWD does
            text = text.replace(value, HIDDEN)
    return _WORD.sub(
        lambda word: (word[1] or "") + HIDDEN if _suggests_secret(word[1] or "", word[2]) else word[0], text
    )


def _suggests_secret(name: str, value: str) -> bool:
    return bool(_SECRET.search(name) or (_SECRET.search(value) and re.search(r"""[=@]|["']:""", value)))


@functools.lru_cache(maxsize=None)
def packages() -> dict[str, str]:
    """The version of each installed package. Of two with one name, the first on the path is the one imported."""
    found = [one.metadata for one in importlib.metadata.distributions()]
    return dict(sorted({one["Name"]: one["Version"] for one in reversed(found) if one and one["Name"]}.items()))

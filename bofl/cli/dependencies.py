"""Tells a command which optional dependencies it lacks, before an import fails halfway."""

from __future__ import annotations

import importlib.util
import sys

_AGENT = ("botorch", "gpytorch", "msgspec", "ortools", "psutil", "scipy", "torch", "zmq")
_COLLECTOR = (
    "matplotlib",
    "msgspec",
    "plotly",
    "prometheus_client",
    "scipy",
    "sqlalchemy",
    "starlette",
    "uvicorn",
    "zmq",
)
_TESTBED = tuple(sorted({*_AGENT, *_COLLECTOR, "flwr", "pydantic", "yaml"}))
MODULES = {
    "agent": _AGENT,
    "plots": ("matplotlib",),
    "collector": _COLLECTOR,
    "testbed": _TESTBED,
    "lab": (*_TESTBED, "rich", "sklearn"),
}
OLDEST_PYTHON = (3, 10)


def lacking(extra: str) -> str | None:
    """What is missing and how to get it, or None."""
    if sys.version_info < OLDEST_PYTHON:
        return "this command needs Python 3.10 or later, which `uv python install` provides"
    missing = [name for name in MODULES[extra] if importlib.util.find_spec(name) is None]
    if not missing:
        return None
    # In a Jetson's training environment, the install would replace NVIDIA's torch.
    fix = f"in a clone of BoFL, outside any training environment, run pip install -c constraints.txt '.[{extra}]'"
    installed = "on a board with the service, run this with sudo; or " if extra == "agent" else ""
    return f"{', '.join(missing)} not found: {installed}{fix}"

"""Callbacks that pace a trainer's run as one round. Each imports its framework on first use."""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bofl.trainers.hugging_face import HuggingFaceCallback
    from bofl.trainers.keras import KerasCallback
    from bofl.trainers.lightning import LightningCallback

__all__ = ["HuggingFaceCallback", "KerasCallback", "LightningCallback"]
_MODULES = {"HuggingFaceCallback": "hugging_face", "KerasCallback": "keras", "LightningCallback": "lightning"}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(importlib.import_module(f"bofl.trainers.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'bofl.trainers' has no attribute {name!r}")

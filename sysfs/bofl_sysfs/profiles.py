"""Reads the data in `bofl_profiles`."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from importlib import resources
from typing import Any

from bofl_sysfs.files import BoardError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


@dataclass(frozen=True)
class Profile:
    name: str
    title: str
    compatible: list[str]  # part numbers, any of which names this board in the device tree
    total_rails: list[str]  # their sum is the whole board's power
    emulation: dict[str, Any]


def names(kind: str) -> list[str]:
    """`kind` is "boards" or "workloads"."""
    return sorted(entry.name.removesuffix(".toml") for entry in (resources.files("bofl_profiles") / kind).iterdir())


def load(kind: str, name: str) -> dict[str, Any]:
    if name not in names(kind):
        raise BoardError(f"{name!r} is not among the {kind}: choose from {', '.join(names(kind))}")
    return dict(tomllib.loads((resources.files("bofl_profiles") / kind / f"{name}.toml").read_text("utf-8")))


def board_profile(name: str) -> Profile:
    return Profile(name=name, **load("boards", name))

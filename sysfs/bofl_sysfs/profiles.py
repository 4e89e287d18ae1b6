"""Reads the data in `bofl_profiles`, and a user's own description of a board."""

import functools
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

from bofl_sysfs.files import BoardError
from bofl_sysfs.toml import parse_toml


@dataclass(frozen=True)
class BoardProfile:
    """How to recognise one model of Jetson, measure its power and emulate it. Other machines' are for emulation."""

    name: str
    title: str
    total_rails: list[str] = field(default_factory=list)  # their sum is the whole board's power
    compatible: list[str] = field(default_factory=list)  # part numbers, any of which names it in the device tree
    socs: list[str] = field(default_factory=list)
    emulation: dict[str, Any] = field(default_factory=dict)


def names(kind: str) -> list[str]:
    """The names of the "boards" (Jetsons), other "machines" or "workloads" that are shipped."""
    return sorted(entry.name.removesuffix(".toml") for entry in (resources.files("bofl_profiles") / kind).iterdir())


def load(kind: str, name: str) -> dict[str, Any]:
    if name not in names(kind):
        raise BoardError(f"{name!r} is not among the {kind}: choose from {', '.join(names(kind))}")
    return parse_toml((resources.files("bofl_profiles") / kind / f"{name}.toml").read_text("utf-8"))


def board_profile(name: str) -> BoardProfile:
    for kind in ("boards", "machines"):
        if name in names(kind):
            return BoardProfile(name=name, **load(kind, name))
    raise BoardError(f"{name!r} is not among the boards: choose from {', '.join(names('boards') + names('machines'))}")


@functools.cache
def boards() -> list[BoardProfile]:
    return [board_profile(name) for name in names("boards")]


def own_profile(text: str, path: str) -> BoardProfile:
    """The profile in a user's board.toml. `path` is for the errors."""
    try:
        fields = parse_toml(text)
    except (ValueError, RecursionError) as error:
        raise BoardError(f"{path} is not TOML: {error}") from None
    title, rails = fields.pop("title", None), fields.pop("total_rails", None)
    if fields:
        raise BoardError(f"{path} has the unknown key {next(iter(fields))!r}: it takes title and total_rails")
    if not isinstance(title, str) or not title.strip():
        raise BoardError(f'{path} needs a title, such as title = "Our Orin carrier"')
    if not (isinstance(rails, list) and rails and all(isinstance(rail, str) for rail in rails)):
        raise BoardError(f'{path} needs the rails that add up to the total, such as total_rails = ["VDD_IN"]')
    return BoardProfile("own", "".join(filter(str.isprintable, " ".join(title.split()))), list(dict.fromkeys(rails)))

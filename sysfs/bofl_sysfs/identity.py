"""Which board this is. Only the rails that make up its power depend on the answer."""

from __future__ import annotations

import dataclasses
import re

from bofl_sysfs import profiles
from bofl_sysfs.files import BoardError, Files, read_text
from bofl_sysfs.power import find_rails
from bofl_sysfs.profiles import Profile

COMPATIBLE = "/proc/device-tree/compatible"
OWN_PROFILE = "/etc/bofl/board.toml"


def identify(files: Files) -> Profile:
    """By the user's own profile, else by part number, else by the chip and the rails that a known board has."""
    if (text := read_text(files, OWN_PROFILE)) is not None:
        return profiles.own_profile(text, OWN_PROFILE)
    compatible = read_text(files, COMPATIBLE)
    if compatible is None:
        raise BoardError(f"this is not a Jetson: there is no {COMPATIBLE}")
    # Whole parts are compared, since "jetson-xavier" also begins the Xavier NX's name.
    parts = {part.removesuffix("-super") for part in re.split("[\0\n,+]", compatible)}
    for profile in profiles.boards():
        if parts.intersection(profile.compatible):
            return profile
    relative = by_rails(files, parts)
    if relative is None:
        rails = ", ".join(find_rails(files))
        found = f"with the power rails {rails}" if rails else "with no power rail that this user can read"
        raise BoardError(
            f"unknown board {compatible.split(chr(0))}, {found}: describe it in {OWN_PROFILE} (docs/boards.md)"
        )
    return dataclasses.replace(relative, name=relative.socs[0], title=f"Jetson ({relative.socs[0]})")


def by_rails(files: Files, socs: set[str] | None = None) -> Profile | None:
    """A known board whose total's rails are all here. An input rail covers the others, so the fewest come first."""
    rails = find_rails(files).keys()
    alike = [one for one in profiles.boards() if rails >= {*one.total_rails} and (not socs or socs & {*one.socs})]
    return min(alike, key=lambda one: len(one.total_rails), default=None)


def l4t_release(files: Files) -> str | None:
    match = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", read_text(files, "/etc/nv_tegra_release") or "")
    return match and f"{match[1]}.{match[2]}"

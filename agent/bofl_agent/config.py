"""The agent's settings. systemd/agent.toml explains each."""

from __future__ import annotations

import difflib
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from bofl.uplink.sender import LONGEST_SAMPLE_SECONDS
from bofl.uplink.spool import DEFAULT_MEGABYTES
from bofl_agent.lock import StartError
from bofl_sysfs.profiles import parse_toml

DEFAULT_PATH = Path("/etc/bofl/agent.toml")
Megahertz = Annotated[float, Meta(ge=0, le=10_000)]
AbsolutePath = Annotated[str, Meta(pattern="^/[^\0]+$")]
Name = Annotated[str, Meta(pattern=r"^[\w.-]+$")]


class Floors(Struct, frozen=True, forbid_unknown_fields=True):
    cpu_mhz: Megahertz = 0.0
    gpu_mhz: Megahertz = 0.0
    emc_mhz: Megahertz | None = None  # None is the second lowest level


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    socket: AbsolutePath | None = None
    state_dir: AbsolutePath | None = None
    group: Name = "bofl"
    search_user: Name = "nobody"
    window_seconds: Annotated[float, Meta(ge=1, le=3600)] | None = None
    silence_seconds: Annotated[float, Meta(ge=0.5, le=3600)] = 5.0
    log_level: Literal["info", "warning", "error"] = "info"
    collector: str | None = None
    name: Annotated[str, Meta(pattern=r"^[^\x00-\x1f]{1,100}\Z")] | None = None
    sample_seconds: Annotated[float, Meta(ge=0.1, le=LONGEST_SAMPLE_SECONDS)] = 0.3
    spool_megabytes: Annotated[float, Meta(ge=1, le=4096)] = DEFAULT_MEGABYTES
    floors: Floors = Floors()


def read_config(path: Path | None) -> Config:
    """Without a path, the default file is read if it is there."""
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    try:
        return msgspec.convert(parse_toml(path.read_text("utf-8-sig")), Config)
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from error
    except msgspec.ValidationError as error:
        raise StartError(f"{path}: {_explained(str(error))}") from None
    except (ValueError, RecursionError) as error:
        raise StartError(f"{path} is not TOML in UTF-8: {error}") from None


def _explained(message: str) -> str:
    cause, _, place = message.partition(" - at `$.")
    place = place.rstrip("`")
    if unknown := re.search("unknown field `(.*)`", cause, re.DOTALL):
        keys = (Floors if place else Config).__struct_fields__
        guess = difflib.get_close_matches(unknown[1].lower(), keys, 1) or keys
        return f"there is no key {unknown[1]!r}{f' in [{place}]' if place else ''}; try {' or '.join(guess)}"
    cause = cause.replace("`str` matching regex '^/[^\\x00]+$'", "an absolute path").replace(" | null", "")
    return f"the value of {place} is not valid: {cause[0].lower()}{cause[1:]}"

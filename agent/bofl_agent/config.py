"""Reads the agent's settings from a TOML file. systemd/agent.toml explains each key.

The keys are checked one at a time, so an error knows its key without pydantic, which would add 8 MB to the agent.
"""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from bofl.telemetry.sender import LONGEST_SAMPLE_SECONDS
from bofl.telemetry.spool import DEFAULT_MEGABYTES
from bofl_sysfs import BoardError
from bofl_sysfs.meters.settings import METER_KEYS, MeterSettings
from bofl_sysfs.toml import parse_toml

DEFAULT_PATH = Path("/etc/bofl/agent.toml")
# Each type ends with the words in which an error asks for it.
AbsolutePath = Annotated[Annotated[str, Meta(pattern="^/[^\0]+$")] | None, "an absolute path"]
Account = Annotated[str, Meta(pattern=r"^[\w.-]+$"), "the name of a user or a group"]
BoardName = Annotated[Annotated[str, Meta(pattern=r"^[^\x00-\x1f]{1,100}\Z")] | None, "a line of up to 100 characters"]
Megahertz = Annotated[float, Meta(ge=0, le=10_000), "MHz from 0 to 10,000"]
Window = Annotated[Annotated[float, Meta(ge=1, le=3600)] | None, "seconds from 1 to 3600"]  # 1 is twice a sensor's lag
Interval = Annotated[float, Meta(ge=0.1, le=LONGEST_SAMPLE_SECONDS), f"seconds from 0.1 to {LONGEST_SAMPLE_SECONDS}"]


class StartError(Exception):
    """The agent cannot start. The message names the cause and the fix."""


class Config(Struct, frozen=True):
    """The file's keys, with their defaults."""

    socket: AbsolutePath = None
    state_dir: AbsolutePath = None
    group: Account = "bofl"
    search_user: Account = "nobody"
    window_seconds: Window = None
    silence_seconds: Annotated[float, Meta(ge=0.5, le=3600), "seconds from 0.5 to 3600"] = 5.0
    log_level: Annotated[Literal["info", "warning", "error"], "info, warning or error"] = "info"
    collector: Annotated[str | None, "a key file's path, or an address"] = None
    name: BoardName = None
    sample_seconds: Interval = 0.3
    spool_megabytes: Annotated[float, Meta(ge=1, le=4096), "a number from 1 to 4096"] = DEFAULT_MEGABYTES
    meter: MeterSettings = MeterSettings()
    floors: Annotated[dict[str, Any], "a table, such as [floors]"] = {}

    @property
    def floors_hz(self) -> dict[str, float]:
        """The lowest rate that may be set, for each knob that the file names."""
        return {key.removesuffix("_mhz"): round(mhz * 1e6) for key, mhz in self.floors.items()}


_TYPES = {field.name: field.type for field in msgspec.structs.fields(Config)}


def read_config(path: Path | None) -> Config:
    """Read that file or else, if it is there, the default one. Raises StartError, which names what is wrong."""
    if path is None and not DEFAULT_PATH.exists():
        return Config()
    path = path or DEFAULT_PATH
    try:
        table = parse_toml(path.read_text("utf-8-sig"))
    except OSError as error:
        raise StartError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise StartError(f"{path} is not TOML in UTF-8: {error}") from None
    for key in (key for key in table if key not in _TYPES):
        close = difflib.get_close_matches(key.lower(), _TYPES, 1)
        advice = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(_TYPES)}"
        advice = "it belongs under [meter]" if key in METER_KEYS else advice
        raise StartError(f"{path}: there is no key {key!r}; {advice}")
    try:
        meter = MeterSettings.from_table(table.pop("meter", {}), keys_above=_TYPES)
    except BoardError as error:
        raise StartError(f"{path}: {error}") from None
    values = {key: _checked(table[key], _TYPES[key], f"{path}: the value of {key}") for key in table}
    config = Config(meter=meter, **values)
    for key, value in config.floors.items():
        if not re.fullmatch(r"[a-z][a-z0-9_]*_mhz", key):
            meant = re.sub(r"[-_]?[kmg]?hz$", "", key.lower()) + "_mhz"
            advice = "it belongs above that line" if key in _TYPES else f"did you mean {meant}?"
            advice = "it belongs under [meter]" if key in METER_KEYS else advice
            raise StartError(f"{path}: there is no key {key!r} in [floors]; {advice}")
        _checked(value, Megahertz, f"{path}: the value of floors.{key}")
    return config


def with_window(config: Config, seconds: float | None) -> Config:
    """The settings with the option --window, which outranks the file."""
    if seconds is None:
        return config
    return msgspec.structs.replace(config, window_seconds=_checked(seconds, Window, "--window"))


def _checked(value: object, annotated: Any, subject: str) -> Any:
    try:
        return msgspec.convert(value, annotated)
    except msgspec.ValidationError:
        raise StartError(f"{subject} is not valid: expected {get_args(annotated)[-1]}, not {value!r}") from None

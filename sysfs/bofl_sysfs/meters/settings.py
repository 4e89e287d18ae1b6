"""The owner's choice of a meter: the table [meter] in the agent's settings, or the text of an option.

No error repeats an address or a command, since a password may have been put in either.
"""

import difflib
import re
import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bofl_sysfs.files import BoardError
from bofl_sysfs.meters import COVERAGES
from bofl_sysfs.toml import parse_toml

_PLUG_KEYS = ("address", "channel", "user", "password_file", "period_seconds")
_KEYS_BY_KIND = {  # besides kind and missed_watts
    "auto": (),
    "tasmota": _PLUG_KEYS,
    "shelly": _PLUG_KEYS,
    "command": ("command", "covers", "run_as", "password_file", "period_seconds"),
    "hwmon": ("sensor", "shunt_ohms"),
    "battery": ("period_seconds",),
    "psys": (),
}
_NEEDED_BY_KIND = {"tasmota": ("address",), "shelly": ("address",), "command": ("command", "covers")}
_ADDRESS = r"(?:http://)?((?:[A-Za-z0-9_][\w.-]{0,252}|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?)/?"
_Rule = tuple[Callable[[Any], object], str]  # a value's test, and the words in which an error asks for it


def _number(least: float, most: float, unit: str) -> _Rule:
    return lambda value: type(value) in (int, float) and least <= value <= most, f"{unit} from {least:g} to {most:g}"


def _text(pattern: str, wanted: str) -> _Rule:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII), wanted


def _is_address(value: object) -> bool:
    match = re.fullmatch(_ADDRESS, value, re.ASCII) if isinstance(value, str) else None
    return bool(match and 0 < int(match[2] or 80) < 2**16)


def _is_command(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(one, str) and "\0" not in one for one in value) and any(value[:1])


_RULES: dict[str, _Rule] = {
    "kind": _text("|".join(_KEYS_BY_KIND), f"one of {', '.join(_KEYS_BY_KIND)}"),
    "missed_watts": _number(0, 10_000, "watts"),
    "address": (_is_address, 'a host and perhaps a port, such as "192.168.1.50"; a password goes in password_file'),
    "channel": (lambda value: type(value) is int and 0 <= value < 256, "a whole number from 0 to 255"),
    "user": _text(r"[\w.@-]{1,64}", "the name with which to log in to the plug"),
    "password_file": _text(r"/[^\0]+", "an absolute path"),
    "period_seconds": _number(0.2, 30, "seconds"),  # at 30, a window takes three minutes
    "command": (_is_command, 'a list of a program and its arguments, such as ["/usr/local/bin/read-meter", "-w"]'),
    "covers": _text("|".join([*COVERAGES, r"package\+card"]), f"{', '.join(COVERAGES)} or package+card"),
    "run_as": _text(r"[\w.-]+", "the name of a user"),
    "sensor": _text(r"[ -~]{1,64}", 'an I2C address such as "1-0040", a label or a model'),
    "shunt_ohms": _number(0.0001, 10, "ohms"),
}
METER_KEYS = tuple(_RULES)


@dataclass(frozen=True)
class MeterSettings:
    """The keys of [meter], which docs/meters.md explains. Each way to make them raises BoardError for a mistake."""

    kind: str = "auto"
    missed_watts: float | None = None
    address: str = ""  # a host, and perhaps a port
    channel: int | None = None
    user: str = "admin"
    password_file: str | None = None
    period_seconds: float | None = None
    command: tuple[str, ...] = ()
    covers: str = "wall"
    run_as: str | None = None
    sensor: str | None = None
    shunt_ohms: float | None = None

    @classmethod
    def from_table(cls, table: object, keys_above: Collection[str] = ()) -> "MeterSettings":
        """`keys_above` are the file's other keys, one of which may have slipped under the table's heading."""
        if not isinstance(table, dict):
            raise BoardError('meter must be a table: a line [meter], and under it keys such as kind = "shelly"')
        for key, value in table.items():
            if key not in _RULES:
                raise BoardError(f"there is no key {key!r} in [meter]; {_advice(key, keys_above)}")
            if not _RULES[key][0](value):
                shown = "" if key in ("address", "command", "user", "password_file") else f", not {value!r:.80}"
                raise BoardError(f"the value of meter.{key} is not valid: expected {_RULES[key][1]}{shown}")
        kind, values = table.get("kind", "auto"), dict(table)
        for key in (key for key in table if key not in ("kind", "missed_watts", *_KEYS_BY_KIND[kind])):
            kinds = " or ".join(f'"{one}"' for one, keys in _KEYS_BY_KIND.items() if key in keys)
            raise BoardError(f'meter.{key} is for kind = {kinds}, and the kind is "{kind}"')
        for key in (key for key in _NEEDED_BY_KIND.get(kind, ()) if key not in table):
            raise BoardError(f'a meter of the kind "{kind}" needs the key {key}: {_RULES[key][1]}')
        values["address"] = values.get("address", "").removeprefix("http://").rstrip("/")
        values["command"] = tuple(values.get("command", ()))
        return cls(**values)

    @classmethod
    def from_config(cls, path: Path) -> "MeterSettings":
        """From a file of the agent's settings, which need not exist."""
        try:
            return cls.from_table(parse_toml(path.read_text("utf-8-sig")).get("meter", {}))
        except FileNotFoundError:
            return cls()
        except OSError as error:
            raise BoardError(f"cannot read {path}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise BoardError(f"{path} is not TOML in UTF-8: {error}") from None
        except BoardError as error:
            raise BoardError(f"{path}: {error}") from None

    @classmethod
    def from_text(cls, text: str, password_file: str | Path | None = None) -> "MeterSettings":
        """From tasmota:HOST[/CHANNEL], shelly:HOST[/CHANNEL] or command:PROGRAM ARGUMENTS, which measures the wall."""
        kind, _, rest = text.partition(":")
        table: dict[str, object] = {"kind": kind}
        if password_file:
            table["password_file"] = str(Path(password_file).absolute())
        if kind == "command":
            try:
                table.update(command=shlex.split(rest), covers="wall")
            except ValueError as error:
                raise BoardError(f"the meter's command cannot be split into words: {error}") from None
        elif kind in ("tasmota", "shelly"):
            outlet = re.fullmatch(r"(.*[^/])/(\d{1,3})", rest := rest.removeprefix("//"), re.ASCII)
            table.update({"address": outlet[1], "channel": int(outlet[2])} if outlet else {"address": rest})
        else:
            raise BoardError("a meter is named as tasmota:HOST[/CHANNEL], shelly:HOST[/CHANNEL] or command:PROGRAM")
        return cls.from_table(table)


def _advice(key: str, keys_above: Collection[str]) -> str:
    if key == "password":
        return "all users can read this file, so put it in one that only root can read, and name that as password_file"
    if key in keys_above:
        return "it belongs above that line"
    close = difflib.get_close_matches(key.lower(), _RULES, 1)
    return f"did you mean {close[0]}?" if close else f"the keys are {', '.join(_RULES)}"

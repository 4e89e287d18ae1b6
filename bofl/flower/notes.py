"""What travels beside the weights: the server's instruction and the node's account.

Each is one JSON string under the key "bofl", which every version of Flower carries and no strategy averages.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any, Callable

from bofl import wire
from bofl.hook.budget import Stretch

KEY = "bofl"
VERSION = 1
LONGEST_TEXT = 100_000
LATEST_CLOCK_SECONDS = 1e10


@dataclass(frozen=True)
class Instruction:
    seconds: float  # from the send to when the handler must have returned, were there no overhead on the way there
    sent_at: float | None  # on the node's clock, and early by the time that a reply takes; None until that is known
    expected: list[Stretch]
    rounds_left: int | None
    policy: str | None


@dataclass(frozen=True)
class Account:
    returned_at: float  # on the node's clock
    handler_seconds: float
    stretches: list[Stretch]
    train_seconds: float
    joules: float | None
    top_joules: float | None
    paced: bool
    phase: str | None
    reason: str | None


def encode(note: Instruction | Account) -> str:
    return json.dumps({"version": VERSION, **asdict(note)})


def decode_instruction(text: Any) -> Instruction | None:
    """None unless it is well formed."""
    fields = _decode(
        text,
        seconds=_number,
        sent_at=_optional(_number),
        expected=_stretches,
        rounds_left=_optional(lambda value: int(_amount(value))),
        policy=_optional(_text),
    )
    return None if fields is None or not wire.is_seconds(fields["seconds"]) else Instruction(**fields)


def decode_account(text: Any) -> Account | None:
    """None unless it is well formed."""
    fields = _decode(
        text,
        returned_at=_number,
        handler_seconds=_amount,
        stretches=_stretches,
        train_seconds=_amount,
        joules=_optional(_amount),
        top_joules=_optional(_amount),
        paced=bool,
        phase=_optional(_text),
        reason=_optional(_text),
    )
    return None if fields is None else Account(**fields)


def _decode(text: Any, **readers: Callable[[Any], Any]) -> dict[str, Any] | None:
    try:
        note = json.loads(text) if len(text) <= LONGEST_TEXT else {}
        return {name: read(note[name]) for name, read in readers.items()} if note["version"] == VERSION else None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _optional(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else read(value)


def _number(value: Any) -> float:
    if not abs(value) < LATEST_CLOCK_SECONDS:
        raise ValueError(value)
    return float(value)


def _amount(value: Any) -> float:
    if value < 0:
        raise ValueError(value)
    return _number(value)


def _text(value: Any) -> str:
    return "".join(filter(str.isprintable, value))


def _stretches(value: Any) -> list[Stretch]:
    return [Stretch(*map(_amount, stretch)) for stretch in value]

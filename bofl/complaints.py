"""Takes msgspec's complaint about a settings file apart, so that an error can name the key in the user's terms."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec


class Complaint(NamedTuple):
    place: tuple[str | int, ...]  # keys and indices, from the top
    cause: str

    @classmethod
    def of(cls, error: msgspec.ValidationError) -> Complaint:
        cause, _, at = str(error).partition(" - at ")
        words = re.findall(r"\w+", at.partition("$")[2])
        return cls(tuple(int(word) if word.isdecimal() else word for word in words), cause)

    @property
    def unknown_key(self) -> str | None:
        found = re.search("unknown field `(.*)`", self.cause, re.DOTALL)
        return found[1] if found else None

    @property
    def missing_key(self) -> str | None:
        found = re.search("missing required field `(.*)`", self.cause)
        return found[1] if found else None


def suggestion(key: str, keys: Iterable[str], hint: str = "") -> str:
    """`hint` follows the list of keys, which is given when none is close."""
    close = difflib.get_close_matches(key.lower(), list(keys), 1)
    return f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}{hint}"

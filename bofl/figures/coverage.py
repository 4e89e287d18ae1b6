"""What an energy figure covers, and what a total over several boards does.

A figure's `covers` is "wall", "board", "package" or "card", or several joined by "+" for a sum of meters, such as
"package+card". None says that it is not known. A total's `covers` lists those of its parts, as in "board, package".
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Iterable, NamedTuple

# Any word passes, so that a later release's kind of meter is shown by its name. No sum has a word twice.
COVERS = r"[a-z]{1,16}(\+[a-z]{1,16}){0,7}"
UNKNOWN = "unknown"  # stands for None in a total's list
MOST_NAMED = 5  # of the boards that a total leaves out, so that its note stays a line
_WORDS = {
    "wall": "the whole machine at the wall",
    "board": "the board",
    "package": "the processor package",
    "card": "a card",
    UNKNOWN: "an unknown part of the machine",
}


def is_covers(value: object) -> bool:
    """Whether it is well formed as one figure's `covers`."""
    return isinstance(value, str) and re.fullmatch(COVERS, value) is not None


def in_words(covers: str | None) -> str:
    """What a meter covers, to follow "covers" or "for": "the processor package and a card" for "package+card"."""
    return _listed([_WORDS.get(part, part) for part in (covers or UNKNOWN).split("+")])


class Coverage(NamedTuple):
    """What a total is over: how many boards with each `covers`, and the names of those that it leaves out."""

    meters: tuple[tuple[str, int], ...] = ()
    left_out: tuple[str, ...] = ()

    @classmethod
    def of(cls, covers: Iterable[str | None], left_out: Iterable[object] = ()) -> Coverage:
        """`covers` has an entry for each board in the total, which may itself be a total's list."""
        counts = Counter(kind for one in covers for kind in (one or UNKNOWN).split(", "))
        return cls(tuple(sorted(counts.items())), tuple(map(str, left_out)))

    @property
    def covers(self) -> str | None:
        """The total's own `covers`."""
        listed = ", ".join(kind for kind, _ in self.meters)
        return None if listed in ("", UNKNOWN) else listed

    @property
    def unlike(self) -> bool:
        """Whether the total adds up meters that cover different things, or that may."""
        return len(self.meters) > 1

    def sentence(self, what: str = "energy") -> str:
        """For people, as in: Energy covers the board, and leaves out vm-1, whose energy is unknown."""
        if not self.meters:
            return f"No {what} was measured."
        if self.unlike:
            kinds = "; ".join(f"{count} for {in_words(kind)}" for kind, count in self.meters)
            words = f"{what.capitalize()} is a sum over unlike meters ({kinds})"
        else:
            words = f"{what.capitalize()} covers {in_words(self.covers)}"
        if not self.left_out:
            return f"{words}."
        named, more = list(self.left_out[:MOST_NAMED]), len(self.left_out) - MOST_NAMED
        named += [f"{more} more"] if more > 0 else []
        return f"{words}, and leaves out {_listed(named)}, whose {what} is unknown."


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))

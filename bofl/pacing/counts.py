"""How many minibatches a task's rounds really run, which need not be what they declare.

A loop may break off at the same step in every round, take more passes than it said, or have no length at all.
"""

from __future__ import annotations

from collections import deque

ROUNDS_KEPT = 30  # enough for a task whose rounds take turns among a few sizes
ROUNDS_COMPARED = 5  # after one full round, a loop that breaks off is planned in full for so many


class Counts:
    """The declared and the real count of recent rounds. A round with no length declares 0."""

    def __init__(self) -> None:
        self.past: deque[tuple[int, int]] = deque(maxlen=ROUNDS_KEPT)

    def add(self, declared: int, ran: int, instead_of: int = 0) -> None:
        """`instead_of` is the count with which the same round had seemed to end."""
        if self.past and self.past[-1] == (declared, instead_of):
            self.past.pop()
        if ran:
            self.past.append((declared, ran))

    def expected(self, declared: int) -> int | None:
        """What the next round that declares so many will run, or None if the past does not say.

        To expect too few risks the deadline, so a lower count must have repeated. A higher one is believed at once.
        """
        recent = [ran for count, ran in self.past if count == declared][-ROUNDS_COMPARED:]
        if not recent:
            return None
        most, *others = sorted(recent, reverse=True)
        if 0 < declared <= most:
            return max(declared, recent[-1], *others[:1])
        return most if most in others else None

"""Counting minibatches: how far a round has come, and how many a task's rounds really run."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

ROUNDS_KEPT = 30  # enough for a task whose rounds take turns among a few sizes
ROUNDS_COMPARED = 5  # after one full round, a loop that breaks off is planned in full for so many


class Interval(NamedTuple):
    """The time between two progress reports."""

    began_at: float
    seconds: float
    done_before: int  # minibatches
    batches: int
    size: float  # that they are expected to have, in average minibatches


@dataclass
class Progress:
    """Where a round stands, as of its last report."""

    batches: int  # that it is expected to run
    seconds: float  # from its start to its deadline
    due_at: float  # infinite in a hurry
    reported_at: float
    done: int = 0
    stride: int = 1  # minibatches in the last interval

    @property
    def hurry(self) -> bool:
        """Whether it has no deadline, and is to lose no time."""
        return self.due_at == math.inf

    @property
    def batches_left(self) -> int:
        return max(0, self.batches - self.done)

    def advance(self, now: float, done: int, size: float) -> Interval:
        """Take a report, and return the interval that it ends."""
        interval = Interval(self.reported_at, now - self.reported_at, self.done, done - self.done, size)
        self.stride = max(1, interval.batches) if self.done else 1
        self.reported_at, self.done = now, done
        return interval


class Counts:
    """Predicts a round's minibatches from the declared and the real count of recent rounds.

    The two differ when a loop breaks off at the same step in every round, takes more passes than it said, or has no
    length at all. A round with no length declares 0.
    """

    def __init__(self) -> None:
        self.past: deque[tuple[int, int]] = deque(maxlen=ROUNDS_KEPT)

    def add(self, declared: int, ran: int, instead_of: int = 0) -> None:
        """Record a finished round. `instead_of` is the count with which the same round had seemed to end."""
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

"""The time in a round that its minibatches do not explain: warm-up, validation, saving.

A round is cut into slots by how far through it is: the first step, equal shares of the rest, and
the work after the last step. Each slot remembers how much longer it took than its minibatches should have.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

SHARES = 32  # fine enough that validation is let go of soon after it has passed
WARM_UP, TAIL = 0, SHARES + 1
ROUNDS_KEPT = 5  # the worst of these is reserved, so a one-off stall is forgotten after as many rounds
# Guesses for what has never been seen. Validation that takes a fifth of an epoch adds a quarter to its training.
UNSEEN_SHARE_OF_WORK = 0.25
UNSEEN_TAIL_SHARE_OF_SPARE = 0.5


@dataclass(frozen=True)
class _PastRound:
    batches: int
    seconds: list[float | None]  # by slot; None where never seen


class Extras:
    def __init__(self) -> None:
        self._past: deque[_PastRound] = deque(maxlen=ROUNDS_KEPT)
        self.begin(1)

    def begin(self, batches: int) -> None:
        self.batches = batches
        self._spent: dict[int, float] = {}
        self._blind: set[int] = set()
        self._pause_seconds = self._pause_seconds_per_batch = 0.0

    @property
    def seen_a_round(self) -> bool:
        return bool(self._past)

    @property
    def seen_warm_up(self) -> bool:
        return bool(self._past) and self._past[-1].seconds[WARM_UP] is not None

    def add_interval(self, before: int, done: int, extra_seconds: float | None) -> None:
        """Minibatches `before` to `done` ran over by so much, or by None if their setting was not yet known."""
        last = WARM_UP if before == 0 else self._slot(max(before, done - 1))
        for slot in range(self._slot(before), max(last + 1, self._slot(done))):
            self._spent.setdefault(slot, 0.0)
            if extra_seconds is None:
                self._blind.add(slot)
        self._spent[last] += extra_seconds or 0.0

    def add_pause(self, done: int, seconds: float) -> None:
        self.add_interval(done, done, seconds)
        self._pause_seconds += seconds
        self._pause_seconds_per_batch = self._pause_seconds / max(done, 1)

    def end(self, done: int) -> None:
        """Keep the round. What it did not show, for stopping short or under a probe, carries over from the last."""
        self._blind.update(range(self._slot(done), TAIL + 1) if done < self.batches else ())
        earlier: list[float | None] = self._past[-1].seconds if self._past else [None] * (TAIL + 1)
        seconds = [old if slot in self._blind else self._spent.get(slot, 0.0) for slot, old in enumerate(earlier)]
        self._past.append(_PastRound(self.batches, seconds))

    def ahead(self, done: int, top_seconds: float, round_seconds: float) -> tuple[float, float]:
        """Seconds still to come in the present slot, and in all later ones."""
        here = self._slot(done)
        overrun = sum(spent for slot, spent in self._spent.items() if slot != WARM_UP) / max(done, 1)
        guess = max(UNSEEN_SHARE_OF_WORK * top_seconds, self._pause_seconds_per_batch, overrun) * self.batches / SHARES
        tail_guess = UNSEEN_TAIL_SHARE_OF_SPARE * max(0.0, round_seconds - self.batches * top_seconds)
        worst = (0.0, 0.0)
        for past in self._past or [_PastRound(self.batches, [None] * (TAIL + 1))]:
            growth = max(1.0, self.batches / past.batches)
            slots = [
                (tail_guess if slot == TAIL else guess) if seconds is None else seconds * growth
                for slot, seconds in enumerate(past.seconds[here:], here)
            ]
            present = max(0.0, slots[0] - max(0.0, self._spent.get(here, 0.0)))
            worst = max(worst, (present, max(0.0, sum(slots[1:]))), key=sum)
        return worst

    def _slot(self, done: int) -> int:
        """The slot of what comes after `done` minibatches."""
        return WARM_UP if done == 0 else min(TAIL, 1 + done * SHARES // self.batches)

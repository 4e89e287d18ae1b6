"""The overhead model: the time in a round that usual minibatches do not explain, such as warm-up and validation.

A round is cut into slots by how far through it is: the first step, equal shares of the rest, and the work after
the last step. Each slot keeps its overhead in seconds at the top setting, and how long a minibatch took there.
What comes back in the same place round after round is expected. What does not is kept back as a margin.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
import numpy.ma  # `np.median` would otherwise spend 40 ms of a round on importing it

from bofl.pacing.progress import ROUNDS_KEPT, Progress
from bofl.pacing.space import Array

SLOTS = 34  # fine enough that validation is let go of soon after it has passed. It is part of the stored format.
WARM_UP, TAIL = 0, SLOTS - 1
ROUNDS_RESERVED = 5  # the worst of these is reserved, so a one-off is forgotten after as many rounds
ALIKE_RATIO = 2.0  # of two rounds' counts. Ones that differ more, as a trial and a job do, say little of each other.
MOST_GROWTH = 10.0  # of the work amid a shorter round's steps; beyond that, its noise would swallow the deadline
# Until a like round has been seen to its end. Validation that takes a fifth of an epoch adds a quarter to its training.
UNSEEN_SHARE_OF_WORK, UNSEEN_SHARE_OF_SPARE = 0.25, 0.5


class Extra(NamedTuple):
    """Some overhead, in seconds at the top setting. The last two add up to the first, or to a little less."""

    reserved: float  # what the guard allows for it
    waits: float  # what takes as long at any setting
    work: float  # what a slower setting stretches

    @classmethod
    def fixed(cls, seconds: float) -> Extra:
        return cls(seconds, seconds, 0.0)


class PastRound(NamedTuple):
    """One round's overhead, by slot. The lists of seconds are the parts of `Extra`."""

    batches: int
    overhead_seconds: list[float]
    batch_seconds: list[float]  # at the top setting; 0 where unknown
    wait_seconds: list[float]
    work_seconds: list[float]


class Forecast(NamedTuple):
    """What the rest of a round holds, in seconds at the top setting."""

    batch_seconds: float  # of a usual minibatch in the rest of the last round
    usual_seconds: float  # of overhead, as the guard counts it
    worst_seconds: float
    wait_seconds: float  # the usual overhead, as a plan counts it
    work_seconds: float


class OverheadHistory:
    """The overhead of a task's recent rounds."""

    def __init__(self) -> None:
        self.rounds: deque[PastRound] = deque(maxlen=ROUNDS_KEPT)
        # The counts of those seen to their end since the last restart. Stored ones may have been unlike today's.
        self.finished: deque[int] = deque(maxlen=ROUNDS_KEPT)


class Overhead:
    """One round's overhead: a forecast from the history, and a tally that joins the history at the round's end."""

    def __init__(self, history: OverheadHistory, progress: Progress) -> None:
        self._history, self._progress = history, progress
        self._extras, self._batch_seconds = [Extra.fixed(0.0)] * SLOTS, [0.0] * SLOTS
        self._unpriced = [0] * SLOTS  # minibatches whose own time is in `_extras`, since the top setting's was unknown
        self._paused = (WARM_UP, 0.0)  # the slot of the last pause, and the seconds of the pauses in it
        self.like_rounds = [past for past in history.rounds if self._is_like(past.batches)]
        self.seen_to_the_end = any(map(self._is_like, history.finished))
        self._forecasts = [Forecast(0.0, 0.0, 0.0, 0.0, 0.0)] * (SLOTS + 1)
        self.stall_seconds = self.stall_variance = 0.0  # a large stall's length, and the variance of a minibatch
        if rounds := self.like_rounds or list(history.rounds):
            self._learn_forecasts(rounds[-ROUNDS_RESERVED:])
            self._learn_stalls(np.array([past.overhead_seconds for past in rounds]), sum(one.batches for one in rounds))

    def forecast(self, top_seconds: float, after_seconds: float = 0.0) -> Forecast:
        """For the rest of the round, less a pause of `after_seconds` that begins now.

        `top_seconds` is a minibatch's time at the top setting.
        """
        progress, slot = self._progress, self._slot(self._progress.done)
        known, later = self._forecasts[slot : slot + 2]
        if gone := after_seconds + (self._paused[1] if self._paused[0] == slot else 0.0):
            rest = (max(now - gone, then) for now, then in zip(known[1:], later[1:], strict=True))
            known = Forecast(known.batch_seconds, *rest)
        if self.seen_to_the_end:
            return known
        work, so_far = progress.batches * top_seconds, sum(extra.reserved for extra in self._extras[1:])
        guess = max(0.0, so_far) * progress.batches_left / max(progress.done, 1)
        guess += max(UNSEEN_SHARE_OF_WORK * work, UNSEEN_SHARE_OF_SPARE * (progress.seconds - work))
        usual = max(guess, known.usual_seconds)
        return Forecast(known.batch_seconds, usual, max(guess, known.worst_seconds), usual, 0.0)

    def add(self, extra: Extra, done_before: int, batches: int = 0, batch_seconds: float = 0.0) -> None:
        """Tally overhead, in a pause or among `batches` minibatches that should take `batch_seconds` each."""
        slot = WARM_UP if done_before == 0 else self._slot(done_before + max(0, batches - 1))
        old = self._extras[slot]
        self._extras[slot] = Extra(old.reserved + extra.reserved, old.waits + extra.waits, old.work + extra.work)
        self._unpriced[slot] += 0 if batch_seconds or slot == WARM_UP else batches
        self._batch_seconds[slot] = max(self._batch_seconds[slot], batch_seconds * bool(batches))
        if not batches:
            self._paused = (slot, extra.reserved + (self._paused[1] if self._paused[0] == slot else 0.0))

    def end(self, top_seconds: float | None) -> None:
        """Keep the round, if a minibatch's time is known. One that stopped short takes the rest from the one before."""
        progress = self._progress
        if not (progress.done and progress.batches and top_seconds):
            return
        parts = np.transpose(self._extras) - np.outer(Extra.fixed(top_seconds), self._unpriced)
        if not progress.batches_left:
            self._history.finished.append(progress.batches)
        elif self.like_rounds:
            here = self._slot(progress.done) + 1
            parts[:, here:] = _parts(self.like_rounds[-1])[:, here:]
        seconds, waits, work = parts.round(4).tolist()
        self._history.rounds.append(PastRound(progress.batches, seconds, self._batch_seconds, waits, work))

    def _is_like(self, batches: int) -> bool:
        return batches / ALIKE_RATIO <= self._progress.batches <= batches * ALIKE_RATIO

    def _slot(self, done: int) -> int:
        """The slot of what comes after `done` minibatches."""
        return WARM_UP if done == 0 else min(TAIL, 1 + done * (SLOTS - 2) // max(1, self._progress.batches))

    def _learn_forecasts(self, rounds: list[PastRound]) -> None:
        growth = np.clip([[self._progress.batches / past.batches] * SLOTS for past in rounds], 1.0, MOST_GROWTH)
        if not self.like_rounds:
            growth[:, [WARM_UP, TAIL]] = 1.0  # they come once a round, however long it is
        parts = np.stack([_parts(past) for past in rounds], axis=1) * growth  # parts x rounds x slots
        rest = np.maximum(0.0, np.cumsum(parts[:, :, ::-1], axis=2)[:, :, ::-1])
        paces = np.array(rounds[-1].batch_seconds[::-1])
        pace = (np.cumsum(paces) / np.maximum(1, np.cumsum(paces > 0)))[::-1]
        usual, waits, work = np.median(rest, axis=1)
        rows = np.column_stack((pace, usual, rest[0].max(axis=0), waits, work)).tolist()
        self._forecasts[:SLOTS] = [Forecast(*row) for row in rows]

    def _learn_stalls(self, seconds: Array, batches: int) -> None:
        """`seconds` is rounds x slots, and `batches` the sum of those rounds' minibatches."""
        # Nothing is usual until it has come twice.
        usual = np.median(np.pad(seconds, ((0, max(0, 3 - len(seconds))), (0, 0))), axis=0)
        nearby = np.maximum.reduce([usual[:-2], usual[1:-1], usual[2:]])  # reports do not fall alike in every round
        nearby[[0, -1]] = np.maximum(usual[[1, -2]], usual[[2, -3]])
        stalls = np.sort(np.maximum(0.0, seconds[:, 1:-1] - np.maximum(0.0, nearby)), axis=None)
        self.stall_seconds = stalls[-1] = float(stalls[-2])  # the very worst may have been a one-off
        # The forecast, too, is off by the stalls that its rounds happened to have.
        self.stall_variance = float(stalls @ stalls) / batches * (1 + 1 / min(len(seconds), ROUNDS_RESERVED))


def _parts(past: PastRound) -> Array:
    """The parts of `Extra`, by slot."""
    return np.array([past.overhead_seconds, past.wait_seconds, past.work_seconds])

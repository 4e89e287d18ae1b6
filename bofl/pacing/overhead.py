"""The overhead model: the time in a round that steady minibatches do not explain, such as warm-up and validation.

A round is cut into slots by how far through it is: the first step, equal shares of the rest, and the work after
the last step. Each slot keeps its overhead in seconds at the top setting, and how long a minibatch took there.
What comes back in the same place round after round is expected. What does not is a stall.
"""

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


class PastRound(NamedTuple):
    """One round's overhead, by slot."""

    batches: int
    overhead_seconds: list[float]
    batch_seconds: list[float]  # at the top setting; 0 where unknown


class Forecast(NamedTuple):
    """What the rest of a round holds, in seconds at the top setting."""

    batch_seconds: float  # of a steady minibatch in the rest of the last round
    usual_seconds: float  # of overhead
    worst_seconds: float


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
        self._seconds, self._batch_seconds = [0.0] * SLOTS, [0.0] * SLOTS
        self._unpriced = [0] * SLOTS  # minibatches whose own time is in `_seconds`, since the top setting's was unknown
        self.like_rounds = [past for past in history.rounds if self._is_like(past.batches)]
        self._seen_to_the_end = any(map(self._is_like, history.finished))
        self._forecasts = [Forecast(0.0, 0.0, 0.0)] * SLOTS
        self.stall_seconds = self.stall_variance = 0.0  # a large stall's length, and the variance of a minibatch
        if rounds := self.like_rounds or list(history.rounds):
            seconds = np.array([past.overhead_seconds for past in rounds])
            self._learn_forecasts(seconds, rounds)
            self._learn_stalls(seconds, sum(past.batches for past in rounds))

    def forecast(self, top_seconds: float) -> Forecast:
        """For the rest of the round, whose minibatches take `top_seconds` each at the top setting."""
        progress = self._progress
        known = self._forecasts[self._slot(progress.done)]
        if self._seen_to_the_end:
            return known
        work = progress.batches * top_seconds
        overrun = max(0.0, sum(self._seconds[1:])) * progress.batches_left / max(progress.done, 1)
        guess = overrun + max(UNSEEN_SHARE_OF_WORK * work, UNSEEN_SHARE_OF_SPARE * (progress.seconds - work))
        return Forecast(known.batch_seconds, max(guess, known.usual_seconds), max(guess, known.worst_seconds))

    def add(self, seconds: float, done_before: int, batches: int = 0, batch_seconds: float = 0.0) -> None:
        """Tally `seconds` of overhead, in a pause or among `batches` minibatches that should take `batch_seconds`."""
        slot = WARM_UP if done_before == 0 else self._slot(done_before + max(0, batches - 1))
        self._seconds[slot] += seconds
        self._unpriced[slot] += 0 if batch_seconds or slot == WARM_UP else batches
        self._batch_seconds[slot] = max(self._batch_seconds[slot], batch_seconds)

    def end(self, top_seconds: float | None) -> None:
        """Keep the round, if a minibatch's time is known. One that stopped short takes the rest from the one before."""
        progress = self._progress
        if progress.done == 0 or not top_seconds:
            return
        seconds = [tally - count * top_seconds for tally, count in zip(self._seconds, self._unpriced, strict=True)]
        if not progress.batches_left:
            self._history.finished.append(progress.batches)
        elif self.like_rounds:
            here = self._slot(progress.done) + 1
            seconds[here:] = self.like_rounds[-1].overhead_seconds[here:]
        self._history.rounds.append(PastRound(progress.batches, seconds, self._batch_seconds))

    def _is_like(self, batches: int) -> bool:
        return 1 / ALIKE_RATIO <= batches / self._progress.batches <= ALIKE_RATIO

    def _slot(self, done: int) -> int:
        """The slot of what comes after `done` minibatches."""
        return WARM_UP if done == 0 else min(TAIL, 1 + done * (SLOTS - 2) // self._progress.batches)

    def _learn_forecasts(self, seconds: Array, rounds: list[PastRound]) -> None:
        """`seconds` is rounds x slots."""
        growth = np.clip([[self._progress.batches / past.batches] * SLOTS for past in rounds], 1.0, MOST_GROWTH)
        if not self.like_rounds:
            growth[:, [WARM_UP, TAIL]] = 1.0  # they come once a round, however long it is
        rest = np.maximum(0.0, np.cumsum((seconds * growth)[-ROUNDS_RESERVED:, ::-1], axis=1)[:, ::-1])
        paces = np.array(rounds[-1].batch_seconds[::-1])
        pace = (np.cumsum(paces) / np.maximum(1, np.cumsum(paces > 0)))[::-1]
        columns = (pace, np.median(rest, axis=0), rest.max(axis=0))
        self._forecasts = [Forecast(*row) for row in np.column_stack(columns).tolist()]

    def _learn_stalls(self, seconds: Array, batches: int) -> None:
        """`seconds` is rounds x slots, and `batches` the sum of those rounds' minibatches."""
        usual = np.median(seconds, axis=0)
        nearby = np.maximum.reduce([usual[:-2], usual[1:-1], usual[2:]])  # reports do not fall alike in every round
        nearby[[0, -1]] = np.maximum(usual[[1, -2]], usual[[2, -3]])
        stalls = np.sort(np.maximum(0.0, seconds[:, 1:-1] - np.maximum(0.0, nearby)), axis=None)
        self.stall_seconds = stalls[-1] = float(stalls[-2])  # the very worst may have been a one-off
        self.stall_variance = float(stalls @ stalls) / batches

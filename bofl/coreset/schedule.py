"""How much of a round's work fits its deadline, from the speed measured so far. It needs no agent."""

from __future__ import annotations

import statistics
from typing import Any, Callable, Iterable, Iterator, MutableMapping, NamedTuple, TypeVar

Item = TypeVar("Item")
RECENT_BATCHES = 32  # the slowest of these is allowed for before each minibatch
BATCH_ROOM, LEAST_MARGIN_SECONDS = 1.25, 0.02
SIZE_MARGIN = 0.02  # of a coreset's time, so that its last pass is seldom cut
SELECTION_ROOM, MOST_SELECTION_SHARE = 1.5, 0.25  # on the time that selecting should take, and of the time left


class Allowance(NamedTuple):
    batches: int  # of the coreset
    selection_seconds: float


class Schedule:
    """`memory` lasts from round to round. `top_batch_seconds` is a minibatch's time, if the clocks could be higher."""

    def __init__(
        self,
        passes: int,
        due: float,
        clock: Callable[[], float],
        memory: MutableMapping[str, Any],
        top_batch_seconds: Callable[[], float | None] = lambda: None,
    ) -> None:
        self._due, self._clock, self._memory, self._top_batch_seconds = due, clock, memory, top_batch_seconds
        self._later = passes  # that have not begun
        self._intervals: list[float] = []  # each minibatch's; the first holds the warm-up
        self._pass_batches, self._start_seconds = 0, 0.0  # of the first pass, and of the loader before a first batch
        self._ended_at: float | None = None
        self._gaps: list[float] = []
        self.cut = False  # a pass was ended early

    def allowance(self, selection_seconds: float) -> Allowance | None:
        """Between passes. None if the rest fits in full at top clocks. `selection_seconds` is a desktop's."""
        self._note_gap()
        whole = self._intervals[1 : self._pass_batches - 1] or self._intervals[1:2] or self._intervals
        if not whole:
            return None
        batch = self._top_batch_seconds() or statistics.fmean(whole + self._intervals[self._pass_batches :])
        left = self._due - self._clock() - self._later * self._between + self._gap - LEAST_MARGIN_SECONDS
        last_batch = min(batch, self._intervals[self._pass_batches - 1])  # it is often short
        if self._later * (batch * (self._pass_batches - 1) + last_batch) <= left:
            return None
        wanted = SELECTION_ROOM * selection_seconds * self._memory.get("selection_slowness", 1.0)
        selecting = min(wanted, MOST_SELECTION_SHARE * left)
        usable = (1 - SIZE_MARGIN) * (left - selecting) - (BATCH_ROOM - 1) * batch
        return Allowance(max(0, min(self._pass_batches - 1, int(usable / self._later / batch))), selecting)

    def note_selection(self, seconds: float, expected_seconds: float) -> None:
        self._memory["selection_slowness"] = max(0.5, seconds / expected_seconds)

    def run_pass(self, start: Callable[[], Iterable[Item]]) -> Iterator[Item]:
        """Yields items while there is time for them, and for one in each later pass, since few loops survive none."""
        self._note_gap()
        self._later -= 1
        began_at = self._clock()
        if self._intervals and not self._has_time(0, self._start_seconds):
            self.cut, self._ended_at = True, began_at
            return iter(())
        return self._timed(iter(start()), began_at)

    def _timed(self, items: Iterator[Item], began_at: float) -> Iterator[Item]:
        first_pass, handed_at = not self._intervals, None
        try:
            for item in items:
                now = self._clock()
                if handed_at is None:
                    self._start_seconds = now - began_at
                else:
                    self._intervals.append(now - handed_at)
                    if not self._has_time(self._later if len(self._intervals) > 1 else 0):
                        self.cut, handed_at = True, None
                        return
                handed_at = now
                yield item
        finally:
            self._ended_at = self._clock()
            if handed_at is not None:
                self._intervals.append(self._ended_at - handed_at)
            if first_pass:
                self._pass_batches = len(self._intervals)

    def _has_time(self, later_passes: int, start_seconds: float = 0.0) -> bool:
        recent = self._intervals[max(1, len(self._intervals) - RECENT_BATCHES) :] or self._intervals
        left = self._due - self._clock() - start_seconds - LEAST_MARGIN_SECONDS
        left -= self._later * self._gap + later_passes * self._start_seconds
        # A pass's first minibatch is held to less, or one slow minibatch would take the room kept for it.
        room = BATCH_ROOM * max(recent) * (1 + bool(later_passes) / 2)
        if room + later_passes * sum(recent) / len(recent) <= left:
            return True
        top = self._top_batch_seconds()
        return top is not None and (1 + later_passes) * top <= left  # the agent's guard keeps the margin

    @property
    def _gap(self) -> float:
        """The user's work between passes, such as validation. Until one is seen, that of the last round."""
        return max(self._gaps, default=float(self._memory.get("gap_seconds", 0.0)))

    @property
    def _between(self) -> float:
        return self._gap + self._start_seconds

    def _note_gap(self) -> None:
        if self._ended_at is not None:
            self._gaps.append(self._clock() - self._ended_at)
            self._memory["gap_seconds"], self._ended_at = self._gap, None

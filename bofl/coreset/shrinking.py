"""One round's passes over a DataLoader: in full, on a coreset, or cut short, as the schedule allows."""

from __future__ import annotations

import copy
from collections import deque
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np

from bofl.coreset.gradients import LastLayer
from bofl.coreset.schedule import Schedule
from bofl.coreset.selection import Coreset, expected_seconds, select


class Shrinking:
    """`choose` is `select`, or what a comparison puts in its place."""

    def __init__(
        self,
        loader: Any,
        layer: LastLayer,
        schedule: Schedule,
        clock: Callable[[], float],
        seed: int,
        choose: Callable[..., Coreset] = select,
    ) -> None:
        self._loader, self._layer, self._schedule, self._clock, self._choose = loader, layer, schedule, clock, choose
        self._draw, self._begun = np.random.default_rng(seed), False
        self._batch_size = 0
        self.coreset: list[tuple[Any, float]] | None = None  # each sample's index and weight
        self._blind = False  # there was no coreset for want of gradients

    @property
    def note(self) -> str | None:
        """What became of the work, if it did not fit."""
        notes = [
            self.coreset and f"later epochs ran on a coreset of {len(self.coreset)} samples",
            self._blind and "no coreset could be chosen: the last layer did not show each batch's gradient in turn",
            self._schedule.cut and "stopped early for the deadline",
        ]
        return ", and ".join(filter(None, notes)) or None  # type: ignore[arg-type]

    def next_pass(self, last: bool) -> Callable[[], Iterator[Any]]:
        """Decide, and select if need be. The pass starts when the result is called."""
        first, self._begun = not self._begun, True
        if first and not last:
            return lambda: self._watched(self._gathering(), None)
        fits = first or not self._schedule.first_pass_whole or self._schedule.allowance(0.0) is None
        if not fits and self.coreset is None:
            self._select()
        if fits or self.coreset is None:
            return lambda: self._schedule.run_pass(lambda: self._loader)
        order = [self.coreset[row] for row in self._draw.permutation(len(self.coreset))]
        batches = [order[start : start + self._batch_size] for start in range(0, len(order), self._batch_size)]
        indices, weights = ([[one[part] for one in batch] for batch in batches] for part in range(2))
        return lambda: self._watched(indices, iter(weights))

    def _select(self) -> None:
        if not (indices := self._layer.indices):
            self._blind = True
            return
        labels = self._layer.labels
        allowance, began_at = self._schedule.allowance(expected := expected_seconds(labels)), self._clock()
        if allowance is not None and allowance.batches:
            size, seed = allowance.batches * self._batch_size, int(self._draw.integers(2**32))
            rows, weights = self._choose(
                self._layer.features, labels, size, seconds=allowance.selection_seconds, seed=seed
            )
            self.coreset = [(indices[row], weight) for row, weight in zip(rows.tolist(), weights.tolist())]
            self._schedule.note_selection(self._clock() - began_at, expected)

    def _gathering(self) -> Iterator[Sequence[Any]]:
        for indices in self._loader.batch_sampler:
            self._batch_size = max(self._batch_size, len(indices))
            yield indices

    def _watched(self, sampler: Iterable[Sequence[Any]], weights: Iterator[Sequence[float]] | None) -> Iterator[Any]:
        """The loader's batches for the sampler's indices, with the layer told of each."""
        asked: deque[Sequence[Any]] = deque()  # workers fetch ahead

        def noting() -> Iterator[Sequence[Any]]:
            for indices in sampler:
                asked.append(indices)
                yield indices

        def telling(batches: Iterator[Any]) -> Iterator[Any]:
            with self._layer.watching():
                for batch in batches:
                    self._layer.expect(asked.popleft(), None if weights is None else next(weights))
                    yield batch

        loader = copy.copy(self._loader)
        # A DataLoader refuses to have these set, and a new one would lose a subclass's ways.
        vars(loader).update(batch_sampler=noting(), persistent_workers=False, _iterator=None, in_order=True)
        return telling(self._schedule.run_pass(lambda: loader))

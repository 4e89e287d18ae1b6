"""One round's passes over a DataLoader: in full, on a coreset, or cut short, as the schedule allows."""

from __future__ import annotations

import weakref
from typing import Any, Callable, Iterable, Iterator, Sequence

import numpy as np

from bofl.coreset import collation
from bofl.coreset.gradients import LastLayer
from bofl.coreset.passes import NotingSampler, Pass, WatchedPass
from bofl.coreset.schedule import Schedule
from bofl.coreset.selection import Coreset, expected_seconds, select

LEAST_GATHERED = 0.9  # of an epoch's samples; a loop may skip a short last batch, or a few that fail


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
        self._sampler = NotingSampler(loader.batch_sampler)  # of the first pass
        self._latest: weakref.ref[Pass] | None = None  # weak, so that a pass ends when its loop drops it
        self.coreset: list[tuple[Any, float]] | None = None  # each sample's index and weight
        self._obstacle: str | None = None  # to a coreset

    @property
    def note(self) -> str | None:
        """What became of the work, if it did not fit."""
        notes = [
            self.coreset and f"later epochs ran on a coreset of {len(self.coreset)} samples",
            self._obstacle and f"no coreset could be chosen: {self._obstacle}",
            self._schedule.cut and "stopped early for the deadline",
        ]
        return ", and ".join(filter(None, notes)) or None  # type: ignore[arg-type]

    @property
    def open_pass(self) -> Pass | None:
        latest = None if self._latest is None else self._latest()
        return latest if latest is not None and latest.open else None

    def next_pass(self, last: bool) -> Callable[[], Iterator[Any]]:
        """Decide, and select if need be. The pass starts when the result is called."""
        self.close_pass()
        first, self._begun = not self._begun, True
        if first and not last:
            return lambda: self._start(self._sampler, None)
        fits = first or not self._schedule.first_pass_whole or self._schedule.allowance(0.0) is None
        if not fits and self.coreset is None and self._obstacle is None:
            self._select()
        if fits or self.coreset is None:
            return lambda: self._start(None, None)
        order, size = [self.coreset[row] for row in self._draw.permutation(len(self.coreset))], self._sampler.batch_size
        batches = [order[start : start + size] for start in range(0, len(order), size)]
        indices, weights = ([[one[part] for one in batch] for batch in batches] for part in range(2))
        return lambda: self._start(NotingSampler(indices), weights)

    def close_pass(self) -> None:
        if (latest := self.open_pass) is not None:
            latest.close()

    def _start(self, sampler: NotingSampler | None, weights: Iterable[Sequence[float]] | None) -> Pass:
        if sampler is None:
            new = Pass(self._loader, self._schedule)
        else:
            new = WatchedPass(self._loader, self._schedule, self._layer, sampler, weights)
        self._latest = weakref.ref(new)
        return new

    def _select(self) -> None:
        if not (indices := self._layer.indices) or len(indices) < LEAST_GATHERED * self._sampler.rows:
            self._obstacle = "the last layer did not show each batch's gradient in turn"
            return
        if collation.sorts(self._loader, indices[: self._sampler.batch_size]):
            self._obstacle = "the loader's collate_fn changes the samples' order"
            return
        labels = self._layer.labels
        allowance, began_at = self._schedule.allowance(expected := expected_seconds(labels)), self._clock()
        if allowance is not None and allowance.batches:
            size, seed = allowance.batches * self._sampler.batch_size, int(self._draw.integers(2**32))
            rows, weights = self._choose(
                self._layer.features, labels, size, seconds=allowance.selection_seconds, seed=seed
            )
            self.coreset = [(indices[row], weight) for row, weight in zip(rows.tolist(), weights.tolist())]
            self._schedule.note_selection(self._clock() - began_at, expected)

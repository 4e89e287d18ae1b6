"""`bofl.coreset.paced`: `bofl.paced`, and less work when even top clocks cannot meet the deadline."""

from __future__ import annotations

import time
import zlib
from collections import defaultdict
from typing import Any, Callable, Iterable

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from bofl.coreset.gradients import LastLayer, watchable_layers
from bofl.coreset.schedule import Schedule
from bofl.coreset.shrinking import Shrinking
from bofl.hook import arguments
from bofl.hook.devices import wait_for_devices
from bofl.hook.loader import PacedLoader, stand_in, unwrapped
from bofl.hook.loader_round import LoaderRound
from bofl.hook.passes import Passes

SYNC_SECONDS = 0.1
_memories: dict[object, dict[str, Any]] = defaultdict(dict)  # by workload, where no Flower mod keeps one


def paced(
    loader: DataLoader[Any],
    model: nn.Module,
    epochs: int = 1,
    deadline: float | None = None,
    task: str | None = None,
    *,
    policy: str | None = None,
    fixed_schedule: bool = False,
) -> PacedLoader[Any]:
    """As `bofl.paced` while the work fits the deadline. `model` is the classifier that the loop trains.

    Otherwise the passes after the first yield a coreset, whose weights reach the gradients with no change to the
    loop. If not even one pass fits, it yields as much as does. The report says which.
    """
    plain = unwrapped(loader)
    if not isinstance(plain, DataLoader) or isinstance(plain.dataset, IterableDataset) or plain.batch_size is None:
        raise TypeError("a coreset needs a torch DataLoader with a batch_size, over a dataset with indices")
    watchable_layers(model)  # a wrong model is refused at the call
    options = arguments.checked_options(deadline, task, policy, fixed_schedule)
    return stand_in(plain, _ShrinkingPasses(model, epochs, options))


class _ShrinkingPasses(Passes):
    _shrinking: Shrinking | None = None

    def __init__(self, model: nn.Module, epochs: int, options: arguments.Options) -> None:
        self._model = model
        super().__init__(arguments.checked_count("epochs", epochs), None, options)

    def source(self, loader: Any, first: bool) -> Callable[[], Iterable[Any]]:
        round_ = self.round
        assert round_ is not None
        if first:
            self._close_pass()
            self._shrinking = None if round_.firm_due is None else self._begin(loader, round_, round_.firm_due)
        if self._shrinking is None:
            return super().source(loader, first)
        self._schedule.passes_left = self.left  # a peek has used up none
        return self._shrinking.next_pass(last=self.left == 1)

    def length_of(self, loader: Any) -> int:
        """In a pass it is that pass's, so that a loop can tell its last batch."""
        open_pass = None if self._shrinking is None else self._shrinking.open_pass
        return len(loader if open_pass is None else open_pass)

    def finish(self) -> None:
        self._close_pass()
        super().finish()

    def _close_pass(self) -> None:
        if self._shrinking is not None:
            self._shrinking.close_pass()

    def _begin(self, loader: Any, round_: LoaderRound, due: float) -> Shrinking:
        workload = (self.options.task, type(self._model), len(loader), self.left)
        memory = _memories[workload] if self.budget is None else self.budget.memory
        # Seeded from torch's state without a draw, so that a round that fits trains exactly as it would have.
        clock, seed = _synced_clock(), zlib.crc32(torch.get_rng_state().numpy().tobytes())
        self._schedule = Schedule(self.left, due, clock, memory, round_.top_batch_seconds)
        shrinking = Shrinking(loader, LastLayer(self._model), self._schedule, clock, seed)
        round_.shrunk = lambda: (shrinking.note, len(shrinking.coreset) if shrinking.coreset else None)
        return shrinking


def _synced_clock() -> Callable[[], float]:
    """CUDA runs ahead of Python, so the clock waits for it now and then."""
    synced_at = 0.0

    def clock() -> float:
        nonlocal synced_at
        if time.monotonic() > synced_at + SYNC_SECONDS:
            wait_for_devices()
            synced_at = time.monotonic()
        return time.monotonic()

    return clock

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
    """Pace `epochs` passes over `loader` as `bofl.paced` does, and shrink the work if it does not fit the deadline.

    The passes after the first then yield a coreset, whose weights reach the gradients with no change to the loop.
    If not even one pass fits, it yields as much as does. The report says which.
    `model` is the classifier that the loop trains, and the other arguments are those of `bofl.paced`.
    """
    plain = unwrapped(loader)
    if not isinstance(plain, DataLoader) or isinstance(plain.dataset, IterableDataset) or plain.batch_size is None:
        raise TypeError("a coreset needs a torch DataLoader with a batch_size, over a dataset with indices")
    watchable_layers(model)  # a wrong model is refused at the call
    options = arguments.checked_options(deadline, task, policy, fixed_schedule)
    return stand_in(plain, _ShrinkingPasses(model, epochs, options))


class _ShrinkingPasses(Passes):
    """A paced loader's passes, which come from a `Shrinking` in any round that has a firm deadline."""

    _shrinking: Shrinking | None = None

    def __init__(self, model: nn.Module, epochs: int, options: arguments.Options) -> None:
        self._model = model
        super().__init__(arguments.checked_count("epochs", epochs), None, options)

    def source(self, loader: Any, new_round: LoaderRound | None) -> Callable[[], Iterable[Any]]:
        if new_round is not None:
            self._close_pass()
            self._shrinking = self._begin(loader, new_round)
        return super().source(loader, new_round) if self._shrinking is None else self._shrinking.plan_pass(self.left)

    def length_of(self, loader: Any) -> int:
        """The open pass's length, so that a loop can tell its last batch, or else the loader's."""
        open_pass = None if self._shrinking is None else self._shrinking.open_pass
        return len(loader if open_pass is None else open_pass)

    def finish(self) -> None:
        self._close_pass()
        super().finish()

    def _close_pass(self) -> None:
        if self._shrinking is not None:
            self._shrinking.close_pass()

    def _begin(self, loader: Any, round_: LoaderRound) -> Shrinking | None:
        # The passes are cut to end at the deadline, so the server must keep time for the work that follows them.
        round_.terms = round_.terms._replace(until_return=False)
        if round_.terms.firm_deadline is None:
            return None
        due = round_.started_at + round_.terms.firm_deadline
        workload = (self.options.task, type(self._model), len(loader), self.left)
        memory = _memories[workload] if self.budget is None else self.budget.memory
        # Seeded from torch's state without a draw, so that a round that fits trains exactly as it would have.
        clock, seed = _synced_clock(), zlib.crc32(torch.get_rng_state().numpy().tobytes())
        schedule = Schedule(self.left, due, clock, memory, round_.top_batch_seconds)
        shrinking = Shrinking(loader, LastLayer(self._model), schedule, clock, seed)
        round_.shrunk = lambda: (shrinking.reason, len(shrinking.coreset) if shrinking.coreset else None)
        return shrinking


def _synced_clock() -> Callable[[], float]:
    """A clock that waits for the device now and then, since CUDA runs behind Python."""
    synced_at = 0.0

    def clock() -> float:
        nonlocal synced_at
        if time.monotonic() > synced_at + SYNC_SECONDS:
            wait_for_devices()
            synced_at = time.monotonic()
        return time.monotonic()

    return clock

"""`bofl.paced`: a stand-in for a data loader that turns its passes into a round."""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Callable, Generic, Iterable, Iterator, TypeVar

from bofl.hook import arguments, interruptions, naming, overrides
from bofl.hook.budget import Budget, current_budget
from bofl.hook.loader_round import LoaderRound
from bofl.hook.report import Report

Batch = TypeVar("Batch")


def paced(
    loader: Iterable[Batch],
    epochs: int = 1,
    deadline: float | None = None,
    task: str | None = None,
    *,
    batches: int | None = None,
    policy: str | None = None,
    fixed_schedule: bool = False,
) -> PacedLoader[Batch]:
    """Pace the next `epochs` passes over `loader` as one round, due `deadline` seconds after the first begins.

    `batches` is the round's count of minibatches, for a loader with no length or a loop that takes only some.
    The other options are those of `Round`.
    """
    options = arguments.checked_options(deadline, task, policy, fixed_schedule)
    return PacedLoader(unwrapped(loader), Passes(epochs, batches, options))


def unwrapped(loader: Iterable[Batch]) -> Iterable[Batch]:
    """For `self.loader = bofl.paced(self.loader)`, in every round."""
    if isinstance(loader, PacedLoader):
        loader.close()
        return loader.__wrapped__
    return loader


class PacedLoader(Generic[Batch]):
    """Yields the loader's own batches. Attributes that it does not have are the loader's."""

    def __init__(self, loader: Iterable[Batch], passes: Passes) -> None:
        self.__wrapped__, self._passes = loader, passes

    def __iter__(self) -> Iterator[Batch]:
        return self._passes.next_pass(self.__wrapped__)

    def __len__(self) -> int:
        return self._passes.length_of(self.__wrapped__)

    def __bool__(self) -> bool:
        return bool(self.__wrapped__)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # copy and pickle probe for these before `__wrapped__` is set
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("__wrapped__", "_passes"):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, in this process or another, is the plain loader: the round stays here."""
        return _itself, (self.__wrapped__,)

    @property
    def report(self) -> Report | None:
        """None before the first pass, and the round so far until the last has ended."""
        return self._passes.round.report if self._passes.round else None

    def close(self) -> None:
        """End the round now, whatever passes are left."""
        self._passes.finish()


class Passes:
    """Counts passes into a round. Open passes keep it alive, and the round ends with it at the latest."""

    round: LoaderRound | None = None
    _latest: weakref.ref[_Pass[Any]] | None = None  # weak, since dropping a pass is how a loop leaves it

    def __init__(self, epochs: int, batches: int | None, options: arguments.Options) -> None:
        self._epochs = self.left = arguments.checked_count("epochs", epochs)
        self._batches = None if batches is None else arguments.checked_count("batches", batches)
        self.options, self._caller = options, naming.caller_name()
        self.budget: Budget | None = None
        overrides.read()  # a wrong variable is named at the call

    def next_pass(self, loader: Iterable[Batch]) -> Iterator[Batch]:
        interruptions.raise_any()
        budget = current_budget.get()
        if budget is not None and budget is not self.budget:  # a loader kept from one Flower message to the next
            self.finish()
            self.round, self.left, self.budget = None, self._epochs, budget
        if self.left == 0:
            return iter(loader)
        first = self.round is None
        if self.round is None:
            self.round = LoaderRound(self._caller, self._count(loader), self.options)
            self.round.start_passes(self._epochs)
        self._supersede_pass()
        start = self.source(loader, first)
        self.left = max(0, self.left - 1)  # a signal's handler may have closed the loader meanwhile
        self.round.resume()
        self._latest = weakref.ref(new := _Pass(self, self.round, loader, start))
        return new

    def length_of(self, loader: Any) -> int:
        return len(loader)

    def source(self, loader: Iterable[Batch], first: bool) -> Callable[[], Iterable[Batch]]:
        """What the next pass yields. Between passes, this is called while the round is paused."""
        return lambda: loader

    def finish(self) -> None:
        if self.round is not None:
            self.left = 0
            self._supersede_pass()
            self.round.finish()

    def _supersede_pass(self) -> None:
        """A loop that calls `next` itself never runs a pass to its end."""
        if self._latest is not None and (latest := self._latest()) is not None:
            latest.supersede()

    def _count(self, loader: Any) -> int | None:
        if self._batches is None:
            with contextlib.suppress(TypeError, NotImplementedError):  # a stream has no length
                return self._epochs * len(loader)
        return self._batches

    def __del__(self) -> None:
        with interruptions.kept():
            self.finish()


class _Pass(Iterator[Batch]):
    """Not a generator, which would put off `iter(loader)` and so change the order of random draws."""

    def __init__(self, passes: Passes, round_: LoaderRound, loader: Any, start: Callable[[], Iterable[Batch]]) -> None:
        self._passes, self._round, self._loader = passes, round_, loader
        self._open, self._last, self._holding_batch = True, passes.left == 0, False
        self._superseded = False
        self._batches = iter(start())

    def supersede(self) -> None:
        """Its last batch is done, and dropping it no longer says that the loop has stopped."""
        self._superseded = True
        self._count_batch()

    def __next__(self) -> Batch:
        interruptions.raise_any()
        if not self._open:
            return next(self._batches)
        first = not self._holding_batch
        self._count_batch()
        try:
            batch = next(self._batches)
        except StopIteration:
            self._open = False
            if self._last:
                self._round.finish()
            else:
                self._round.pause()
            raise
        except BaseException:
            self._round.break_off(holding_batch=False)  # a loop that skips bad batches resumes with its next step
            raise
        if first:
            self._round.name_after(batch, getattr(self._loader, "batch_size", None))
        self._holding_batch = True
        return batch

    def __len__(self) -> int:
        return self._passes.length_of(self._loader)

    def __bool__(self) -> bool:
        return True

    def __del__(self) -> None:
        """`break` and exceptions drop the iterator, which is the only sign that they give."""
        if self._open and not self._superseded:
            with interruptions.kept():
                try:
                    self._round.break_off(self._holding_batch)
                finally:
                    if self._last:
                        self._round.finish()

    def _count_batch(self) -> None:
        if self._holding_batch:
            self._holding_batch = False
            self._round.step()


def _itself(loader: Iterable[Batch]) -> Iterable[Batch]:
    return loader

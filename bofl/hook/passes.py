"""Decides which passes over a paced loader make up its round, and says so when none does.

A pass counts once the loop asks it for a second batch. Until then it may be a peek, such as `next(iter(loader))`.
"""

from __future__ import annotations

import atexit
import dataclasses
import math
import os
import sys
import weakref
from typing import Any, Callable, Iterable

from bofl.hook import arguments, naming, overrides
from bofl.hook.budget import Budget, current_budget
from bofl.hook.link import warn_once
from bofl.hook.loader_round import LoaderRound
from bofl.hook.report import Report

MOST_PEEKS = 2  # in a row; a loop with more takes one batch from each `iter`
_unused: weakref.WeakSet[Passes] = weakref.WeakSet()


@dataclasses.dataclass(eq=False)
class Pass:
    round: LoaderRound | None  # None while it is no part of one
    asked: int = 0  # times, for a batch
    counted: bool = False  # as an epoch
    open: bool = True


class Passes:
    """`epochs` and `batches` are None unless they were given, and one that was given says when the round ends."""

    def __init__(self, epochs: int | None, batches: int | None, options: arguments.Options) -> None:
        self._epochs, self._batches, self.options = epochs, batches, options
        self._caller, self._pid = naming.caller_name(), os.getpid()
        self.budget: Budget | None = None
        self.copied = False  # another library has read what it needs to make a loader of its own
        # Flower makes a client for evaluation too, whose training loader is rightly left alone.
        self._must_be_used = epochs != 0 and (current_budget.get() is not None or "flwr" not in sys.modules)
        self._reset()
        overrides.read()  # a wrong variable is named at the call
        _unused.add(self)

    def _reset(self) -> None:
        self.round: LoaderRound | None = None
        self._first_round: LoaderRound | None = None
        self._active: Pass | None = None  # the one last used; dropping any other says nothing of the loop
        self._used = self._peeks = 0  # passes that counted, and those since that did not
        self._closed = self._spans_passes = False  # the latter by `batches` alone

    @property
    def left(self) -> int:
        return max(0, (1 if self._epochs is None else self._epochs) - self._used)

    @property
    def report(self) -> Report | None:
        if self.round is None or self._first_round is None:
            return None
        first, last = self._first_round.report, self.round.report
        if first is None or last is None or self.round is self._first_round:
            return last
        seconds = self.round.started_at - self._first_round.started_at + last.seconds
        batches = self.round.done_before + last.batches
        return Report(
            seconds=seconds,
            deadline=first.deadline,
            met=None if first.deadline is None else seconds <= first.deadline,
            batches=batches,
            task=first.task,
            paced=first.paced and last.paced,
            reason=f"ran {batches} minibatches, since more passes came after the {first.batches} that were planned",
            phase=first.phase,
            idle_watts=last.idle_watts,
            energy_reason="the round had seemed to end, so the time between its passes was not measured",
        )

    def begin_pass(self, loader: Any) -> tuple[Pass, Callable[[], Iterable[Any]]]:
        """The pass, and what it yields."""
        budget = current_budget.get()
        if budget is not None and budget is not self.budget:  # a loader kept from one Flower message to the next
            self.finish()
            self._reset()
            self.budget = budget
        if self._closed or self._epochs == 0 or not _gradients_on():  # without them, it is an evaluation
            return Pass(None, open=False), lambda: loader
        if self.round is not None and (self.round.ended or (self._epochs is not None and not self.left)):
            return Pass(None, open=budget is self.budget), lambda: loader
        if self.round is not None:
            self._leave_last_pass(self.round)
        first = self.round is None
        if self.round is None:
            self.round = self._first_round = self._start(loader)
        batches = self.source(loader, first)
        self.round.resume()
        self._active = Pass(self.round)
        return self._active, batches

    def before_batch(self, pass_: Pass) -> None:
        pass_.asked += 1
        if pass_.asked == 2:
            if pass_.round is None:
                self._go_on(pass_)
            self._count(pass_)
        if pass_.round is not None:
            peeked = self._active is not pass_ and self._is_peek(self._active)
            self._active, pass_.round = pass_, self.round or pass_.round  # another pass may have started it anew
            pass_.round.take_back(counts=not peeked)
            pass_.round.resume()

    def hand_out(self, pass_: Pass, batch: Any, loader: Any) -> None:
        if pass_.round is not None:
            if pass_.round.ended and not self._closed:
                warn_once("the loop went on after its round had ended: call bofl.paced again for each round")
            pass_.round.hand_out(batch, loader)
            if pass_.asked == 1 and _length(lambda: self.length_of(loader)) == 1:
                self._count(pass_)

    def pass_ended(self, pass_: Pass) -> None:
        pass_.open = False
        self._count(pass_)
        if pass_.round is not None:
            if self._complete(pass_):
                pass_.round.finish()
            else:
                pass_.round.awaits_pass = self._spans_passes and self._used == 1
                pass_.round.pause()

    def pass_dropped(self, pass_: Pass) -> None:
        """By a `break` or an exception, or after a peek."""
        if not pass_.open or pass_ is not self._active or pass_.round is None:
            return
        peeked = self._is_peek(pass_)
        if self._peeks and not (peeked or pass_.counted):
            pass_.round.await_step()  # `next(iter(loader))` at every step drops the pass before the step has run
            return
        try:
            pass_.round.break_off(counts=not peeked)
        finally:
            if self._complete(pass_):
                pass_.round.finish()

    def length_of(self, loader: Any) -> int:
        return len(loader)

    def source(self, loader: Any, first: bool) -> Callable[[], Iterable[Any]]:
        """What the next pass yields. Between passes, this is called while the round is paused."""
        return lambda: loader

    def finish(self) -> None:
        if self.round is not None:
            self.round.finish()

    def close(self) -> None:
        """No more passes are paced. It may be the user's wish that none was."""
        self._must_be_used, self._closed = False, self.round is not None
        self.dropped()

    def dropped(self) -> None:
        self.finish()
        if self in _unused and os.getpid() == self._pid:
            _unused.discard(self)
            if self.copied and (self.round is None or self.round.done <= 1):
                warn_once(
                    "the paced loader was copied or rebuilt, as Accelerate's prepare and Opacus's make_private do, "
                    "and the loop ran over the copy: call bofl.paced last, on the loader that they return"
                )
            elif self._must_be_used and (self.round is None or not self.round.done):
                warn_once(
                    "no training loop in Python ran over the loader that bofl.paced returned: loop over that one, "
                    "with torch's gradients on, or else use bofl.Round or a trainer's callback"
                )

    def _start(self, loader: Any) -> LoaderRound:
        length = _length(lambda: len(loader))
        batches, passes = self._batches, self.left
        if batches is None and length is not None:
            batches = passes * length
        elif batches and length and self._epochs is None:
            passes = math.ceil(batches / length)
            self._spans_passes = passes > 1
        round_ = LoaderRound(self._caller, batches, self.options)
        round_.start_passes(passes)
        return round_

    def _leave_last_pass(self, round_: LoaderRound) -> None:
        """If all before was a look at the data, the round starts anew."""
        last, self._active = self._active, None
        peeked = self._is_peek(last)
        if last is not None and last.asked and not last.counted:
            self._peeks += 1
            if not peeked and self._batches is None:
                warn_once("the loop takes one batch from each iter(), and two were taken for peeks: pass batches=")
        if peeked and not self._used and not round_.done:
            round_.cancel()
            self.round = None
        else:
            round_.take_back(counts=not peeked)

    def _is_peek(self, pass_: Pass | None) -> bool:
        """Where `batches` was given, every batch is one of them."""
        if pass_ is None or pass_.counted:
            return False
        return not pass_.asked or (self._batches is None and self._peeks < MOST_PEEKS)

    def _count(self, pass_: Pass) -> None:
        if not pass_.counted and pass_.round is not None:
            pass_.counted, self._used, self._peeks = True, self._used + 1, 0
            _unused.discard(self)

    def _complete(self, pass_: Pass) -> bool:
        """Whether the round ends with this pass."""
        assert pass_.round is not None
        if self._epochs is not None and pass_.counted:
            return not self.left
        if self._batches is not None:
            return pass_.round.done >= self._batches
        return pass_.counted and not pass_.round.done_before and pass_.round.done >= (pass_.round.expected or 0)

    def _go_on(self, pass_: Pass) -> None:
        """A pass after the round's end belongs to it, unless a count that was given says otherwise."""
        if self.round is None or self._closed:
            return
        if self._epochs is not None or self._batches is not None:
            self.finish()  # a loop that calls `next` itself never runs its last pass to the end
            warn_once(
                "the loop took more passes than were declared: correct epochs= or batches=, "
                "and call bofl.paced again for each round"
            )
            return
        warn_once(
            "the loop took more passes than planned, so they run at top clocks: pass epochs=, "
            "and call bofl.paced again for each round"
        )
        if self.round.ended:
            self.round = self.round.go_on()
        pass_.round = self.round
        self.round.step()  # the batch that showed this to be a pass


def _length(length_of: Callable[[], int]) -> int | None:
    try:
        return arguments.count_if_known(length_of())
    except Exception:  # a stream has no length, and each library has its own way to say so
        return None


def _gradients_on() -> bool:
    return "torch" not in sys.modules or bool(sys.modules["torch"].is_grad_enabled())


@atexit.register
def _warn_of_unused_loaders() -> None:
    for passes in list(_unused):
        passes.dropped()

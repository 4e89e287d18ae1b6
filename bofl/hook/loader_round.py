"""The round behind a paced loader, which sees batches handed out where a `Round` is told of steps."""

from __future__ import annotations

import opcode
import threading
import time
from typing import Any

from bofl.hook import arguments, naming
from bofl.hook.devices import wait_for_devices
from bofl.hook.link import warn_once
from bofl.hook.report import Report
from bofl.hook.round import Round
from bofl.hook.states import (
    PAST_THE_STEPS,
    PAUSES,
    Fetching,
    Holding,
    HoldingLast,
    Machine,
    PassDue,
    Paused,
    PresumedDone,
)
from bofl.hook.triggers import Alarm

# A loop that calls `next` itself never says that its last batch is done. After so many usual steps and seconds more,
# that batch is taken to have been as quick as the others.
LAST_BATCH_PATIENCE = (3, 0.5)
_FETCHING, _HOLDING = Fetching(), Holding()  # made once, since every step enters both
_HELD = (Holding, HoldingLast)


class LoaderRound(Round):
    """A round in which a batch counts as a step once the loop asks for the next one, or leaves."""

    def __init__(self, caller: str, batches: int | None, passes: int, options: arguments.Options) -> None:
        super().__init__(batches, **options._asdict())
        self.caller, self.passes = caller, passes  # by its start, the caller may be a progress bar or a trainer
        self._first: LoaderRound | None = None  # the round that this one continues
        self._done_before = 0
        self._loop, self._last_batch_alarm = Machine(_FETCHING), Alarm(self._link.lock)
        self._timed_from: tuple[float, int] | None = None  # the first step after the warm-up or a pause: when, which

    @property
    def ended(self) -> bool:
        """Whether no more steps count."""
        return isinstance(self._machine.state, PAST_THE_STEPS)

    @property
    def has_usual_count(self) -> bool:
        """Whether it has run as many steps as the task's earlier rounds did. A continuation never has."""
        return not self._done_before and self.done >= (self._link.expected or 0)

    @property
    def whole_report(self) -> Report | None:
        """The report of this round together with the one that it continues."""
        last = self.report
        if last is None or self._first is None or (first := self._first.report) is None:
            return last
        seconds, batches = self.started_at - self._first.started_at + last.seconds, self._done_before + last.batches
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

    def start(self) -> LoaderRound:
        """Start the round. A task with no name gets one later, from its first batch."""
        self._settle_terms()
        self._begin(self.passes)
        return self

    def continuation(self) -> LoaderRound:
        """A round for passes that come after this one's end. It has the same deadline, and runs at top clocks."""
        more = LoaderRound(self.caller, self._batches, 1, arguments.Options(None, self._task, self._options.policy))
        more._first, more._done_before = self._first or self, self._done_before + self.done
        more._settle_terms()
        deadline, why = self.terms.deadline, more.terms.why_top_clocks
        if deadline is not None or self.terms.why_top_clocks is not None:
            why = "top clocks, since more passes came than were planned"
        seconds_left = None if deadline is None else self.started_at + deadline - more.started_at
        more.terms = more.terms._replace(deadline=seconds_left, why_top_clocks=why)
        more._begin(1, done_before=more._done_before)
        return more

    def top_batch_seconds(self) -> float | None:
        """A minibatch's time at top clocks, if the agent has run any slower and can still raise them."""
        summary = self._pause_summary or self._link.ask("peek") or {}
        return summary.get("top_batch_seconds") if summary.get("paced") else None

    def hand_out(self, batch: Any, loader: Any) -> None:
        """The loop gets a batch."""
        if self._task is None:
            self.batch_name = naming.batch_name(batch, loader)
            self._name_task()
            self._report_progress()
        self._loop.move(_HOLDING)
        if self._timed_from is None and self.done:
            self._timed_from = (time.monotonic(), self.done)
        if self.done + 1 == (self._link.expected or self._batches) and self._running:
            if self.done > self._link.reported:
                self._report_progress()
            self.watch_last_batch(_in_for_loop())

    def watch_last_batch(self, in_for_loop: bool = False) -> None:
        """The loop may never come back from the batch that it has, so an alarm is set to count it."""
        with self._link.lock:
            since, done = self._timed_from or (self.started_at, 0)
            if self.done == done:
                since, done = self.started_at, 0
            if self.done and self._running:
                now, (steps, seconds) = time.monotonic(), LAST_BATCH_PATIENCE
                step_seconds = (now - since) / (self.done - done)
                if self._loop.move(HoldingLast(now + step_seconds, in_for_loop)):
                    self._last_batch_alarm.set(now + steps * step_seconds + seconds, self._presume_done)

    def take_back(self, counts: bool) -> bool:
        """The loop is done with its batch, if it has one. Returns whether that was a step, which a peek's is not."""
        if isinstance(self._loop.state, HoldingLast):
            with self._link.lock:  # the alarm may be counting that batch
                self._loop.move(_HOLDING)
        stepped = counts and self._loop.state is _HOLDING
        self._loop.move(_FETCHING)
        if stepped:
            self.step()
        return stepped

    def resume(self) -> None:
        if isinstance(self._machine.state, PAUSES):
            self._timed_from = None
            super().resume()

    def pause_between_passes(self, another_is_due: bool) -> None:
        if another_is_due:
            self._loop.move(PassDue())
        self.pause()

    def break_off(self, counts: bool = True) -> None:
        """The loop left its pass, perhaps for good, so the clocks go back at once unless that keeps happening.

        A batch that may have been only a peek is left uncounted, until the next pass or the round's end decides.
        """
        if not self._running:
            return
        with self._link.lock:
            if isinstance(self._loop.state, HoldingLast):
                self._loop.move(_HOLDING)
            elif isinstance(self._loop.state, PresumedDone):
                self.resume()  # a `for` leaves as soon as it is done, so the last step was slower than presumed
            at_once = self._pause_summary is None and not self._enclosed and self._link.take_spare_request()
            try:
                wait_for_devices()
                if at_once and self.done > self._link.reported:
                    self._report_progress(device_is_idle=True)
            finally:
                if counts:
                    self._count_held_batch()
                self._machine.move(Paused(time.monotonic()))
                if at_once:
                    self._announce_pause(broken=True)
                self._announce_pause_later()

    def cancel(self) -> None:
        """End a round that was only a peek at the data, so that nothing is recorded or learnt."""
        with self._link.lock:
            if self._running:
                self._link.ask("end", done=self.done, cancel=True)
                self._close(self._make_report(self._seconds(), None, finished=True))
                if self._budget is not None:
                    self._budget.withdraw(self)

    def finish(self) -> None:
        """End the round. Outside Flower it ends with its last minibatch, however long it has been left since."""
        if self._running:
            with self._link.lock:
                pass_was_due = isinstance(self._loop.state, PassDue)
                self._count_held_batch()
                self._finish(irregular=pass_was_due or self.done == 1)
            if pass_was_due:
                warn_once(
                    "the loop took fewer batches than batches= says: correct that, or if it goes over them again "
                    "with itertools.cycle, which keeps a copy, use iter(loader) for each pass"
                )

    @property
    def _counted(self) -> int:
        return self.done + (isinstance(self._loop.state, _HELD) and not self.ended)

    @property
    def _enclosed(self) -> bool:
        return self._budget is not None

    def _count_held_batch(self) -> None:
        self.done = self._counted
        self._loop.move(_FETCHING)

    def _presume_done(self) -> None:
        """Count a last batch that the loop has not come back from. The round only pauses, since the loop yet may."""
        if isinstance(state := self._loop.state, HoldingLast) and self._running:
            self.done += 1
            self._loop.move(PresumedDone() if state.in_for_loop else _FETCHING)
            self._machine.move(Paused(min(state.presumed_end, time.monotonic())))
            self._announce_pause()

    def _make_way(self) -> None:
        """A new round of the same thread ends one that has had all its batches."""
        if self._running and self._thread == threading.get_ident():
            with self._link.lock:
                self._presume_done()
                if self._done_before or (self._planned and self._counted >= self._planned):
                    self.finish()
        super()._make_way()

    def _catch_up(self) -> None:
        if isinstance(self._machine.state, PAUSES):
            self._announce_pause(broken=True)
        else:
            super()._catch_up()


def _in_for_loop() -> bool:
    """Whether a `for` statement is asking for this batch, and not a call of `next`."""
    frame = naming.calling_frame()
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == opcode.opmap["FOR_ITER"]

"""The round behind a paced loader, which sees batches handed out where a `Round` is told of steps."""

from __future__ import annotations

import opcode
import threading
import time
from typing import Any

from bofl.hook import arguments, naming
from bofl.hook.link import warn_once
from bofl.hook.round import Round

# A loop that calls `next` itself never says that its last batch is done. After so many usual steps and seconds more,
# that batch is taken to have been as quick as the others.
LAST_BATCH_PATIENCE = (3, 0.5)


class LoaderRound(Round):
    """A batch counts as a step once the loop asks for the next one, or leaves."""

    def __init__(self, caller: str, batches: int | None, options: arguments.Options) -> None:
        super().__init__(batches, **options._asdict())
        self.caller = caller  # by now the caller may be a progress bar or a trainer
        self._thread = threading.get_ident()
        self._holding = False  # the loop has a batch that is not yet counted
        self._presumed_end: float | None = None  # while the loop may never say that this batch is done
        self._presume_at: float | None = None  # while a timer waits to say so
        self._in_for_loop = False
        self._flowing_since: tuple[float, int] | None = None  # the first step since the last pause: when, and which
        self.done_before = 0  # in the round that this one goes on with
        self.awaits_pass = False  # one pass has fallen short of the count that was given

    @property
    def done(self) -> int:
        return self._done

    @property
    def ended(self) -> bool:
        return self._final is not None

    def start_passes(self, passes: int) -> None:
        self._prepare()
        self._begin(passes)

    def go_on(self) -> LoaderRound:
        """A round for passes that come after this one's end. It has the same deadline, and runs at top clocks."""
        more = LoaderRound(self.caller, self._batches, arguments.Options(None, self._task, self._policy, False))
        more._prepare()
        more._deadline = None if self._deadline is None else self.started_at + self._deadline - more.started_at
        if self._deadline is not None or self._why_hurried is not None:
            more._why_hurried = "top clocks, since more passes came than were planned"
        more.done_before = self.done_before + self._done
        more._begin(1, more.done_before)
        return more

    def cancel(self) -> None:
        """It was only a look at the data, so nothing is recorded or learnt."""
        with self._lock:
            if self._running:
                self._ask("end", done=self._done, cancel=True)
                self._close(self._make_report(self._seconds(), None, finished=True))
                if self._budget is not None:
                    self._budget.rounds.remove(self)

    def top_batch_seconds(self) -> float | None:
        """A minibatch's time at top clocks, if the agent has run any slower and can still raise them."""
        summary = self._pause_summary or self._ask("peek") or {}
        return summary.get("top_batch_seconds") if summary.get("paced") else None

    def hand_out(self, batch: Any, loader: Any) -> None:
        if self._task is None:
            self.batch_name = naming.batch_name(batch, loader)
            self._name()
            self._report_progress()
        self._holding = True
        if self._flowing_since is None and self._done:
            self._flowing_since = (time.monotonic(), self._done)
        if self._done + 1 == self._planned and self._running:
            self._catch_up()
            self._in_for_loop = _in_for_loop()
            self.await_step()

    def await_step(self) -> None:
        """The loop may never come back from the batch that it has."""
        with self._lock:
            since, done = self._flowing_since or (self.started_at, 0)
            if self._done == done:
                since, done = self.started_at, 0
            if self._done and self._holding and self._running:
                now, (steps, seconds) = time.monotonic(), LAST_BATCH_PATIENCE
                step_seconds, timer_runs = (now - since) / (self._done - done), self._presume_at is not None
                self._presumed_end, self._presume_at = now + step_seconds, now + steps * step_seconds + seconds
                if not timer_runs:
                    self._watch_step()

    def take_back(self, counts: bool = True) -> None:
        """The loop is done with its batch, if it has one. That of a peek does not count."""
        if self._presumed_end is not None:
            with self._lock:  # the timer may be counting that batch
                self._presumed_end = None
        holding, self._holding = self._holding, False
        if holding and counts:
            self.step()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._flowing_since, self.awaits_pass = None, False
            super().resume()

    def break_off(self, counts: bool = True) -> None:
        """The loop left its pass, perhaps for good, so the clocks go back at once unless that keeps happening.

        A batch that may have been only a peek is left uncounted, until the next pass or the round's end decides.
        """
        if not self._running:
            return
        assert self._link is not None
        with self._lock:
            self._presumed_end = None
            if self._in_for_loop:  # which leaves as soon as it is done, so the last step was slower than presumed
                self.resume()
            at_once = self._pause_summary is None and self._link.take_spare_request()
            try:
                if at_once:
                    self._catch_up()
            finally:
                if counts:
                    self._done, self._holding = self._counted, False
                self.pause()
                if at_once and self._running:
                    self._announce_pause(broken=True)

    def finish(self) -> None:
        """Unlike a `Round`, it ends with its last minibatch, however long it has been left since."""
        if self._running:
            with self._lock:
                self._done, self._holding, self._presumed_end = self._counted, False, None
                self._irregular = self.awaits_pass or self._done == 1
                self._end()
            if self.awaits_pass:
                warn_once(
                    "the loop took fewer batches than batches= says: correct that, or if it goes over them again "
                    "with itertools.cycle, which keeps a copy, use iter(loader) for each pass"
                )

    @property
    def _counted(self) -> int:
        return self._done + self._holding

    def _make_way(self) -> None:
        """A new round of the same thread ends one that has had all its batches."""
        if self._running and self._thread == threading.get_ident():
            with self._lock:
                self._presume_done()
                if self.done_before or (self._planned and self._counted >= self._planned):
                    self.finish()
        super()._make_way()

    def _watch_step(self) -> None:
        assert self._presume_at is not None
        wait = self._presume_at - time.monotonic()
        if self._presumed_end is None or wait <= 0 or not self._call_later(wait, self._watch_step):
            self._presume_at = None
            self._presume_done()

    def _presume_done(self) -> None:
        """It pauses, since the loop may yet come back."""
        if self._presumed_end is not None and self._running:
            self._done, self._holding = self._counted, False
            self._paused_at = min(self._presumed_end, time.monotonic())
            self._announce_pause(broken=False)
            self._presumed_end = None


def _in_for_loop() -> bool:
    """Whether a `for` statement is asking for this batch, and not a call of `next`."""
    frame = naming.calling_frame()
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == opcode.opmap["FOR_ITER"]

"""`bofl.Round`: counts a round's steps, and reports them when the agent asks. Its states are in `states`."""

from __future__ import annotations

import atexit
import math
import threading
import time
import weakref
from typing import Any, Callable

from bofl import protocol
from bofl.hook import arguments, naming
from bofl.hook.advice import advice
from bofl.hook.budget import Budget, Terms, current_budget, settle
from bofl.hook.cards import cards_in_use
from bofl.hook.devices import wait_for_devices
from bofl.hook.link import Link, warn_once
from bofl.hook.report import Report, agents_figures, record
from bofl.hook.states import PAST_THE_STEPS, PAUSES, Announced, Ended, Machine, New, Paused, Training, WrappingUp
from bofl.hook.triggers import Alarm

# A shorter pause passes for part of a minibatch, so that short epochs add no messages.
SHORTEST_PAUSE_SECONDS = 0.2
MEASURABLE_SECONDS = 1.0  # in a shorter round, unknown energy is nothing out of the ordinary
_begun: set[weakref.ref[Round]] = set()  # a WeakSet cannot be copied while another thread changes it


class Round:
    """Paces one round of any training loop. Use it as a context manager, and call `step` after each minibatch.

    Args:
        batches: The round's count of steps. Without one, the agent only measures until it has learnt the count.
        deadline: Seconds from the round's start. Under Flower it comes from the server. With none, it only measures.
        task: The name that learning is kept under. By default it is made of the script's, the model's and the batch's.
        policy: "adaptive" (the default), "paper", "gpu-only", "max", or "governor", which only measures.
        fixed_schedule: The board stays on until the deadline however soon the round ends, so the wait's energy counts.
    """

    def __init__(
        self,
        batches: float | None = None,
        deadline: float | None = None,
        task: str | None = None,
        *,
        policy: str | None = None,
        fixed_schedule: bool = False,
    ) -> None:
        if batches is not None and not hasattr(batches, "__float__"):
            raise TypeError(f"batches={batches!r} is not a number: pass a whole number, or None if it is unknown")
        self._options = arguments.checked_options(deadline, task, policy, fixed_schedule)
        self.done, self._batches = 0, arguments.count_if_known(batches)
        self._machine, self._link = Machine(New()), Link()
        self._pause_alarm = Alarm(self._link.lock)
        self._last_pause_seconds: float | None = None
        self._last_peek: dict[str, Any] | None = None  # the summary that `report` last got
        self.caller = naming.caller_name()
        self.batch_name: str | None = None  # with `caller`, for the task's default name
        # From `bofl.coreset`: how it has cut the work down, and to how many samples.
        self.shrunk: Callable[[], tuple[str | None, int | None]] | None = None
        # The rest is settled at the start.
        self.started_at, self.terms = math.nan, Terms()
        self._task: str | None = None
        self._budget: Budget | None = None
        self._thread: int | None = None
        self._named_cards: list[str] = []

    def __enter__(self) -> Round:
        return self.start()

    def __exit__(self, error_type: object, *_: object) -> None:
        self._finish(irregular=error_type is not None)

    def start(self) -> Round:
        """Start the round. With `finish`, it is for callbacks, where `with` does not fit."""
        self._settle_terms()
        self._name_task()
        self._begin(passes=1)
        return self

    def step(self, total: float | None = None) -> None:
        """Count one more step as done. `total` gives or corrects the round's count, unless it says "unknown"."""
        if not isinstance(state := self._machine.state, Training):
            if isinstance(state, PAST_THE_STEPS):
                return
            if isinstance(state, New):
                raise RuntimeError("this round has not started: use `with bofl.Round(...) as pace:`, or call start()")
            self.resume()
        self.done += 1
        link = self._link
        urgent = self.done == (link.expected or self._batches)
        if total is not None and (count := arguments.count_if_known(total)) not in (None, self._batches):
            self._batches, urgent = count, link.take_spare_request()
        if urgent or self.done >= link.next_report or time.monotonic() >= link.report_by:
            self._report_progress(urgent)

    def pause(self) -> None:
        """Mark the start of other work, such as validation. It lasts until `resume` or the next step."""
        with self._link.lock:
            if isinstance(self._machine.state, Training) and self._running:
                try:
                    wait_for_devices()
                finally:
                    self._machine.move(Paused(time.monotonic()))
                    if self._pause_will_last() and self._link.take_spare_request():
                        self._announce_pause()
                    self._announce_pause_later()

    def resume(self) -> None:
        """Mark the end of other work."""
        with self._link.lock:
            if isinstance(self._machine.state, Announced) and self._running:
                wait_for_devices()
            self._leave_pause()

    def finish(self) -> None:
        """End the round, which puts the clocks back. Under Flower, it goes on to pace the rest of the handler."""
        self._finish(irregular=False)

    def end_with_handler(self) -> None:
        """For `bofl.flower`: end the round for good."""
        self.finish()
        if isinstance(state := self._machine.state, WrappingUp):
            self._end(state.irregular)

    @property
    def report(self) -> Report | None:
        """What the round took: None before the start, and the round so far until it has finished."""
        with self._link.lock:
            if not self._open:
                return state.report if isinstance(state := self._machine.state, Ended) else None
            if self._last_peek is None or (self._pause_summary is None and self._link.take_spare_request()):
                self._announce_pause()
                self._last_peek = self._pause_summary or self._link.ask("peek")
            summary = self._pause_summary or self._last_peek
            return self._make_report(self._seconds(), summary if self._link.up else None, finished=not self._running)

    @property
    def options(self) -> arguments.Options:
        """What the call asked for."""
        return self._options

    @property
    def _planned(self) -> int | None:
        return self._link.expected or self._batches

    @property
    def _counted(self) -> int:
        """The steps that a report shows."""
        return self.done

    @property
    def _open(self) -> bool:
        return not isinstance(self._machine.state, (New, Ended)) and self._link.ours

    @property
    def _running(self) -> bool:
        """Whether it is open, and more steps may come."""
        return self._open and not isinstance(self._machine.state, WrappingUp)

    @property
    def _enclosed(self) -> bool:
        """Whether something will end the round however its loop goes, so that a pause cannot be its end."""
        return True

    @property
    def _pause_summary(self) -> dict[str, Any] | None:
        return state.summary if isinstance(state := self._machine.state, Announced) else None

    # New -> Training

    def _settle_terms(self) -> None:
        if not isinstance(self._machine.state, New):
            raise RuntimeError("a Round runs once: make a new one for each round")
        environment = arguments.environment_options()
        self._start_clock()
        self._budget = current_budget.get()
        self.terms = settle(self._options, self._budget.admit(self) if self._budget else Terms(), environment)
        self._task = environment.task or self._options.task

    def _start_clock(self) -> None:
        for other in _open_rounds():
            other._make_way()
        self.started_at, self._thread = time.monotonic(), threading.get_ident()

    def _name_task(self) -> None:
        if self._task is None:
            model_name = self._budget.model_name if self._budget else naming.model_name()
            self._task = " ".join(filter(None, [self.caller, model_name, self.batch_name]))

    def _begin(self, passes: int, **more: Any) -> None:
        self._named_cards = arguments.environment_cards()
        _begun.add(weakref.ref(self, _begun.discard))
        self._link.connect()
        self._machine.move(Training())
        self._link.report(
            "begin",
            task=self._task,
            batches=self._batches,
            seconds=self.terms.deadline and self.terms.deadline - self._seconds(),
            passes=passes,
            cards=self._cards() if self._link.up else None,
            hurry=self.terms.why_top_clocks is not None,
            **more,
            **{name: getattr(self.terms, name) for name in ("rounds_left", "policy", "count_wait", "job", "round")},
        )

    def _make_way(self) -> None:
        """Another round begins, and one that was left between passes or is wrapping up must not seem to overlap it."""
        if isinstance(state := self._machine.state, WrappingUp) and self._thread == threading.get_ident():
            self._end(state.irregular)
        self._announce_pause()

    # Training

    def _report_progress(self, urgent: bool = False, device_is_idle: bool = False) -> None:
        if self._link.up and not device_is_idle:
            wait_for_devices()
        urgent = urgent or self.done == self._planned
        work: dict[str, Any] = {"done": self.done, "batches": self._batches, "task": self._task}
        # Many a loop first touches its card in its first step.
        first_step = self._link.up and self.done and not self._link.reported
        self._link.report("progress", urgent=urgent, **work, **({"cards": self._cards()} if first_step else {}))

    def _cards(self) -> list[str]:
        return self._named_cards or cards_in_use()

    # Paused -> Announced -> Training

    def _pause_will_last(self) -> bool:
        """Whether to announce a pause at once, so that all of it is measured. In a hurry, that disturbs no search."""
        seconds = self._last_pause_seconds or self._link.last_pause_seconds
        return self.terms.why_top_clocks is not None if seconds is None else seconds >= SHORTEST_PAUSE_SECONDS

    def _announce_pause_later(self) -> None:
        """Announce the pause once it has lasted. The loop may never come back, so an alarm has to do it."""
        if isinstance(state := self._machine.state, Paused) and self._link.up:
            self._pause_alarm.set(state.since + SHORTEST_PAUSE_SECONDS, self._announce_pause)

    def _announce_pause(self, broken: bool = False) -> None:
        """Tell the agent of a pause that it does not know of. `broken` says that the loop broke off, maybe for good."""
        if self._running:
            with self._link.lock:
                if isinstance(state := self._machine.state, Paused):
                    how: dict[str, Any] = {"seconds_ago": time.monotonic() - state.since, "broken": broken}
                    if summary := self._link.ask("pause", done=self.done, enclosed=self._enclosed, **how):
                        self._machine.move(Announced(state.since, summary))

    def _leave_pause(self) -> None:
        state = self._machine.state
        if isinstance(state, PAUSES) and self._machine.move(Training()):
            self._last_pause_seconds = time.monotonic() - state.since
            if isinstance(state, Announced):
                self._link.report("resume")

    # -> WrappingUp -> Ended

    def _finish(self, irregular: bool) -> None:
        """The loop is over. `irregular` says that its count tells nothing of other rounds."""
        if not self._running:
            return
        if not self.terms.until_return:
            self._end(irregular)
            return
        with self._link.lock:
            try:
                wait_for_devices(at_any_cost=True)
            finally:
                self._leave_pause()
                if self._machine.move(WrappingUp(irregular)):
                    self._link.report("progress", done=self.done, batches=self._batches, task=self._task, last=True)
                    self._last_peek = None

    def _end(self, irregular: bool) -> None:
        """End the round and make its report."""
        if not self._open:
            return
        with self._link.lock:
            try:
                self._catch_up()
            finally:
                seconds, shrunk = self._seconds(), self.shrunk and self.shrunk()[0]
                summary = self._link.ask("end", done=self._counted, shrunk=shrunk, irregular=irregular)
                if self._close(report := self._make_report(seconds, summary, finished=True)):
                    self._record(report)
        if summary is not None and not report.paced and report.batches and self.terms.policy != "governor":
            warn_once(advice(summary, self.terms, self._planned))

    def _catch_up(self) -> None:
        """Bring the agent up to date. The other work of a last pause lies inside the round."""
        wait_for_devices(at_any_cost=True)
        self._leave_pause()
        if self.done > self._link.reported:
            self._report_progress(device_is_idle=True)

    def _record(self, report: Report) -> None:
        record(report)

    def _close(self, report: Report) -> bool:
        """Keep the report and hang up. Returns False if another thread or a signal's handler got there first."""
        ended = self._machine.move(Ended(report))
        self._link.close()
        self.shrunk = None  # it refers back to this round, and holds the model
        _begun.discard(weakref.ref(self))
        return ended

    # The report

    def _seconds(self) -> float:
        """A round that ends in a pause ended when the pause began."""
        state = self._machine.state
        return (state.since if isinstance(state, PAUSES) else time.monotonic()) - self.started_at

    def _make_report(self, seconds: float, summary: dict[str, Any] | None, finished: bool) -> Report:
        summary = summary or {"paced": False, "reason": self._link.failure or "a signal's handler cut in on the hook"}
        seconds = max(seconds, summary.get("seconds", 0.0))  # a round is not over until the agent has seen it end
        if summary.get("fault"):
            warn_once(advice(summary, self.terms, self._planned))
        how_shrunk, coreset = self.shrunk() if self.shrunk else (None, None)
        energy_reason = summary.get("energy_reason") if seconds > MEASURABLE_SECONDS else None
        reasons = [summary["reason"], how_shrunk, summary["paced"] and self.terms.why_top_clocks]
        reasons += protocol.anomalies(self._counted, self._batches, energy_reason, finished)
        return Report(
            seconds=seconds,
            deadline=self.terms.deadline,
            met=None if self.terms.deadline is None else seconds <= self.terms.deadline,
            batches=self._counted,
            task=self._task,
            reason="; ".join(filter(None, reasons)) or None,
            coreset=coreset,
            share=min(1.0, self.done / self._batches) if how_shrunk and self._batches else 1.0,
            **agents_figures(summary),
        )


def _open_rounds() -> list[Round]:
    return [round_ for round_ in (reference() for reference in _begun.copy()) if round_ is not None]


@atexit.register
def _finish_open_rounds() -> None:
    """End the rounds that are open at exit, while they can still be reported."""
    for round_ in _open_rounds():
        round_.end_with_handler()

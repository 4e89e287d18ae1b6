"""`bofl.Round`: counts a round's steps, and reports them when the agent asks."""

from __future__ import annotations

import _thread
import atexit
import math
import os
import sys
import threading
import time
import weakref
from typing import Any, Callable

from bofl.hook import arguments, models, naming, overrides
from bofl.hook.budget import Budget, current_budget
from bofl.hook.devices import wait_for_devices
from bofl.hook.link import Link, warn_once
from bofl.hook.report import Report, SettingUse

# The agent names the next step to report from the recent pace. If steps then slow down, this limit takes over.
REPORT_WITHIN_SECONDS = 0.5
# A shorter pause passes for part of a minibatch, so that short epochs add no messages.
SHORTEST_PAUSE_SECONDS = 0.2
MEASURABLE_SECONDS = 1.0  # in a shorter round, unknown energy is nothing out of the ordinary
_open: set[weakref.ref[Round]] = set()  # a WeakSet cannot be copied while another thread changes it


class Round:
    """One round of `batches` steps, due `deadline` seconds after it starts. Use it as a context manager.

    Under `pace_mod` or `paced_client` the deadline and the policy come from the server's message.
    Without a deadline, or a count that it was given or has learnt, the agent only measures.
    `fixed_schedule` says that the board stays on until the deadline however soon the round ends, so that the wait's
    energy is counted.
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
        self._batches = arguments.count_if_known(batches)
        self.expected: int | None = None  # the count that the task's earlier rounds ran, once the agent has said
        options = arguments.checked_options(deadline, task, policy, fixed_schedule)
        self._deadline, self._task, self._policy, self._count_wait = options
        self.caller, self._overrides = naming.caller_name(), overrides.read()
        self.batch_name: str | None = None  # with `caller`, for the task's default name
        self._irregular = False  # its count says nothing of the task's other rounds
        self._budget: Budget | None = None
        self._lock = threading.RLock()  # a timer announces pauses
        self._link: Link | None = None
        self._timer_runs = False
        self._final: Report | None = None
        self._pid = os.getpid()
        self._done = self._reported = 0
        self._next_report: float = 0
        self._stride: int | None = None
        self._report_by = -math.inf
        self._paused_at: float | None = None
        self._pause_summary: dict[str, Any] | None = None  # set while the agent knows of the pause
        self._latest_summary: dict[str, Any] | None = None
        self._why_hurried: str | None = None
        self.started_at = math.nan
        self.firm_due: float | None = None  # when work would be in vain, on the monotonic clock
        # How `bofl.coreset` has cut the work down, and to how many samples.
        self.shrunk: Callable[[], tuple[str | None, int | None]] | None = None

    def __enter__(self) -> Round:
        return self.start()

    def __exit__(self, error_type: object, *_: object) -> None:
        self._irregular = error_type is not None
        self.finish()

    def start(self) -> Round:
        """With `finish`, for callbacks, where `with` does not fit."""
        self._prepare()
        self._name()
        self._begin(passes=1)
        return self

    def step(self, total: float | None = None) -> None:
        """One more step is done. `total` gives or corrects the round's count of steps, unless it says "unknown"."""
        if self._final is not None:
            return
        if self._link is None:
            raise RuntimeError("this round has not started: use `with bofl.Round(...) as pace:`, or call start()")
        if self._paused_at is not None:
            self.resume()
        self._done += 1
        due = self._done == self._planned
        if total is not None and (count := arguments.count_if_known(total)) not in (None, self._batches):
            self._batches, due = count, self._link.take_spare_request()
            self._next_report = 0 if due else self._next_report
        if due or self._done >= self._next_report or time.monotonic() >= self._report_by:
            self._report_progress()

    def pause(self) -> None:
        """Steps stop for other work, such as validation, until `resume` or the next step."""
        with self._lock:
            if self._running and self._paused_at is None:
                try:
                    wait_for_devices()
                finally:
                    self._paused_at = time.monotonic()
                    self._watch_pause()

    def resume(self) -> None:
        with self._lock:
            self._paused_at = None
            if self._running and self._pause_summary is not None:
                self._pause_summary = None
                wait_for_devices()
                self._follow(self._ask("resume"))

    def finish(self) -> None:
        """End the round, which puts the clocks back. Calling it again does nothing."""
        if self._running:
            try:
                self.resume()  # the other work of a last pause lies inside the round
            finally:
                self._end()

    @property
    def report(self) -> Report | None:
        """None before the start, and the round so far until it has finished."""
        with self._lock:
            if not self._running:
                return self._final
            assert self._link is not None
            if self._pause_summary is None and (self._latest_summary is None or self._link.take_spare_request()):
                self._announce_if_paused()
                self._latest_summary = self._pause_summary or self._ask("peek")
            summary = self._pause_summary or self._latest_summary
            return self._make_report(self._seconds(), summary if self._link.up else None, finished=False)

    @property
    def _planned(self) -> int | None:
        return self.expected or self._batches

    @property
    def _counted(self) -> int:
        """The steps that a report shows."""
        return self._done

    @property
    def _running(self) -> bool:
        # A forked loader worker holds a copy of the round and its socket, and must touch neither.
        # In the interpreter's last moments, the lock may be with a thread that will never run again.
        ours = os.getpid() == self._pid and not sys.is_finalizing()
        return self._link is not None and self._final is None and ours

    def _prepare(self) -> None:
        """Start the clock, and settle the options from the call, Flower's message and the environment."""
        if self._link is not None:
            raise RuntimeError("a Round runs once: make a new one for each round")
        self._pid, self.started_at = os.getpid(), time.monotonic()
        budget = self._budget = current_budget.get()
        firm = [] if self._deadline is None else [self._deadline]
        if budget is not None:
            seconds, self._why_hurried = budget.next_share(self.started_at)
            budget.rounds.append(self)
            self._deadline = min((one for one in (seconds, self._deadline) if one is not None), default=None)
            firm += [seconds - budget.doubt_seconds] if budget.firm and seconds is not None else []
            self._count_wait |= budget.count_wait
            self._policy = budget.policy or self._policy
        if self._overrides.deadline is not None:
            self._deadline, self._why_hurried, firm = self._overrides.deadline, None, [self._overrides.deadline]
        self.firm_due = self.started_at + min(firm) if firm else None
        self._task, self._policy = self._overrides.task or self._task, self._overrides.policy or self._policy

    def _name(self) -> None:
        if self._task is None:
            model_name = self._budget.model_name if self._budget else models.name_in_use(naming.calling_frame())
            self._task = " ".join(filter(None, [self.caller, model_name, self.batch_name]))

    def _begin(self, passes: int, done_before: int | None = None) -> None:
        budget = self._budget
        for other in _open_rounds():
            other._make_way()
        _open.add(weakref.ref(self, _open.discard))
        self._link = Link()
        reply = self._ask(
            "begin",
            task=self._task,
            batches=self._batches,
            seconds=self._deadline and self._deadline - (time.monotonic() - self.started_at),
            passes=passes,
            rounds_left=budget and budget.rounds_left,
            policy=self._policy,
            hurry=self._why_hurried is not None,
            count_wait=self._count_wait,
            job=budget and budget.job,
            round=budget and budget.round,
            done_before=done_before,
        )
        self._follow(reply)

    def _make_way(self) -> None:
        """Another round begins, and one that was left between passes must not seem to overlap it."""
        self._announce_if_paused()

    def _end(self) -> None:
        with self._lock:
            if not self._running:
                return
            try:
                if self._paused_at is None:
                    wait_for_devices(at_any_cost=True)
                    self._catch_up()
                elif self._pause_summary is None:
                    self._announce_pause(broken=True)
            finally:
                seconds = self._seconds()
                shrunk = self.shrunk and self.shrunk()[0]
                summary = self._ask("end", done=self._counted, shrunk=shrunk, irregular=self._irregular)
                self._close(report := self._make_report(seconds, summary, finished=True))
                overrides.record(report)
        if summary is not None and not report.paced and report.batches and self._policy != "governor":
            warn_once(self._advice(summary))

    def _close(self, report: Report) -> None:
        assert self._link is not None
        self._final = report
        self._link.close()
        self.shrunk = None  # it refers back to this round, and holds the model
        _open.discard(weakref.ref(self))

    def _advice(self, summary: dict[str, Any]) -> str:
        """Why the agent does not pace, and what to change."""
        if self._deadline is None and self._why_hurried is None:
            return (
                "the round has no deadline: pass deadline=, or under Flower use Paced and pace_mod or paced_client. "
                'To measure only, pass policy="governor"'
            )
        if not self._planned and not summary.get("fault"):
            return (
                "the count of minibatches is unknown until two rounds have run the same: "
                "pass batches= or total=, or give the trainer its count of steps"
            )
        return str(summary["reason"]).partition("; planned for")[0]  # its figures would make a new warning each round

    def _ask(self, kind: str, **fields: Any) -> dict[str, Any] | None:
        with self._lock:
            return self._link.ask(kind, **fields) if self._link and self._running else None

    def _report_progress(self) -> None:
        if self._link is not None and self._link.up:
            wait_for_devices()
        # Once steps flow on a real board, training does not wait for the agent to wake and think.
        wait = not (self._stride and self._reported and self._next_report and self._done != self._planned)
        self._reported, self._next_report = self._done, 0
        while self._next_report <= self._done:  # an emulated board holds a long minibatch in slices
            self._follow(self._ask("progress", wait=wait, done=self._done, batches=self._batches, task=self._task))

    def _follow(self, reply: dict[str, Any] | None) -> None:
        if reply is None:
            self._next_report = self._report_by = math.inf
            return
        if reply.get("pause"):
            time.sleep(reply["pause"])
        self._stride, self.expected = reply.get("stride", self._stride), reply.get("expected", self.expected)
        self._next_report = self._done + self._stride if self._stride else reply["next"]
        self._report_by = time.monotonic() + REPORT_WITHIN_SECONDS

    def _catch_up(self) -> None:
        if self._done > self._reported:
            self._report_progress()

    def _watch_pause(self) -> None:
        """Announce the pause once it has lasted. The loop may never come back, so a timer has to do it."""
        if self._paused_at is None or self._pause_summary is not None or not (self._link and self._link.up):
            return
        wait = self._paused_at + SHORTEST_PAUSE_SECONDS - time.monotonic()
        if wait > 0 and not self._timer_runs:
            self._timer_runs = self._call_later(wait, self._watch_again)
        if wait <= 0 or not self._timer_runs:
            self._announce_pause(broken=False)

    def _watch_again(self) -> None:
        self._timer_runs = False
        self._watch_pause()

    def _call_later(self, seconds: float, action: Callable[[], None]) -> bool:
        """False if no thread can be had, as at the interpreter's exit."""

        def wait_and_act() -> None:
            time.sleep(seconds)
            with self._lock:
                action()

        # A `threading.Timer` takes locks and waits for its start, which can hang in a finaliser.
        try:
            _thread.start_new_thread(wait_and_act, ())
        except RuntimeError:
            return False
        return True

    def _announce_if_paused(self) -> None:
        if self._running:
            with self._lock:
                if self._paused_at is not None and self._pause_summary is None:
                    self._announce_pause(broken=False)

    def _announce_pause(self, broken: bool) -> None:
        assert self._paused_at is not None
        self._reported, seconds_ago = self._done, time.monotonic() - self._paused_at
        self._pause_summary = self._ask("pause", done=self._done, seconds_ago=seconds_ago, broken=broken)

    def _seconds(self) -> float:
        """A round that ends in a pause ended when the pause began."""
        return (self._paused_at or time.monotonic()) - self.started_at

    def _make_report(self, seconds: float, summary: dict[str, Any] | None, finished: bool) -> Report:
        assert self._link is not None
        summary = summary or {"paced": False, "reason": self._link.failure or "a signal's handler cut in on the hook"}
        how_shrunk, coreset = self.shrunk() if self.shrunk else (None, None)
        reasons = [summary["reason"], how_shrunk]
        if summary.get("fault"):
            warn_once(self._advice(summary))
        if summary["paced"]:
            reasons.append(self._why_hurried)
        if self._batches is not None and self._counted != self._batches:
            reasons.append(
                f"ran {self._counted} of {self._batches} declared minibatches{'' if finished else ' so far'}"
            )
        if summary.get("energy_reason") and seconds > MEASURABLE_SECONDS:
            reasons.append(f"unknown energy: {summary['energy_reason']}")
        figures = ("phase", "joules", "top_joules", "top_seconds", "idle_watts", "energy_reason")
        return Report(
            seconds=seconds,
            deadline=self._deadline,
            met=None if self._deadline is None else seconds <= self._deadline,
            batches=self._counted,
            task=self._task,
            paced=summary["paced"],
            reason="; ".join(filter(None, reasons)) or None,
            coreset=coreset,
            share=min(1.0, self._done / self._batches) if how_shrunk and self._batches else 1.0,
            settings=tuple(SettingUse(*use) for use in summary.get("settings", ())),
            **{name: summary.get(name) for name in figures},
        )


def _open_rounds() -> list[Round]:
    return [round_ for round_ in (reference() for reference in _open.copy()) if round_ is not None]


@atexit.register
def _finish_open_rounds() -> None:
    """While they can still be reported."""
    for round_ in _open_rounds():
        round_.finish()

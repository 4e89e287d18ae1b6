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

from bofl.hook import arguments, naming, overrides
from bofl.hook.budget import current_budget
from bofl.hook.gpu import wait_for_gpu
from bofl.hook.link import Link, warn_once
from bofl.hook.report import Report, SettingUse

# The agent names the next step to report from the recent pace. If steps then slow down, this limit takes over.
REPORT_WITHIN_SECONDS = 0.5
# A shorter pause passes for part of a minibatch, so that short epochs add no messages.
SHORTEST_PAUSE_SECONDS = 0.2
_open: set[weakref.ref[Round]] = set()  # a WeakSet cannot be copied while another thread changes it


class Round:
    """One round of `batches` steps, due `deadline` seconds after it starts. Use it as a context manager.

    Under `pace_mod` or `paced_client` the deadline and the policy come from the server's message.
    Without a deadline or a count, the agent only measures. `fixed_schedule` says that the board stays on until
    the deadline however soon the round ends, so that the wait's energy is counted.
    """

    def __init__(
        self,
        batches: int | None = None,
        deadline: float | None = None,
        task: str | None = None,
        *,
        policy: str | None = None,
        fixed_schedule: bool = False,
    ) -> None:
        self._batches = None if batches is None else arguments.checked_count("batches", batches)
        options = arguments.checked_options(deadline, task, policy, fixed_schedule)
        self._deadline, self._task, self._policy, self._count_wait = options
        self._caller, self._overrides = naming.caller_name(), overrides.read()
        self._lock = threading.RLock()  # a timer announces pauses
        self._link: Link | None = None
        self._timer_runs = False
        self._final: Report | None = None
        self._pid = os.getpid()
        self._done = self._reported = 0
        self._next_report: float = 0
        self._stride: int | None = None
        self._report_by = self._announced_at = -math.inf
        self._paused_at: float | None = None
        self._pause_summary: dict[str, Any] | None = None  # set while the agent knows of the pause
        self._why_hurried: str | None = None
        self.started_at = math.nan
        self.firm_due: float | None = None  # when work would be in vain, on the monotonic clock
        # How `bofl.coreset` has cut the work down, and to how many samples.
        self.shrunk: Callable[[], tuple[str | None, int | None]] | None = None

    def __enter__(self) -> Round:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.finish()

    def start(self) -> Round:
        """With `finish`, for callbacks, where `with` does not fit."""
        self._begin(passes=1, named=True)
        return self

    def step(self, total: int | None = None) -> None:
        """One more step is done. `total` gives or corrects the round's count of steps."""
        if self._final is not None:
            return
        if self._link is None:
            raise RuntimeError("this round has not started: use `with bofl.Round(...) as pace:`, or call start()")
        if total is not None and total != self._batches:
            self._batches, self._next_report = arguments.checked_count("total", total), 0
        if self._paused_at is not None:
            self.resume()
        self._done += 1
        if self._done >= self._next_report or self._done == self._batches or time.monotonic() >= self._report_by:
            self._report_progress()

    def pause(self) -> None:
        """Steps stop for other work, such as validation, until `resume` or the next step."""
        with self._lock:
            if self._running and self._paused_at is None:
                self._paused_at = time.monotonic()
                self._watch_pause()

    def resume(self) -> None:
        with self._lock:
            self._paused_at = None
            if self._running and self._pause_summary is not None:
                self._pause_summary = None
                wait_for_gpu()
                self._follow(self._ask("resume"))

    def finish(self) -> None:
        """End the round, which puts the clocks back. Calling it again does nothing."""
        if not self._running:
            return
        with self._lock:
            assert self._link is not None
            try:
                if self._paused_at is None:
                    self._catch_up()
                elif self._pause_summary is None:
                    self._announce_pause(broken=True)
            finally:
                seconds = self._seconds()
                summary = self._ask("end", done=self._done, shrunk=self.shrunk and self.shrunk()[0])
                self._final = self._make_report(seconds, summary, finished=True)
                self._link.close()
                self.shrunk = None  # it refers back to this round, and holds the model
                _open.discard(weakref.ref(self))
                overrides.record(self._final)

    @property
    def report(self) -> Report | None:
        """None before the start, and the round so far until it has finished."""
        with self._lock:
            if not self._running:
                return self._final
            self._announce_if_paused()
            return self._make_report(self._seconds(), self._pause_summary or self._ask("peek"), finished=False)

    @property
    def _running(self) -> bool:
        # A forked loader worker holds a copy of the round and its socket, and must touch neither.
        # In the interpreter's last moments, the lock may be with a thread that will never run again.
        ours = os.getpid() == self._pid and not sys.is_finalizing()
        return self._link is not None and self._final is None and ours

    def _begin(self, passes: int, named: bool) -> None:
        if self._link is not None:
            raise RuntimeError("a Round runs once: make a new one for each round")
        self._pid, self.started_at = os.getpid(), time.monotonic()
        budget, rounds_left = current_budget.get(), None
        firm = [] if self._deadline is None else [self._deadline]
        if budget is not None:
            seconds, self._why_hurried = budget.next_share(self.started_at)
            budget.rounds.append(self)
            self._deadline = min((one for one in (seconds, self._deadline) if one is not None), default=None)
            firm += [seconds - budget.doubt_seconds] if budget.firm and seconds is not None else []
            self._count_wait |= budget.count_wait
            self._policy, rounds_left = budget.policy or self._policy, budget.rounds_left
            self._caller = " ".join(filter(None, [self._caller, budget.model_name]))
        if self._overrides.deadline is not None:
            self._deadline, self._why_hurried, firm = self._overrides.deadline, None, [self._overrides.deadline]
        self.firm_due = self.started_at + min(firm) if firm else None
        self._task, self._policy = self._overrides.task or self._task, self._overrides.policy or self._policy
        if named:
            self._task = self._task or self._caller
        for other in _open_rounds():  # one that was left between passes must not seem to overlap this one
            other._announce_if_paused()
        _open.add(weakref.ref(self, _open.discard))
        self._link = Link()
        reply = self._ask(
            "begin",
            task=self._task,
            batches=self._batches,
            seconds=self._deadline and self._deadline - (time.monotonic() - self.started_at),
            passes=passes,
            rounds_left=rounds_left,
            policy=self._policy,
            hurry=self._why_hurried is not None,
            count_wait=self._count_wait,
            job=budget and budget.job,
            round=budget and budget.round,
        )
        self._follow(reply)

    def _ask(self, kind: str, **fields: Any) -> dict[str, Any] | None:
        with self._lock:
            return self._link.ask(kind, **fields) if self._link and self._running else None

    def _report_progress(self) -> None:
        if self._link is not None and self._link.up:
            wait_for_gpu()
        # Once steps flow on a real board, training does not wait for the agent to wake and think.
        wait = not (self._stride and self._reported and self._next_report and self._done != self._batches)
        self._reported, self._next_report = self._done, 0
        while self._next_report <= self._done:  # an emulated board holds a long minibatch in slices
            self._follow(self._ask("progress", wait=wait, done=self._done, batches=self._batches, task=self._task))

    def _follow(self, reply: dict[str, Any] | None) -> None:
        if reply is None:
            self._next_report = self._report_by = math.inf
            return
        if reply.get("pause"):
            time.sleep(reply["pause"])
        self._stride = reply.get("stride", self._stride)
        self._next_report = self._done + self._stride if self._stride else reply["next"]
        self._report_by = time.monotonic() + REPORT_WITHIN_SECONDS

    def _catch_up(self) -> None:
        if self._done > self._reported:
            self._report_progress()
        wait_for_gpu()

    def _watch_pause(self) -> None:
        """Announce the pause once it has lasted. The loop may never come back, so a timer has to do it."""
        if self._paused_at is None or self._pause_summary is not None or not (self._link and self._link.up):
            return
        wait = self._paused_at + SHORTEST_PAUSE_SECONDS - time.monotonic()
        if wait <= 0:
            self._announce_pause(broken=False)
        elif not self._timer_runs:
            # A `threading.Timer` takes locks and waits for its start, which can hang in `__del__`.
            try:
                _thread.start_new_thread(self._watch_again, (wait,))
                self._timer_runs = True
            except RuntimeError:  # no thread can be had, as at the interpreter's exit
                self._announce_pause(broken=False)

    def _watch_again(self, after_seconds: float) -> None:
        time.sleep(after_seconds)
        with self._lock:
            self._timer_runs = False
            self._watch_pause()

    def _announce_if_paused(self) -> None:
        if self._running:
            with self._lock:
                if self._paused_at is not None and self._pause_summary is None:
                    self._announce_pause(broken=False)

    def _announce_pause(self, broken: bool) -> None:
        assert self._paused_at is not None
        self._reported, self._announced_at = self._done, time.monotonic()
        seconds_ago = self._announced_at - self._paused_at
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
            warn_once(summary["reason"])
        if summary["paced"]:
            reasons.append(self._why_hurried)
        if self._batches is not None and self._done != self._batches:
            reasons.append(f"ran {self._done} of {self._batches} declared minibatches{'' if finished else ' so far'}")
        return Report(
            seconds=seconds,
            deadline=self._deadline,
            met=None if self._deadline is None else seconds <= self._deadline,
            batches=self._done,
            task=self._task,
            paced=summary["paced"],
            reason="; ".join(filter(None, reasons)) or None,
            coreset=coreset,
            share=min(1.0, self._done / self._batches) if how_shrunk and self._batches else 1.0,
            settings=tuple(SettingUse(*use) for use in summary.get("settings", ())),
            **{name: summary.get(name) for name in ("phase", "joules", "top_joules", "top_seconds", "idle_watts")},
        )


def _open_rounds() -> list[Round]:
    return [round_ for round_ in (reference() for reference in _open.copy()) if round_ is not None]


@atexit.register
def _finish_open_rounds() -> None:
    """While they can still be reported."""
    for round_ in _open_rounds():
        round_.finish()

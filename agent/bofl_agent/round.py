"""One client's round: it follows the client's reports, asks for a setting, and sums up its time and energy.

Theory of operation. A round's `State` says who chooses the device's setting. It begins as WAITING if it can be paced,
and otherwise as MEASURING. Only an `Event` changes it, as `TRANSITIONS` says; one that is not listed for the present
state is refused, and changes nothing. The usual life is WAITING -> PACED -> ENDED.

A round's stage says what the client is doing, in any state, and follows from its reports (see `Round.stage`). A round
never touches the device: the scheduler reads `wanted_setting` after every event.
"""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from bofl.pacing import DEFAULT_POLICY, Pacer, Setting
from bofl.protocol import anomalies
from bofl_agent.accounting import RoundAccount, Stage
from bofl_agent.profiles import Task

EXCHANGE_SECONDS = 0.1  # held back for the last messages, and for a board too busy to run the agent at once
LONGEST_SILENCE_SECONDS = 300.0  # a stopped process must not hold the device for a long deadline
_RELEASED_COLUMNS = ("cpu_hz", "gpu_hz", "emc_hz")  # of the rows that the first release's hook reads, with 0 for none


class State(enum.Enum):
    """Who chooses the setting."""

    MEASURING = "the governors: the round has no deadline, or its policy is governor"
    WAITING = "the governors, until the round has a name and a count of minibatches, and the device is cool"
    PACED = "the task's pacer"
    TOP = "nobody: the top setting, with nothing learnt, since another round ran beside this one"
    HELD = "the client, which is bofl doctor"
    FAULT = "the governors, for a reason that the user should mend"
    ENDED = "the governors, or another round"


class Event(enum.Enum):
    """What can change a round's state."""

    PACE = "all that pacing needs is known"
    HOLD = "the client names a setting"
    RELEASE = "the client names none"
    OVERLAP = "another round runs"
    KNOB_FAILED = "one knob does not obey, so the others need another pacer"
    DEVICE_FAILED = "the device cannot be set, or has no meter"
    END = "the client has finished, cancelled or vanished"


TRANSITIONS: dict[Event, dict[State, State]] = {
    Event.PACE: {State.WAITING: State.PACED},
    Event.HOLD: {State.MEASURING: State.HELD, State.HELD: State.HELD},
    Event.RELEASE: {State.HELD: State.MEASURING},
    Event.OVERLAP: {State.PACED: State.TOP, State.HELD: State.FAULT},
    Event.KNOB_FAILED: {
        **dict.fromkeys([State.WAITING, State.PACED, State.TOP], State.WAITING),
        State.HELD: State.FAULT,
    },
    Event.DEVICE_FAILED: dict.fromkeys([State.WAITING, State.PACED, State.TOP, State.HELD], State.FAULT),
    Event.END: {state: State.ENDED for state in State if state is not State.ENDED},
}


class RoundRequest(NamedTuple):
    """Who asks for a round, and the fields of their `begin` message."""

    pid: int
    uid: int
    task: str | None
    batches: int | None
    seconds: float | None  # until the deadline
    passes: int
    rounds_left: int | None
    policy: str | None
    hurry: bool  # it is to run at the top setting, and be measured as a paced round is
    count_wait: bool | None  # the device stays on until the deadline, so the wait's energy counts
    job: str | None
    round: int | None
    done_before: int | None  # it goes on with the task's last round, which had seemed to end after so many


@dataclass
class _Pacing:
    """What exists only in the state PACED."""

    pacer: Pacer
    done_at_start: int  # minibatches that ran before the pacer was given the round
    pinned: bool = True  # False while heat keeps the device from taking the setting


class _Pause(NamedTuple):
    """What exists only while minibatches have stopped for other work."""

    began_at: float
    keeps_setting: bool  # until the deadline, since the round is short of time
    summary: dict[str, Any]  # a round that ends in a pause ended when the pause began


class Round:
    """The agent's side of one round. Every `now` is seconds on the monotonic clock.

    Args:
        account: for its time and energy, begun at the round's start.
        silence_seconds: how long past its deadline a silent client keeps the device.
        idle_watts: the device's power between rounds, if known.
    """

    def __init__(
        self, request: RoundRequest, account: RoundAccount, silence_seconds: float, idle_watts: float | None
    ) -> None:
        self.request, self.account, self.policy = request, account, request.policy or DEFAULT_POLICY
        can_be_paced = self.policy != "governor" and (request.seconds is not None or request.hurry)
        self.state = State.WAITING if can_be_paced else State.MEASURING
        self.reason: str | None = None  # the latest thing that went wrong
        self.name = request.task
        self.task: Task | None = None
        self.declared, self.done = request.batches, 0  # minibatches
        self.expected: int | None = None  # the count that the task's earlier rounds ran
        self.heard_at = account.began_at
        self._due_at = math.inf if request.seconds is None else account.began_at + request.seconds
        self._silence_seconds, self._idle_watts = silence_seconds, idle_watts
        self._wait_watts = (idle_watts or 0.0) if request.count_wait else 0.0
        self._setting: Setting | None = None  # only when PACED, TOP or HELD
        self._pacing: _Pacing | None = None
        self._pause: _Pause | None = None
        self._phase: str | None = None  # the policy's, when pacing began

    @property
    def stage(self) -> Stage:
        """Start-up lasts until the first minibatch is reported, and wrap-up from the last one that was planned."""
        if self._pause:
            return "validation"
        return "start-up" if not self.done else "wrap-up" if self.done == self.planned else "training"

    @property
    def planned(self) -> int | None:
        """The count of minibatches to pace for."""
        return self.expected or self.declared

    @property
    def pacer(self) -> Pacer | None:
        """The task's pacer, while it steers this round."""
        return self._pacing.pacer if self._pacing else None

    @property
    def ready(self) -> bool:
        """Whether it can be paced, or can join its task, which may know the count that it lacks."""
        return self.state is State.WAITING and bool(self.name) and (not self.task or (self.planned or 0) > self.done)

    def silent(self, now: float) -> bool:
        """Whether the client has lost the device, until it speaks again."""
        patience = self._silence_seconds if self.state is State.HELD else LONGEST_SILENCE_SECONDS
        return now > min(self.heard_at + patience, max(self._due_at, self.heard_at) + self._silence_seconds)

    def running(self, now: float) -> bool:
        return not self._pause and not self.silent(now)

    def wanted_setting(self, now: float, hot: bool) -> Setting | None:
        """None leaves the device to its governors. So does a pause, since the loop may have ended for good."""
        if self.silent(now) or (self._pause and not (self._pause.keeps_setting and now < self._due_at)):
            return None
        # The pacer's margins do not hold on a device that is throttling, so it gets all the speed that is left.
        return self._pacing.pacer.top if hot and self._pacing else self._setting

    def fire(self, event: Event, reason: str | None = None, setting: Setting | None = None) -> bool:
        """Make the transition, or return False if it is refused. `setting` is the one to HOLD."""
        state = TRANSITIONS[event].get(self.state)
        if state is None:
            return False
        if pacer := self.pacer:  # every transition leaves PACED, and what was half measured teaches nothing
            pacer.discard_window()
            pacer.abandon_round()
            setting = pacer.top if state is State.TOP else None
        if state is State.WAITING:
            self.task = None
        self.state, self.reason, self._setting, self._pacing = state, reason or self.reason, setting, None
        return True

    def join(self, task: Task) -> None:
        self.task, self.expected = task, task.pacer.counts.expected(self.declared or 0)

    def pace(self, now: float) -> None:
        """Hand the minibatches that are left to the task's pacer."""
        if self.task and self.planned and self.fire(Event.PACE):
            pacer, request = self.task.pacer, self.request
            self._pacing, self._phase = _Pacing(pacer, self.done), pacer.phase
            self._setting = pacer.begin_round(
                now,
                batches=self.planned - self.done,
                seconds=0.0 if request.hurry else self._due_at - now - EXCHANGE_SECONDS,
                rounds_left=request.rounds_left,
                passes=max(1, request.passes),
                idle_watts=self._wait_watts,
            )

    def note_pin(self, why_not: str | None) -> None:
        """The device took the setting that this round wants, unless there is a reason why not."""
        self.reason = why_not or self.reason
        if self._pacing:
            self._pacing.pinned = why_not is None

    def tick(self, now: float, watts: float | None, measured_setting: Setting | None) -> None:
        """Pass on a power reading. `measured_setting` is the one in force, or None if the reading is disturbed."""
        if self._pacing:
            if measured_setting != self._setting:
                self._pacing.pacer.discard_window()
            self._setting = self._pacing.pacer.power(now, watts)

    def describe(self, name: str | None, declared: int | None) -> None:
        """Take a name or a count that came late: a loader names its round after its first batch."""
        self.name = self.name or name
        if declared != self.declared:
            self.declared = declared
            if self.task:
                self.join(self.task)

    def progress(self, now: float, done: int) -> None:
        self._count(done)
        if pacing := self._pacing:
            total = None if self.planned is None else self.planned - pacing.done_at_start
            self._setting = pacing.pacer.progress(now, self.done - pacing.done_at_start, total)

    def pause(self, now: float, done: int, seconds_ago: float, broken: bool) -> None:
        """Minibatches stopped `seconds_ago`. `broken` says that the loop left its pass, perhaps for good."""
        self._count(done)
        began_at, pacing = max(self.account.began_at, now - max(0.0, seconds_ago)), self._pacing
        keeps_setting = not broken and (not pacing or pacing.pacer.hurried)
        if pacing:
            self._setting = pacing.pacer.pause(now, self.done - pacing.done_at_start)
        self._pause = _Pause(began_at, keeps_setting, self.summary(began_at))
        self.follow(began_at, None)

    def resume(self, now: float) -> None:
        self._pause = None
        if self._pacing:
            self._setting = self._pacing.pacer.resume(now)

    def follow(self, now: float, setting: Setting | None) -> None:
        """Charge the time from `now` to the present stage, and outside a pause to the device's `setting`."""
        self.account.follow(now, None if self._pause else setting, self.stage)

    def end(self, now: float, finished: bool, shrunk: str | None, irregular: bool) -> tuple[dict[str, Any], ...]:
        """Let the task learn from the round, and return the client's summary and the collector's record.

        Args:
            finished: False if the client vanished.
            shrunk: how a coreset cut the work down, in the client's words.
            irregular: the client says that this count of minibatches is not to be learnt.
        """
        summary, ended_at = self.summary(now), self._pause.began_at if self._pause else now
        record, done_before = self._record(ended_at, summary, shrunk), self.request.done_before or 0
        # Minibatches beyond the plan are learnt as a count. As overhead too, they would be reserved twice.
        if self._pacing and finished and not done_before and self.done <= (self.planned or 0):
            self._pacing.pacer.end_round(ended_at)
        self.fire(Event.END)
        if self.task:
            self.task.add_to_totals(record["late"], record["joules"], record["top_joules"])
            if finished and not (shrunk or irregular):
                self.task.pacer.counts.add(self.declared or 0, done_before + self.done, instead_of=done_before)
        return summary, record

    def summary(self, now: float) -> dict[str, Any]:
        """The round so far, as the client is told it."""
        if self._pause:
            return self._pause.summary
        pacer = self.task.pacer if self.task and self.state in (State.PACED, State.TOP) else None
        figures = self.account.summary(now, *((pacer.top, pacer.costs.get(pacer.top)) if pacer else (None, None)))
        return {
            **figures,
            "settings": [
                [*(use["knobs"].get(column, 0) for column in _RELEASED_COLUMNS), use["batches"], use["seconds"]]
                for use in figures["by_setting"]
            ],
            "idle_watts": self._idle_watts,
            "paced": self._pacing is not None and self._pacing.pinned,
            "phase": self._phase,
            "reasons": (reasons := self._reasons()),
            "reason": "; ".join(reasons) or None,
            "fault": self.state is State.FAULT,
        }

    def status(self, now: float) -> dict[str, Any]:
        return {
            "pid": self.request.pid,
            "task": self.name,
            "state": self.state.name.lower(),
            "stage": self.stage,
            "done": self.done,
            "batches": self.planned,
            "seconds_left": None if self.request.seconds is None else self._due_at - now,
        }

    def _count(self, done: int) -> None:
        self.account.count(max(0, done - self.done))
        self.done = max(done, self.done)

    def _reasons(self) -> list[str]:
        if self.state not in (State.PACED, State.TOP):
            lack = "count of minibatches" if self.state is State.WAITING else "deadline"
            why = "the policy is governor" if self.policy == "governor" else f"the round has no {lack}"
            return [self.reason or f"only measured: {why}"]
        reasons = [self.reason] if self.reason else []
        if self.planned != self.declared and not self.request.done_before:
            more = ", and hurried when more came" if self.done > (self.planned or 0) else ""
            reasons.append(f"planned for {self.planned} minibatches, as in earlier rounds{more}")
        return reasons

    def _record(self, ended_at: float, summary: dict[str, Any], shrunk: str | None) -> dict[str, Any]:
        seconds, top_joules = ended_at - self.account.began_at, summary["top_joules"]
        odd = anomalies(self.done + (self.request.done_before or 0), self.declared, summary["energy_reason"])
        if top_joules:  # the top setting would have ended sooner, and then waited
            top_joules += self._wait_watts * max(0.0, seconds - summary["top_seconds"])
        return {
            **{name: summary[name] for name in ("paced", "phase", "joules", "idle_watts", "stages")},
            "reason": "; ".join(filter(None, [*summary["reasons"], shrunk, *odd])) or None,
            "job": self.request.job,
            "round": self.request.round,
            "at": ended_at,
            "seconds": seconds,
            "task": self.name,
            "policy": self.policy,
            "batches": self.done,
            "deadline": self.request.seconds,
            "late": ended_at > self._due_at,
            "top_joules": top_joules,
        }

"""One client's round: it follows the client's reports, asks for a setting, and sums up its time and energy.

Its state (see `states`) says who chooses the setting. Its stage says what the client is doing, in any state, and
follows from the reports. A round never touches the device: the scheduler reads `wanted_setting` after every event.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bofl.pacing import DEFAULT_POLICY, Cost, Pacer, Setting
from bofl.pacing.accounting import Baseline
from bofl_agent.accounting import RoundAccount
from bofl_agent.profiles import Task
from bofl_agent.scopes import Scope
from bofl_agent.spans import Stage
from bofl_agent.states import TRANSITIONS, Event, State

EXCHANGE_SECONDS = 0.1  # held back for the last messages, and for a board too busy to run the agent at once
LONGEST_SILENCE_SECONDS = 300.0  # a stopped process must not hold the device for a long deadline
# Times the task's longest stretch of other work, after which one is taken to have stopped. The cheapest settings of
# real boards take up to twice as long as the top one.
OTHER_WORK_PATIENCE = 3.0


class RoundRequest(NamedTuple):
    """Who asks for a round, and the fields of their `begin` message."""

    pid: int
    uid: int
    task: str | None
    batches: int | None
    cards: list[str] | None  # the UUIDs of those that it computes on
    seconds: float | None  # until the deadline
    passes: int
    rounds_left: int | None
    policy: str | None
    hurry: bool  # it is to run as fast as it can, and be measured as a paced round is
    count_wait: bool | None  # the device stays on until the deadline, so the wait's energy counts
    job: str | None
    round: int | None
    done_before: int | None  # it goes on with the task's last round, which had seemed to end after so many
    evaluation: bool | None  # it has no minibatches, and is one stretch of other work


@dataclass
class _Pacing:
    """What exists only in the state PACED."""

    pacer: Pacer
    done_at_start: int  # minibatches that ran before the pacer was given the round
    pinned: bool = True  # False while heat keeps the device from taking the setting


class _Pause(NamedTuple):
    """What exists only while minibatches have stopped for other work."""

    began_at: float
    paced_until: float  # after this, the loop may have ended for good
    broken: bool  # the loop has left its pass, and nothing else is sure to end the round
    summary: dict[str, Any]  # of the round up to the pause


class Round:
    """The agent's side of one round. Every `now` is seconds on the monotonic clock.

    Args:
        scope: the part of the device that it uses, as far as is known.
        account: for its time and energy, begun at the round's start.
        silence_seconds: how long past its deadline a silent client keeps the device.
        idle_watts: the device's power between rounds, if known.
    """

    def __init__(
        self,
        request: RoundRequest,
        scope: Scope,
        account: RoundAccount,
        silence_seconds: float,
        idle_watts: float | None,
    ) -> None:
        self.request, self.account, self.policy = request, account, request.policy or DEFAULT_POLICY
        can_be_paced = self.policy != "governor" and (request.seconds is not None or request.hurry)
        self.state = State.WAITING if can_be_paced else State.MEASURING
        self.reason: str | None = None  # the latest thing that went wrong
        self.name, self.scope = request.task, scope
        self.card_names: Sequence[str] = request.cards or ()
        self.task: Task | None = None
        self.declared, self.done = request.batches, 0  # minibatches
        self.expected: int | None = None  # the count that the task's earlier rounds ran
        self.heard_at = account.began_at
        self._due_at = math.inf if request.seconds is None else account.began_at + request.seconds
        self._silence_seconds, self._idle_watts = silence_seconds, idle_watts
        self._setting: Setting | None = None  # only when PACED, TOP or HELD
        self._pacing: _Pacing | None = None
        self._pause: _Pause | None = None
        self._steps_over = bool(request.evaluation)  # the client has said that no more will come
        self._phase: str | None = None  # the policy's, when pacing began
        account.follow(account.began_at, None, self.stage)

    @property
    def stage(self) -> Stage:
        """Loading lasts until the first minibatch is reported, and wrap-up from the last one."""
        if self.request.evaluation:
            return "evaluation"
        if self._pause:
            return "validation"
        if self._steps_over or (self.done and self.done == self.planned):
            return "wrap-up"
        return "training" if self.done else "loading"

    @property
    def in_other_work(self) -> bool:
        """Whether the client is taken to be busy with something other than minibatches."""
        if pause := self._pause:
            return pause.paced_until == math.inf or not (pause.broken or self.done == self.planned)
        return self.stage in ("wrap-up", "evaluation")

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
        if self.state is not State.WAITING or not self.name:
            return False
        minibatches_left = not self._steps_over and (self.planned or 0) > self.done
        return not self.task or bool(self.request.evaluation) or minibatches_left

    def silent(self, now: float) -> bool:
        """Whether the client has lost the device, until it speaks again."""
        longest = max(LONGEST_SILENCE_SECONDS, self._patience_seconds())
        patience = self._silence_seconds if self.state is State.HELD else longest
        return now > min(self.heard_at + patience, max(self._due_at, self.heard_at) + self._silence_seconds)

    def running(self, now: float) -> bool:
        return not self._pause and not self.silent(now)

    def wanted_setting(self, now: float, hot: bool, alone: bool = True) -> Setting | None:
        """None leaves the device to another round, or else to its governors. `alone` says that no other one runs.

        A pause loses the device once the loop may have ended for good, unless the round is short of time.
        """
        if self.silent(now):
            return None
        if (pause := self._pause) and not (alone and now < pause.paced_until):
            short_of_time = not self._pacing or self._pacing.pacer.hurried
            if pause.broken or not short_of_time or now >= self._due_at:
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

    def move(self, scope: Scope) -> None:
        """The client uses other cards than it seemed to. What went wrong on the wrong ones is forgotten."""
        self.scope = scope
        if self.fire(Event.MOVED):
            self.reason = None

    def join(self, task: Task) -> None:
        self.task, self.expected = task, task.pacer.counts.expected(self.declared or 0)

    def pace(self, now: float, idle_watts: float | None = None) -> None:
        """Hand the minibatches that are left to the task's pacer. `idle_watts` is what that is shown at rest."""
        if self.task and self.fire(Event.PACE):
            pacer, request = self.task.pacer, self.request
            self._pacing, self._phase = _Pacing(pacer, self.done), pacer.phase
            held_back = EXCHANGE_SECONDS + self.task.unlearnt_wrap_up_seconds
            self._setting = pacer.begin_round(
                now,
                batches=0 if request.evaluation else (self.planned or 0) - self.done,
                seconds=0.0 if request.seconds is None else self._due_at - now - held_back,
                rounds_left=request.rounds_left,
                passes=max(1, request.passes),
                idle_watts=(idle_watts or 0.0) if request.count_wait else 0.0,
                hurry=request.hurry,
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

    def describe(self, name: str | None, declared: int | None, cards: list[str] | None) -> None:
        """Take what came late: a loader names its round after its first batch."""
        self.name, self.card_names = self.name or name, cards or self.card_names
        if declared != self.declared:
            self.declared = declared
            if self.task:
                self.join(self.task)

    def progress(self, now: float, done: int, last: bool = False) -> None:
        """`last` says that the loop is over, though the round is not."""
        self._count(done)
        self._steps_over |= last
        if pacing := self._pacing:
            total = None if self.planned is None else self.planned - pacing.done_at_start
            self._setting = pacing.pacer.progress(now, self.done - pacing.done_at_start, total)
            if last and self.done < (self.planned or 0):
                self._setting = pacing.pacer.pause(now, self.done - pacing.done_at_start)

    def pause(self, now: float, done: int, seconds_ago: float, broken: bool, enclosed: bool = False) -> None:
        """Minibatches stopped `seconds_ago`.

        Args:
            broken: the loop left its pass, perhaps for good.
            enclosed: the client will end the round however its loop goes, so the pause cannot be its end.
        """
        self._count(done)
        began_at, pacing, before = max(self.account.began_at, now - max(0.0, seconds_ago)), self._pacing, self._setting
        if pacing:
            self._setting = pacing.pacer.pause(now, self.done - pacing.done_at_start)
        patience = math.inf if enclosed else 0.0 if broken or self.done == self.planned else self._patience_seconds()
        self._pause = _Pause(began_at, began_at + patience, broken and not enclosed, self.summary(began_at))
        self.account.follow(began_at, before, self.stage)

    def resume(self, now: float) -> None:
        if self._pause:
            if self.task:
                self.task.last_pause_seconds = now - self._pause.began_at
            self._learn_stretch(now)
            self._pause = None
            if self._pacing:
                self._setting = self._pacing.pacer.resume(now)

    def follow(self, now: float, in_force: Setting | None) -> None:
        """Charge the time from `now` to the present stage, and to the setting unless it is none of the round's."""
        its_own = in_force == self._setting or (in_force and not self._pause)
        self.account.follow(now, in_force if its_own else None, self.stage)

    def ended_at(self, now: float) -> float:
        """When a round that is told to end `now` ended: in a pause, that is when the pause began."""
        return self._pause.began_at if self._pause else now

    def end(self, now: float, finished: bool, learn_count: bool) -> dict[str, Any]:
        """Let the task learn from the round, and return its summary. `finished` is False if the client vanished."""
        done_before, baselines = self.request.done_before or 0, None
        # Minibatches beyond the plan are learnt as a count. As overhead too, they would be reserved twice.
        if self._pacing and finished and not done_before and self.done <= (self.planned or 0):
            baselines = self._pacing.pacer.end_round(self.ended_at(now)).baselines
        summary = self.summary(now, baselines)
        if finished and self.task and self.account.spans.stage in ("wrap-up", "evaluation"):
            self._learn_stretch(now)
            learnt = self.request.evaluation or (baselines is not None and self.done == self.planned)
            self.task.unlearnt_wrap_up_seconds = 0.0 if learnt else now - self.account.spans.began_at
        self.fire(Event.END)
        if self.task:
            self.task.add_to_totals(summary)
            if finished and learn_count:
                self.task.pacer.counts.add(self.declared or 0, done_before + self.done, instead_of=done_before)
        return summary

    def summary(self, now: float, baselines: Mapping[Baseline, Cost] | None = None) -> dict[str, Any]:
        """The round so far, as the client is told it. `baselines` are the pacer's, if it has ended the round."""
        if self._pause:
            return self._pause.summary
        pacer = self._pacing.pacer if self._pacing and self._pacing.pinned else None
        if pacer is None:  # a round that ran wholly under the governors is that baseline, and says nothing of others
            baselines = {} if self.account.was_pinned else {"governors": Cost(0.0, 0.0)}
            if self.scope.covers and not self.scope.space.knobs and not self.account.was_pinned:
                baselines = {**baselines, "top": Cost(0.0, 0.0)}  # with no knob, there is only one way to run
        baselines = pacer.baselines(now) if pacer and baselines is None else baselines or {}
        figures = self.account.summary(now, baselines, metered=self.scope.covers is not None)
        slowed = pacer and any(use["knobs"] != pacer.top.columns() for use in figures["by_setting"])
        top_cost = pacer.costs.get(pacer.top) if pacer and slowed else None
        return {
            **figures,
            "covers": self.scope.covers,
            "late": now > self._due_at,
            "top_batch_seconds": top_cost and top_cost.seconds,
            "idle_watts": self._idle_watts,
            "paced": pacer is not None,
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
            "cards": [card.address for card in self.scope.cards],
            "done": self.done,
            "batches": self.planned,
            "seconds_left": None if self.request.seconds is None else self._due_at - now,
        }

    def _count(self, done: int) -> None:
        self.account.count(max(0, done - self.done))
        self.done = max(done, self.done)

    def _patience_seconds(self) -> float:
        return OTHER_WORK_PATIENCE * self.task.longest_other_work_seconds if self.task else 0.0

    def _learn_stretch(self, now: float) -> None:
        """The present stage was other work, and is seen to end."""
        if self.task:
            seconds = now - self.account.spans.began_at
            self.task.longest_other_work_seconds = max(self.task.longest_other_work_seconds, seconds)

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

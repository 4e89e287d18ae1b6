"""Gives the device the setting that its open rounds want, and its own settings back when none wants any."""

import logging
import time
from collections.abc import Callable

from bofl.pacing import GOVERNORS
from bofl_agent.actuator import Actuator
from bofl_agent.profiles import Task, TaskRegistry
from bofl_agent.round import Round
from bofl_agent.states import Event, State
from bofl_sysfs import BoardError, KnobError

_log = logging.getLogger(__name__)
INSPECT_EVERY_SECONDS = 1.0  # and before the pacer keeps any window
RESTORE_RETRY_SECONDS = 0.5
_OVERLAP = "top clocks, since another round ran on this board at the same time"
_NO_KNOB = "the device has no knob that can be set"


class Scheduler:
    """Sets the device for the open rounds. Call `update` after anything has happened to a round.

    `prepare` is called with a task just before its pacer is given a round.
    """

    def __init__(self, actuator: Actuator, tasks: TaskRegistry, prepare: Callable[[Task], None]) -> None:
        self._actuator, self._tasks, self._prepare = actuator, tasks, prepare
        self.rounds: list[Round] = []
        self.restore_failure: str | None = None  # why the device's own settings are not back
        self._inspected_at = self._restore_at = 0.0

    def add(self, round_: Round) -> None:
        now = time.monotonic()
        if all(other.silent(now) for other in self.rounds):  # such as a loader that was kept after an early stop
            self._actuator.try_knobs_again(now)
        self.rounds.append(round_)

    def remove(self, round_: Round) -> None:
        self.rounds.remove(round_)
        self.update()

    def tick(self, watts: float | None, searching: bool) -> None:
        """Give each round a power reading, or None. A reading says nothing of a setting while a search runs."""
        now, actuator = time.monotonic(), self._actuator
        holds = now < self._inspected_at + INSPECT_EVERY_SECONDS or self.inspect()
        for round_ in self.rounds:
            round_.tick(now, watts, actuator.in_force if holds and not (searching or actuator.heat) else None)
        self.update()

    def inspect(self) -> bool:
        """Whether the setting has held since the last inspection, so that what was measured belongs to it."""
        self._inspected_at = time.monotonic()
        trouble = self._actuator.inspect(self._inspected_at)
        for round_ in self.rounds:
            if trouble and round_.state is State.PACED:
                round_.reason = f"{trouble}, so some measurements were discarded"
        return trouble is None

    def update(self) -> None:
        now = time.monotonic()
        for round_ in self.rounds:
            if round_.ready:
                self._start_pacing(now, round_)
        running = [one for one in self.rounds if one.running(now)] if len(self.rounds) > 1 else []
        if len(running) > 1:
            for round_ in running:
                round_.fire(Event.OVERLAP, _OVERLAP)
        self._set_device(now, alone=not running)
        for round_ in self.rounds:
            round_.follow(now, self._actuator.in_force)

    def _start_pacing(self, now: float, round_: Round) -> None:
        assert round_.name is not None
        if not self._actuator.refresh():
            round_.reason = self._why_too_hot()
        elif not self._actuator.can_pace:
            round_.fire(Event.DEVICE_FAILED, "; ".join(self._actuator.problems) or _NO_KNOB)
        else:
            round_.join(task := self._tasks.get(round_.request.uid, round_.name, round_.policy, self._actuator.space))
            if round_.ready:
                for other in self.rounds:
                    if other.pacer is task.pacer:  # a pacer steers one round at a time, even if the other has paused
                        other.fire(Event.OVERLAP, _OVERLAP)
                self._prepare(task)
                round_.pace(now)

    def _set_device(self, now: float, alone: bool) -> None:
        """`alone` says that no round runs beside those that pause."""
        hot = bool(self._actuator.heat)
        wanted = {one: setting for one in self.rounds if (setting := one.wanted_setting(now, hot, alone)) is not None}
        # Of two rounds, one wants its top setting, which may lack a knob that the device has gained since.
        setting = self._actuator.space.top if len(wanted) > 1 else next(iter(wanted.values()), GOVERNORS)
        if setting == GOVERNORS:
            self._restore(now)
            for round_ in wanted:
                round_.note_pin(self.restore_failure)
            return
        try:
            self._actuator.pin(setting)
        except BoardError as error:
            self._pin_failed(now, error)
        else:
            for round_ in wanted:
                round_.note_pin(None if self._actuator.setting else self._why_too_hot())

    def _pin_failed(self, now: float, error: BoardError) -> None:
        """Without one knob, the rounds go on with the others. After anything else, they go on unpaced."""
        _log.error("%s", error)
        self._restore(now)
        recoverable = isinstance(error, KnobError) and not self._actuator.snapshot_path
        for round_ in self.rounds:
            if round_.task or round_.state is State.HELD:
                round_.fire(Event.KNOB_FAILED if recoverable else Event.DEVICE_FAILED, str(error))
        if isinstance(error, KnobError):
            self._actuator.leave_alone(error, now)
            self.update()

    def _restore(self, now: float) -> None:
        if now < self._restore_at and self._actuator.setting is None:
            return
        try:
            self._actuator.release()
            self.restore_failure = None
        except BoardError as error:
            if str(error) != self.restore_failure:
                _log.error("cannot put the clocks back, and will keep trying: %s", error)
            self.restore_failure, self._restore_at = str(error), now + RESTORE_RETRY_SECONDS

    def _why_too_hot(self) -> str:
        return f"the board was throttling for heat ({self._actuator.heat or 'briefly'}), which hides its own limits"

"""Gives the device the setting that its open rounds want, and its own settings back when none wants any."""

import logging
import time
from collections.abc import Callable, Iterable

from bofl.pacing import GOVERNORS, Setting
from bofl_agent.actuator import Actuator, too_many_settings
from bofl_agent.energy import EnergyAccounts
from bofl_agent.placement import Placement
from bofl_agent.profiles import Task, TaskRegistry
from bofl_agent.round import Round
from bofl_agent.scopes import Scope
from bofl_agent.states import Event, State
from bofl_sysfs import BoardError, KnobError
from bofl_sysfs.cards import Card

_log = logging.getLogger(__name__)
INSPECT_EVERY_SECONDS = 1.0  # and before the pacer keeps any window
RESTORE_RETRY_SECONDS = 0.5
_OVERLAP = "top clocks, since another round ran on this board at the same time"
_NO_KNOB = "the device has no knob that can be set"
_NO_METER = "the meter covers only cards, and the client uses none: add a plug or a command (docs/meters.md)"


class Scheduler:
    """Sets the device for the open `rounds`. Call `update` after anything has happened to one.

    `prepare` is called with a task just before its pacer is given a round.
    """

    def __init__(
        self,
        rounds: list[Round],
        actuator: Actuator,
        tasks: TaskRegistry,
        energy: EnergyAccounts,
        prepare: Callable[[Task], None],
    ) -> None:
        self.rounds, self.placement = rounds, Placement(actuator)
        self._actuator, self._tasks, self._energy, self._prepare = actuator, tasks, energy, prepare
        self.restore_failure: str | None = None  # why the device's own settings are not back
        self._slowed: dict[Card, str] = {}  # the cards in use that are throttling, and the sign of it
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
        """Give each round a power reading, or None. The host's says nothing of a setting while a search runs."""
        now, actuator = time.monotonic(), self._actuator
        holds = now < self._inspected_at + INSPECT_EVERY_SECONDS or self.inspect()
        for round_ in self.rounds:
            scope = round_.scope
            sound = holds and not ((searching and scope.sets_host) or self._is_hot(round_))
            measured = scope.part_of(actuator.in_force) if sound else None
            round_.tick(now, watts and self._energy.watts_in(scope, watts), measured)
        self.update()

    def inspect(self) -> bool:
        """Whether the setting has held since the last inspection, so that what was measured belongs to it."""
        self._inspected_at = time.monotonic()
        trouble, slowed_before = self._actuator.inspect(self._inspected_at), self._slowed
        self._slowed = {card: sign for one in self.rounds for card in one.scope.cards if (sign := card.slowdown())}
        for round_ in self.rounds:
            slowed = [
                f"a card was throttling ({self._slowed[one]})" for one in round_.scope.cards if one in self._slowed
            ]
            if (trouble or slowed) and round_.state is State.PACED:
                round_.reason = f"{trouble or slowed[0]}, so some measurements were discarded"
        return trouble is None and self._slowed.keys() <= slowed_before.keys()  # `tick` sees to one that goes on

    def update(self) -> None:
        now = time.monotonic()
        for round_ in self.rounds:
            if scope := self.placement.new_scope(now, round_):
                task = round_.task
                round_.move(scope)
                if task:
                    self._tasks.drop_if_new(task)
            if round_.ready:
                self._start_pacing(now, round_)
        running = [one for one in self.rounds if one.running(now)] if len(self.rounds) > 1 else []
        for round_ in running:
            if _is_disturbed(round_, running):
                round_.fire(Event.OVERLAP, _OVERLAP)
        self._set_device(now, running)
        for round_ in self.rounds:
            round_.follow(now, round_.scope.part_of(self._actuator.in_force))

    def _start_pacing(self, now: float, round_: Round) -> None:
        assert round_.name is not None
        if not self._actuator.refresh():
            round_.reason = self._why_too_hot()
            return
        scope = round_.scope = self.placement.scope(round_.policy, round_.scope.cards)
        if obstacle := self._obstacle(scope):
            round_.fire(Event.DEVICE_FAILED, obstacle)
            return
        round_.join(task := self._tasks.get(round_.request.uid, round_.name, round_.policy, scope))
        if round_.ready:
            for other in self.rounds:
                if other.pacer is task.pacer:  # a pacer steers one round at a time, even if the other has paused
                    other.fire(Event.OVERLAP, _OVERLAP)
            self._prepare(task)
            round_.pace(now, self._energy.idle_watts_in(scope))

    def _obstacle(self, scope: Scope) -> str | None:
        """Why no round in the scope can be paced, and the fix."""
        problems = "; ".join(self._actuator.problems)
        if self._actuator.device.meter is None or not scope.space.knobs:
            return problems or _NO_KNOB
        return too_many_settings(scope.space) if scope.covers else _NO_METER

    def _set_device(self, now: float, running: list[Round]) -> None:
        """`running` are those that run, if there are several rounds."""
        wanted: dict[Round, Setting] = {}
        for round_ in self.rounds:
            alone = not (running and _is_disturbed(round_, running))
            if (wish := round_.wanted_setting(now, self._is_hot(round_), alone)) is not None:
                wanted[round_] = wish
        if not (setting := self._merged(wanted)):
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

    def _merged(self, wanted: dict[Round, Setting]) -> Setting:
        """The device's setting. Rounds that want the same part get its top, as the device has it at present."""
        if not wanted:
            return GOVERNORS
        if len(wanted) == 1 and (only := next(iter(wanted))).scope.device_names is not None:
            return wanted[only]
        top = self._actuator.space.top.by_name()
        levels: dict[str, int] = {}
        for round_, setting in wanted.items():
            if _is_disturbed(round_, wanted):
                levels |= {name: level for name, level in top.items() if round_.scope.sets(name)}
            else:
                levels |= round_.scope.on_device(setting)
        units = self._actuator.device.units
        return Setting.from_columns({f"{name}_{unit}": levels[name] for name, unit in units.items() if name in levels})

    def _pin_failed(self, now: float, error: BoardError) -> None:
        """Without one knob, the rounds go on with the others. After anything else, they go on unpaced."""
        _log.error("%s", error)
        self._restore(now)
        knob = error.knob if isinstance(error, KnobError) and not self._actuator.snapshot_path else None
        for round_ in self.rounds:
            if (round_.task or round_.state is State.HELD) and (knob is None or round_.scope.sets(knob)):
                round_.fire(Event.KNOB_FAILED if knob else Event.DEVICE_FAILED, str(error))
        if isinstance(error, KnobError):
            self._actuator.leave_alone(error, now)
            self.update()

    def _is_hot(self, round_: Round) -> bool:
        return bool(self._actuator.heat or (self._slowed and self._slowed.keys() & round_.scope.cards))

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
        return f"the board was throttling ({self._actuator.heat or 'briefly'}), which hides its own limits"


def _is_disturbed(round_: Round, others: Iterable[Round]) -> bool:
    return any(other is not round_ and round_.scope.is_disturbed_by(other.scope) for other in others)

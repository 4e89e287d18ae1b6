"""The agent's parts, wired together: what happens at a round's start, at each tick, and at its end."""

import logging
import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bofl.pacing import Space
from bofl.protocol import anomalies
from bofl.telemetry.channel import Endpoint
from bofl_agent.actuator import Actuator
from bofl_agent.calls import CallRequest, HandlerCall
from bofl_agent.config import Config
from bofl_agent.energy import EnergyAccounts
from bofl_agent.identity import board_id
from bofl_agent.profiles import ProfileStore, Task, TaskRegistry
from bofl_agent.round import Round, RoundRequest
from bofl_agent.sampler import MeterSampler, traits
from bofl_agent.scheduler import Scheduler
from bofl_agent.search import SearchRunner
from bofl_agent.shares import ALL_THE_HOSTS, MeterWithCards
from bofl_agent.sharing import CostSharing
from bofl_agent.spans import Spans
from bofl_agent.states import Event
from bofl_agent.telemetry import Telemetry
from bofl_sysfs.cards import Card
from bofl_sysfs.meters import Meter, Reading

_log = logging.getLogger(__name__)
_RECORDED = ("seconds", "late", "paced", "phase", "joules", "covers", "idle_watts")  # of a round's summary
_RECORDED_ESTIMATES = ("top_seconds", "top_joules", "governors_seconds", "governors_joules")


class Agent:
    """All that connections share. Its parts run on one event loop, and leave whatever can block to threads."""

    def __init__(self, actuator: Actuator, state_dir: Path, config: Config, collector: Endpoint | None) -> None:
        self.actuator, self._config, self._store = actuator, config, ProfileStore(state_dir)
        self.telemetry = Telemetry(collector, actuator.device, state_dir, config) if collector else None
        rounds: list[Round] = []
        self.tasks: TaskRegistry = TaskRegistry(
            self._store,
            meter=lambda: traits(actuator.device.meter_choice.latest),
            in_use=lambda task: any(round_.task is task for round_ in rounds),
            window_seconds=config.window_seconds,
            verify=lambda: self.scheduler.inspect(),
        )
        self.board_id = board_id(config.name or f"{socket.gethostname()}:{state_dir}")
        self.sharing = CostSharing(actuator.device.emulated)
        self.calls: list[HandlerCall] = []  # of the Flower handlers that have yet to return
        self.energy: EnergyAccounts = EnergyAccounts(
            rounds, in_handler=lambda: bool(self.calls), take_reading=lambda: self.sampler.wake()
        )
        self.scheduler: Scheduler = Scheduler(rounds, actuator, self.tasks, self.energy, self._share_costs_with)
        self.sampled: Meter | None = None
        self._cards: Sequence[Card] = ()  # that it tells apart
        self._follow_meter()
        self.sampler: MeterSampler = MeterSampler(lambda: self.sampled, self.add_reading, self.tick)
        self.search = SearchRunner(self.tasks, self.energy, Spans(self.record), config.search_user)
        if actuator.owes_restore:
            self.sampler.wake()

    def record(self, kind: str, fields: dict[str, Any]) -> None:
        """Send a record to the collector, if there is one."""
        if self.telemetry:
            self.telemetry.record(kind, fields)

    def begin_call(self, request: CallRequest) -> HandlerCall:
        self.calls.append(call := HandlerCall(request, time.monotonic(), self.record))
        return call

    def end_call(self, call: HandlerCall) -> None:
        """The handler has returned, raised or died."""
        if call in self.calls:
            self.calls.remove(call)
            self.energy.work_ended()

    def begin_round(self, request: RoundRequest) -> Round:
        calls = self._calls_in(request.pid)
        label = request if request.job or not calls else calls[-1].request  # an evaluation's own rounds name no job
        self._seek_meter()
        scope = self.scheduler.placement.scope(request.policy)
        account = self.energy.open_account(time.monotonic(), Spans(self.record, label.job, label.round))
        round_ = Round(request, scope, account, self._config.silence_seconds, self.energy.idle_watts)
        self.scheduler.add(round_)
        self.sampler.wake()
        for call in calls:
            call.round_began(round_)
        if self.telemetry:
            self.telemetry.follow(request.pid)
        return round_

    def cancel_round(self, round_: Round) -> None:
        """Forget a round that turned out to be none, such as a look at a loader's first batch."""
        ended_at = round_.ended_at(time.monotonic())
        round_.fire(Event.END)
        self._remove(round_, ended_at, cancelled=True)

    def end_round(
        self, round_: Round, finished: bool, shrunk: str | None = None, irregular: bool = False
    ) -> dict[str, Any]:
        """Restore the device, store and report what the round showed, and return its summary.

        Args:
            finished: False if the client vanished.
            shrunk: how a coreset cut the work down, in the client's words.
            irregular: the client says that this count of minibatches is not to be learnt.
        """
        ended_at = round_.ended_at(now := time.monotonic())
        try:
            summary = round_.end(now, finished, learn_count=not (shrunk or irregular))
        finally:
            self._remove(round_, ended_at, cancelled=False)
        if task := round_.task:
            self.tasks.save(task)
            self.energy.lag_seconds = task.pacer.sensor_lag_seconds or self.energy.lag_seconds
        record = _round_record(round_, ended_at, summary, shrunk)
        if self.telemetry:
            self.telemetry.lag_seconds = self.energy.lag_seconds
            self.telemetry.record("training", record)
            if task:
                self.telemetry.record_front(task, summary["phase"])
        self.search.request_after_round()
        self.energy.work_ended()
        joules = "unknown energy" if summary["joules"] is None else f"{summary['joules']:.1f} J"
        outcome = (record["reason"] or summary["phase"]) if finished else "the client vanished"
        _log.info("%r: %d minibatches, %.1f s, %s; %s", round_.name, round_.done, record["seconds"], joules, outcome)
        return summary

    def add_reading(self, reading: Reading) -> None:
        """Charge a new reading of the `sampled` meter."""
        shares = self.sampled.shares if isinstance(self.sampled, MeterWithCards) else ALL_THE_HOSTS
        self.energy.add_reading(reading, self.actuator.setting, shares)

    def tick(self, watts: float | None) -> bool:
        """Let the rounds act, on a new reading or without. Returns whether more ticks are needed."""
        self._follow_meter()
        if failure := self.sampler.meter_failure:
            for round_ in self.scheduler.rounds:
                round_.account.meter_failure = failure
        self.scheduler.tick(watts, self.search.busy)
        if any(round_.pacer and round_.pacer.searching for round_ in self.scheduler.rounds):
            self.search.request_in_round()
        return bool(self.scheduler.rounds or self.search.busy or self.actuator.owes_restore)

    def status(self, uid: int) -> dict[str, Any]:
        """What `bofl status` shows this user: their own rounds and tasks, or everyone's if they are root."""
        self._seek_meter()
        actuator, now = self.actuator, time.monotonic()
        meter = actuator.device.meter
        silence = meter and self.sampler.meter_failure and f"the meter gives no reading: {self.sampler.meter_failure}"
        faults = filter(None, [self.scheduler.restore_failure, self.energy.sensor_fault, silence])
        problems = [*actuator.problems, *actuator.offline_pins, *faults, *self.tasks.problems(uid)]
        return {
            "pid": os.getpid(),
            "board": actuator.device.name,
            "title": actuator.title,
            "emulated": actuator.device.emulated,
            "facts": actuator.device.facts(),
            "levels": actuator.space.levels,
            "units": actuator.device.units,
            "board_levels": actuator.device.levels,  # those below the floors too
            "problems": problems + (self.telemetry.problems() if self.telemetry else []),
            "collector": self.telemetry and self.telemetry.status(),
            "meter": meter and meter.name,
            "covers": meter and meter.covers,
            "missed_watts": meter and meter.missed_watts,
            "meter_period_seconds": meter and meter.period_seconds,
            "cards": [_card_status(card, actuator.space) for card in actuator.device.cards],
            "idle_watts": self.energy.idle_watts,
            "pinned": actuator.setting and actuator.setting.by_name(),
            "saved_settings": actuator.snapshot_path and str(actuator.snapshot_path),
            "rounds": [round_.status(now) for round_ in self.scheduler.rounds if uid in (0, round_.request.uid)],
            "tasks": [task for task in self.tasks.statuses() if uid in (0, task["uid"])],
            "search": self.search.status(),
        }

    def close(self) -> None:
        """Restore the device, and then finish writing and sending."""
        try:
            self.actuator.release()
        finally:
            self._store.close()
            if self.telemetry:
                self.telemetry.close()

    def _remove(self, round_: Round, ended_at: float, cancelled: bool) -> None:
        self.scheduler.remove(round_)
        round_.account.spans.follow(ended_at, None)
        for call in self._calls_in(round_.request.pid):
            call.round_ended(round_, ended_at, cancelled)

    def _calls_in(self, pid: int) -> list[HandlerCall]:
        return [call for call in self.calls if call.request.pid == pid]

    def _share_costs_with(self, task: Task) -> None:
        for other in self.tasks.on_like_cards(task):
            if (told := self.sharing.own_costs(other))["costs"]:
                self.sharing.offer(task.uid, told["kind"], told["costs"])
        self.sharing.apply_offers(task)

    def _seek_meter(self) -> None:
        """A device without one may have gained it, as when a plug comes back or a laptop is unplugged."""
        if self.actuator.device.meter is None:
            self.actuator.refresh()
        self._follow_meter()

    def _follow_meter(self) -> None:
        """Sample the last meter that worked, so that one which fails can come back in mid-round."""
        meter, cards = self.actuator.device.meter_choice.latest, self.actuator.device.cards
        if meter is not self.energy.meter or cards is not self._cards:
            self.energy.use_meter(meter)
            sees_cards = meter and cards and meter.covers != "package"
            self.sampled, self._cards = MeterWithCards(meter, cards) if meter and sees_cards else meter, cards


def _card_status(card: Card, space: Space) -> dict[str, Any]:
    knobs = [name for name in card.knob_names.values() if name in space.levels]
    return {"address": card.address, "title": card.title, "knobs": knobs}


def _round_record(round_: Round, ended_at: float, summary: dict[str, Any], shrunk: str | None) -> dict[str, Any]:
    """A round for the collector. Its figures are those that the client was told."""
    request = round_.request
    odd = anomalies(round_.done + (request.done_before or 0), round_.declared, summary["energy_reason"])
    return {
        **{name: summary[name] for name in (*_RECORDED, *_RECORDED_ESTIMATES)},
        "reason": "; ".join(filter(None, [*summary["reasons"], shrunk, *odd])) or None,
        "job": request.job,
        "round": request.round,
        "stage": "evaluate" if request.evaluation else "train",
        "at": ended_at,
        "task": round_.name,
        "policy": round_.policy,
        "batches": round_.done,
        "deadline": request.seconds,
    }

"""Answers one connection's requests, with a method for each type that `bofl.protocol` lists and has checked."""

import base64
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from bofl import protocol
from bofl.hook.arguments import POLICIES, SWEEP_POLICY
from bofl.pacing import Setting
from bofl.protocol import ProtocolError
from bofl.tables import TableError, profiles
from bofl_agent.agent import Agent
from bofl_agent.calls import CallRequest, HandlerCall
from bofl_agent.round import Round, RoundRequest
from bofl_agent.schedule import KeepAlive, ReportSchedule
from bofl_agent.states import Event

Reply = dict[str, Any]
IN_A_ROUND = ("progress", "resume", "pause", "peek", "hold", "end")
_OUT_OF_ORDER = "a round starts with one begin, and a connection holds one round at a time"


class Handlers:
    """The requests of the client with this `pid` and `uid`. A user sees only their own tasks; root sees all."""

    def __init__(
        self, agent: Agent, pid: int, uid: int, new_schedule: Callable[[int], ReportSchedule], keep_alive: KeepAlive
    ) -> None:
        self._agent, self._pid, self._uid = agent, pid, uid
        self._new_schedule, self._keep_alive = new_schedule, keep_alive
        self.round: Round | None = None
        self._call: HandlerCall | None = None
        self._schedule, self._upload = ReportSchedule(), bytearray()

    @property
    def in_use(self) -> bool:
        """Whether the connection holds a round or a Flower handler, so that its silence is no reason to end it."""
        return self.round is not None or self._call in self._agent.calls

    async def answer(self, kind: str, request: dict[str, Any]) -> Reply:
        """Raises ProtocolError if the request is refused, or BoardError if the device cannot be read for it."""
        handler: Callable[..., Awaitable[Reply]] = getattr(self, f"_{kind}")
        if kind not in IN_A_ROUND:
            return await handler(**request)
        if self.round is None:
            raise ProtocolError(_OUT_OF_ORDER)
        self.round.heard_at = time.monotonic()
        return await handler(self.round, **request)

    def close(self) -> None:
        """The connection has ended. A round that is still open has lost its client."""
        if self.round:
            self._agent.end_round(self._give_up(self.round), finished=False)
        if self._call:
            self._agent.end_call(self._call)
            self._call.close(time.monotonic())

    async def _begin(self, **fields: Any) -> Reply:
        if self.round is not None:
            raise ProtocolError(_OUT_OF_ORDER)
        if fields["policy"] not in (None, *POLICIES, SWEEP_POLICY):
            raise ProtocolError(f"there is no policy {fields['policy']!r}: choose from {', '.join(POLICIES)}")
        self.round = self._agent.begin_round(RoundRequest(self._pid, self._uid, **fields))
        self._schedule = self._new_schedule(self._pid)
        return await self._resume(self.round)

    async def _resume(self, round_: Round) -> Reply:
        return await self._progress(round_, round_.name, round_.declared, None, round_.done, last=False)

    async def _progress(
        self, round_: Round, task: str | None, batches: int | None, cards: list[str] | None, done: int, last: bool
    ) -> Reply:
        with _waiting(round_):
            await self._schedule.wait_for_other_work(self._keep_alive)
            round_.resume(time.monotonic())
            round_.describe(task, batches, cards)
            await self._schedule.wait_until_done(max(done, round_.done), self._keep_alive)
        round_.progress(now := time.monotonic(), done, bool(last))
        self._agent.scheduler.update()
        exploiting = round_.pacer is not None and round_.pacer.phase == "exploitation"
        reply: Reply = self._schedule.next_report(now, round_.done, (round_.planned or 0) if exploiting else 0)
        if round_.in_other_work:
            self._schedule.pause(round_.done, other_work=True)
        if round_.task and round_.task.last_pause_seconds is not None:
            reply["last_pause_seconds"] = round_.task.last_pause_seconds
        return {**reply, "pause": 0.0, "expected": round_.expected}

    async def _pause(self, round_: Round, done: int, seconds_ago: float, broken: bool, enclosed: bool) -> Reply:
        if not broken:
            with _waiting(round_):
                await self._schedule.wait_until_done(done, self._keep_alive)
        round_.pause(time.monotonic(), done, seconds_ago, broken, bool(enclosed))
        self._schedule.pause(done, round_.in_other_work)
        self._agent.scheduler.update()
        return await self._peek(round_)

    async def _peek(self, round_: Round) -> Reply:
        return round_.summary(time.monotonic())

    async def _hold(self, round_: Round, settings: list[dict[str, int]]) -> Reply:
        """For `bofl doctor --exercise`: pin one setting or none, and say what the device shows."""
        actuator = self._agent.actuator
        if round_.policy != "governor":
            raise ProtocolError("only a round with the policy governor can hold a setting")
        actuator.refresh()
        wanted = self._settings(settings, round_.reason or "the board does not have that setting")
        if wanted and round_.reason is None:
            round_.scope = self._agent.scheduler.placement.whole()
            round_.fire(Event.HOLD, setting=wanted[0])
        else:
            round_.fire(Event.RELEASE)
        self._agent.scheduler.update()
        heat = actuator.heat and f"the board is throttling ({actuator.heat})"
        return {"reason": round_.reason or heat, **actuator.read_back(), "reading": self._agent.energy.latest_reading}

    async def _end(self, round_: Round, done: int, shrunk: str | None, irregular: bool, cancel: bool) -> Reply:
        if cancel:
            self._agent.cancel_round(self._give_up(round_))
            return {}
        if round_.stage != "validation":  # a round that ends in a pause has ended already
            with _waiting(round_):
                await self._schedule.wait_for_other_work(self._keep_alive)
        if done > round_.done:
            round_.progress(time.monotonic(), done)
        return self._agent.end_round(self._give_up(round_), finished=True, shrunk=shrunk, irregular=irregular)

    async def _enter(self, stage: str | None, **fields: Any) -> Reply:
        """A Flower handler begins. The first release's hook names no stage, and hangs up at once."""
        if self._call is not None:
            raise ProtocolError("a connection holds one Flower handler")
        if self._agent.telemetry:
            self._agent.telemetry.follow(self._pid)
        if stage is None:
            return {}
        self._call = self._agent.begin_call(CallRequest(self._pid, stage, **fields))
        return {"count": self._agent.energy.job_count(time.monotonic())}

    async def _leave(self) -> Reply:
        """The handler has returned."""
        if self._call is None or self._call.returned:
            raise ProtocolError("a handler leaves once, after it has entered")
        self._call.leave(now := time.monotonic())
        self._agent.end_call(self._call)
        costs = [self._agent.sharing.own_costs(task) for task in self._call.tasks]
        fronts = (task.pacer.front(self._agent.energy.idle_watts or 0.0) for task in self._call.tasks)
        about = {"board": self._agent.board_id, "device": self._agent.actuator.device.name}
        front = [list(cost) for cost in next(filter(None, fronts), [])]
        return {"count": self._agent.energy.job_count(now), "costs": costs, "front": front, **about}

    async def _offer(self, of: str, costs: str) -> Reply:
        """A like board's costs for one kind of task, from the server."""
        self._agent.sharing.offer(self._uid, of, costs)
        return {}

    async def _stage(self, **fields: Any) -> Reply:
        """What a handler returned, for the collector."""
        self._agent.record("stage", fields)
        return {}

    async def _status(self) -> Reply:
        return self._agent.status(self._uid)

    async def _export(self, task: str, user: int | None) -> Reply:
        if found := self._agent.tasks.find(self._owner(user), self._keys(task, user)[-1]):
            return {"profile": found.encode().decode()}
        raise ProtocolError(f"the profile of {task!r} cannot be read; bofl status says why")

    async def _import(self, part: str, last: bool, replace: bool, user: int | None) -> Reply:
        try:
            self._upload += base64.b64decode(part, validate=True)
            if len(self._upload) > protocol.LARGEST_PROFILE_BYTES:
                raise TableError(f"a profile may be at most {protocol.LARGEST_PROFILE_BYTES} bytes long")
            if not last:
                return {}
            data, self._upload = bytes(self._upload), bytearray()
            scope = self._agent.scheduler.placement.scope_with((profile := profiles.decode(data)).space)
            task = self._agent.tasks.import_profile(self._owner(user), profile, scope, replace)
        except ValueError as error:
            raise ProtocolError(str(error)) from None
        fits = (profile.space.levels, profile.covers) == (scope.space.levels, scope.covers)
        return {**task.status(), "fits": fits, "meter_covers": scope.covers}

    async def _forget(self, task: str, user: int | None) -> Reply:
        for key in (keys := self._keys(task, user)):
            self._agent.tasks.forget(self._owner(user), key)
        return {"forgotten": len(keys)}

    async def _survey(self, task: str, settings: list[dict[str, int]]) -> Reply:
        """For `bofl sweep`: have the task's rounds measure these settings next, and say which of them are done."""
        actuator = self._agent.actuator
        problems = "; ".join(actuator.problems) or "has its power mode changed?"
        wanted = self._settings(settings, f"the board does not have all of those settings: {problems}")
        if (scope := self._agent.scheduler.placement.whole()).covers is None:
            raise ProtocolError(f"nothing can be measured: {problems}")
        pacer = self._agent.tasks.get(self._uid, task, SWEEP_POLICY, scope).pacer
        pacer.search_answer({"probes": wanted})
        costs, failed = pacer.costs, pacer.failed
        return {
            "measured": [{"knobs": one.columns(), **costs[one]._asdict()} for one in wanted if one in costs],
            "failed": [one.columns() for one in wanted if one in failed and one not in costs],
        }

    def _settings(self, settings: list[dict[str, int]], refusal: str) -> list[Setting]:
        try:
            return [self._agent.actuator.space.setting(columns) for columns in settings]
        except ValueError:
            raise ProtocolError(refusal) from None

    def _give_up(self, round_: Round) -> Round:
        self.round = None
        self._schedule.close()
        return round_

    def _owner(self, user: int | None) -> int:
        if user not in (None, self._uid) and self._uid != 0:
            raise ProtocolError("only root may act on another user's profiles")
        return self._uid if user is None else user

    def _keys(self, task: str, user: int | None) -> list[str]:
        """The keys of the profiles with this name or id, the most recently used last."""
        own = [one for one in self._agent.tasks.statuses() if one["uid"] == self._owner(user)]
        if keys := [one["key"] for one in own if task in (one["name"], one["key"][: protocol.SHORT_KEY])]:
            return keys
        raise ProtocolError(f"this user has no task named {task!r}; bofl profiles lists them")


@contextlib.contextmanager
def _waiting(round_: Round) -> Iterator[None]:
    """A client that waits for its reply is not silent."""
    round_.heard_at = math.inf
    try:
        yield
    finally:
        round_.heard_at = time.monotonic()

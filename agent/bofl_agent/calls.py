"""One call of a Flower handler, as the agent sees it: the stages around its rounds, and the tasks that it ran."""

from typing import NamedTuple

from bofl_agent.profiles import Task
from bofl_agent.round import Round
from bofl_agent.spans import Record, Spans, Stage


class CallRequest(NamedTuple):
    """The process that a handler runs in, and the fields of its `enter` message."""

    pid: int
    stage: str  # "train" or "evaluate"
    job: str | None  # these four, if the server reports to a collector
    round: int | None
    node: str | None
    client: int | None
    startup_seconds: float | None  # of its process, if the message has one of its own


class HandlerCall:
    """Follows a handler that was entered `now`, to its return and on to the exit of the message's own process."""

    def __init__(self, request: CallRequest, now: float, record: Record) -> None:
        self.request, self._entered_at, self._record = request, now, record
        self.returned = False
        self.tasks: list[Task] = []
        self._spans, self._open_rounds, self._had_round = Spans(record, request.job, request.round), 0, False
        self._spans.follow(now - (request.startup_seconds or 0.0), "start-up")
        self._spans.follow(now, self._stage_outside_rounds())

    def round_began(self, round_: Round) -> None:
        """A round of its process records its own stages."""
        self._open_rounds += 1
        self._spans.follow(round_.account.began_at, None)

    def round_ended(self, round_: Round, at: float, cancelled: bool) -> None:
        self._open_rounds, self._had_round = max(0, self._open_rounds - 1), self._had_round or not cancelled
        if round_.task and not cancelled and round_.task not in self.tasks:
            self.tasks.append(round_.task)
        if not self._open_rounds:
            self._spans.follow(at, self._stage_outside_rounds())

    def leave(self, now: float) -> None:
        """The handler has returned. What is left for a process of its own is to hand the reply over."""
        if self._spans.stage == "loading":  # with no round, nothing tells its loading from its training
            self._spans.stage = "training"
        self.returned = True
        self._spans.follow(now, None if self.request.startup_seconds is None else "transfer")

    def close(self, now: float) -> None:
        """Its connection has ended. Before a return, that means that the handler raised or its process died."""
        self._spans.follow(now, None)
        if not self.returned and (request := self.request).job:
            label = {name: getattr(request, name) for name in ("job", "round", "node", "stage", "client")}
            self._record("stage", {**label, "at": now, "seconds": now - self._entered_at, "returned": False})

    def _stage_outside_rounds(self) -> Stage:
        return "evaluation" if self.request.stage == "evaluate" else "wrap-up" if self._had_round else "loading"

"""Deadlines for Flower's older strategies, by standing between the server and each client's proxy."""

from __future__ import annotations

import concurrent.futures
import contextlib
import copy
import functools
import logging
import math
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Callable, Mapping, MutableMapping, Sequence

from bofl.flower import messages
from bofl.flower.compression import MalformedUpdate, replies
from bofl.flower.fleet import Fleet
from bofl.flower.records import result_metrics
from bofl.flower.rounds import EVALUATE, TRAIN, ServerRound
from bofl.flower.transports.sizes import payload_bytes
from bofl.flower.wrapping import calling_frames

_log = logging.getLogger("flwr.bofl")
STREAM_SECONDS = 0.25  # `start_server` holds a stream open to each client, so only scheduling delays a reply
SUPERLINK_POLL_SECONDS = 3.5  # under a SuperLink, Flower polls every 3 s, after the SuperNode's 0.5 s
STAGGERED_SECONDS = 1.0  # a server that sends to all its clients at once takes less to start their threads
_PACED_CALLS = {TRAIN: "fit", EVALUATE: "evaluate"}
_OTHER_CALLS = ("get_properties", "get_parameters", "reconnect")


class CallQueue:
    """Queues the calls to one client, which takes one at a time and may be on an overdue one. `of` finds or makes it.

    The methods are replaced on the proxy itself, since servers and strategies also reach it through the client manager.
    """

    def __init__(self, proxy: Any) -> None:
        self.lock = threading.RLock()  # held during a call; a proxy's methods may call each other
        self.plain = {stage: self._queued(getattr(proxy, name, None)) for stage, name in _PACED_CALLS.items()}
        self.paced: dict[str, Callable[..., Any]] = {}  # by stage: for one call, in place of the plain one
        for name in _OTHER_CALLS:
            if hasattr(proxy, name):
                setattr(proxy, name, self._queued(getattr(proxy, name)))
        for stage, name in _PACED_CALLS.items():
            setattr(proxy, name, functools.partial(self._call, stage))

    @classmethod
    def of(cls, proxy: Any) -> CallQueue:
        if "_bofl_calls" not in vars(proxy):
            proxy._bofl_calls = cls(proxy)
        calls: CallQueue = proxy._bofl_calls
        return calls

    def _call(self, stage: str, /, ins: Any, *args: Any, **kwargs: Any) -> Any:
        return self.paced.pop(stage, self.plain[stage])(with_instruction(ins, None), *args, **kwargs)

    def _queued(self, method: Any) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self.lock:
                return method(*args, **kwargs)

        return call


@dataclass
class Request:
    """One client's training or evaluation in one round."""

    round: ServerRound
    cid: str
    calls: CallQueue
    instruction: str
    reply: concurrent.futures.Future[Any] = field(default_factory=concurrent.futures.Future)
    report: Any = None  # what the reply held under the key
    called_at: float = math.inf  # when the server called the proxy, which a workflow never does
    arrived_at: float = math.inf
    overdue: bool = False
    upload_bytes: int | None = None
    model: replies.Model | None = None  # as it was sent, if the reply may be compressed or is read for selection
    trained: replies.Model | None = None  # and as it came back
    malformed: str | None = None  # why its update could not be decoded

    def restored(self, result: Any) -> Any:
        """The result with its model whole again. Raises MalformedUpdate."""
        if self.model is None:
            return result
        try:
            whole = replies.restored(self.model, result, self.report)
        except MalformedUpdate as error:
            self.malformed = str(error)
            raise
        self.trained = replies.model_in(whole)
        return whole

    def send(self, ins: Any, /, *args: Any, **kwargs: Any) -> None:
        """Call the proxy's own method, unless the reply is cancelled while the client is busy."""
        with self.calls.lock:
            if self.reply.set_running_or_notify_cancel():
                try:
                    self.round.download_bytes[self.cid] = payload_bytes(ins)
                    result = self.calls.plain[self.round.stage](ins, *args, **kwargs)
                    self.upload_bytes = payload_bytes(result)
                except BaseException as error:
                    self.arrived_at = time.monotonic()
                    self.report = messages.SKIPPED if messages.SKIPPED_ERROR in str(error) else None
                    self.reply.set_exception(error)
                else:
                    self.arrived_at, self.report = time.monotonic(), _take_report(result)
                    self.reply.set_result(result)


class PacedProxies:
    """Instructs the clients of one stage when the strategy has chosen them, and afresh when the server sends."""

    def __init__(self, fleet: Fleet, stage: str) -> None:
        self._fleet, self._stage, self._lock = fleet, stage, threading.Lock()
        self._round: ServerRound | None = None
        self._requests: list[Request] = []
        self._overdue: list[Request] = []
        self._wait_for_all = self._sending = self._staggered = False
        self._undo = contextlib.ExitStack()  # what the open round has changed on the proxies and the server

    def send(self, number: int, pairs: Sequence[tuple[Any, Any]], server: Any, wait_for_all: bool) -> list[Any]:
        """The strategy's `pairs`, with an instruction in each. `server` is the one that will send them, if known."""
        self.end_round()  # a server may aggregate for itself
        self.collect_overdue()
        if compressed := self._stage == TRAIN and self._fleet.codecs.compress:
            replies.refuse_secure_aggregation()
            if server is None:
                replies.refuse_wrapper()
        read = compressed or (self._stage == TRAIN and self._fleet.selector.reads_updates)
        streams = all(hasattr(proxy, "bridge") for proxy, _ in pairs)
        nodes, poll_seconds = [proxy.cid for proxy, _ in pairs], STREAM_SECONDS if streams else SUPERLINK_POLL_SECONDS
        # Only a workflow uses these instructions. It sends for itself, and can take no reply but an update.
        round_, instructions = self._fleet.begin(
            number, nodes, time.monotonic(), poll_seconds, None, wait_for_all=True, message_type=self._stage
        )
        self._round, self._wait_for_all, self._sending = round_, wait_for_all, False
        for (proxy, ins), instruction in zip(pairs, instructions):
            self._requests.append(request := Request(round_, proxy.cid, CallQueue.of(proxy), instruction))
            request.model = replies.model_in(ins) if read else None
            request.calls.paced[self._stage] = functools.partial(self._call, request)
            self._undo.callback(request.calls.paced.pop, self._stage, None)
        if server is not None:  # with fewer threads, some clients would begin only when others had used up the time
            threads = getattr(server, "max_workers", None)  # not every subclass calls Server.__init__
            self._undo.callback(server.set_max_workers, threads)
            server.set_max_workers(max(len(pairs), threads or 0))
        return [(proxy, with_instruction(ins, text)) for (proxy, ins), text in zip(pairs, instructions)]

    def receive(self, results: Any, failures: Any) -> None:
        """End the round. What a workflow has collected still holds the reports, which are taken out.

        Its updates are restored in place, and a malformed one moves to the failures.
        """
        if (round_ := self._round) and not self._sending:
            for _, result in (failure for failure in failures if isinstance(failure, tuple)):
                _take_report(result)
            requests = {request.cid: request for request in self._requests}
            for pair in list(results):
                proxy, result = pair
                request = requests.get(proxy.cid) or Request(round_, proxy.cid, CallQueue.of(proxy), "")
                size = payload_bytes(result) if request.model and self._fleet.codecs.compress else None
                request.report = _take_report(result)
                try:
                    if (whole := request.restored(result)) is not result:
                        result.parameters = whole.parameters
                except MalformedUpdate as error:
                    results[:] = [other for other in results if other is not pair]
                    failures.append(error)
                told: dict[str, Any] = {
                    "upload_bytes": size,
                    "metrics": result_metrics(result),
                    "malformed": request.malformed,
                }
                self._fleet.replied(
                    round_, proxy.cid, request.report, time.monotonic(), used=True, just_now=False, **told
                )
            for node in round_.nodes:
                if node not in round_.rows:
                    self._fleet.missed(round_, node, "failed", "the workflow passed on no reply from the node")
        self.end_round()

    def end_round(self) -> None:
        """Tell the fleet how each call went. A chosen client that the server never called has no part in the round."""
        round_, requests, self._round, self._requests = self._round, self._requests, None, []
        self._undo.close()
        called = [request for request in requests if request.called_at < math.inf]
        self.collect_overdue()
        for request in called:
            if request.overdue or not request.reply.done():
                self._fleet.missed(request.round, request.cid, "missing", "no reply by the deadline")
                self._overdue.append(request)
            else:
                self._record(request, used=True)
        if round_ is not None:
            for request in requests:
                if request.model and request.trained and request.cid in round_.rows:
                    self._fleet.selector.learn_update(request.cid, request.model, request.trained)
            self._check_staggering(round_, called)
            self._fleet.end(round_, time.monotonic())

    def collect_overdue(self) -> None:
        """Put replies to past rounds into the report. They go no further."""
        overdue, self._overdue = self._overdue, []
        for request in overdue:
            if request.reply.done():
                self._record(request, used=False)
            else:
                self._overdue.append(request)

    def _call(self, request: Request, ins: Any, timeout: float | None, *args: Any, **kwargs: Any) -> Any:
        """A proxy's call that gives up at an enforced deadline. Flower's timeout would disconnect the client too."""
        round_, request.called_at = request.round, time.monotonic()
        with self._lock:
            if not self._sending:
                self._sending, options = True, {"wait_for_all": self._wait_for_all, "hurry": self._staggered}
                for one, instruction in zip(self._requests, self._fleet.instruct(round_, request.called_at, **options)):
                    one.instruction = instruction
        if request.model is not None:  # a server of the user's own may send another model than the strategy chose
            request.model = replies.model_in(ins)
        args = (with_instruction(ins, request.instruction), timeout and timeout + (round_.deadline or 0.0), *args)
        threading.Thread(target=request.send, args=args, kwargs=kwargs, daemon=True).start()
        patience = round_.patience_seconds(None)
        seconds_left = patience and max(0.0, round_.sent_at + patience - time.monotonic())
        if not concurrent.futures.wait([request.reply], timeout=seconds_left).done:
            request.reply.cancel()
            request.overdue, request.model = True, None
        if request.overdue or request.report == messages.SKIPPED:
            raise TimeoutError(f"client {request.cid} sent no update by the deadline")
        return request.restored(request.reply.result())

    def _record(self, request: Request, used: bool) -> None:
        if request.reply.cancelled() or request.report == messages.SKIPPED:
            self._fleet.replied(request.round, request.cid, messages.SKIPPED, time.monotonic(), used=used)
        elif (failure := _failure(request.reply)) is not None:
            self._fleet.missed(request.round, request.cid, "failed", f"the node failed: {failure}", request.arrived_at)
        else:
            at, size, metrics = request.arrived_at, request.upload_bytes, result_metrics(request.reply.result())
            told: dict[str, Any] = {"upload_bytes": size, "metrics": metrics, "malformed": request.malformed}
            self._fleet.replied(request.round, request.cid, request.report, at, used=used, **told)

    def _check_staggering(self, round_: ServerRound, called: Sequence[Request]) -> None:
        """See whether the server called its clients one by one. Time given to one must not keep another waiting."""
        first_reply_at = min((request.arrived_at for request in called), default=math.inf)
        later_than = max(first_reply_at, round_.sent_at + STAGGERED_SECONDS)
        was, self._staggered = self._staggered, any(request.called_at > later_than for request in called)
        if self._staggered and not was:
            call = _PACED_CALLS[self._stage]
            _log.warning("BoFL slows no client down, until the server calls %s for all of them at once", call)


def with_instruction(ins: Any, instruction: str | None) -> Any:
    """A copy of a FitIns or EvaluateIns, since clients share one. What is neither is left for Flower to refuse."""
    if not isinstance(getattr(ins, "config", None), Mapping):
        return ins
    ins = copy.copy(ins)
    ins.config = {key: value for key, value in ins.config.items() if key != messages.KEY}
    if instruction is not None:
        ins.config[messages.KEY] = instruction
    return ins


def calling_server() -> Any:
    """The `flwr.server.Server` whose round this is, or None. Flower gives a strategy no other way to it."""
    from flwr.server import Server

    callers = (frame.f_locals.get("self") for frame in calling_frames())
    return next((one for one in callers if isinstance(one, Server)), None)


def _take_report(result: Any) -> Any:
    metrics = getattr(result, "metrics", None)
    return metrics.pop(messages.KEY, None) if isinstance(metrics, MutableMapping) else None


def _failure(reply: concurrent.futures.Future[Any]) -> str | None:
    """Why Flower counts the reply among the failures, if it does."""
    if (error := reply.exception()) is not None:
        return str(error) or type(error).__name__
    status = reply.result().status
    return None if status.code.name == "OK" else f"{status.code.name}, {status.message}"

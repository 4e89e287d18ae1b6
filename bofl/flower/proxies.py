"""Deadlines for Flower's older strategies, by standing between the server and each client's proxy."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import threading
import time
from collections import defaultdict, deque
from typing import Any, Sequence

from bofl.flower import notes
from bofl.flower.fleet import Fleet, Turn

STREAM_SECONDS = 0.25  # `start_server` holds a stream open to each client, so only scheduling delays a reply
SUPERLINK_POLL_SECONDS = 3.5  # under a SuperLink, Flower polls every 3 s, after the SuperNode's 0.5 s


class QueuedProxy:
    """A client takes one request at a time, and may still be on an overdue one."""

    def __init__(self, proxy: Any, lock: threading.Lock) -> None:
        self.proxy, self._lock = proxy, lock

    def __getattr__(self, name: str) -> Any:
        return getattr(self.proxy, name)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return self.proxy.evaluate(*args, **kwargs)


class TimedProxy(QueuedProxy):
    """Gives up on `fit` at a firm deadline. Flower's own timeout would also disconnect the client for good."""

    def __init__(self, proxy: Any, lock: threading.Lock, turn: Turn, ins: Any, unsent: deque[TimedProxy]) -> None:
        super().__init__(proxy, lock)
        self.turn, self.ins, self._unsent = turn, ins, unsent
        self.reply: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self.sent = self.overdue = False  # a workflow sends for itself, and never calls `fit`
        self.arrived_at = 0.0

    def fit(self, ins: Any, timeout: float | None, group_id: int | None) -> Any:
        """The first call sends to every client: Flower's few threads would send to some only when others are done."""
        with contextlib.suppress(IndexError):
            while True:
                threading.Thread(target=self._unsent.popleft()._send, args=(timeout, group_id), daemon=True).start()
        patience = self.turn.patience_seconds(None)
        seconds_left = patience and max(0.0, self.turn.sent_at + patience - time.monotonic())
        if not concurrent.futures.wait([self.reply], timeout=seconds_left).done:
            self.reply.cancel()
            self.overdue = True
            raise TimeoutError(f"client {self.proxy.cid} sent no reply by the deadline")
        return self.reply.result()

    def _send(self, timeout: float | None, group_id: int | None) -> None:
        self.sent = True
        with self._lock:
            if self.reply.set_running_or_notify_cancel():
                try:
                    result = self.proxy.fit(self.ins, timeout and timeout + (self.turn.deadline or 0.0), group_id)
                except Exception as error:
                    self.reply.set_exception(error)
                else:
                    self.arrived_at = time.monotonic()
                    self.reply.set_result(result)


class PacedProxies:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._turn: Turn | None = None
        self._sent: list[TimedProxy] = []
        self._overdue: list[TimedProxy] = []

    def send(self, round_: int, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[TimedProxy, Any]]:
        self.collect_overdue()
        streams = all(hasattr(proxy, "bridge") for proxy, _ in pairs)
        nodes, poll_seconds = [proxy.cid for proxy, _ in pairs], STREAM_SECONDS if streams else SUPERLINK_POLL_SECONDS
        self._turn, instructions = self._fleet.begin(round_, nodes, time.monotonic(), poll_seconds, None)
        unsent: deque[TimedProxy] = deque()
        self._sent = [
            TimedProxy(proxy, self._locks[proxy.cid], self._turn, _with(ins, text), unsent)
            for (proxy, ins), text in zip(pairs, instructions)
        ]
        unsent.extend(self._sent)
        return [(proxy, proxy.ins) for proxy in self._sent]

    def receive(self, results: Sequence[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        """The results that hold an update, without their accounts."""
        turn, self._turn, now = self._turn, None, time.monotonic()
        texts = {proxy.cid: result.metrics.pop(notes.KEY, None) for proxy, result in results}
        if turn is not None:
            for proxy in self._sent:
                if proxy.cid in texts:
                    arrived_at, seen = proxy.arrived_at or now, proxy.sent
                    self._fleet.replied(turn, proxy.cid, texts[proxy.cid], arrived_at, used=True, just_now=seen)
                elif proxy.overdue:
                    self._fleet.missed(turn, proxy.cid, "missing", "no reply by the deadline")
                    self._overdue.append(proxy)
                else:
                    self._fleet.missed(turn, proxy.cid, "failed", "the node failed")
            self._fleet.end(turn, now)
        return [(proxy, result) for proxy, result in results if texts[proxy.cid] != notes.SKIPPED]

    def collect_overdue(self) -> None:
        """Replies to past rounds go into the report, and no further."""
        overdue, self._overdue = self._overdue, []
        for proxy in overdue:
            if not proxy.reply.done():
                self._overdue.append(proxy)
            elif proxy.reply.cancelled():  # it was never sent
                self._fleet.replied(proxy.turn, proxy.cid, notes.SKIPPED, time.monotonic(), used=False)
            elif proxy.reply.exception() is None:
                text = proxy.reply.result().metrics.get(notes.KEY)
                self._fleet.replied(proxy.turn, proxy.cid, text, proxy.arrived_at, used=False)

    def send_evaluation(self, round_: int, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[QueuedProxy, Any]]:
        if self._fleet.job:
            pairs = [(proxy, _with(ins, self._fleet.evaluation(round_, proxy.cid))) for proxy, ins in pairs]
        return [(QueuedProxy(proxy, self._locks[proxy.cid]), ins) for proxy, ins in pairs]


def _with(ins: Any, instruction: str) -> Any:
    """A copy, since clients share `ins`."""
    return dataclasses.replace(ins, config={**ins.config, notes.KEY: instruction})


def unwrapped(outcomes: Sequence[Any]) -> list[Any]:
    """Results or failures with the strategy's own proxies in them again."""
    return [
        (outcome[0].proxy, outcome[1])
        if isinstance(outcome, tuple) and isinstance(outcome[0], QueuedProxy)
        else outcome
        for outcome in outcomes
    ]

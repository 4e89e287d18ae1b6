"""Deadlines for Flower's older strategies, by standing between the server and each client's proxy."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import threading
import time
from collections import defaultdict
from typing import Any, Sequence

from bofl.flower import notes
from bofl.flower.fleet import Fleet

STREAM_SECONDS = 0.25  # `start_server` holds a stream open to each client, so only scheduling delays a reply
SUPERLINK_POLL_SECONDS = 3.5  # under a SuperLink, Flower polls every 3 s, after the SuperNode's 0.5 s


class TimedProxy:
    """Gives up on `fit` at the deadline. Flower's own timeout would also disconnect the client for good."""

    def __init__(self, proxy: Any, turn: threading.Lock, due: float | None) -> None:
        self.proxy, self._turn, self._due = proxy, turn, due
        self.arrived_at: float | None = None
        self.overdue = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.proxy, name)

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        assert self._due is not None
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def call() -> None:
            with self._turn:  # a client takes one request at a time, and may still be on an overdue one
                if outcome.set_running_or_notify_cancel():
                    try:
                        outcome.set_result(self.proxy.fit(*args, **kwargs))
                    except Exception as error:
                        outcome.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        if not concurrent.futures.wait([outcome], timeout=max(0.0, self._due - time.monotonic())).done:
            outcome.cancel()
            self.overdue = True
            raise TimeoutError(f"client {self.proxy.cid} sent no reply by the deadline")
        self.arrived_at = time.monotonic()
        return outcome.result()

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._turn:
            return self.proxy.evaluate(*args, **kwargs)


class PacedProxies:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._sent: list[TimedProxy] = []
        self._sent_at = self._deadline = 0.0

    def send(self, pairs: Sequence[tuple[Any, Any]], deadline: float) -> list[tuple[TimedProxy, Any]]:
        self._sent_at, self._deadline = time.monotonic(), deadline
        timed = []
        for proxy, ins in pairs:
            poll_seconds = STREAM_SECONDS if hasattr(proxy, "bridge") else SUPERLINK_POLL_SECONDS
            instruction = self._fleet.instruction(proxy.cid, self._sent_at, deadline, poll_seconds, None)
            own_ins = dataclasses.replace(ins, config={**ins.config, notes.KEY: instruction})  # clients share `ins`
            timed.append((TimedProxy(proxy, self._turns[proxy.cid], self._sent_at + deadline), own_ins))
        self._sent = [proxy for proxy, _ in timed]
        return timed

    def receive(self, round_: int, results: Sequence[tuple[Any, Any]]) -> None:
        accounts = {proxy.cid: result.metrics.pop(notes.KEY, None) for proxy, result in results}
        for proxy in self._sent:
            if proxy.cid in accounts:
                arrived_at = proxy.arrived_at or time.monotonic()  # workflows send for themselves
                self._fleet.replied(round_, proxy.cid, self._deadline, self._sent_at, arrived_at, accounts[proxy.cid])
            else:
                reason = "no reply by the deadline" if proxy.overdue else "the node failed"
                self._fleet.missed(round_, proxy.cid, self._deadline, reason)
        self._sent = []

    def in_turn(self, pairs: Sequence[tuple[Any, Any]]) -> list[tuple[TimedProxy, Any]]:
        return [(TimedProxy(proxy, self._turns[proxy.cid], None), ins) for proxy, ins in pairs]


def unwrapped(outcomes: Sequence[Any]) -> list[Any]:
    """Results or failures with the strategy's own proxies in them again."""
    return [
        (outcome[0].proxy, outcome[1]) if isinstance(outcome, tuple) and isinstance(outcome[0], TimedProxy) else outcome
        for outcome in outcomes
    ]

"""A round's link to the agent. It never raises: a failure closes the link and is kept as the reason."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import sys
import threading
import time
from typing import Any

from bofl import protocol
from bofl.hook.states import Busy, Closed, Idle, Machine, New

_log = logging.getLogger("bofl")
# The agent names the next step to report from the recent pace. If steps then slow down, this limit takes over.
REPORT_WITHIN_SECONDS = 0.5
# Requests that a loop may prompt at every step, such as reading its report. The agent cuts off a flood.
SPARE_REQUESTS_A_SECOND, SPARE_REQUESTS_AT_ONCE = 2, 10
_warned: set[str] = set()


class Link:
    """Makes one round's requests, and knows when the agent next wants to hear of its progress."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # the round's too, since its alarms have threads of their own
        self.reported = 0  # the steps that the agent knows of
        self.expected: int | None = None  # the steps that the task's earlier rounds ran, once the agent has said
        self.last_pause_seconds: float | None = None  # of those that the agent was told of, in any round of the task
        self.next_report = self.report_by = -math.inf  # progress is due at that step, or at that time
        self._stride: int | None = None  # steps between reports, from an agent that need not be waited for
        self._machine, self._pid = Machine(New()), os.getpid()
        self._spare, self._spare_at = float(SPARE_REQUESTS_AT_ONCE), time.monotonic()

    @property
    def up(self) -> bool:
        return isinstance(self._machine.state, (Idle, Busy))

    @property
    def ours(self) -> bool:
        """Whether this process may use the link and its lock."""
        # A forked loader worker holds a copy of the round and its socket, and must touch neither.
        # In the interpreter's last moments, the lock may be with a thread that will never run again.
        return os.getpid() == self._pid and not sys.is_finalizing()

    @property
    def failure(self) -> str | None:
        return state.failure if isinstance(state := self._machine.state, Closed) else None

    def connect(self) -> None:
        self._pid, path = os.getpid(), protocol.socket_path()
        try:
            self._machine.move(Idle(protocol.Connection(path)))
        except protocol.AgentError as error:
            self.close(str(error))
            if os.environ.get("BOFL_SOCKET") or os.path.exists(os.path.dirname(path)) or _on_a_jetson():
                warn_once(str(error))

    def close(self, failure: str | None = None) -> bool:
        """Hang up. Returns False if the link was closed already."""
        state, moved = self._machine.state, self._machine.move(Closed(failure))
        if isinstance(state, (Idle, Busy)):
            state.connection.close()
        return moved

    def take_spare_request(self) -> bool:
        """Whether there is room for a request that the round could do without."""
        elapsed, self._spare_at = (now := time.monotonic()) - self._spare_at, now
        self._spare = min(SPARE_REQUESTS_AT_ONCE, self._spare + SPARE_REQUESTS_A_SECOND * elapsed)
        room = self._spare >= 1
        self._spare -= room
        return room

    def report(self, kind: str, *, urgent: bool = True, **fields: Any) -> None:
        """Send `begin`, `progress` or `resume`, and learn from the reply when progress is next due."""
        # Once steps flow, training does not wait for the agent to wake and think.
        reply = self.ask(kind, wait=urgent or not (self._stride and self.reported), **fields)
        if reply is None:
            self.next_report = self.report_by = math.inf
            return
        self._stride, self.expected = reply.get("stride", self._stride), reply.get("expected", self.expected)
        self.last_pause_seconds = reply.get("last_pause_seconds", self.last_pause_seconds)
        self.next_report = self.reported + self._stride if self._stride else reply["next"]
        self.report_by = time.monotonic() + REPORT_WITHIN_SECONDS

    def ask(self, kind: str, *, wait: bool = True, **fields: Any) -> dict[str, Any] | None:
        """The agent's reply, or None if it cannot be asked. Without `wait`, the reply to the last request if unread."""
        if not self.ours:
            return None
        with self.lock:
            self.reported = fields.get("done", self.reported)
            if not isinstance(idle := self._machine.state, Idle):
                return None
            try:
                self._machine.move(Busy(connection := idle.connection))
                earlier = {} if wait else connection.last_reply()
                connection.tell(kind, **fields)
                return connection.last_reply() if wait else earlier
            except protocol.AgentError as error:
                if self.close(str(error)):  # or a signal's handler has ended the round
                    warn_once(str(error))
                return None
            finally:
                self._machine.move(idle)


def warn_once(reason: str) -> None:
    # Logged, since `warnings` can be set to raise, which would stop training.
    if reason not in _warned:
        _warned.add(reason)
        _log.warning("BoFL is not pacing this training: %s", reason)


def _on_a_jetson() -> bool:
    with contextlib.suppress(OSError), open("/proc/device-tree/compatible", "rb") as compatible:
        return b"nvidia,tegra" in compatible.read()
    return os.path.exists("/etc/nv_tegra_release")  # containers hide the device tree

"""Tells the agent of one call of a handler, for what lies outside its rounds. Without an agent it does nothing."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any, Mapping

from bofl import protocol
from bofl.flower import metrics
from bofl.flower.messages import MOST_KINDS, EnergyCount, FrontPoint, Instruction, SharedCosts

MESSAGE_PROGRAM = "flwr-clientapp"  # what a SuperNode starts for each message
_first_calls: dict[int, Call] = {}  # by process: it is kept open, so that the agent sees when that process exits


class Call:
    """A handler's own connection to the agent, from its entry on. It never raises: the hook says why there is none."""

    def __init__(self, instruction: Instruction) -> None:
        client = os.environ.get("COLEXT_CLIENT_ID", "")
        self._label = {name: getattr(instruction, name) for name in ("job", "round", "node", "stage")}
        self._label["client"] = int(client) if client.isdecimal() else None
        self.counts: list[EnergyCount] = []  # at the entry and the return
        self.counts_cover: str | None = None
        self.costs: list[SharedCosts] = []  # of the tasks that it ran, once it has returned
        self.front: list[FrontPoint] = []  # of the first of them
        self.board: str | None = None
        self.device: str | None = None
        self._connection: protocol.Connection | None = None
        with contextlib.suppress(protocol.AgentError):
            self._connection = protocol.Connection(protocol.socket_path())
        self._own_process = os.path.basename(sys.argv[0]) == MESSAGE_PROGRAM and os.getpid() not in _first_calls
        if self._own_process:
            _first_calls[os.getpid()] = self
        reply = self._ask("enter", **self._label, startup_seconds=_process_seconds() if self._own_process else None)
        self._heard = reply is not None
        for offer in instruction.costs:
            fields = {"of": offer.kind, "costs": offer.costs}
            if offer.costs and len(protocol.encode({"type": "offer", **fields})) <= protocol.LARGEST_REQUEST_BYTES:
                self._ask("offer", **fields)

    def leave(self, seconds: float, figures: Mapping[str, Any]) -> None:
        """The handler has returned after `seconds`, with these metrics."""
        reply = self._ask("leave") or {}
        self.board, self.device, shared = reply.get("board"), reply.get("device"), reply.get("costs", [])
        self.front = [FrontPoint(*(round(one, 4) for one in point)) for point in reply.get("front", ())]
        self.costs = [SharedCosts(*map(one.get, SharedCosts._fields)) for one in shared[:MOST_KINDS]]
        if not self._own_process:
            self.close()
        if self._heard and self._label["job"] is not None:
            found = {kind: metrics.find(figures, kind) for kind in ("examples", "loss", "accuracy")}
            with contextlib.suppress(protocol.AgentError):  # anew, since an older agent has hung up at `leave`
                protocol.ask_once(protocol.socket_path(), "stage", **self._label, **found, seconds=seconds)

    def close(self) -> None:
        """Hang up. Before `leave`, that tells the agent that the handler did not return."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _ask(self, request: str, **fields: Any) -> dict[str, Any] | None:
        if self._connection is None:
            return None
        try:
            reply = self._connection.ask(request, **fields)
        except protocol.AgentError:
            self.close()
            return None
        if count := reply.get("count"):
            self.counts.append(EnergyCount(*(count[name] for name in EnergyCount._fields)))
            self.counts_cover = count.get("covers")
        return reply


def _process_seconds() -> float | None:
    """How long ago this process was made, or None where Linux does not say."""
    with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as stat:
        ticks = int(stat.read().rpartition(b")")[2].split()[19])
        return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
    return None

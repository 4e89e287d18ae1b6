"""The server's record of one round of training or of evaluation: who was sent what, and what came back."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Mapping, NamedTuple, Sequence

from bofl.flower.messages import EnergyCount
from bofl.flower.report import Node, NodeRound, Outcome

TRAIN, EVALUATE = "train", "evaluate"


class Readings(NamedTuple):
    """What the job's accounts need of a node's report, beyond its row."""

    handler_seconds: float
    idle_watts: float | None
    counts: Sequence[EnergyCount]
    fixed_schedule: bool
    counts_cover: str | None
    unused_watts: float | None
    board: str | None = None


@dataclass
class ServerRound:
    """One message to each of some nodes, and their replies."""

    number: int
    message_type: str  # TRAIN, or an evaluation's as Flower names it, such as "evaluate" or "evaluate.full"
    nodes: Sequence[Node]
    poll_seconds: float  # how long the transport may leave a reply lying
    rounds_left: int | None
    deadline: float | None  # None until some chosen node has been timed
    firm: bool  # nodes must do what they can to meet it
    slack: float
    enforced: bool = False  # later replies are left out
    sent_at: float = 0.0
    seconds: float | None = None  # that the server waited; None while it still does
    spell: int = 0  # one less for each time since that the job was stopped, and later resumed
    given_time: set[Node] = field(default_factory=set)
    exempt: set[Node] = field(default_factory=set)  # still being timed, so the deadline is not theirs
    download_bytes: dict[Node, int] = field(default_factory=dict)
    rows: dict[Node, NodeRound] = field(default_factory=dict)
    readings: dict[Node, Readings] = field(default_factory=dict)  # of the nodes that sent a sound report

    @property
    def stage(self) -> str:
        return TRAIN if self.message_type == TRAIN else EVALUATE

    def patience_seconds(self, timeout: float | None) -> float | None:
        """How long to wait for replies. Pacing must not bring Flower's own `timeout` any nearer."""
        return self.deadline if self.enforced else timeout and timeout + (self.deadline or 0.0)

    def new_row(self, node: Node, outcome: Outcome, **figures: Any) -> NodeRound:
        deadline, sent = None if node in self.exempt else self.deadline, self.download_bytes.get(node)
        figures["board"] = self.readings[node].board if node in self.readings else None
        row = NodeRound(self.number, node, outcome, deadline, due_seconds=deadline, download_bytes=sent, **figures)
        self.rows[node] = row
        return row

    def close(self, now: float, idle_watts: Mapping[Node, float | None]) -> None:
        """Once every node has replied or missed, add to each row what depends on the other nodes."""
        self.seconds = seconds = now - self.sent_at
        at_top = {node: (row.top_seconds or 0.0) - (row.train_seconds or 0.0) for node, row in self.rows.items()}
        top_round_seconds, due_seconds = seconds + self.longer_by(at_top), self._due_seconds(at_top)
        for node, row in self.rows.items():
            figures: dict[str, Any] = {"due_seconds": row.deadline and due_seconds}
            if (watts := idle_watts[node]) is not None and row.train_seconds is not None:
                watts = max(0.0, watts - (self.readings[node].unused_watts or 0.0))  # so it covers what `joules` does
                figures["wait_joules"] = watts * max(0.0, seconds - row.train_seconds)
                figures["top_wait_joules"] = watts * max(0.0, top_round_seconds - (row.top_seconds or 0.0))
            self.rows[node] = dataclasses.replace(row, **figures)

    def longer_by(self, work_longer_by: Mapping[Node, float]) -> float:
        """The seconds that the round would gain, had each node's work taken so many more. Both are mostly negative."""
        if any(readings.fixed_schedule for readings in self.readings.values()):
            return 0.0
        arrivals = {node: self._arrival(row) for node, row in self.rows.items()}
        moved = (seconds + work_longer_by.get(node, 0.0) for node, seconds in arrivals.items())
        gave_up = any(row.outcome in ("late", "missing") for row in self.rows.values())
        limit = (self.deadline if self.enforced else self.seconds if gave_up else None) or math.inf
        return min(limit, max(moved, default=0.0)) - min(limit, max(arrivals.values(), default=0.0))

    def _arrival(self, row: NodeRound) -> float:
        """The seconds until a node's reply. A workflow hides them, and only the handlers can be compared."""
        if row.seconds is not None:
            return row.seconds
        if row.node in self.readings:
            return self.readings[row.node].handler_seconds
        return (self.seconds or 0.0) if row.outcome in ("missing", "skipped") else 0.0

    def _due_seconds(self, at_top: Mapping[Node, float]) -> float | None:
        """A deadline that is not firm only foresees how long the round must take. Here it is known."""
        if self.firm or self.deadline is None:
            return self.deadline
        replied = (row for row in self.rows.values() if row.met)
        soonest = (self._arrival(row) + (at_top[row.node] if row.node in self.given_time else 0.0) for row in replied)
        return max(self.deadline, (1 + self.slack) * max(soonest, default=0.0))

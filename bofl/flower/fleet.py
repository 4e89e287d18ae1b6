"""The server's side of pacing, free of Flower and of any clock: what to tell each node, and what came back.

No two clocks are assumed to agree. A node says when, on its own clock, its handler returned, and the
server knows when that reply arrived. The difference maps any server time to the moment at which the
node must return for its reply to arrive then. Start-up and queueing on the way there then need no estimate.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from bofl.flower import notes
from bofl.hook.budget import Stretch

REPLIES_KEPT = 5  # the slowest of these is planned for, so one slow reply is forgotten after as many rounds
OVERHEAD_SPREAD = 0.25  # of the overhead, held back for a reply slower than any yet seen


@dataclass(frozen=True)
class NodeRound:
    """A row of `Paced.report`. Figures are None where unknown."""

    round: int
    node: int | str
    deadline: float
    seconds: float | None  # from the send to the reply's arrival
    met: bool  # an update arrived within the deadline
    paced: bool = False
    reason: str | None = None
    phase: str | None = None
    train_seconds: float | None = None
    joules: float | None = None  # the whole board's, during training
    top_joules: float | None = None  # the node's estimate for the same training at top clocks


class _Reply(NamedTuple):
    offset_seconds: float  # the node's clock at its return, less the server's at the arrival
    overhead_seconds: float
    stretches: list[Stretch]


class Fleet:
    def __init__(self, policy: str | None) -> None:
        self.rows: list[NodeRound] = []
        self._policy = policy
        self._replies: dict[int | str, deque[_Reply]] = {}
        self._missed: set[int | str] = set()

    def instruction(
        self, node: int | str, sent_at: float, deadline: float, poll_seconds: float, rounds_left: int | None
    ) -> str:
        """`poll_seconds` is how long the transport may leave a finished reply lying."""
        replies = self._replies.get(node)
        if not replies or node in self._missed:
            return notes.encode(notes.Instruction(deadline, None, [], rounds_left, self._policy))
        margin = poll_seconds + OVERHEAD_SPREAD * min(reply.overhead_seconds for reply in replies)
        alike = [reply.stretches for reply in replies if len(reply.stretches) == len(replies[-1].stretches)]
        expected = [Stretch(seen[-1].round_seconds, max(one.after_seconds for one in seen)) for seen in zip(*alike)]
        sent_on_node = sent_at + min(reply.offset_seconds for reply in replies)
        return notes.encode(notes.Instruction(deadline - margin, sent_on_node, expected, rounds_left, self._policy))

    def replied(
        self, round_: int, node: int | str, deadline: float, sent_at: float, arrived_at: float, text: Any
    ) -> None:
        seconds, account = arrived_at - sent_at, notes.decode_account(text)
        self._missed.discard(node)
        if account is None:
            reason = "the node has no pace_mod or paced_client" if text is None else "the node's account is malformed"
            self.rows.append(NodeRound(round_, node, deadline, seconds, seconds <= deadline, reason=reason))
            return
        self._replies.setdefault(node, deque(maxlen=REPLIES_KEPT)).append(
            _Reply(account.returned_at - arrived_at, max(0.0, seconds - account.handler_seconds), account.stretches)
        )
        figures = ("paced", "reason", "phase", "train_seconds", "joules", "top_joules")
        told = {name: getattr(account, name) for name in figures}
        self.rows.append(NodeRound(round_, node, deadline, seconds, seconds <= deadline, **told))

    def missed(self, round_: int, node: int | str, deadline: float, reason: str) -> None:
        """No update came. What went wrong is unknown, so the node's next round runs at top clocks."""
        self._missed.add(node)
        self.rows.append(NodeRound(round_, node, deadline, None, met=False, reason=reason))

"""Deadlines for strategies of Flower's Message API, by standing between the strategy and its grid."""

from __future__ import annotations

import math
import time
from typing import Any, Iterable

from bofl.flower import notes
from bofl.flower.fleet import Fleet, Turn

POLL_SECONDS = 0.25
SUPERNODE_POLL_SECONDS = 0.5  # how often a SuperNode looks for its ClientApp's reply
WATCHED_SECONDS = 1.0  # after a longer gap between polls, a late reply's time of arrival is unknown
_UNKNOWN_ERROR = 0  # of Flower's codes
OVERDUE_ROUNDS = 20  # for which a missing reply is still looked for, to learn what it cost


class PacedGrid:
    """Sends training messages with a deadline, and collects their replies. All else is the grid's own."""

    def __init__(self, grid: Any, fleet: Fleet, rounds: int | None) -> None:
        self._grid, self._fleet, self._rounds = grid, fleet, rounds
        self._round, self._polled_at = 0, -math.inf
        self._overdue: dict[str, tuple[Turn, int]] = {}  # by message

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Any], *, timeout: float | None = None) -> Iterable[Any]:
        messages = list(messages)
        stages = {message.metadata.message_type.partition(".")[0] for message in messages}
        if stages == {"evaluate"} and self._fleet.job:
            for message in messages:
                _attach(message, self._fleet.evaluation(_round_of(message, self._round), message.metadata.dst_node_id))
        if "train" not in stages:
            return list(self._grid.send_and_receive(messages, timeout=timeout))
        self._round = _round_of(messages[0], self._round + 1)
        self.collect_overdue()
        nodes = [message.metadata.dst_node_id for message in messages]
        rounds_left = None if self._rounds is None else max(0, self._rounds - self._round)
        poll_seconds = POLL_SECONDS + SUPERNODE_POLL_SECONDS
        turn, instructions = self._fleet.begin(self._round, nodes, time.monotonic(), poll_seconds, rounds_left)
        for message, instruction in zip(messages, instructions):
            _attach(message, instruction)
        waiting = {name: node for name, node in zip(self._grid.push_messages(messages), nodes) if name}
        for node in set(nodes).difference(waiting.values()):
            self._fleet.missed(turn, node, "failed", "Flower could not send the message")
        replies = self._collect(turn, waiting, turn.sent_at + (turn.patience_seconds(timeout) or math.inf))
        self._fleet.end(turn, time.monotonic())
        return replies or list(map(_failure, messages))  # some of Flower's wrappers divide by the count

    def collect_overdue(self) -> None:
        """Replies to past rounds go into the report, and no further."""
        self._overdue = {
            name: sent for name, sent in self._overdue.items() if sent[0].round + OVERDUE_ROUNDS >= self._round
        }
        if self._overdue:
            self._poll(None, {})

    def _collect(self, turn: Turn, waiting: dict[str, int], until: float) -> list[Any]:
        """Flower's own wait polls every 3 s and not at the end, so it loses replies that were in time."""
        replies = []
        while waiting:
            last = time.monotonic() >= until
            replies += self._poll(turn, waiting)
            if last:
                break
            if waiting:
                time.sleep(max(0.0, min(POLL_SECONDS, until - time.monotonic())))
        for name, node in waiting.items():
            self._fleet.missed(turn, node, "missing", f"no reply by {'the deadline' if turn.firm else 'the timeout'}")
            self._overdue[name] = (turn, node)
        return replies

    def _poll(self, turn: Turn | None, waiting: dict[str, int]) -> list[Any]:
        """Takes the replies that have come out of `waiting`."""
        watched = time.monotonic() < self._polled_at + WATCHED_SECONDS
        pulled = list(self._grid.pull_messages([*waiting, *self._overdue]))
        self._polled_at, replies = time.monotonic(), []
        for reply in pulled:
            name = reply.metadata.reply_to_message_id
            if turn is not None and name in waiting:
                self._note(turn, node := waiting.pop(name), reply, used=True, just_now=True)
                if turn.rows[node].outcome != "skipped":
                    replies.append(reply)
            elif name in self._overdue:
                self._note(*self._overdue.pop(name), reply, used=False, just_now=watched)
        return replies

    def _note(self, turn: Turn, node: int, reply: Any, used: bool, just_now: bool) -> None:
        if reply.has_error():
            self._fleet.missed(turn, node, "failed", f"the node failed: {reply.error.reason}")
        else:
            text = reply.content.pop(notes.KEY).get(notes.KEY, "") if notes.KEY in reply.content else None
            self._fleet.replied(turn, node, text, self._polled_at, used=used, just_now=just_now)


def _failure(message: Any) -> Any:
    from flwr.app import Error, Message

    return Message(Error(_UNKNOWN_ERROR, "no update came in time"), reply_to=message)


def _round_of(message: Any, default: int) -> int:
    named = (one.get("server-round") for one in message.content.config_records.values())
    return next((round_ for round_ in named if isinstance(round_, int)), default)


def _attach(message: Any, instruction: str) -> None:
    """Into a copy, since a round's messages share one content, and into its config, since mods expect only one."""
    from flwr.app import ConfigRecord, RecordDict

    name, config = next(iter(message.content.config_records.items()), (notes.KEY, ConfigRecord()))
    message.content = RecordDict({**message.content, name: ConfigRecord({**config, notes.KEY: instruction})})

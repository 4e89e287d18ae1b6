"""Deadlines for strategies of Flower's Message API, by standing between the strategy and its grid."""

from __future__ import annotations

import time
from typing import Any, Callable, Iterable

from bofl.flower import notes
from bofl.flower.fleet import Fleet

POLL_SECONDS = 0.25
SUPERNODE_POLL_SECONDS = 0.5  # how often a SuperNode looks for its ClientApp's reply


class PacedGrid:
    """Sends training messages with a deadline and waits for just that long. All else is the grid's own."""

    def __init__(self, grid: Any, fleet: Fleet, deadline_of: Callable[[int], float], rounds: int | None) -> None:
        self._grid, self._fleet, self._deadline_of, self._rounds = grid, fleet, deadline_of, rounds
        self._round = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._grid, name)

    def send_and_receive(self, messages: Iterable[Any], *, timeout: float | None = None) -> Iterable[Any]:
        messages = list(messages)
        if not any(message.metadata.message_type.partition(".")[0] == "train" for message in messages):
            return list(self._grid.send_and_receive(messages, timeout=timeout))
        configs = messages[0].content.config_records.values()
        self._round = next((one["server-round"] for one in configs if "server-round" in one), self._round + 1)
        deadline, sent_at = self._deadline_of(self._round), time.monotonic()
        nodes = [message.metadata.dst_node_id for message in messages]
        poll_seconds = POLL_SECONDS + SUPERNODE_POLL_SECONDS
        rounds_left = None if self._rounds is None else max(0, self._rounds - self._round)
        for message, node in zip(messages, nodes):
            _attach(message, self._fleet.instruction(node, sent_at, deadline, poll_seconds, rounds_left))
        waiting = {name: node for name, node in zip(self._grid.push_messages(messages), nodes) if name}
        for node in set(nodes).difference(waiting.values()):
            self._fleet.missed(self._round, node, deadline, "Flower could not send the message")
        return self._collect(waiting, sent_at, deadline)

    def _collect(self, waiting: dict[str, int], sent_at: float, deadline: float) -> list[Any]:
        """Flower's own wait polls every 3 s and not at the end, so it loses replies that were in time."""
        replies = []
        while waiting:
            polled_at = time.monotonic()
            pulled = list(self._grid.pull_messages(list(waiting)))
            now = time.monotonic()
            for reply in pulled:
                node = waiting.pop(reply.metadata.reply_to_message_id, None)
                if node is None:
                    continue
                replies.append(reply)
                if reply.has_error():
                    self._fleet.missed(self._round, node, deadline, f"the node failed: {reply.error.reason}")
                else:
                    account = reply.content.pop(notes.KEY, {}).get(notes.KEY)
                    self._fleet.replied(self._round, node, deadline, sent_at, now, account)
            if polled_at >= sent_at + deadline:
                break
            if waiting:
                time.sleep(max(0.0, min(POLL_SECONDS, sent_at + deadline - now)))
        for node in waiting.values():
            self._fleet.missed(self._round, node, deadline, "no reply by the deadline")
        return replies


def _attach(message: Any, instruction: str) -> None:
    """Into a copy, since a round's messages share one content, and into its config, since mods expect only one."""
    from flwr.app import ConfigRecord, RecordDict

    name, config = next(iter(message.content.config_records.items()), (notes.KEY, ConfigRecord()))
    message.content = RecordDict({**message.content, name: ConfigRecord({**config, notes.KEY: instruction})})

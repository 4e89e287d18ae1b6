"""Knows a node again by its board, since Flower gives it a new id whenever it or the SuperLink restarts."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

from bofl.flower.report import Node


class Identities:
    """A node is one client on one board. Two nodes that claim the same at once are left apart."""

    def __init__(self) -> None:
        self.boards: dict[Node, str] = {}  # of every id so far
        self._holders: dict[tuple[str, str | None], Node | None] = {}  # None where several nodes claim it

    def earlier_id(self, node: Node, board: str | None, client: str | None, present: Iterable[Node]) -> Node | None:
        """Note a node's claim. Returns the id that it had before, if it is new and that one is not `present`."""
        if board is None:
            return None
        is_new, holder = node not in self.boards, self._holders.setdefault((board, client), node)
        self.boards.setdefault(node, board)
        if holder in (node, None):
            return None
        has_restarted = is_new and holder not in present
        self._holders[board, client] = node if has_restarted else None
        return holder if has_restarted else None

    def state(self) -> dict[str, Any]:
        return {"boards": list(self.boards.items()), "holders": [[*key, node] for key, node in self._holders.items()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.boards = dict(state["boards"])
        self._holders = {(board, client): node for board, client, node in state["holders"]}

"""Relays what each node has measured to the like nodes, so that a kind of board is searched once and not once a node.

The server cannot tell true costs from false ones, and never reads them: each pacer checks what it gets. The relay only
sees to it that no node can fill the server's memory, or keep the others' costs from getting through.
"""

from __future__ import annotations

import random
from collections import defaultdict
from typing import Any, Mapping, Sequence

from bofl.flower.messages import SharedCosts
from bofl.flower.report import Node

MOST_SENDERS = 1000  # whose latest costs are kept: 16 MB at the most, and far more than it takes to learn a kind


class CostRelay:
    """Keeps each node's latest costs. A node can replace its own, and no other's."""

    def __init__(self) -> None:
        self._kinds: dict[Node, list[str]] = {}  # that each node has a use for
        self._latest: dict[Node, list[SharedCosts]] = {}  # the node that was heard longest ago comes first
        self._random = random.Random(0)  # its own, since strategies sample their nodes with the module's

    def add(self, node: Node, shared: Sequence[SharedCosts]) -> None:
        """Take the costs in a node's report."""
        by_kind = {one.kind: one for one in shared}
        if by_kind:
            self._kinds[node] = list(by_kind)
        if told := [one for one in by_kind.values() if one.costs]:
            self._latest.pop(node, None)
            self._latest[node] = told
            if len(self._latest) > MOST_SENDERS:
                del self._latest[next(iter(self._latest))]

    def offers(self, nodes: Sequence[Node]) -> list[list[SharedCosts]]:
        """What to send to each of these nodes."""
        ranked: dict[str, list[tuple[Node, SharedCosts]]] = defaultdict(list)
        for sender, told in self._latest.items():
            for one in told:
                ranked[one.kind].append((sender, one))
        for offers in ranked.values():
            offers.sort(key=lambda offer: -offer[1].weight)
        return [[one for kind in self._kinds.get(node, ()) for one in self._pick(ranked[kind], node)] for node in nodes]

    def rename(self, old: Node, new: Node) -> None:
        """The same node has a new id."""
        if old in self._kinds:
            self._kinds[new] = self._kinds.pop(old)
        if old in self._latest:
            self._latest[new] = self._latest.pop(old)

    def state(self) -> dict[str, Any]:
        return {"kinds": list(self._kinds.items()), "latest": list(self._latest.items())}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._kinds = dict(state["kinds"])
        self._latest = {node: [SharedCosts(*one) for one in told] for node, told in state["latest"]}

    def _pick(self, ranked: list[tuple[Node, SharedCosts]], node: Node) -> list[SharedCosts]:
        """The other nodes' heaviest, and one more by lot, since a weight is only what its sender claims."""
        drawn = self._random.sample(range(len(ranked)), min(3, len(ranked)))  # two may be the heaviest, and its own
        heaviest = [place for place in range(min(2, len(ranked))) if ranked[place][0] != node][:1]
        by_lot = [place for place in drawn if ranked[place][0] != node and place not in heaviest][:1]
        return [ranked[place][1] for place in heaviest + by_lot]

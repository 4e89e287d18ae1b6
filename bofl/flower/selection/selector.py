"""Keeps what a choice of nodes rests on, and asks the programme or the user's function for each round's."""

from __future__ import annotations

import dataclasses
import importlib.util
import logging
from typing import Any, Callable, Iterable, Literal, Mapping, Sequence, Union

from bofl.flower import messages, metrics
from bofl.flower.node_statistics import NodeStatistics
from bofl.flower.report import Node
from bofl.flower.selection.candidate import Candidate

_log = logging.getLogger("flwr.bofl")
Select = Union[Literal["energy"], Callable[[Sequence[Candidate], int], Iterable[Any]], None]


class Selector:
    """Follows every node, whoever chooses them. `statistics` are the planner's for training."""

    def __init__(self, select: Select, statistics: Mapping[Node, NodeStatistics]) -> None:
        if not (select is None or select == "energy" or callable(select)):
            raise ValueError(f'select={select!r} is not "energy", nor a function of the candidates and their count')
        if select == "energy" and importlib.util.find_spec("ortools") is None:
            raise ModuleNotFoundError('select="energy" needs OR-Tools on the server: pip install ortools')
        self._select, self._statistics = select, statistics
        self.known: dict[Node, Candidate] = {}  # without what `statistics` hold
        self._available: Sequence[Node] = ()  # for the coming round
        self._ended_at: float | None = None
        self._between_seconds = 0.0  # from one round of training to the next, in which the whole fleet waits too
        self._sketches: dict[Node, Any] = {}  # of the open round's updates
        self._said_no_choice = False

    @property
    def reads_updates(self) -> bool:
        """Whether it has a use for `learn_update`."""
        return self._select is not None

    def candidate(self, node: Node) -> Candidate:
        known, timed = self.known.get(node) or Candidate(node), self._statistics.get(node)
        if timed is None:
            return known
        need = timed.usual_seconds or None
        return dataclasses.replace(known, need_seconds=need, idle_watts=timed.idle_watts, answering=timed.answering)

    def candidates(self, available: Iterable[Node]) -> list[Candidate]:
        """The coming round's. Those of them that it does not take count as passed over."""
        self._available = list(dict.fromkeys(available))
        return [self.candidate(node) for node in self._available]

    def choose(
        self, available: Sequence[Node], count: int, deadline: float | None, slack: float
    ) -> tuple[list[Node], float]:
        """`count` of the nodes, and the slack for them, at least `slack`. `deadline` is the round's, if it is firm."""
        candidates, available = self.candidates(available), self._available
        if callable(self._select):
            return _checked(self._select(candidates, count), available, count), slack
        if count >= len(available) and not self._said_no_choice:
            self._said_no_choice = True
            advice = "lower its fraction_train or fraction_fit"
            _log.warning("BoFL has no nodes to choose among, since the strategy asks for all %d: %s", count, advice)
        from bofl.flower.selection.energy import least_energy  # it needs NumPy and OR-Tools

        return least_energy(candidates, min(count, len(available)), deadline, slack, self._between_seconds)

    def begin(self, chosen: Sequence[Node], now: float) -> None:
        """A round of training begins with these nodes."""
        if self._ended_at is not None:
            self._between_seconds = now - self._ended_at
        picked = set(chosen)
        available, self._available = dict.fromkeys([*self._available, *chosen]), ()
        for node in available:
            known = self.known.get(node) or Candidate(node)
            self.known[node] = dataclasses.replace(
                known,
                rounds_chosen=known.rounds_chosen + (node in picked),
                rounds_waited=0 if node in picked else known.rounds_waited + 1,
                even_rounds=known.even_rounds + len(picked) / len(available),
            )

    def learn(self, node: Node, report: messages.NodeReport | None, figures: Mapping[str, Any]) -> None:
        """Take in a training's report, and the metrics that came with it."""
        found: dict[str, Any] = {kind: metrics.find(figures, kind) for kind in ("examples", "loss")}
        if report is not None and report.rounds:
            top_joules = report.top_joules or report.joules
            found.update(device=report.device, front=report.front, top_seconds=report.top_seconds / report.share)
            found.update(top_joules=top_joules and top_joules / report.share)
        told = {name: one for name, one in found.items() if one is not None}
        self.known[node] = dataclasses.replace(self.known.get(node) or Candidate(node), **told)

    def learn_update(self, node: Node, sent: Mapping[Any, bytes], trained: Mapping[Any, bytes]) -> None:
        """Take in the open round's model as a node was sent it and as it came back, both as .npy files by name."""
        if not self.reads_updates:
            return
        from bofl.flower.compression.serialised import arrays_in  # these two need NumPy
        from bofl.flower.selection.directions import sketch

        if (found := sketch(arrays_in(sent), arrays_in(trained))) is not None:
            self._sketches[node] = found

    def end(self, now: float) -> None:
        """The round of training has ended."""
        self._ended_at, sketches, self._sketches = now, self._sketches, {}
        if sketches:
            from bofl.flower.selection.directions import settle

            for known in settle([self.known[node] for node in sketches], list(sketches.values())):
                self.known[known.node] = known

    def rename(self, old: Node, new: Node) -> None:
        """The same node has a new id. The rounds under both ids are its own."""
        if (earlier := self.known.pop(old, None)) is not None:
            later = self.known.get(new) or Candidate(new)
            self.known[new] = dataclasses.replace(
                earlier,
                node=new,
                rounds_chosen=earlier.rounds_chosen + later.rounds_chosen,
                rounds_waited=later.rounds_waited + (0 if later.rounds_chosen else earlier.rounds_waited),
                even_rounds=earlier.even_rounds + later.even_rounds,
            )

    def state(self) -> dict[str, Any]:
        return {"between_seconds": self._between_seconds, "nodes": [dict(vars(one)) for one in self.known.values()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._between_seconds, self._ended_at = state["between_seconds"], None
        self.known = {}
        for one in state["nodes"]:
            front, direction = tuple(messages.FrontPoint(*point) for point in one["front"]), tuple(one["direction"])
            self.known[one["node"]] = Candidate(**{**one, "front": front, "direction": direction})


def _checked(chosen: Iterable[Any], available: Sequence[Node], count: int) -> list[Node]:
    """The ids of what a user's function returned: candidates, or their `node`s."""
    listed = list(chosen) if isinstance(chosen, Iterable) else []
    nodes = [one.node if isinstance(one, Candidate) else one for one in listed]
    if not (0 < len(nodes) <= count and len(set(available).intersection(nodes)) == len(nodes)):
        raise ValueError(f"select must return 1 to {count} of its candidates, each once, and it returned {chosen!r}")
    own = {node: node for node in available}  # an equal one of NumPy's types could not be saved
    return [own[node] for node in nodes]

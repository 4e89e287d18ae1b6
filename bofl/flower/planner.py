"""Plans the rounds of one type of message: the deadline, and each node's time within it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterator, Mapping, Sequence

from bofl.flower import messages
from bofl.flower.deadlines import DEFAULT_SLACK, DeadlineRule
from bofl.flower.links import RoundTrip, Upload
from bofl.flower.node_statistics import NodeStatistics
from bofl.flower.report import Node
from bofl.flower.rounds import ServerRound

# The measured boards all gain from a fifth more time. Given more, the slowest may finish early, and the others'
# waiting would then be what sets the round's length.
USED_SLACK = 0.2
ABSENT_WAITS = 5  # a node that is passed over for so many times its usual wait has left


class Planner:
    """Learns what each node needs for one type of message, and shares out each round's time accordingly."""

    def __init__(self, message_type: str, rule: DeadlineRule) -> None:
        self._message_type, self._rule, self._rounds = message_type, rule, 0
        self.statistics: dict[Node, NodeStatistics] = defaultdict(NodeStatistics)

    def begin(
        self,
        number: int,
        nodes: Sequence[Node],
        poll_seconds: float,
        rounds_left: int | None,
        slack: float | None = None,
    ) -> ServerRound:
        """A round, with its deadline. `slack` takes the place of the rule's, in a deadline that is not firm."""
        slack = self._rule.slack if slack is None else slack
        deadline, firm = self._rule.for_round(
            number, self._filled(nodes, slack), self._present(len(nodes)), poll_seconds
        )
        self._rounds += 1
        for node in nodes:
            self.statistics[node].present_in = self._rounds
        return ServerRound(number, self._message_type, nodes, poll_seconds, rounds_left, deadline, firm, slack)

    def firm_deadline(self, number: int, count: int) -> float | None:
        """The deadline of a round of `count` nodes, if it does not depend on which they are."""
        return self._rule.for_round(number, 0.0, self._present(count), 0.0)[0]

    def instruct(self, round_: ServerRound, *, hurry: bool) -> list[dict[str, Any]]:
        """The times in each node's `Instruction`, from the round's `sent_at`. With `hurry`, none has any to fill."""
        now, round_.given_time, round_.exempt = round_.sent_at, set(), set()
        hurry |= len(set(round_.nodes)) < len(round_.nodes)  # a node's second message would wait for its first
        longest = max(map(self._need, round_.nodes), default=0.0)
        length_is_set = round_.deadline is not None and round_.deadline <= self._filled(round_.nodes, USED_SLACK)
        chosen, fleet_size = len(round_.nodes), max(1, len(self.statistics))
        rounds_left = round_.rounds_left and round(round_.rounds_left * chosen / fleet_size)
        stale_seconds = round_.deadline if round_.enforced else messages.NEVER_STALE_SECONDS if round_.firm else None
        instructions = []
        for node in round_.nodes:
            known = self.statistics[node]
            seconds = None if hurry else _seconds_for(known, round_)
            if seconds is not None and known.timed:
                round_.given_time.add(node)
            elif known.provisional and not round_.firm:
                round_.exempt.add(node)
            times = {
                "server_sent_at": now,
                "stale_seconds": stale_seconds,
                "seconds": seconds,
                "sent_at": known.sent_at(now),
                "usual_entry_at": known.usual_entry_at(now) if round_.firm else None,
                "expected": known.expected,
                "timed": known.timed,
                "count_wait": length_is_set and self._need(node) < longest,
                "rounds_left": rounds_left,
            }
            instructions.append(times)
        return instructions

    def learn(
        self,
        round_: ServerRound,
        node: Node,
        report: messages.NodeReport | None,
        arrived_at: float | None,
        used: bool,
        upload: Upload,
    ) -> RoundTrip | None:
        """Take in a reply's times, and return its round trip. `arrived_at` is None if the transport hides it."""
        known = self.statistics[node]
        known.answering |= used
        trip = (
            None if report is None or arrived_at is None else RoundTrip.of(report, round_.sent_at, arrived_at, upload)
        )
        known.add_report(report, trip)
        if arrived_at is not None:
            taken = arrived_at - round_.sent_at
        elif report is not None:
            taken = report.handler_seconds
        else:
            return None
        could_slow = node in round_.given_time and taken <= (round_.deadline or 0.0)
        known.add_need(taken, upload, report, could_slow, round_.firm)
        return trip

    def rename(self, old: Node, new: Node) -> None:
        """The same node has a new id."""
        if known := self.statistics.pop(old, None):
            known.present_in, self.statistics[new] = self._rounds, known

    def state(self) -> dict[str, Any]:
        return {"rounds": self._rounds, "nodes": [[node, known.state()] for node, known in self.statistics.items()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._rounds = state["rounds"]
        self.statistics.clear()
        for node, known in state["nodes"]:
            self.statistics[node].restore(known)

    def _present(self, count: int) -> Iterator[NodeStatistics]:
        """The nodes that have not left, in a job that chooses `count` a round."""
        since = self._rounds - ABSENT_WAITS * len(self.statistics) / max(1, count)
        return (known for known in self.statistics.values() if known.present_in > max(0, since))

    def _filled(self, nodes: Sequence[Node], slack: float) -> float:
        """How long a round lasts in which each node takes its need, and so much `slack` if it has a use for it.

        Slack for a node that cannot be paced would only let the others make the round longer, with every board waiting.
        """
        slacks = (slack if self.statistics[node].paceable else min(slack, DEFAULT_SLACK) for node in nodes)
        return max(((1 + own) * self._need(node) for node, own in zip(nodes, slacks)), default=0.0)

    def _need(self, node: Node) -> float:
        known = self.statistics[node]
        return known.top_seconds if known.answering else 0.0


def _seconds_for(known: NodeStatistics, round_: ServerRound) -> float | None:
    """A node's time budget. None asks a node that the fleet waits for to hurry."""
    if round_.deadline is None:
        return None
    seconds = round_.deadline - round_.poll_seconds
    if round_.firm:
        return seconds - known.upload_margin_seconds()
    if not known.timed:
        return None
    # A need already holds the usual wait for a poll. The allowance for a longer one must not eat up a node's own slack.
    seconds = max(seconds, min(round_.deadline, (1 + round_.slack) * known.usual_seconds))
    return seconds if seconds > known.usual_seconds else None

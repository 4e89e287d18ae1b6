"""The server's side of pacing, free of Flower and of any clock: it instructs the nodes and takes in their replies."""

from __future__ import annotations

import itertools
import logging
import uuid
from collections import defaultdict
from typing import Any, Callable, Iterator, Mapping, Sequence

from bofl.flower import messages
from bofl.flower.accounts import JobAccounts
from bofl.flower.compression.choice import CodecChoice
from bofl.flower.deadlines import Deadline, DeadlineRule
from bofl.flower.identities import Identities
from bofl.flower.links import Upload
from bofl.flower.planner import Planner
from bofl.flower.report import FleetReport, Node, NodeRound, Outcome, how_many_paced, why_no_update
from bofl.flower.rounds import EVALUATE, TRAIN, Readings, ServerRound
from bofl.flower.selection import Select, Selector
from bofl.flower.sharing import CostRelay
from bofl.hook import arguments
from bofl.protocol import plain_text

_log = logging.getLogger("flwr.bofl")  # below Flower's own, so that `flwr run --stream` shows it
_WORK = ("train_seconds", "joules", "top_seconds", "top_joules", "governors_seconds", "governors_joules")


class Fleet:
    """Plans each round from the replies so far. A transport calls `begin`, `replied` or `missed` by node, and `end`."""

    def __init__(
        self,
        deadline: Deadline = "auto",
        slack: float | None = None,
        stragglers: float | None = None,
        policy: str | None = None,
        select: Select = None,
        compress: str | None = None,
    ) -> None:
        self.deadline_rule = DeadlineRule(deadline, slack, stragglers)
        self._policy, self._run = arguments.checked_policy(policy), uuid.uuid4().hex
        self._planners = {TRAIN: Planner(TRAIN, self.deadline_rule)}  # these two by the type of message
        self._relays: dict[str, CostRelay] = defaultdict(CostRelay)
        self._identities = Identities()
        self.codecs = CodecChoice(compress, self._planners[TRAIN].statistics, stragglers)
        self.selector = Selector(select, self._planners[TRAIN].statistics)
        self._slack: float | None = None  # that was chosen with the coming round's nodes
        self.rounds: list[ServerRound] = []
        self._without_update: list[ServerRound] = []  # the latest rounds, if they used none
        self._unpaced: dict[Node, str | None] = {}  # why, as each node last replied; None for one that is paced
        self._logged = ""
        self.private = False  # the strategy promises central differential privacy
        self.job: str | None = None  # its id at the collector, if there is one
        self.on_row: Callable[[str, NodeRound], None] | None = None  # gets the stage and the row of each outcome

    @property
    def report(self) -> FleetReport:
        return JobAccounts(self.rounds).report()

    @property
    def last_rows(self) -> list[NodeRound]:
        """The rows of the latest round of training."""
        return next((list(round_.rows.values()) for round_ in reversed(self.rounds) if round_.stage == TRAIN), [])

    def choose(self, number: int, available: Sequence[Node], count: int) -> list[Node]:
        """The nodes for that round of training, under `select`. `begin` then gives them a deadline to suit."""
        deadline = self._planners[TRAIN].firm_deadline(number, count)
        nodes, self._slack = self.selector.choose(available, count, deadline, self.deadline_rule.slack)
        return nodes

    def begin(
        self,
        number: int,
        nodes: Sequence[Node],
        now: float,
        poll_seconds: float,
        rounds_left: int | None,
        *,
        wait_for_all: bool = False,
        message_type: str = TRAIN,
    ) -> tuple[ServerRound, list[str]]:
        """The round and each node's instruction. With `wait_for_all`, a deadline paces the nodes and drops no reply."""
        slack, self._slack = self._slack, None
        if message_type == TRAIN:
            self.codecs.plan(nodes, poll_seconds, self.private)
        round_ = self._planner(message_type).begin(number, nodes, poll_seconds, rounds_left, slack)
        if message_type == TRAIN:
            self.codecs.fit_to(round_)
            self.selector.begin(nodes, now)
        self.rounds.append(round_)
        return round_, self.instruct(round_, now, wait_for_all=wait_for_all)

    def instruct(self, round_: ServerRound, now: float, *, wait_for_all: bool, hurry: bool = False) -> list[str]:
        """Each node's instruction, for a round whose messages leave `now`. A later call replaces an earlier one."""
        round_.sent_at, round_.enforced = now, round_.firm and not wait_for_all
        times = self._planners[round_.message_type].instruct(round_, hurry=hurry)
        offers = self._relays[round_.message_type].offers(round_.nodes)
        common: dict[str, Any] = {
            "policy": self._policy,
            "stage": round_.stage,
            "pace_evaluation": round_.stage == EVALUATE,
        }
        for node, own in zip(round_.nodes, times):
            own["compress"] = self.codecs.ask(node) if round_.stage == TRAIN else None
        return [
            messages.encode(messages.Instruction(self._run, **common, **own, **self._label(round_, node), costs=costs))
            for node, own, costs in zip(round_.nodes, times, offers)
        ]

    def replied(
        self,
        round_: ServerRound,
        node: Node,
        text: Any,
        now: float,
        *,
        used: bool,
        just_now: bool = True,
        upload_bytes: int | None = None,
        metrics: Mapping[str, Any] | None = None,
        malformed: str | None = None,
    ) -> None:
        """A reply came, with `text` under BoFL's key. Without `just_now`, it may have arrived long before `now`.

        `malformed` says why its update could not be decoded, and was set aside.
        """
        if text == messages.SKIPPED:
            if used:  # it was wrong, so this clock has stood still, as in a laptop's sleep
                self._run = uuid.uuid4().hex
            self.missed(round_, node, "skipped", "the deadline had passed when the node got the message")
            return
        seconds, report = now - round_.sent_at, messages.decode_report(text)
        if packing := report.packing if report else None:
            packing = packing._replace(seconds=min(packing.seconds, seconds))
        if report is not None and report.possible_in(seconds):
            figures = _figures(report)
            present = self._chosen_since(round_)
            if (old := self._identities.earlier_id(node, report.board, report.client, present)) is not None:
                self._rename(old, node)
            round_.readings[node] = Readings(*(getattr(report, name) for name in Readings._fields))
            if not self.private:
                self._relays[round_.message_type].add(node, report.costs)
        else:
            figures, report = {"reason": _why_set_aside(text, report, round_.stage)}, None
        outcome: Outcome = "used" if used else "late"
        if malformed is not None:
            outcome, used, figures["reason"] = "failed", False, plain_text(f"its update was set aside: {malformed}")
            self.codecs.distrust(node, plain_text(malformed))
        upload = Upload(None, upload_bytes or 0)
        if round_.stage == TRAIN:
            upload = self.codecs.learn(node, packing, upload, used)
        figures.update(seconds=seconds if just_now else None, wasted_joules=0.0 if used else figures.get("joules"))
        row = self._add_row(round_, node, outcome, upload_bytes=upload_bytes, codec=upload.codec, **figures)
        trip = self._planners[round_.message_type].learn(round_, node, report, now if just_now else None, used, upload)
        if trip and upload_bytes and (trained := self._planners[TRAIN].statistics.get(node)):
            trained.link.add(trip, round_.poll_seconds)
        if round_.stage == TRAIN:
            self.selector.learn(node, report, metrics or {})
            # Of a node's reasons, the first says why it is not paced. The others have figures that change each round.
            self._unpaced[node] = None if row.paced else (row.reason or "the node gave no reason").partition(";")[0]

    def missed(self, round_: ServerRound, node: Node, outcome: Outcome, reason: str, at: float | None = None) -> None:
        """No reply came, but perhaps an error `at` some time. The node is timed again with its next such message."""
        known = self._planners[round_.message_type].statistics[node]
        if node not in round_.rows:
            known.answering = False
        if outcome == "failed":
            known.present_in = 0
            if round_.stage == TRAIN:
                self._unpaced[node] = "the node failed"
        seconds, wasted = at and at - round_.sent_at, 0.0 if outcome == "skipped" else None
        self._add_row(round_, node, outcome, seconds=seconds, reason=plain_text(reason), wasted_joules=wasted)

    def end(self, round_: ServerRound, now: float) -> None:
        """Close a round in which every node has replied or missed."""
        statistics = self._planners[round_.message_type].statistics
        round_.close(now, {node: statistics[node].idle_watts for node in round_.rows})
        if round_.stage == TRAIN:
            self.codecs.end(round_.nodes)
            self.selector.end(now)
            self._log_training(round_, now)

    def why_no_update(self, now: float) -> str | None:
        """Why the latest rounds used no update, with the times. None if the last one did."""
        rows = [row for round_ in self._without_update for row in round_.rows.values()]
        return why_no_update(rows, now - self._without_update[0].sent_at) if rows else None

    def state(self) -> dict[str, Any]:
        """All that has been learnt of the nodes, as data for JSON. It holds no time on this process's clock."""
        return {
            "planners": {message_type: planner.state() for message_type, planner in self._planners.items()},
            "relays": {message_type: relay.state() for message_type, relay in self._relays.items()},
            "identities": self._identities.state(),
            "selector": self.selector.state(),
            "codecs": self.codecs.state(),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take over an earlier server's `state`."""
        for message_type, own in state["planners"].items():
            self._planner(message_type).restore(own)
        for message_type, own in state["relays"].items():
            self._relays[message_type].restore(own)
        self._identities.restore(state["identities"])
        self.selector.restore(state["selector"])
        self.codecs.restore(state["codecs"])

    def _planner(self, message_type: str) -> Planner:
        if message_type not in self._planners:  # an evaluation: it lasts as long as its slowest node, and loses none
            self._planners[message_type] = Planner(message_type, DeadlineRule("auto", 0.0, None))
        return self._planners[message_type]

    def _chosen_since(self, round_: ServerRound) -> Iterator[Node]:
        """The nodes of that round and of later ones. A late reply's node cannot have taken the place of any of them."""
        later = itertools.takewhile(lambda one: one is not round_, reversed(self.rounds))
        return (node for one in (round_, *later) for node in one.nodes)

    def _rename(self, old: Node, new: Node) -> None:
        """Move all that is known of a node to its new id."""
        self._unpaced.pop(old, None)
        self.selector.rename(old, new)
        self.codecs.rename(old, new)
        for planner in self._planners.values():
            planner.rename(old, new)
        for relay in self._relays.values():
            relay.rename(old, new)

    def _add_row(self, round_: ServerRound, node: Node, outcome: Outcome, **figures: Any) -> NodeRound:
        row = round_.new_row(node, outcome, **figures)
        if self.on_row:
            self.on_row(round_.stage, row)
        return row

    def _log_training(self, round_: ServerRound, now: float) -> None:
        rows = round_.rows.values()
        if overdue := sum(row.outcome in ("missing", "skipped") for row in rows):
            _log.warning("BoFL: %d of %d updates were not in time for round %d", overdue, len(rows), round_.number)
        if any(row.met for row in rows):
            self._without_update = []
        elif rows:
            self._without_update.append(round_)
            if len(self._without_update) > 1:
                _log.error("%s", self.why_no_update(now))
        if self._unpaced and (line := how_many_paced(list(self._unpaced.values()))) != self._logged:
            self._logged = line
            _log.info("%s", line)

    def _label(self, round_: ServerRound, node: Node) -> dict[str, Any]:
        return {"job": self.job, "round": round_.number, "node": str(node)} if self.job else {}


def _figures(report: messages.NodeReport) -> dict[str, Any]:
    """The figures for a node's row. A handler that opened no round has only its reason."""
    names = ("paced", "phase", "share", "covers", *_WORK)
    return {"reason": report.reason, **{name: getattr(report, name) for name in names if report.rounds}}


def _why_set_aside(text: Any, report: messages.NodeReport | None, stage: str) -> str:
    if text is None:
        return f"the node has no pace_mod or paced_client{'' if stage == TRAIN else ', or one of an earlier release'}"
    return f"the node sent {'impossible figures' if report else 'a malformed report, or one of another release'}"

"""Says which codec each node is to use, and tells its statistics, so that its time is planned for that upload.

Under "auto" the choice is the one with the least energy to accuracy: a round's energy, times the rounds that it takes.
The first is counted in seconds of one board's idle power. Every board of the fleet draws that until the round's slowest
node has replied, and a node draws more while it is busy. The second grows with each lossy update. So a
node that sets the round's length sends little, and one with time to spare sends more.
"""

from __future__ import annotations

import dataclasses
import heapq
import logging
import math
import statistics
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Dict, Mapping, Optional, Sequence

from bofl.flower.compression import AUTO, BYTES_A_WEIGHT, INT8, TOPK, Ask, Packing
from bofl.flower.links import Upload
from bofl.flower.node_statistics import NodeStatistics
from bofl.flower.report import Node
from bofl.flower.rounds import ServerRound
from bofl.protocol import plain_text

_log = logging.getLogger("flwr.bofl")
Codec = Optional[str]  # None sends the model whole
Needs = Dict[Codec, float]  # a node's seconds from the send to its reply, with each codec
LADDER = (None, INT8, TOPK)  # from the largest upload to the smallest
# The share of rounds more that a job takes to an accuracy, if every update has that codec. On non-IID Fashion-MNIST
# top-k took 3 to 5% more. int8's cost was too small to measure.
MORE_ROUNDS = {None: 0.0, INT8: 0.0, TOPK: 0.05}
UNTRIED_SLOWNESS = {INT8: 1.0, TOPK: 3.0}  # over the other codec; top-k also sorts, and encodes its residual
# What a second of a node's own upload costs, in seconds of idle power, if no one waits for it: its radio's power, and
# the slack that its training loses. It is a guess, which decides only between codecs that cost nearly the same.
UPLOAD_PRICE = 0.3
LEAST_GAIN = 0.01  # of a node's need, for which its link is measured
WIDEST_WEIGHT_BYTES = 8
NODES_COMPARED = 50  # the latest to be measured, which stand for those that are not
REASONS_LOGGED = 5


@dataclass
class _Sender:
    """What is known of one node's updates."""

    codec: Codec = INT8  # of its coming update
    last_codec: Codec = INT8
    weights: int = 0  # that it can compress
    other_bytes: float = 0.0  # of a compressed reply, beside those
    whole_bytes: float = 0.0  # 0 until it has replied
    packing_seconds: dict[str, float] = field(default_factory=dict)  # by codec

    def upload(self, codec: Codec) -> Upload:
        if codec is None or not self.weights:
            return Upload(None, self.whole_bytes)
        seconds = self.packing_seconds.get(codec, UNTRIED_SLOWNESS[codec] * max(self.packing_seconds.values()))
        return Upload(codec, self.other_bytes + self.weights * BYTES_A_WEIGHT[codec], seconds)


class CodecChoice:
    """The codecs of a fleet's training. `known` are the planner's statistics for it, and `stragglers` its option."""

    def __init__(self, compress: str | None, known: Mapping[Node, NodeStatistics], stragglers: float | None) -> None:
        if compress not in (None, INT8, TOPK, AUTO):
            raise ValueError(f'compress={compress!r} is none of "{INT8}", "{TOPK}" and "{AUTO}"')
        self.compress, self._known, self._stragglers = compress, known, stragglers or 0.0
        self._private = False
        self._senders: dict[Node, _Sender] = defaultdict(_Sender)
        self._distrusted: set[Node] = set()  # they sent a malformed update
        self._measured: dict[Node, None] = {}  # the latest whose link was
        self._update_name = ""  # of the open round's updates
        self._follows: dict[Node, str] = {}  # the name of each node's last update, if it was used
        self._used: dict[Node, str] = {}  # the same, once the open round has replied
        self._round_seconds = 0.0  # that the latest round was planned to take
        self._loss_price = 0.0  # of one update that would double the rounds
        self._for_new: Codec = INT8  # the codec of a node's first update
        self._poll_seconds = 0.0
        self._reasons: set[str] = set()

    def plan(self, nodes: Sequence[Node], poll_seconds: float, private: bool) -> None:
        """Choose for a round of these nodes, before its deadline is chosen.

        Central differential privacy, if `private`, bounds what one node's data can change in one round's sum. So no
        residual carries it to another round, and no node's time has a say in another's codec.
        """
        if self.compress is None:
            return
        self._update_name, self._poll_seconds, self._private = uuid.uuid4().hex, poll_seconds, private
        self._follows = {node: self._used.pop(node) for node in nodes if node in self._used}
        ratio = self._usual_ratio()
        if self._stragglers:  # the deadline then rests on the whole fleet's needs
            nodes = list(dict.fromkeys([*nodes, *self._senders]))
        needs = {node: self._needs(node, ratio) for node in nodes}
        waited_for = self._waited_for(needs) if self.compress == AUTO and not private else {}
        codecs = self._together(waited_for) if waited_for else {}
        for node, own in needs.items():
            codec = codecs[node] if node in codecs else self._alone(node, own)
            self._set(node, TOPK if self._worth_measuring(node, own) else codec, ratio)

    def fit_to(self, round_: ServerRound) -> None:
        """Choose again for a firm deadline: no more loss than it calls for, and no upload that might miss it."""
        if self.compress != AUTO or self._private or not (round_.firm and round_.deadline and round_.nodes):
            return
        ratio, seconds = self._usual_ratio(), round_.deadline - round_.poll_seconds
        self._round_seconds, self._loss_price = seconds, (len(self._known) / len(round_.nodes) + 1) * seconds
        for node in round_.nodes:
            if needs := self._needs(node, ratio):
                fitting = {}
                for codec, need in needs.items():
                    self._set(node, codec, ratio)
                    if max(need, self._known[node].safe_seconds or 0.0) <= seconds:
                        fitting[codec] = need
                self._set(node, self._best(fitting, seconds) if fitting else min(needs, key=needs.__getitem__), ratio)
            elif not self._known[node].answering and not self._senders[node].whole_bytes:
                self._set(node, TOPK, ratio)  # its first update may be on its way still

    def ask(self, node: Node) -> Ask | None:
        """What to tell a node of the open round."""
        if self.compress is None or (codec := self._senders[node].codec) is None:
            return None
        return Ask(codec) if self._private else Ask(codec, self._update_name, self._follows.get(node))

    def learn(self, node: Node, packing: Packing | None, reply: Upload, used: bool) -> Upload:
        """Take in a training's reply, whose size is 0 if unknown. Returns it with the `packing` that its node told."""
        if self.compress is None:
            return reply
        sender = self._senders[node]
        if used:
            self._used[node] = self._update_name
            if sender.codec is not None and not (packing and packing.weights):
                self._say_why_whole(node, packing)
        if packing and packing.weights:
            packed_bytes = packing.weights * BYTES_A_WEIGHT[packing.codec]
            size = max(reply.size_bytes or packed_bytes, 1.0)
            # No claim can be larger than the reply that came with it allows.
            sender.weights = int(min(packing.weights, size / BYTES_A_WEIGHT[packing.codec]))
            sender.other_bytes = max(0.0, size - packed_bytes)
            sender.whole_bytes = size + min(packing.saved_bytes, WIDEST_WEIGHT_BYTES * sender.weights)
            sender.last_codec, sender.packing_seconds[packing.codec] = packing.codec, packing.seconds
            return Upload(packing.codec, size, packing.seconds)
        if packing or (used and sender.codec is not None):
            sender.weights = 0
        sender.last_codec, sender.whole_bytes = None, reply.size_bytes or sender.whole_bytes or 1.0
        return Upload(None, sender.whole_bytes)

    def distrust(self, node: Node, why: str) -> None:
        """A node's update could not be decoded. A link does not do that, so the cause would strike again."""
        self._distrusted.add(node)
        _log.warning("BoFL set aside the update of node %s, and asks it to send in full from now on: %s", node, why)

    def end(self, nodes: Sequence[Node]) -> None:
        """Expect of these nodes what they would be asked for in a round like this one. Selectors read that."""
        if self.compress is None:
            return
        for node in filter(lambda node: self._known[node].link.ratio is not None, nodes):
            self._measured.pop(node, None)
            self._measured[node] = None
        self._measured = dict.fromkeys(list(self._measured)[-NODES_COMPARED:])
        ratio = self._usual_ratio()
        if not self._private:
            self._choose_for_new_nodes(ratio)
        for node in nodes:
            self._set(node, self._alone(node, self._needs(node, ratio)), ratio)

    def rename(self, old: Node, new: Node) -> None:
        """The same node has a new id, and may have been mended."""
        self._measured.pop(old, None)
        self._used.pop(old, None)
        self._distrusted.discard(old)
        if (sender := self._senders.pop(old, None)) is not None:
            sender.codec, self._senders[new] = self._senders[new].codec, sender

    def state(self) -> dict[str, Any]:
        """As data for JSON. It names no update, so nodes drop their residuals: a round may be repeated."""
        senders = [[node, dataclasses.asdict(sender)] for node, sender in self._senders.items()]
        latest = [self._round_seconds, self._loss_price, self._for_new]
        return {"senders": senders, "measured": list(self._measured), "latest": latest}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._senders.clear()
        self._senders.update((node, _Sender(**sender)) for node, sender in state["senders"])
        self._measured, self._used = dict.fromkeys(state["measured"]), {}
        self._round_seconds, self._loss_price, self._for_new = state["latest"]

    def _set(self, node: Node, codec: Codec, ratio: float | None) -> None:
        sender = self._senders[node]
        sender.codec = None if node in self._distrusted else codec
        if sender.whole_bytes:
            self._known[node].expect(sender.upload(sender.codec), ratio)

    def _needs(self, node: Node, ratio: float | None) -> Needs:
        """Empty where there is nothing to choose from, or nothing to choose by."""
        sender, known = self._senders[node], self._known[node]
        if self.compress != AUTO or not sender.weights or node in self._distrusted:
            return {}
        if (rate := known.seconds_a_byte(ratio)) is None:
            return {}
        rest_seconds = known.seconds_without_upload(rate)
        # An upload grows by one step at a time, so that a link that was measured wrongly costs little.
        codecs = LADDER[max(0, LADDER.index(sender.last_codec) - 1) : -1 if self._private else None]
        # No step gives up accuracy for a gain that the transport's polling could have feigned.
        doubts = {codec: LADDER.index(codec) * self._poll_seconds / 2 for codec in codecs}
        return {codec: rest_seconds + sender.upload(codec).seconds(rate) + doubts[codec] for codec in codecs}

    def _waited_for(self, needs: Mapping[Node, Needs]) -> dict[Node, Needs]:
        """The needs that decide a round's length. A node with no choice may be the slowest all the same."""
        answering = [node for node in needs if self._known[node].answering and self._known[node].usual_seconds]
        timed = {node: needs[node] or {self._alone(node, {}): self._known[node].usual_seconds} for node in answering}
        ranked = sorted(timed, key=lambda node: min(timed[node].values()))
        return {node: timed[node] for node in ranked[: math.ceil((1 - self._stragglers) * len(ranked))]}

    def _together(self, needs: Mapping[Node, Needs]) -> dict[Node, Codec]:
        """Each node begins with what is best for itself. Then the slowest is made faster, as far as that pays."""
        boards, soonest = len(self._known), [min(own.values()) for own in needs.values()]
        self._loss_price = (boards * max(soonest) + sum(soonest)) / len(soonest)
        codecs = {node: self._best(own, max(own.values())) for node, own in needs.items()}
        slowest = [(-needs[node][codec], place, node) for place, (node, codec) in enumerate(codecs.items())]
        heapq.heapify(slowest)
        steps: list[tuple[Node, Codec]] = []
        self._round_seconds, dearer, steps_taken = -slowest[0][0], 0.0, 0
        least = boards * self._round_seconds
        while True:
            minus_need, place, node = slowest[0]
            if not (faster := {codec: need for codec, need in needs[node].items() if need < -minus_need}):
                return {**codecs, **dict(steps[:steps_taken])}
            codec = self._best(faster, -minus_need)
            before = next(one for one, need in needs[node].items() if need == -minus_need)
            dearer += self._own_cost(codec, faster[codec]) - self._own_cost(before, -minus_need)
            steps.append((node, codec))
            heapq.heapreplace(slowest, (-faster[codec], place, node))
            if (cost := dearer - boards * slowest[0][0]) < least:
                least, steps_taken, self._round_seconds = cost, len(steps), -slowest[0][0]

    def _alone(self, node: Node, needs: Needs) -> Codec:
        """The codec for a node, whatever the others in its round."""
        if self.compress != AUTO:
            return self.compress
        if not self._senders[node].whole_bytes:
            return INT8 if self._private else self._for_new
        if not needs:  # one that cannot compress is asked all the same, since its next update may be of another kind
            return self._senders[node].last_codec if self._senders[node].weights else INT8
        if self._private or not self._loss_price:
            return min(needs, key=lambda codec: needs[codec] * (1 + MORE_ROUNDS[codec]))
        return self._best(needs, self._round_seconds)

    def _choose_for_new_nodes(self, ratio: float | None) -> None:
        """They get what is best for the measured nodes, had those all to use the same. It is never to send in full."""
        if compared := [needs for needs in (self._needs(node, ratio) for node in self._measured) if needs]:
            costs = {one: sum(self._cost(one, own[one], self._round_seconds) for own in compared) for one in LADDER[1:]}
            self._for_new = min(costs, key=costs.__getitem__)

    def _worth_measuring(self, node: Node, needs: Needs) -> bool:
        """Whether to try top-k once, only to learn if the link is fast enough for sending in full."""
        sender = self._senders[node]
        unknown = not self._measured and self._known[node].link.ratio is None and sender.last_codec == INT8
        if not (unknown and TOPK in needs):
            return False
        return sender.upload(INT8).packing_seconds > max(self._poll_seconds, LEAST_GAIN * needs[INT8])

    def _best(self, needs: Needs, round_seconds: float) -> Codec:
        return min(needs, key=lambda codec: self._cost(codec, needs[codec], round_seconds))

    def _cost(self, codec: Codec, need: float, round_seconds: float) -> float:
        """Of one node's update, in a round that lasts `round_seconds` without it."""
        return len(self._known) * max(0.0, need - round_seconds) + self._own_cost(codec, need)

    def _own_cost(self, codec: Codec, need: float) -> float:
        return UPLOAD_PRICE * need + self._loss_price * MORE_ROUNDS[codec]

    def _usual_ratio(self) -> float | None:
        ratios = [] if self._private else [self._known[node].link.ratio or 0.0 for node in self._measured]
        return statistics.median_high(ratios) if ratios else None

    def _say_why_whole(self, node: Node, packing: Packing | None) -> None:
        why = (packing and packing.why_not) or "it has no pace_mod or paced_client, or one of an earlier release"
        if why not in self._reasons and len(self._reasons) < REASONS_LOGGED:
            self._reasons.add(why)
            _log.warning("BoFL: node %s sent its update in full: %s", node, plain_text(why))

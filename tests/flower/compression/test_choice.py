"""The choice of codecs, and the times that go with it, against nodes in virtual time."""

import json
import random
from dataclasses import dataclass, field

import pytest

from bofl.flower import messages
from bofl.flower.compression import BYTES_A_WEIGHT, Packing
from bofl.flower.fleet import Fleet
from bofl.flower.handler import HandlerBudget

POLL, WHOLE, WEIGHTS = 0.75, 45e6, 11_200_000
START_UP = 5.0


@dataclass
class Node:
    """It fills the time that it is given. Its links are in Mbit/s."""

    up: float
    work: float = 30.0
    down: float = 100.0
    packing_seconds: float = 0.5
    clock: float = 10_000.0
    released: bool = False
    board: str | None = None
    asks: list = field(default_factory=list)
    times: list = field(default_factory=list)

    def reply(self, text, now, evaluation):
        told, entered_at = messages.decode_instruction(text), now + START_UP + 8e-6 * WHOLE / self.down + self.clock
        terms = HandlerBudget(told, entered_at, {}).next_terms(entered_at)
        work, size, packing = (1.0, 500.0, None) if evaluation else (self.work, WHOLE, None)
        took = work if terms.why_top_clocks else max(work, terms.deadline)
        if told.compress and not self.released:
            saved = int(WEIGHTS * (4 - BYTES_A_WEIGHT[told.compress.codec]))
            size, packing = size - saved, Packing(told.compress.codec, self.packing_seconds, WEIGHTS, saved)
        if not evaluation:
            self.asks.append(told.compress)
            self.times.append(took)
        figures = (entered_at + took, took, [(work, 0)], took, None, None, 2, True, None, None)
        report = messages.encode(messages.NodeReport(*figures, packing=packing, board=self.board))
        upload = (packing.seconds if packing else 0.0) + 8e-6 * size / self.up
        return report, entered_at - self.clock + took + upload, int(size)

    @property
    def codecs(self):
        return [ask and ask.codec for ask in self.asks]


class Run:
    def __init__(self, *nodes, evaluate=False, compress="auto", seed=0, **options):
        self.nodes, self.fleet = dict(enumerate(nodes)), Fleet(compress=compress, **options)
        self.now, self.number, self.evaluate, self.draw, self.timed = 50_000.0, 0, evaluate, random.Random(seed), True

    def rounds(self, count, chosen=None):
        """Returns the length of each."""
        lengths = []
        for _ in range(count):
            self.number += 1
            lengths.append(self._stage("train", chosen or list(self.nodes)))
            if self.evaluate:
                self._stage("evaluate", chosen or list(self.nodes))
        return lengths

    def _stage(self, stage, chosen):
        began = self.now
        round_, texts = self.fleet.begin(self.number, chosen, began, POLL, None, message_type=stage)
        due, late = began + (round_.patience_seconds(None) or 1e9), []
        for node, text in zip(chosen, texts, strict=True):
            report, at, size = self.nodes[node].reply(text, began, stage == "evaluate")
            at += self.draw.uniform(0, POLL)
            self.now = max(self.now, min(at, due))
            if at <= due:
                self.fleet.replied(round_, node, report, at, used=True, just_now=self.timed, upload_bytes=size)
            else:
                self.fleet.missed(round_, node, "missing", "no reply")
                late.append((node, report, at, size))
        self.fleet.end(round_, self.now)
        length = self.now - began
        for node, report, at, size in late:
            self.fleet.replied(round_, node, report, at, used=False, upload_bytes=size)
            self.now = max(self.now, at)
        return length


EITHER = pytest.mark.parametrize("evaluate", [False, True], ids=["no evaluation", "evaluation"])


@pytest.mark.parametrize("compress", ["gzip", True, 8, ["int8"]])
def test_an_unknown_codec_is_refused(compress):
    with pytest.raises(ValueError, match='is none of "int8", "topk" and "auto"'):
        Fleet(compress=compress)


def test_the_time_that_a_codec_saves_goes_to_training_from_the_second_round():
    whole, int8 = (Run(Node(10), compress=compress, deadline=120) for compress in (None, "int8"))
    assert max(whole.rounds(3) + int8.rounds(3)) <= 120
    assert int8.nodes[0].times[1] - whole.nodes[0].times[1] > 26.9 - 0.5


@EITHER
@pytest.mark.parametrize(("up", "packing_seconds", "codec"), [(1, 0.5, "topk"), (100, 0.5, "int8"), (1000, 2, None)])
def test_like_nodes_get_the_codec_that_suits_their_link(up, packing_seconds, codec, evaluate):
    run = Run(*(Node(up, packing_seconds=packing_seconds) for _ in range(4)), evaluate=evaluate)
    run.rounds(10)
    assert {one for node in run.nodes.values() for one in node.codecs[4:]} == {codec}
    assert {row.codec for row in run.fleet.report[-4:]} == {codec}


@EITHER
def test_topk_is_not_worth_its_rounds_where_training_takes_far_longer_than_the_upload(evaluate):
    run = Run(*(Node(10, work=1000) for _ in range(4)), evaluate=evaluate)
    run.rounds(6)
    assert "topk" not in {one for node in run.nodes.values() for one in node.codecs}


@EITHER
def test_only_the_node_that_the_fleet_waits_for_gives_up_accuracy(evaluate):
    run = Run(Node(2), Node(10), Node(10), Node(50), evaluate=evaluate)
    assert run.rounds(6)[-1] == pytest.approx(START_UP + 3.6 + 30 + 0.5 + 17.7, abs=1.5)
    assert [node.codecs[-1] for node in run.nodes.values()] == ["topk", "int8", "int8", "int8"]


def test_no_accuracy_is_given_up_while_the_fleet_waits_for_a_node_that_cannot_compress():
    run = Run(Node(2, released=True), node := Node(2), evaluate=True)
    run.rounds(4)
    assert node.codecs == ["int8"] * 4


def test_with_stragglers_the_deadline_is_as_short_as_the_others_can_make_it():
    run = Run(*(Node(1) for _ in range(9)), Node(1, work=1000), evaluate=True, stragglers=0.15)
    run.rounds(1)
    lengths = [run.rounds(1, chosen=[one % 10, (one + 3) % 10])[0] for one in range(10)]
    assert max(lengths) < 129, "which the others would need with int8"
    assert {row.node for row in run.fleet.report if not row.met} == {9}


def test_a_node_whose_link_collapses_sends_less_in_its_next_round_and_more_once_it_is_back():
    run = Run(node := Node(100), Node(100), evaluate=True)
    run.rounds(5)
    node.up = 1
    run.rounds(3)
    node.up = 100
    run.rounds(3)
    assert node.codecs[4:] == ["int8", "int8", "topk", "topk", "topk", "int8", "int8"]


def test_a_link_that_slows_just_as_it_is_measured_does_not_pass_for_a_fast_one():
    run = Run(node := Node(3, down=3))
    run.rounds(1)
    node.up = 1
    run.rounds(6)
    assert (None in node.codecs, node.codecs[-1]) == (False, "topk")


def test_a_new_node_begins_as_the_others_have_ended():
    run = Run(Node(1), Node(1), new := Node(1))
    run.rounds(3, chosen=[0, 1])
    run.rounds(1)
    assert new.codecs == ["topk"]


@pytest.mark.parametrize("seed", range(30))
def test_no_change_of_codec_makes_a_node_miss_a_firm_deadline(seed):
    draw = random.Random(seed)
    nodes = [Node(10 ** draw.uniform(0, 3), draw.uniform(10, 30), packing_seconds=draw.uniform(0.1, 3)) for _ in "abcd"]
    deadlines = [300, 300, *(draw.uniform(90, 300) for _ in range(12))]
    run = Run(*nodes, evaluate=seed % 2, deadline=deadlines, seed=seed)
    run.rounds(len(deadlines))
    assert run.fleet.report.total.lost == 0


def test_a_firm_deadline_gets_topk_only_when_it_calls_for_it():
    run = Run(node := Node(1), evaluate=True, deadline=[400, 400, 400, 100, 100, 400])
    run.rounds(6)
    assert (node.codecs, run.fleet.report.total.lost) == (["int8"] * 3 + ["topk"] * 2 + ["int8"], 0)
    assert min(node.times[1:]) > 30, "each round had time to spare, and training got it"


def test_a_node_that_was_late_with_int8_is_in_time_with_topk():
    run = Run(Node(1), deadline=100)
    run.rounds(4)
    assert [(row.codec, row.outcome) for row in run.fleet.report] == [("int8", "late")] + [("topk", "used")] * 3


def test_a_selector_is_told_the_need_with_the_codec_that_comes_next():
    run = Run(Node(1), evaluate=True)
    run.rounds(2)
    for _ in range(3):
        told = run.fleet.selector.candidate(0).need_seconds
        assert run.rounds(1) == [pytest.approx(told, rel=0.04)]
    run = Run(Node(1, down=1000))
    run.rounds(1)
    assert run.fleet.selector.candidate(0).need_seconds == pytest.approx(run.rounds(1)[0], rel=0.1)
    assert run.nodes[0].codecs == ["int8", "topk"]


@pytest.mark.parametrize("compress", ["topk", "auto"])
def test_a_node_of_the_release_is_planned_for_as_it_sends(compress, caplog):
    run = Run(Node(10, released=True), Node(10), compress=compress, deadline=120)
    run.rounds(5)
    assert ({row.codec for row in run.fleet.report if row.node == 0}, run.fleet.report.total.lost) == ({None}, 0)
    assert sum("node 0 sent its update in full" in line for line in caplog.messages) == 1


def test_with_no_times_to_go_by_auto_stays_with_int8():
    run = Run(node := Node(1))
    run.timed = False
    run.rounds(3)
    assert node.codecs == ["int8"] * 3


def test_a_residual_follows_only_an_update_that_was_used():
    run = Run(node := Node(10), compress="topk", deadline=[100, 100, 10, 100])
    run.rounds(5)
    names = [ask.name for ask in node.asks]
    assert ([ask.follows for ask in node.asks], len(set(names))) == ([None, *names[:2], None, names[3]], 5)


def test_a_restarted_server_knows_each_boards_codec_and_need_but_takes_no_residual():
    run = Run(node := Node(1, board="a"), evaluate=True)
    length = run.rounds(4)[-1]
    state, run.fleet = json.loads(json.dumps(run.fleet.state())), Fleet(compress="auto")
    run.fleet.restore(state)
    assert run.fleet.selector.candidate(0).need_seconds == pytest.approx(length, rel=0.03)
    run.nodes = {7: node}
    run.rounds(3)
    assert (node.codecs[4:], node.asks[4].follows) == (["topk"] * 3, None)


@pytest.mark.parametrize("compress", ["topk", "auto"])
def test_under_central_privacy_no_round_or_node_has_a_say_in_another(compress):
    alone, beside = Run(Node(400), compress=compress), Run(Node(400), Node(1, work=5000), compress=compress)
    for run in (alone, beside):
        run.fleet.private, run.evaluate, run.draw.uniform = True, True, lambda *_: 0.0
        run.rounds(5)
    assert alone.nodes[0].asks == beside.nodes[0].asks
    assert {ask and ask[1:] for ask in beside.nodes[1].asks} == {(None, None)}
    assert set(beside.nodes[1].codecs) == {"topk" if compress == "topk" else "int8"}


def test_what_a_node_claims_of_its_update_is_bounded_by_the_reply():
    fleet = Fleet(compress="auto")
    for number in range(1, 5):
        round_, _ = fleet.begin(number, [0], 100.0 * number, POLL, None)
        figures = (100.0 * number + 9, 5, [(5, 0)], 5, None, None, 2, True, None, None)
        report = messages.NodeReport(*figures, packing=Packing("topk", 1e9, 10**12, 10**12))
        fleet.replied(round_, 0, messages.encode(report), 100.0 * number + 10, used=True, upload_bytes=1000)
        fleet.end(round_, 100.0 * number + 10)
        assert fleet.selector.candidate(0).need_seconds <= 30

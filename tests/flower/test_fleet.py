"""The planner of `Paced` against nodes in virtual time."""

import csv
import json
import logging
import random
from dataclasses import dataclass, field

import pytest

from bofl.flower import messages
from bofl.flower.fleet import Fleet
from bofl.flower.handler import HandlerBudget, is_stale

POLL = 0.75


def with_slack(*needs):
    """Rounds whose slowest nodes need so long, and fill the default slack."""
    return pytest.approx([1.01 * need for need in needs], abs=0.07)


@dataclass
class Node:
    """It fills the time that it is given, and draws 10 W at top clocks, 5 W when slowed and 2 W idle."""

    work: float
    there: float = 5.0
    home: float = 1.0
    clock: float = 10_000.0
    tamper: object = json.dumps
    budgets: list = field(default_factory=list)
    paced: bool = True

    def reply(self, text, now):
        entered_at = now + self.there + self.clock
        self.budgets.append(budget := HandlerBudget(messages.decode_instruction(text), entered_at, {}))
        self.terms = budget.next_terms(entered_at)
        took = self.work if self.terms.why_top_clocks or not self.paced else max(self.work, self.terms.deadline)
        joules = took * 5 if took > self.work else took * 10
        report = messages.NodeReport(
            entered_at + took, took, [(self.work, 0)], took, joules, 10 * self.work, 2, self.paced, None, None
        )
        return self.tamper(json.loads(messages.encode(report))), now + self.there + took + self.home


class Run:
    def __init__(self, *nodes, **options):
        self.nodes, self.fleet, self.now = nodes, Fleet(**options), 50_000.0

    def round(self, *chosen, message_type="train"):
        """Returns its length."""
        chosen, began = chosen or range(len(self.nodes)), self.now
        number = len(self.fleet.rounds) + 1
        round_, texts = self.fleet.begin(number, chosen, began, POLL, None, message_type=message_type)
        self.last_round = round_
        replies = {node: self.nodes[node].reply(text, began) for node, text in zip(chosen, texts, strict=True)}
        due = began + (round_.patience_seconds(None) or 1e9)
        for node, (report, arrived_at) in replies.items():
            if arrived_at <= due:
                self.fleet.replied(round_, node, report, arrived_at, used=True)
            else:
                self.fleet.missed(round_, node, "missing", "no reply")
        self.now = min(due, max(arrived_at for _, arrived_at in replies.values()))
        self.fleet.end(round_, self.now)
        for node, (report, arrived_at) in replies.items():
            if arrived_at > due:
                self.fleet.replied(round_, node, report, arrived_at, used=False)
        return self.now - began

    def rounds(self, count):
        return [self.round() for _ in range(count)]

    def rows(self, node):
        return [row for row in self.fleet.report if row.node == node]


def test_fast_nodes_fill_the_slowest_ones_time_and_with_no_slack_the_round_is_no_longer():
    run = Run(Node(10), Node(30, home=4), Node(60), slack=0)
    assert run.rounds(6) == pytest.approx([66] * 6)
    assert [row.seconds for row in run.fleet.report[-3:]] == pytest.approx([66 - POLL, 66 - POLL, 66], abs=0.1)
    assert [node.terms.count_wait for node in run.nodes] == [True, True, False]
    assert run.nodes[2].budgets[-1].due is None


def test_the_default_slack_reaches_the_slowest_node_of_a_short_round():
    run = Run(Node(5), Node(20))
    run.rounds(3)
    assert [row.seconds for row in run.fleet.report[-2:]] == pytest.approx([26.26 - POLL, 26.26], abs=0.01)


def test_a_slowest_node_that_cannot_be_paced_gets_no_slack_since_the_others_would_only_prolong_the_round():
    run = Run(Node(10), Node(60, paced=False), slack=0.15)
    assert run.rounds(6)[2:] == pytest.approx([66] * 4)
    assert (run.rows(0)[-1].seconds, run.nodes[0].terms.count_wait) == (pytest.approx(66, abs=0.2), True)
    assert run.fleet.report.total.past_deadline == 0


def test_a_node_that_can_be_paced_keeps_its_slack_beside_a_slower_one_that_cannot():
    run = Run(Node(54), Node(60, paced=False), slack=0.15)
    assert run.rounds(5)[-1] == pytest.approx(1.15 * 60, abs=0.1)


def test_no_wait_is_counted_under_a_deadline_that_a_slowest_node_will_not_fill():
    runs = [Run(Node(10), Node(60, paced=paced), deadline=75) for paced in (True, False)]
    assert [run.rounds(4) and run.nodes[0].terms.count_wait for run in runs] == [True, False]


def test_a_node_that_cannot_be_paced_and_slows_down_sets_the_deadline():
    run = Run(Node(30), other := Node(10, paced=False))
    run.rounds(3)
    other.work = 50
    run.rounds(4)
    assert run.rows(0)[-1].seconds == pytest.approx(56, abs=0.3)


def test_under_auto_a_reply_is_not_past_the_deadline_just_because_the_slowest_node_varies():
    run, draw = Run(Node(10), Node(20), slow := Node(30)), random.Random(0)
    for _ in range(40):
        slow.there, slow.work = draw.uniform(4.5, 7.8), draw.uniform(29, 31)
        run.round()
    assert sum(row.seconds > row.deadline for row in run.rows(2)[2:]) > 10
    assert run.fleet.report.total.past_deadline == 0


@pytest.mark.parametrize("options", [{}, {"slack": 0.5}, {"deadline": 3}, {"stragglers": 0.5}], ids=str)
def test_an_evaluation_is_paced_to_its_slowest_node_whatever_the_options_and_loses_no_reply(options):
    run = Run(Node(2), Node(8), **options)
    assert [run.round(message_type="evaluate") for _ in range(5)] == pytest.approx([14] * 5)
    rows = run.fleet.report.evaluations
    assert [row.seconds for row in rows[-2:]] == pytest.approx([14 - POLL, 14], abs=0.01)
    assert ({row.outcome for row in rows}, run.fleet.report) == ({"used"}, [])


def test_each_type_of_message_has_its_own_times():
    run, lengths = Run(quick := Node(0), slow := Node(0), slack=0), []
    for _ in range(4):
        for message_type, seconds in {"train": 60, "evaluate": 4, "evaluate.full": 20}.items():
            quick.work, slow.work = seconds / 2, seconds
            lengths.append(run.round(message_type=message_type))
    assert lengths == pytest.approx([66, 10, 26] * 4)
    assert [row.train_seconds > row.top_seconds for row in run.fleet.report.evaluations[-4:]] == [True, False] * 2


def test_a_node_with_two_messages_at_once_is_not_slowed_on_the_first():
    run = Run(quick := Node(10), Node(30))
    run.rounds(3)
    run.round(0, 0, 1)
    assert [budget.due is None for budget in quick.budgets[-3:]] == [False, True, True]


def test_a_second_round_gives_no_node_a_deadline_that_flowers_own_start_up_would_use_up():
    run = Run(fast := Node(2, there=25), Node(10, there=25))
    run.rounds(3)
    assert [budget.due is None for budget in fast.budgets] == [True, True, False]
    assert [(row.deadline, row.past_deadline) for row in run.rows(0)] == [
        (None, None),
        (None, None),
        (pytest.approx(1.01 * 36), False),
    ]
    assert run.fleet.report.total.past_deadline == 0


@pytest.mark.parametrize(("deadline", "share"), [("auto", None), (40, 0.0)])
def test_a_message_that_comes_too_late_gives_no_negative_deadline(deadline, share):
    run = Run(node := Node(10), Node(30), deadline=deadline)
    run.rounds(3)
    node.there = 50
    run.round()
    assert node.terms.deadline == share


def test_the_report_counts_every_reply_past_its_deadline_and_then_those_that_were_lost():
    waited, cut = Run(node := Node(10), Node(30)), Run(node, Node(30), deadline=45)
    for run in (waited, cut):
        node.home = 1
        run.rounds(3)
        node.home = 20
        run.round()
    assert [(run.fleet.report.total.past_deadline, run.fleet.report.total.lost) for run in (waited, cut)] == [
        (1, 0),
        (1, 1),
    ]


@pytest.mark.parametrize(("at", "past"), [(130.0, False), (170.0, True), (None, None)])
def test_a_node_that_failed_is_past_its_deadline_if_its_error_came_after_it(at, past):
    fleet = Fleet(deadline=60)
    fleet.missed(fleet.begin(1, [0], 100.0, POLL, None)[0], 0, "failed", "it is gone", at)
    assert fleet.report[0].past_deadline is past


def test_the_deadline_follows_the_slowest_node_chosen():
    run = Run(Node(10), Node(30), Node(60))
    run.rounds(2)
    assert [run.round(0, 1), run.round(0, 2), run.round(0)] == with_slack(36, 66, 16)


def test_slack_lengthens_rounds_by_its_share_and_does_not_compound():
    assert Run(Node(10), Node(94), slack=0.1).rounds(20)[2:] == pytest.approx([110] * 18, abs=0.1)


@pytest.mark.parametrize(
    ("options", "counted"), [({"slack": 2}, False), ({"deadline": 200}, False), ({"deadline": 70}, True)]
)
def test_the_wait_is_counted_only_while_the_slowest_node_will_use_the_whole_deadline(options, counted):
    run = Run(Node(10), Node(60), **options)
    run.rounds(3)
    assert [node.terms.count_wait for node in run.nodes] == [counted, False]


@pytest.mark.parametrize("when", [0, 1, 2, 6])
@pytest.mark.parametrize("part", ["there", "home"])
def test_one_slow_round_lengthens_no_other_and_loses_no_reply(when, part):
    run = Run(Node(10), slow := Node(60))
    run.rounds(when)
    setattr(slow, part, getattr(slow, part) + 100)
    assert run.round() == pytest.approx(166, abs=1)
    setattr(slow, part, getattr(slow, part) - 100)
    assert [max(run.rounds(8))] == with_slack(66)
    assert run.fleet.report.total.lost == 0


def test_a_lasting_change_of_speed_is_followed_both_ways():
    run = Run(Node(10), slow := Node(60))
    run.rounds(5)
    slow.work = 90
    run.rounds(4)
    assert run.rows(0)[-1].seconds == pytest.approx(96, abs=1)
    slow.work = 30
    assert run.rounds(2)[-1:] == with_slack(36)


def test_a_node_that_failed_sets_no_deadline():
    run = Run(Node(10), Node(20), Node(60))
    run.rounds(3)
    run.fleet.missed(run.fleet.begin(4, [2], run.now, POLL, None)[0], 2, "failed", "it is gone")
    assert run.fleet.begin(5, [0, 1, 2], run.now, POLL, None)[0].deadline == pytest.approx(1.01 * 26)


@pytest.mark.parametrize("clock", [0.0, 3600.0, -3600.0])
def test_an_update_made_in_time_arrives_in_time_whatever_the_nodes_clock_says(clock):
    run, draw = Run(node := Node(10, clock=clock), deadline=60), random.Random(0)
    for _ in range(50):
        node.there, node.home = draw.uniform(4.5, 7.8), draw.uniform(0.6, 2.5)
        run.round()
    assert run.fleet.report.total.lost == 0
    assert min(row.seconds for row in run.fleet.report[1:]) > 45


@pytest.mark.parametrize(
    "link",
    [lambda n: (5, 1.25**n), lambda n: (5, 1 + 2 * n), lambda n: (5, 1) if n < 6 else (13, 16)],
    ids=["upload ever slower", "upload steadily slower", "both ways at once"],
)
def test_a_link_that_slows_down_loses_no_update(link):
    run = Run(node := Node(10), deadline=60)
    for number in range(15):
        node.there, node.home = link(number)
        run.round()
    assert run.fleet.report.total.lost == 0


@pytest.mark.parametrize("jump", [-9000, 9000])
def test_a_node_whose_clock_starts_again_loses_no_update_and_is_soon_paced_again(jump):
    run = Run(node := Node(10), deadline=60)
    run.rounds(3)
    node.clock += jump
    assert run.rounds(2) == pytest.approx([16, 58], abs=1)


def test_a_late_update_is_reported_with_the_energy_that_it_wasted():
    run = Run(Node(10), node := Node(10), deadline=60)
    run.rounds(2)
    node.home = 20
    run.rounds(3)
    rows = run.rows(1)
    assert [(row.outcome, row.met) for row in rows[1:]] == [
        ("used", True),
        ("late", False),
        ("used", True),
        ("used", True),
    ]
    assert rows[3].train_seconds == 10
    assert run.fleet.report.total.wasted_joules == rows[2].joules > 200


def changed(**fields):
    return lambda report: json.dumps(report | fields)


BAD_REPORTS = {
    "none": lambda _: None,
    "a number": lambda _: 7,
    "cut off": lambda report: json.dumps(report)[:-5],
    "a list": lambda _: "[]",
    "too deep": lambda _: "[" * 10**5,
    "another release": changed(version=2),
    "not a number": changed(returned_at=float("nan")),
    "negative energy": changed(joules=-1),
    "half a round's times": changed(stretches=[[1]]),
    "a reason that is no text": changed(reason=["a"]),
    "a year at top clocks": changed(stretches=[[3e7, 0]]),
    "a year in the handler": changed(handler_seconds=3e7),
    "a gigajoule": changed(joules=1e9),
    "a gigajoule on the governors": changed(governors_joules=1e9),
    "a year on the governors": changed(governors_seconds=3e7),
    "a megawatt idle": changed(idle_watts=1e6),
}


@pytest.mark.parametrize("tamper", BAD_REPORTS.values(), ids=BAD_REPORTS)
def test_a_bad_report_stays_out_of_the_sums_and_holds_no_deadline(tamper):
    run = Run(bad := Node(10), Node(30), Node(60))
    run.rounds(3)
    bad.tamper = tamper
    run.rounds(6)
    assert [run.round(0, 1)] == with_slack(36)
    assert {(row.met, row.paced, row.joules, row.wait_joules) for row in run.rows(0)[3:]} == {(True, False, None, None)}


def test_a_node_that_passes_its_paced_time_off_as_its_best_cannot_raise_the_deadline():
    liar = Node(10, tamper=lambda report: json.dumps(report | {"stretches": [[report["train_seconds"], 0]]}))
    assert max(Run(liar, Node(94), slack=0.2).rounds(30)) <= 120


def test_energy_is_summed_by_node_and_fleet_and_unknown_is_not_zero(tmp_path):
    run = Run(Node(10), Node(60), Node(20, tamper=changed(joules=None, reason="=1+1")))
    run.round()
    report = run.fleet.report
    assert (report.total.joules, report.total.unmeasured, report.total.wait_joules) == (700, 1, 2 * (56 + 6 + 46))
    assert [totals.joules for totals in report.by_node.values()] == [100, 600, None]
    assert report.total.saving_percent == pytest.approx(0)
    report.write_csv(tmp_path / "report.csv")
    with (tmp_path / "report.csv").open() as stream:
        assert [(row["joules"], row["reason"]) for row in csv.DictReader(stream)][1:] == [("600.0", ""), ("", "'=1+1")]


def test_one_line_says_how_many_nodes_are_paced_and_only_on_a_change(caplog):
    run = Run(node := Node(10), Node(20, tamper=lambda _: None), Node(30))
    with caplog.at_level(logging.INFO, "flwr.bofl"):
        run.rounds(3)
        node.tamper = changed(paced=False, reason="no agent\nat all")
        run.rounds(3)
    assert caplog.messages == [
        "BoFL paces 2 of 3 nodes | 1 not: the node has no pace_mod or paced_client",
        "BoFL paces 1 of 3 nodes | 1 not: no agent at all | 1 not: the node has no pace_mod or paced_client",
    ]


def test_a_message_is_stale_only_when_it_is_certain_and_a_first_one_never_is():
    def stale(sent_at, entered_at, run="a", seconds=60):
        return is_stale(messages.Instruction(run, sent_at, seconds), memory, entered_at)

    memory = {}
    assert [stale(0, 3600), stale(60, 3719), stale(120, 3781), stale(180, 3782)] == [False, False, True, False]
    assert not stale(240, 9000, seconds=None), "the server waits for every reply"
    assert not stale(300, 20), "the node has rebooted"
    assert not stale(0, 9000, run="b"), "another server"


def test_stragglers_sets_the_deadline_at_a_percentile_of_the_whole_fleet():
    run = Run(*(Node(10 * n) for n in range(1, 10)), Node(500), stragglers=0.15)
    assert run.rounds(8)[0] == 506, "no reply is left out until the fleet has been timed"
    assert {row.node for row in run.fleet.report if not row.met} == {9}
    assert {row.deadline for row in run.fleet.report[10:]} == {run.fleet.report[-1].deadline}
    run.round(0, 1)
    assert run.fleet.report[-1].deadline == pytest.approx(1.05 * (86.5 + 7.5) + POLL)


def test_a_straggler_that_shrinks_its_work_to_fit_does_not_pull_the_deadline_down():
    run = Run(Node(20), Node(40), slow := Node(100), stragglers=0.25)
    run.rounds(2)
    slow.work = 60
    slow.tamper = changed(share=0.6)
    run.rounds(10)
    assert run.rows(2)[-1].deadline == pytest.approx(run.rows(2)[1].deadline)
    assert run.rows(2)[-1].met


def test_nodes_that_have_left_or_failed_stop_counting_towards_the_percentile():
    run = Run(*(Node(20) for _ in range(6)), Node(300), Node(300), stragglers=0.1)
    run.round()
    run.fleet.missed(run.last_round, 7, "failed", "it is gone")
    for _ in range(10):
        run.round(*range(6))
    assert run.last_round.deadline < 30


def test_work_left_out_for_a_nodes_own_reasons_lengthens_no_round():
    assert [max(Run(Node(60), Node(50, tamper=changed(share=1e-9))).rounds(10))] == with_slack(66)


def test_the_log_says_when_updates_are_left_out(caplog):
    Run(Node(10), Node(90), deadline=60).round()
    Run(Node(10), Node(20), deadline=60).round()
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert warnings == ["BoFL: 1 of 2 updates were not in time for round 1"]


def test_rounds_that_lose_every_update_are_explained_with_the_times(caplog):
    run = Run(quick := Node(10, there=20), Node(30, there=20), deadline=25)
    run.rounds(3)
    quick.there = 5
    run.rounds(2)
    assert [record.message for record in caplog.records if record.levelno == logging.ERROR] == [
        f"BoFL: no update was used in rounds 1 to {last}, so the model has not changed. The deadline was 25.0 s, and "
        "the quickest reply took 31.0 s: 10.0 s of training (10.0 s at top clocks) and 21.0 s of queueing, start-up, "
        'transfer and other work. Allow a longer deadline, or "auto".'
        for last in (2, 3)
    ]


def test_rounds_that_bring_no_reply_at_all_say_for_how_long(caplog):
    fleet = Fleet(deadline=5)
    for number in (1, 2):
        round_, _ = fleet.begin(number, [0], 5.0 * number, POLL, None)
        fleet.missed(round_, 0, "missing", "no reply")
        fleet.end(round_, round_.sent_at + 5)
    assert "The deadline was 5.0 s, and no node has sent one in the 10.0 s since round 1 began." in caplog.messages[-1]

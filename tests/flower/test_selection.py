"""`select=`: who trains, under both of Flower's APIs, and what a selector is told."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import FitIns
from flwr.server import strategy as older
from flwr.serverapp import strategy as newer

from bofl.flower import Candidate, Paced, messages
from bofl.flower.checkpoint import saved_round
from bofl.flower.compression.serialised import to_file
from bofl.flower.fleet import Fleet
from bofl.flower.selection import directions
from bofl.flower.selection.energy import least_energy
from flower.in_process import Grid, Proxy, older_server

FRONT = [messages.FrontPoint(1.0, 1.0), messages.FrontPoint(1.2, 0.8), messages.FrontPoint(2.0, 0.75)]
KINDS = [to_file(one) for one in np.eye(4)]  # the updates of four kinds of data


class Job:
    """A fleet in virtual time. Node n needs `needs[n]` seconds, all of it training at 20 W."""

    def __init__(self, needs, count, **options):
        self.fleet, self.needs, self.count = Fleet(**{"select": "energy", **options}), dict(needs), count
        self.now, self.chosen, self.metrics, self.boards, self.updates = 0.0, [], {}, {}, {}

    def run(self, rounds):
        for _ in range(rounds):
            number = len(self.chosen) + 1
            self.chosen.append(nodes := self.fleet.choose(number, list(self.needs), self.count))
            round_, _ = self.fleet.begin(number, nodes, self.now, 0.0, None)
            for node in nodes:
                at, metrics = self.now + self.needs[node], self.metrics.get(node, {"num-examples": 100, "loss": 1.0})
                self.fleet.replied(round_, node, self.report(node, at), at, used=True, metrics=metrics)
                if node in self.updates:
                    self.fleet.selector.learn_update(node, {"w": to_file(np.zeros(4))}, {"w": self.updates[node]})
            self.now += max(map(self.needs.get, nodes))
            self.fleet.end(round_, self.now)
        return Counter(node for nodes in self.chosen for node in nodes)

    def report(self, node, at):
        seconds, about = self.needs[node], {"board": self.boards.get(node, f"b{node}"), "device": "tx2", "front": FRONT}
        times, joules = [messages.RoundTimes(seconds, 0.0)], 20 * seconds
        figures = (at, seconds, times, seconds, joules, joules, 5.0, True, None, None)
        return messages.encode(messages.NodeReport(*figures, **about))


@pytest.mark.parametrize("seed", range(4))
def test_rounds_are_shorter_than_by_lot_and_no_node_falls_under_a_third_of_its_share(seed):
    draw = random.Random(seed)
    nodes, count = draw.randint(12, 40), draw.randint(2, 6)
    job = Job({node: draw.lognormvariate(3, 1) for node in range(nodes)}, count)
    job.updates = {node: draw.choice(KINDS) for node in range(nodes) if seed % 2}
    first_turns = -(-nodes // count)
    assert len(job.run(first_turns)) == nodes
    for rounds in range(first_turns + 1, 60):
        assert min(job.run(1).values()) >= rounds * count / nodes / 3 - 1e-9
        assert len(set(job.chosen[-1])) == count
    by_lot = sum(max(draw.sample(list(job.needs.values()), count)) for _ in range(590)) / 10
    assert job.now < 0.8 * by_lot


def test_a_node_that_joins_late_is_tried_in_the_next_round():
    job = Job(dict.fromkeys(range(12), 10.0), 3)
    job.run(10)
    job.needs[99] = 500.0
    job.run(1)
    assert 99 in job.chosen[-1]


def test_of_like_nodes_those_with_more_to_teach_train_more():
    job = Job(dict.fromkeys(range(12), 10.0), 3)
    job.metrics = {node: {"num-examples": 100, "train_loss": 4.0} for node in (0, 1, 2)}
    counts = job.run(40)
    assert min(counts[node] for node in (0, 1, 2)) > 1.5 * max(counts[node] for node in range(3, 12))


def test_each_round_has_every_kind_of_data_even_one_that_only_slow_nodes_hold():
    needs = {node: 25.0 if node % 4 == 0 else 10.0 for node in range(16)}
    unread, read = Job(needs, 4), Job(needs, 4)
    read.updates = {node: KINDS[node % 4] for node in needs}
    for job in (unread, read):
        job.run(20)
    assert all({node % 4 for node in nodes} == {0, 1, 2, 3} for nodes in read.chosen)
    assert sum(any(node % 4 == 0 for node in nodes) for nodes in unread.chosen[4:]) < 8


def test_what_a_rounds_updates_share_is_no_part_of_their_directions():
    job = Job(dict.fromkeys(range(4), 10.0), 2)
    job.updates = {0: KINDS[0], 1: KINDS[0], 2: KINDS[1], 3: KINDS[2]}
    job.run(2)
    found = np.array([job.fleet.selector.candidate(node).direction for node in range(4)])
    assert np.linalg.norm(found, axis=1) == pytest.approx([0, 0, 0.5**0.5, 0.5**0.5], abs=0.01)
    assert found[2] == pytest.approx(-found[3])


@pytest.mark.parametrize(
    "update",
    [b"no array", *map(to_file, [np.full(4, np.nan), np.full(4, 1e308), np.zeros(4), np.ones(5), np.arange(4)])],
)
def test_an_update_that_shows_no_direction_harms_no_choice(update):
    job = Job({node: 10.0 + node for node in range(8)}, 3)
    job.updates = {**{node: KINDS[node % 4] for node in range(8)}, 5: update}
    assert min(job.run(16).values()) >= 2
    assert [not job.fleet.selector.candidate(node).direction for node in range(8)] == [node == 5 for node in range(8)]


@pytest.mark.parametrize("claim", [{"loss": float("nan")}, {"loss": -3}, {"num-examples": 1e15, "loss": 1e15}, {}])
def test_a_nodes_strange_metrics_keep_no_other_from_its_share(claim):
    job = Job({node: 10.0 + node for node in range(12)}, 3)
    job.metrics = {5: claim}
    assert min(job.run(36).values()) >= 3


def test_under_a_given_deadline_nodes_that_cannot_meet_it_get_only_the_floor():
    counts = Job({node: 100.0 if node < 3 else 10.0 for node in range(12)}, 3, deadline=30.0).run(48)
    assert [counts[node] for node in range(3)] == [4, 4, 4]


def test_a_node_that_does_not_answer_is_not_chosen_for_pulling_no_way():
    kinds = [tuple(one) for one in np.eye(directions.LENGTH)[[0, 1, 1, 2, 2]]]
    nodes = [Candidate(n, need_seconds=9.0, direction=kinds[n], answering=n > 0, rounds_chosen=9) for n in range(5)]
    assert 0 not in least_energy(nodes, 3, None, 0.01, 0.0)[0]


@pytest.mark.parametrize(("nodes", "deadline"), [(8, 12.0), (40, 10.1)])
def test_the_deadline_is_longer_where_waiting_costs_less_than_slower_clocks_save(nodes, deadline):
    """Each second more saves the four chosen 80 J, and costs each of the others 5 J."""
    job = Job(dict.fromkeys(range(nodes), 10.0), 4)
    job.run(25)
    assert job.fleet.rounds[-1].deadline == pytest.approx(deadline)


def test_a_candidate_predicts_its_time_and_energy_along_its_front():
    node = Candidate(1, need_seconds=14.0, top_seconds=10.0, top_joules=200.0, idle_watts=5.0, front=FRONT)
    assert node.predict(15.0) == pytest.approx((15.0, 180.0, 125.0))
    assert node.predict(5.0) == pytest.approx((14.0, 200.0, 150.0))
    assert node.predict(100.0) == pytest.approx((24.0, 150.0, 50.0))
    assert Candidate(1).predict(15.0) is None
    assert Candidate(1, need_seconds=14.0, top_seconds=10.0).predict(15.0) == (14.0, None, None)


def test_a_restarted_node_keeps_what_was_learnt_of_it_and_two_with_one_name_stay_apart():
    job = Job({1: 10.0, 2: 40.0, 3: 10.0, 4: 10.0}, 4)
    job.boards = {3: "clone", 4: "clone", 22: "b2"}
    job.run(3)
    job.needs[22] = job.needs.pop(2)
    job.run(1)
    assert {node: one.rounds_chosen for node, one in job.fleet.selector.known.items()} == {1: 4, 22: 4, 3: 4, 4: 4}
    job.run(1)
    assert job.fleet.rounds[-1].deadline >= 40.0
    assert not job.fleet.rounds[-1].exempt


def test_a_fleet_restored_from_json_chooses_as_the_unbroken_one_does():
    needs = {node: 5.0 + node**2 for node in range(10)}
    unbroken, restored = Job(needs, 3), Job(needs, 3)
    unbroken.updates = restored.updates = {node: KINDS[node % 3] for node in needs}
    unbroken.run(9)
    restored.fleet.restore(json.loads(json.dumps(unbroken.fleet.state())))
    restored.chosen, restored.now = list(unbroken.chosen), 7.0
    assert restored.run(9) == unbroken.run(9)
    assert restored.fleet.rounds[-1].deadline == pytest.approx(unbroken.fleet.rounds[-1].deadline)


def train(message, context):
    metrics = MetricRecord({"num-examples": 10 * context.node_id, "train_loss": 0.5})
    return Message(RecordDict({"arrays": message.content["arrays"], "m": metrics}), reply_to=message)


def start(strategy, rounds=3, **options):
    paced, grid = Paced(strategy, **options), Grid(range(1, 7), train=train)
    paced.start(grid, ArrayRecord([np.zeros(2)]), num_rounds=rounds)
    return paced


def test_under_the_message_api_every_node_is_tried_and_evaluation_stays_the_strategys():
    paced = start(newer.FedAdam(fraction_train=0.34, fraction_evaluate=0.5), select="energy")
    assert sorted(row.node for row in paced.report) == [1, 2, 3, 4, 5, 6]
    assert len(paced.report.evaluations) == 9
    assert [(one.examples, one.loss, one.rounds_chosen) for one in paced.candidates([2, 7])] == [
        (20, 0.5, 1),
        (None, None, 0),
    ]


def test_a_users_function_chooses_under_both_apis():
    def last(candidates, count):
        return sorted(candidates, key=lambda one: int(one.node))[-count:]

    paced = start(newer.FedAvg(fraction_train=0.34, fraction_evaluate=0), 2, select=last)
    assert sorted(row.node for row in paced.report) == [5, 5, 6, 6]
    paced = Paced(older.FedAvg(fraction_fit=0.34, fraction_evaluate=0), select=last)
    server = older_server(paced, [Proxy(number) for number in range(1, 7)])
    server.fit(2, None)
    assert sorted(row.node for row in paced.report) == ["5", "5", "6", "6"]
    assert paced.candidates(["5"])[0].examples == 1
    assert "sample" not in vars(server.client_manager())


def test_a_function_may_draw_ids_with_numpy_and_the_job_is_still_saved(tmp_path):
    def by_lot(candidates, count):
        return np.random.default_rng(0).choice([one.node for one in candidates], count, replace=False)

    start(newer.FedAvg(fraction_train=0.34, fraction_evaluate=0), 1, select=by_lot, checkpoint=tmp_path)
    assert saved_round(tmp_path) == 1


def test_a_strategy_that_chooses_for_itself_is_told_who_was_passed_over():
    class Own(newer.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            first = paced.candidates(grid.get_node_ids())[0]
            return [Message(RecordDict({"arrays": arrays}), first.node, "train")]

    (paced := Paced(Own(fraction_evaluate=0))).start(Grid(train=train), ArrayRecord([np.zeros(2)]), num_rounds=2)
    assert [(one.rounds_waited, one.even_rounds) for one in paced.candidates([2, 3])] == [(0, 1), (2, 1)]


def test_an_older_cyclic_strategy_keeps_its_cycle():
    paced = Paced(older.FedXgbCyclic(fraction_evaluate=0), select="energy")
    server = older_server(paced, [Proxy(number) for number in range(4)])
    (clients := server.client_manager()).sample = lambda *_, **__: list(clients.all().values())
    server.fit(6, None)
    assert [row.node for row in paced.report] == list("012301")


def test_an_older_strategy_that_does_not_sample_is_told_once_that_nothing_is_selected(caplog):
    class Everyone(older.FedAvg):
        def configure_fit(self, server_round, parameters, client_manager):
            return [(proxy, FitIns(parameters, {})) for proxy in client_manager.all().values()]

    for kind in (older.FedAvg, Everyone):
        older_server(Paced(kind(fraction_evaluate=0), select="energy"), [Proxy(1), Proxy(2)]).fit(2, None)
    assert sum("BoFL selects no nodes" in line for line in caplog.messages) == 1


@pytest.mark.parametrize("compress", [None, "int8"])
def test_directions_are_read_from_the_replies_under_the_message_api(compress):
    def by_parity(message, context):
        (model,) = message.content["arrays"].to_numpy_ndarrays()
        arrays = ArrayRecord([model + (np.arange(model.size) % 2 == context.node_id % 2)])
        return Message(RecordDict({"arrays": arrays, "m": MetricRecord({"num-examples": 1})}), reply_to=message)

    paced = Paced(newer.FedAvg(fraction_evaluate=0), select="energy", compress=compress)
    paced.start(Grid(range(1, 5), train=by_parity), ArrayRecord([np.ones(5000)]), num_rounds=1)
    first, second, third, _ = (np.array(one.direction) for one in paced.candidates(range(1, 5)))
    assert {row.codec for row in paced.report} == {compress}
    assert (first @ third, first @ second) == pytest.approx((0.5, -0.5), abs=0.15)


def test_directions_are_read_from_the_replies_under_the_older_api():
    paced = Paced(older.FedAvg(fraction_evaluate=0), select="energy")
    older_server(paced, [Proxy(number) for number in (-2, -1, 1, 2)]).fit(1, None)
    first, second, third = (np.array(one.direction) for one in paced.candidates(["-2", "-1", "1"]))
    assert (first @ second, first @ third) == pytest.approx((1, -1), abs=0.01)


@pytest.mark.parametrize("chosen", [[], [1, 1], [1, 2, 3], [77], None])
def test_a_function_that_returns_no_sound_choice_is_told_so(chosen):
    with pytest.raises(ValueError, match="select must return 1 to 2 of its candidates"):
        start(newer.FedAvg(fraction_train=0.34), select=lambda candidates, count: chosen)


def test_a_strategy_with_a_message_for_each_node_is_refused():
    class Personal(newer.FedAvg):
        def configure_train(self, *args):
            messages = list(super().configure_train(*args))
            for one in messages:
                one.content = RecordDict({**one.content, "own": MetricRecord({"node": one.metadata.dst_node_id})})
            return messages

    with pytest.raises(ValueError, match="sends each its own message"):
        start(Personal(fraction_train=0.34), select="energy")


def test_selection_is_refused_under_differential_privacy_inside_or_outside_paced():
    with pytest.raises(ValueError, match="random sampling"):
        Paced(newer.DifferentialPrivacyClientSideFixedClipping(newer.FedAvg(), 1.0, 1.0, 2), select="energy")
    outside = older.DifferentialPrivacyServerSideFixedClipping(Paced(older.FedAvg(), select="energy"), 1.0, 1.0, 2)
    with pytest.raises(ValueError, match="random sampling"):
        older_server(outside, [Proxy(1), Proxy(2)]).fit(1, None)
    with pytest.raises(ValueError, match='is not "energy"'):
        Paced(newer.FedAvg(), select="oort")

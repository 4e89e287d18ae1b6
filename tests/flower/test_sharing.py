"""The relay of costs among like nodes, some of which lie."""

import random
import tracemalloc

from bofl.flower import messages
from bofl.flower.fleet import Fleet
from bofl.flower.messages import SharedCosts
from bofl.flower.sharing import MOST_SENDERS, CostRelay


def exchange(fleet, costs_by_node, message_type="train"):
    """One round, in which each node reports its costs. Returns those that each was sent."""
    round_, texts = fleet.begin(1, list(costs_by_node), 0.0, 0.0, None, message_type=message_type)
    for node, costs in costs_by_node.items():
        report = messages.NodeReport(1, 1, [(1, 0)], 1, 1, 1, 1, True, None, None, costs=costs)
        fleet.replied(round_, node, messages.encode(report), 1.0, used=True)
    fleet.end(round_, 1.0)
    return [[one.costs for one in messages.decode_instruction(text).costs] for text in texts]


def test_a_node_gets_the_latest_costs_of_the_others_of_its_kind_and_no_more():
    fleet, newcomer = Fleet(), [SharedCosts("orin")]
    reports = {0: [SharedCosts("orin", "old", 9)], 1: [SharedCosts("tx2", "other", 9)], 2: newcomer, 3: []}
    assert exchange(fleet, reports) == [[], [], [], []]
    assert exchange(fleet, {0: [SharedCosts("orin", "new", 1)]}) == [[]]
    assert exchange(fleet, reports) == [[], [], ["new"], []]
    assert exchange(fleet, {2: newcomer}, "evaluate") == [[]]


def test_liars_who_claim_the_most_weight_keep_no_honest_costs_from_getting_through():
    relay = CostRelay()
    relay.add("newcomer", [SharedCosts("orin")])
    for node in range(10):
        relay.add(node, [SharedCosts("orin", f"lie {node}", 1e9) if node < 7 else SharedCosts("orin", "true", node)])
    rounds = [relay.offers(["newcomer"])[0] for _ in range(300)]
    assert {len(set(offers)) for offers in rounds} == {messages.OFFERS_A_KIND}
    assert 70 < sum(offers[1].costs == "true" for offers in rounds) < 130, "three of the nine others"


def test_a_node_that_sends_ever_new_kinds_takes_up_no_more_memory():
    fleet, most = Fleet(), "x" * messages.LONGEST_COSTS
    exchange(fleet, {"honest": [SharedCosts("orin", "true", 1)], "newcomer": [SharedCosts("orin")]})
    tracemalloc.start()
    for number in range(100):
        exchange(fleet, {"liar": [SharedCosts(f"{number} {kind}", most, 1e9) for kind in range(20)]})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 500_000, "of the 8 MB that it sent"
    assert exchange(fleet, {"newcomer": []}) == [["true"]]


def test_a_flood_of_new_ids_pushes_a_nodes_costs_out_only_until_it_next_reports():
    relay, true = CostRelay(), SharedCosts("orin", "true", 1)
    relay.add("newcomer", [SharedCosts("orin")])
    relay.add("honest", [true])
    for node in range(MOST_SENDERS):
        relay.add(node, [SharedCosts("junk", "x", 1e9)])
    assert relay.offers(["newcomer"]) == [[]]
    relay.add("honest", [true])
    assert relay.offers(["newcomer"]) == [[true]]


def test_the_lot_leaves_the_random_state_that_strategies_sample_with_alone():
    fleet, before = Fleet(), random.getstate()
    for _ in range(2):
        sent = exchange(fleet, {node: [SharedCosts("orin", str(node), node)] for node in range(5)})
    assert ([costs[0] for costs in sent], random.getstate()) == (["4", "4", "4", "4", "3"], before)

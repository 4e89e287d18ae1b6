"""Costs on their whole way: from one pacer, through the messages and the server's relay, to another."""

from bofl.flower.fleet import Fleet
from bofl.lab.conditions import CONDITIONS
from bofl.lab.fleet import NodeWork, ReplayedFleet, ReplayedNode
from bofl.tables import top_cost, with_batch_seconds
from bofl.tables.formulas import formula_table

BOARD, BATCHES, VETERANS_ROUNDS, NEWCOMERS_ROUNDS = CONDITIONS["board"], 100, 8, 4


def test_a_newcomer_of_a_known_kind_uses_less_than_one_of_a_new_kind_and_is_not_late():
    table = formula_table("tx2", "vit")
    seconds = top_cost(table).seconds
    slower, deadline = with_batch_seconds(table, 1.05 * seconds), 1.6 * BATCHES * seconds
    boards = [(table, "tx2"), (slower, "tx2"), (slower, "another")]
    nodes = [ReplayedNode(own, BOARD, False, 0, shares_as=kind) for own, kind in boards]
    fleet, rounds = ReplayedFleet(Fleet(deadline), nodes), []
    for number, work in enumerate(BOARD.rounds(BATCHES, seconds, [0.0] * (VETERANS_ROUNDS + NEWCOMERS_ROUNDS), 0)):
        chosen = [0] if number < VETERANS_ROUNDS else [1, 2]
        rounds.append(fleet.run([NodeWork(node, work) for node in chosen], 100))
    like, unlike = ([outcomes[node] for outcomes in rounds[VETERANS_ROUNDS:]] for node in nodes[1:])
    assert like[1].joules < 0.99 * unlike[1].joules  # in its first paced round it need not explore
    assert sum(one.joules for one in like) < sum(one.joules for one in unlike)
    assert all(1.3 * BATCHES * seconds < one.seconds <= deadline for one in like[1:])  # the first is being timed

"""Which of Flower's ids are one node."""

from bofl.flower import messages
from bofl.flower.fleet import Fleet


def test_a_late_reply_does_not_take_the_place_of_a_node_on_its_board_that_was_chosen_since():
    def reply(round_, node, at, used):
        report = messages.NodeReport(at, 1.0, [], 0.0, None, None, 5.0, False, None, None, board="one")
        fleet.replied(round_, node, messages.encode(report), at, used=used)

    fleet = Fleet(30.0)
    first, _ = fleet.begin(1, ["slow"], 0.0, 0.0, None)
    fleet.missed(first, "slow", "missing", "")
    fleet.end(first, 30.0)
    second, _ = fleet.begin(2, ["quick"], 30.0, 0.0, None)
    reply(second, "quick", 40.0, used=True)
    reply(first, "slow", 50.0, used=False)
    known = map(fleet.selector.candidate, ("slow", "quick"))
    assert [(one.rounds_chosen, one.need_seconds) for one in known] == [(1, 50.0), (1, 10.0)]

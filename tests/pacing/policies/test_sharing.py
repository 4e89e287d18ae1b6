"""Costs that a like board tells: they save the search, and are trusted for nothing else."""

import json

import pytest

from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.pacing import Cost, Pacer, Space
from rigs import formula_table

TABLE = formula_table(every=2)
SPACE, TOP = Space.spanning(TABLE), TABLE[max(TABLE)]
WORK = Work([1.0] * 200, 200 * 1.7 * TOP.seconds)
LEAST_JOULES = 200 * min(joules for seconds, joules in TABLE.values() if seconds < 1.7 * TOP.seconds)


@pytest.fixture(scope="module")
def shared():
    board = Replay(TABLE, Pacer(SPACE), REALISTIC)
    assert board.pacer.shared_costs() is None
    while board.pacer.phase != "exploitation":
        board.run(WORK, rounds_left=20)
    return json.loads(json.dumps(board.pacer.shared_costs()))


def newcomer(offer, table=TABLE, rounds=4, inline_search=False):
    """A board that is told `offer(round)` before each round."""
    board, outcomes = Replay(table, Pacer(SPACE, seed=1, inline_search=inline_search), REALISTIC, 1), []
    for number in range(rounds):
        board.pacer.take_shared_costs(offer(number))
        outcomes.append(board.run(WORK, rounds_left=20))
    return board.pacer, outcomes


def test_a_like_board_settles_without_a_search(shared):
    table = {setting: Cost(1.05 * seconds, 0.97 * joules) for setting, (seconds, joules) in TABLE.items()}
    pacer, outcomes = newcomer(lambda _: shared, table)
    assert (pacer.phase, pacer.search_request(), pacer.shared_costs()) == ("exploitation", None, None)
    assert outcomes[1].joules < 1.03 * 0.97 * LEAST_JOULES
    assert len(json.dumps(shared)) < 3000
    pacer.restore(pacer.state())
    assert pacer.shared_costs() is None


def test_one_false_row_leaves_the_reported_saving_true(shared):
    rows = [[shared["settings"][0][0], -3.0, -3.0], *shared["settings"][1:]]
    for outcome in newcomer(lambda _: {**shared, "settings": rows})[1]:
        assert outcome.reported.top_joules == pytest.approx(200 * TOP.joules, rel=0.025)


@pytest.mark.parametrize(("slower", "higher"), [(-1.0, -1.0), (3.0, 3.0)], ids=["too good", "too bad"])
def test_false_costs_are_given_up_however_often_they_come_and_cost_no_deadline(shared, slower, higher):
    def lie(number):
        slowest = [[list(setting), slower, higher + number / 100] for setting in sorted(TABLE)[:20]]
        return {**shared, "settings": slowest, "weight": 1e9 + number}

    _, outcomes = newcomer(lie, rounds=7, inline_search=True)
    assert max(outcome.seconds for outcome in outcomes) <= WORK.deadline
    assert outcomes[-1].joules < 1.05 * LEAST_JOULES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stage": ["training"]}, "stage"),
        ({"top": [1, 2, 3]}, "another top setting"),
        ({"settings": [[[1, 2, 3], 0.0, 0.0]]}, "no setting"),
        ({"settings": [[list(min(TABLE)), float("nan"), 0.0]]}, "settings"),
        ({"settings": [[list(min(TABLE)), 0.0, 0.0]] * 1000}, "length"),
    ],
)
def test_malformed_costs_are_refused(shared, change, message):
    with pytest.raises(ValueError, match=message):
        Pacer(SPACE).take_shared_costs({**shared, **change})

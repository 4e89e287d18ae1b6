"""What the server tells a node, and what the node makes of it."""

import json
import time

import pytest
from flwr.client import NumPyClient
from flwr.server.strategy import FedAvg

import bofl
from bofl.flower import Paced, notes, paced_client
from bofl.flower.fleet import Fleet


def account(returned_at, handler_seconds=10.0, **changes):
    fields = notes.Account(returned_at, handler_seconds, [(8.0, 1.0)], 8.0, 100.0, 120.0, True, "exploration", None)
    return json.dumps(json.loads(notes.encode(fields)) | changes)


def instruction(fleet, sent_at):
    return notes.decode_instruction(fleet.instruction(1, sent_at, 60.0, poll_seconds=1.0, rounds_left=None))


@pytest.mark.parametrize("skew", [0.0, 3600.0, -3600.0])
def test_a_node_is_due_back_early_by_its_slowest_recent_way_home_whatever_its_clock_says(skew):
    fleet = Fleet(None)
    for sent_at, way_home in ((5000.0, 3.0), (5100.0, 2.0)):  # 6 s to start, and 10 s in the handler
        fleet.replied(1, 1, 60.0, sent_at, sent_at + 16 + way_home, account(sent_at + 16 + skew))
    told = instruction(fleet, 5200.0)
    margin = 1.0 + 0.25 * 8
    assert told.sent_at + told.seconds - skew == pytest.approx(5260.0 - 3.0 - margin)


def test_a_node_that_is_new_or_missed_a_round_is_told_nothing_to_count_on():
    fleet = Fleet(None)
    assert instruction(fleet, 0.0).expected == []
    fleet.replied(1, 1, 60.0, 0.0, 20.0, account(18.0))
    assert instruction(fleet, 30.0).expected == [(8.0, 1.0)]
    fleet.missed(2, 1, 60.0, "no reply")
    assert instruction(fleet, 100.0).expected == []
    assert [(row.met, row.joules) for row in fleet.rows] == [(True, 100.0), (False, None)]


@pytest.mark.parametrize(
    "text",
    [7, "{", "[]", account(float("nan")), account(1.0, joules=-1), account(1.0, stretches=[[1]]), "[" * 10**5],
    ids=range(7),
)
def test_a_malformed_account_is_set_aside(text):
    fleet = Fleet(None)
    fleet.replied(1, 1, 60.0, 0.0, 20.0, text)
    assert (fleet.rows[0].met, fleet.rows[0].joules, fleet.rows[0].reason) == (
        True,
        None,
        "the node's account is malformed",
    )


def handle(fit, expected, seconds=40.0, sent_ago=0.0):
    client = paced_client(type("Client", (NumPyClient,), {"fit": lambda self, *_: (fit(), ([], 1, {}))[1]})())
    told = notes.encode(notes.Instruction(seconds, time.monotonic() - sent_ago, expected, None, None))
    return notes.decode_account(client.fit([], {notes.KEY: told})[2][notes.KEY])


def test_a_messages_time_is_shared_among_its_rounds_less_the_work_after_them():
    loaders = [bofl.paced([1]), bofl.paced([1])]
    handle(lambda: [list(loader) for loader in loaders], expected=[(1.0, 0.0), (2.0, 4.0)], sent_ago=5.0)
    assert [loader.report.deadline for loader in loaders] == pytest.approx([10.0, 30.0], abs=1.0)


def test_a_shorter_deadline_of_the_users_own_stands():
    loader = bofl.paced([1], deadline=3.0)
    handle(lambda: list(loader), expected=[(1.0, 0.0)])
    assert loader.report.deadline == 3.0


@pytest.mark.parametrize(("expected", "sent_ago"), [([], 0.0), ([(1.0, 0.0)], -1000.0)], ids=["new", "rebooted"])
def test_a_handler_that_has_not_been_timed_runs_at_top_clocks(emulated_agent, expected, sent_ago):
    loader = bofl.paced(range(150))
    told = handle(lambda: (list(loader), time.sleep(0.2)), expected, sent_ago=sent_ago)
    assert len(loader.report.settings) == 1
    assert "top clocks" in told.reason
    assert told.stretches[0].after_seconds >= 0.2


def test_a_round_left_open_ends_with_its_handler_and_a_kept_loader_is_paced_in_the_next(agent, tree):
    loader = bofl.paced([1, 2], epochs=2)
    for _ in range(2):
        assert handle(lambda: list(loader), expected=[(1.0, 0.0)]).paced
        assert (tree.untouched, loader.report.batches) == (True, 2)
    assert agent.status()["tasks"][0]["rounds"] == 2


@pytest.mark.parametrize("deadline", ["60", None, 0, float("nan")])
def test_a_bad_deadline_says_what_to_pass(deadline):
    with pytest.raises((TypeError, ValueError), match=r"such as deadline=60\.0, or a function of the round"):
        Paced(FedAvg(), deadline=deadline)


def test_a_class_in_place_of_an_object_is_refused():
    with pytest.raises(TypeError, match=r"such as FedAvg\(\)"):
        Paced(FedAvg, deadline=60)
    with pytest.raises(TypeError, match=r"such as MyClient\(\)"):
        paced_client(NumPyClient)

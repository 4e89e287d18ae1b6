"""The moves that real loops make, and those that come too late."""

import time

import pytest

import bofl
from benchmarks.agents import wait_for
from bofl import protocol
from bofl.hook import loader_round, states
from bofl.hook import round as round_module
from bofl.hook.triggers import Alarm

ROUND = {"Training", "Paused", "Announced", "WrappingUp", "Ended"}
LINK = {"Idle", "Busy", "Closed"}
LOOP = {"Fetching", "Holding", "HoldingLast", "PresumedDone", "PassDue"}
PASS = {"MaybePeek", "Epoch", "Over"}


@pytest.fixture
def entered(monkeypatch, warnings_of_bofl):
    """Gives the states among some that have been entered, in order. Earlier tests' loaders are gone by then."""
    names, move = [], states.Machine.move

    def recorded(machine, state):
        if moved := move(machine, state):
            names.append(type(state).__name__)
        return moved

    monkeypatch.setattr(states.Machine, "move", recorded)
    return lambda among: " ".join(name for name in names if name in among)


@pytest.fixture
def sent(monkeypatch):
    """The requests, with "wait" for each wait for the device."""
    kinds, tell = [], protocol.Connection.tell
    monkeypatch.setattr(
        protocol.Connection, "tell", lambda self, kind, **f: kinds.append(kind) or tell(self, kind, **f)
    )
    for module in (round_module, loader_round):
        monkeypatch.setattr(module, "wait_for_devices", lambda **_: kinds.append("wait"))
    return kinds


@pytest.fixture
def no_alarm_rings(monkeypatch):
    monkeypatch.setattr(round_module, "SHORTEST_PAUSE_SECONDS", 600)
    monkeypatch.setattr(loader_round, "LAST_BATCH_PATIENCE", (3, 600))


def test_a_short_pause_is_kept_from_the_agent(agent, entered, sent, no_alarm_rings):
    with bofl.Round(2, deadline=600) as pace:
        pace.pause()
        pace.pause()
        pace.step()
    assert (entered(ROUND), {"pause", "resume"} & set(sent)) == ("Training Paused Training Ended", set())


def test_a_pause_that_lasts_is_announced_and_the_next_step_ends_it(agent, entered, sent):
    with bofl.Round(2, deadline=600) as pace:
        pace.pause()
        wait_for(lambda: "Announced" in entered(ROUND))
        pace.step()
    assert entered(ROUND) == "Training Paused Announced Training Ended"
    assert [kind for kind in sent if kind != "wait"] == ["begin", "pause", "resume", "progress", "end"]
    assert entered(LINK) == "Idle " + "Busy Idle " * 5 + "Closed"


def test_a_pause_is_announced_at_once_if_the_last_one_of_the_task_lasted(agent, monkeypatch):
    def validating():
        return agent.status()["rounds"][0]["stage"] == "validation"

    with bofl.Round(9, deadline=600) as pace:
        pace.pause()
        wait_for(validating)
    monkeypatch.setattr(Alarm, "set", lambda *_: None)
    with bofl.Round(9, deadline=600) as pace:
        pace.pause()
        assert validating()
        monkeypatch.setattr(round_module, "SHORTEST_PAUSE_SECONDS", 600)
        pace.resume(), pace.pause()
        assert not validating()


def test_with_no_agent_the_link_is_closed_from_the_start_and_no_pause_is_announced(entered):
    with bofl.Round(2, deadline=600) as pace:
        pace.pause()
        assert "no agent" in pace.report.reason
    assert (entered(LINK), entered(ROUND)) == ("Closed", "Training Paused Training Ended")


def test_nothing_moves_a_round_before_its_start_or_after_its_end(agent, entered):
    pace = bofl.Round(1, deadline=600)
    pace.pause(), pace.resume(), pace.finish()
    with pytest.raises(RuntimeError, match="has not started"):
        pace.step()
    assert (pace.report, entered(ROUND)) == (None, "")
    pace.start().finish()
    report = pace.report
    pace.pause(), pace.resume(), pace.step(), pace.finish()
    with pytest.raises(RuntimeError, match="runs once"):
        pace.start()
    assert (pace.report is report, entered(ROUND)) == (True, "Training Ended")


def test_a_round_that_a_signals_handler_ends_as_it_pauses_stays_ended(agent, entered, monkeypatch):
    pace = bofl.Round(2, deadline=600).start()
    monkeypatch.setattr(round_module, "wait_for_devices", lambda at_any_cost=False: at_any_cost or pace.finish())
    pace.pause()
    assert entered(ROUND) == "Training Ended"


def test_a_round_that_a_signals_handler_ends_as_it_ends_is_reported_once(agent, monkeypatch, tmp_path):
    pace, handlers = bofl.Round(2, deadline=600).start(), [lambda: pace.finish()]
    monkeypatch.setenv("BOFL_REPORTS", str(tmp_path / "reports"))
    monkeypatch.setattr(round_module, "wait_for_devices", lambda **_: handlers and handlers.pop()())
    pace.finish()
    assert (len((tmp_path / "reports").read_text().splitlines()), pace.report.paced) == (1, True)


def test_the_device_is_waited_for_once_at_the_end_though_steps_are_unreported(agent, sent):
    pace = bofl.Round(10**6, deadline=600).start()
    while sent != ["step"]:  # until a step goes by with no report
        sent[:] = ["step"]
        pace.step()
    pace.finish()
    assert sent == ["step", "wait", "progress", "end"]


def test_a_peek_never_becomes_an_epoch(agent, entered):
    loader = bofl.paced(range(3), deadline=600)
    next(iter(loader))
    list(loader)
    assert entered(PASS) == "MaybePeek MaybePeek Epoch Over"
    assert entered(ROUND) == "Training Paused Announced Ended Training Ended"


def test_a_first_pass_that_falls_short_of_the_count_leaves_another_due(agent, entered, no_alarm_rings):
    loader = bofl.paced([1], deadline=600, batches=2)
    list(loader), list(loader)
    assert entered(LOOP) == "Holding Fetching PassDue Fetching Holding HoldingLast Holding Fetching"
    assert entered(ROUND) == "Training Paused Training Ended"


def test_a_last_batch_that_next_took_is_counted_by_the_alarm(agent, entered):
    batches = iter(loader := bofl.paced(range(9), deadline=600, batches=2))
    next(batches), next(batches)
    wait_for(lambda: "Announced" in entered(ROUND))
    assert (entered(LOOP), loader.report.batches) == ("Holding Fetching Holding HoldingLast Fetching", 2)


def test_a_for_loop_that_outlasts_the_alarm_takes_the_pause_back(agent, entered):
    began = time.monotonic()
    for batch in (loader := bofl.paced(range(9), deadline=600, batches=2)):
        if batch == 1:
            wait_for(lambda: "Announced" in entered(ROUND))
            break
    assert entered(LOOP) == "Holding Fetching Holding HoldingLast PresumedDone Fetching"
    assert entered(ROUND) == "Training Paused Announced Training Paused Announced Ended"
    assert loader_round.LAST_BATCH_PATIENCE[1] < loader.report.seconds < time.monotonic() - began


def test_no_move_leads_from_one_machines_states_to_anothers():
    moves = {old.__name__: {new.__name__ for new in news} for old, news in states.TRANSITIONS.items()}
    assert moves.keys() == {"New"} | ROUND | LINK | LOOP | PASS
    assert all(moves[name] <= machine for machine in (ROUND, LINK, LOOP, PASS) for name in machine)

"""What a node makes of the server's instruction, and what `Paced` takes."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.client import NumPyClient
from flwr.server.strategy import FedAvg
from opacus.data_loader import DPDataLoader
from torch.utils.data import DataLoader

import bofl
from benchmarks.agents import wait_for
from bofl.flower import Paced, handler, messages, paced_client
from bofl.flower.call import Call
from bofl.flower.handler import HandlerBudget
from bofl.hook.report import agents_figures
from bofl.tables import read_table
from bofl_sysfs.emulator import idle_watts


def client_of(fit):
    return paced_client(type("Client", (NumPyClient,), {"fit": lambda self, *_: (fit(), ([], 1, {}))[1]})())


def handle(fit, expected, seconds=40.0, sent_ago=0.0, **more):
    told = messages.Instruction("run", 0.0, None, seconds, time.monotonic() - sent_ago, None, expected, **more)
    return messages.decode_report(client_of(fit).fit([], {messages.KEY: messages.encode(told)})[2][messages.KEY])


def test_a_messages_time_is_shared_among_its_rounds_less_the_work_after_them(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0)
    loaders = [bofl.paced([1]), bofl.paced([1])]
    handle(lambda: [list(loader) for loader in loaders], expected=[(1.0, 0.0), (2.0, 4.0)], sent_ago=5.0)
    assert [loader.report.deadline for loader in loaders] == pytest.approx([10.0, 30.0])


def test_the_work_after_a_loop_is_in_its_round_unless_the_deadline_is_the_users_own(agent, tree, tmp_path, monkeypatch):
    monkeypatch.setenv("BOFL_REPORTS", str(tmp_path / "reports"))
    loaders, seen = [bofl.paced(range(3)), bofl.paced(range(3), deadline=30.0), bofl.paced(range(3))], []

    def fit():
        for loader in loaders:
            list(loader)
            seen.append(([one["stage"] for one in agent.status()["rounds"]], loader.report.batches))
            time.sleep(0.1)

    told = handle(fit, expected=[(1.0, 0.0)] * 3)
    assert (seen, told.paced, tree.untouched) == ([(["wrap-up"], 3), ([], 3), (["wrap-up"], 3)], True, True)
    assert told.rounds[1].wrap_up_seconds >= 0.1
    assert [loader.report.stages["wrap-up"]["seconds"] >= 0.1 for loader in loaders[::2]] == [True, True]
    assert len((tmp_path / "reports").read_text().splitlines()) == 3


def test_a_handler_that_raises_in_its_wrap_up_gives_the_clocks_back(agent, tree):
    with pytest.raises(ZeroDivisionError):
        handle(lambda: (list(bofl.paced(range(3))), 1 / 0), expected=[(1.0, 0.0)])
    assert (tree.untouched, agent.status()["rounds"]) == (True, [])


def evaluate(work, memory=None, **more):
    told = messages.Instruction("run", 0.0, None, 40.0, time.monotonic(), None, [(1.0, 0.0)], stage="evaluate", **more)
    _, text = handler.handle(messages.encode(told), memory or {}, [np.zeros((2, 3))], work, lambda _: {})
    return text and messages.decode_report(text)


def test_an_evaluation_is_a_round_of_its_own_task_if_the_server_asks_for_that(agent, tree, tmp_path, monkeypatch):
    monkeypatch.setenv("BOFL_REPORTS", str(tmp_path / "reports"))
    seen = []
    assert evaluate(lambda: seen.append(tree.untouched)) is None
    told = evaluate(lambda: seen.append((tree.at_top, agent.status()["rounds"][0]["task"])), pace_evaluation=True)
    assert (seen, told.paced, told.reason) == ([True, (True, "evaluation weights=6")], True, None)
    assert (tree.untouched, (tmp_path / "reports").exists()) == (True, False)


def test_an_evaluation_is_only_measured_if_the_training_was(agent, tree):
    told, memory, seen = messages.encode(messages.Instruction("run", 0.0)), {}, []
    handler.handle(told, memory, [], lambda: list(bofl.paced(range(3), policy="governor")), lambda _: {})
    report = evaluate(lambda: seen.append(tree.untouched), memory, pace_evaluation=True)
    assert (seen, report.reason) == ([True], "only measured: the policy is governor")


def test_an_evaluation_that_fine_tunes_makes_way_for_that_round(agent):
    loader = bofl.paced(range(3), deadline=30.0)
    told = evaluate(lambda: list(loader), pace_evaluation=True)
    assert (loader.report.paced, loader.report.reason, loader.report.deadline, len(told.rounds)) == (True, None, 30, 1)


def test_a_shorter_deadline_of_the_users_own_stands():
    loader = bofl.paced([1], deadline=3.0)
    handle(lambda: list(loader), expected=[(1.0, 0.0)])
    assert loader.report.deadline == 3.0


@pytest.mark.parametrize(("expected", "sent_ago"), [([], 0.0), ([(1.0, 0.0)], -1000.0)], ids=["new", "rebooted"])
def test_a_handler_that_has_not_been_timed_runs_at_top_clocks(emulated_agent, expected, sent_ago):
    loader = bofl.paced(range(150))
    told = handle(lambda: (list(loader), time.sleep(0.2)), expected, sent_ago=sent_ago)
    assert {use.gpu for use in loader.report.settings} == {1_377_000_000, 0}  # and the governors, which are measured
    assert told.governors_joules == pytest.approx(told.joules, rel=0.1)
    assert "top clocks" in told.reason
    assert told.top_seconds > 150 * 0.0195 + 0.2
    assert loader.report.stages["wrap-up"]["seconds"] >= 0.2


def test_a_round_left_open_ends_with_its_handler_and_a_kept_loader_is_paced_in_the_next(agent, tree):
    loader = bofl.paced([1, 2], epochs=2)
    for _ in range(2):
        assert handle(lambda: list(loader), expected=[(1.0, 0.0)]).paced
        assert (tree.untouched, loader.report.batches) == (True, 2)
    assert agent.status()["tasks"][0]["rounds"] == 2


@pytest.mark.parametrize("deadline", ["60", None, 0, float("nan")])
def test_a_bad_deadline_says_what_to_pass(deadline):
    with pytest.raises((TypeError, ValueError), match=r"such as 60\.0, or a function of the round"):
        Paced(FedAvg(), deadline=deadline)


def test_a_class_in_place_of_an_object_is_refused():
    with pytest.raises(TypeError, match=r"such as FedAvg\(\)"):
        Paced(FedAvg, deadline=60)
    with pytest.raises(TypeError, match=r"such as MyClient\(\)"):
        paced_client(NumPyClient)


@pytest.mark.parametrize("options", [{"slack": -0.1}, {"slack": "10%"}, {"slack": 50}, {"slack": 0.1, "deadline": 60}])
def test_a_bad_slack_is_named(options):
    with pytest.raises(ValueError, match="slack"):
        Paced(FedAvg(), **options)


@pytest.mark.parametrize("text", ["60", "{", '{"dedline": 60}', "[" * 10**4], ids=range(4))
def test_a_bad_bofl_paced_is_named_with_its_keys(monkeypatch, text):
    monkeypatch.setenv("BOFL_PACED", text)
    with pytest.raises(ValueError, match="is not a JSON object with any of deadline, slack, stragglers, policy"):
        Paced(FedAvg())


def test_the_reports_types_have_their_released_names():
    report = Paced(FedAvg()).report
    assert (type(report), type(report.total)) == (bofl.flower.FleetReport, bofl.flower.Totals)


def test_the_node_that_the_fleet_waits_for_runs_at_top_clocks_and_is_not_late(agent, tree):
    at_top = []
    told = handle(lambda: [at_top.append(tree.at_top) for _ in bofl.paced(range(3))], [(1.0, 0.0)], seconds=None)
    assert (at_top, told.paced, tree.untouched) == ([True] * 3, True, True)
    assert "the fleet waits" in told.reason
    assert [(task["rounds"], task["late_rounds"]) for task in agent.status()["tasks"]] == [(1, 0)]


def test_the_agent_learns_the_boards_idle_power_and_the_report_carries_it(emulated_agent, quick_table):
    truth = idle_watts(read_table(quick_table))
    assert handle(lambda: list(bofl.paced(range(30))), []).idle_watts is None
    assert wait_for(lambda: emulated_agent.status()["idle_watts"], 20) == pytest.approx(truth, rel=0.05)
    told = handle(lambda: list(bofl.paced(range(30))), [(1.0, 0.0)], count_wait=True)
    assert told.idle_watts == pytest.approx(truth, rel=0.05)


def test_the_idle_power_that_each_loop_was_not_charged_reaches_the_server_as_their_mean(agent):
    budget, call = HandlerBudget(told := messages.Instruction("run", 0.0), 0.0, {}), Call(told)
    call.close()
    for seconds, unused_watts in ((3.0, 40.0), (1.0, 80.0)):
        report = bofl.Report(seconds, None, None, 1, "t", **agents_figures({"unused_watts": unused_watts}))
        budget.rounds.append(SimpleNamespace(report=report, started_at=0.0, options=SimpleNamespace(fixed_schedule=0)))
    assert messages.decode_report(messages.encode(budget.node_report(4.0, call))).unused_watts == 50


def test_a_stale_message_is_not_trained_on():
    calls = []
    client = client_of(lambda: calls.append(1))
    texts = [
        messages.encode(messages.Instruction("run", sent_at, stale_seconds=5.0)) for sent_at in (100.0, 90.0, 101.0)
    ]
    results = [client.fit([], {messages.KEY: text}) for text in texts]
    assert (len(calls), results[1]) == (2, ([], 0, {messages.KEY: messages.SKIPPED}))


def test_a_peek_takes_no_share_of_the_messages_time(agent):
    loader = bofl.paced(range(5))
    told = handle(lambda: (next(iter(loader)), list(loader)), expected=[(1.0, 0.0)])
    assert (len(told.rounds), told.paced, told.reason) == (1, True, None)


def test_a_loader_that_opacus_rebuilt_is_named_on_the_node_and_to_the_server(agent, warnings_of_bofl):
    told = handle(lambda: list(DPDataLoader.from_data_loader(bofl.paced(DataLoader([[1]] * 9)))), expected=[])
    assert (told.paced, "call bofl.paced after any library that rebuilds it" in told.reason) == (False, True)
    assert ["make_private" in line for line in warnings_of_bofl()] == [True]

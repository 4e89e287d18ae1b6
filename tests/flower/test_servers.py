"""Flower's own server loops around `Paced`, with nodes in this process."""

import contextlib
import logging
import threading
import time
import types

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, RecordDict
from flwr.common import Code, FitIns, FitRes, GetParametersIns, GetPropertiesIns, Status, ndarrays_to_parameters
from flwr.server import Server, SimpleClientManager
from flwr.server import strategy as older
from flwr.server.server import fit_clients
from flwr.serverapp import strategy

from benchmarks.agents import wait_for
from bofl.flower import Paced, messages
from bofl.flower.handler import NO_ROUND
from bofl.flower.transports.grid import Inbox
from flower.in_process import Grid, Proxy, older_server

ZEROS = ndarrays_to_parameters([np.zeros(2)])


def fedavg(**options):
    return older.FedAvg(fraction_evaluate=0, initial_parameters=ZEROS, **options)


def errors(caplog):
    return [record.message for record in caplog.records if record.levelno == logging.ERROR]


def test_a_server_that_slept_loses_one_round_and_no_more():
    grid, paced = Grid(), Paced(strategy.FedAvg(), 30)
    paced.fraction_evaluate = 0.0
    paced.start(
        grid, ArrayRecord([np.zeros(2)]), 4, evaluate_fn=lambda round_, _: setattr(grid, "ahead", 600 * (round_ > 0))
    )
    assert [row.outcome for row in paced.report[::2]] == ["used", "skipped", "used", "used"]
    assert paced.strategy.fraction_evaluate == 0


def test_a_round_with_no_update_in_time_stops_no_wrapper():
    private = strategy.DifferentialPrivacyServerSideAdaptiveClipping(strategy.FedAvg(), 0.1, 2, clipped_count_stddev=1)
    grid, paced = Grid(), Paced(private, 0.1)
    grid.delays = dict.fromkeys(grid.nodes, 1e6)
    paced.start(grid, ArrayRecord([np.zeros(2)]), 2, timeout=0.1)
    assert [row.outcome for row in paced.report] == ["missing"] * 4


def test_the_last_look_does_not_rest_on_a_pull_that_asked_before_the_reply_came():
    asked, answer = threading.Event(), threading.Event()
    reply = types.SimpleNamespace(metadata=types.SimpleNamespace(reply_to_message_id="1"))

    def pull_messages(_):
        if asked.is_set():
            return [reply]
        asked.set()
        answer.wait(60)
        return []

    with contextlib.closing(Inbox(types.SimpleNamespace(pull_messages=pull_messages))) as inbox:
        inbox.watch(["1"])
        assert asked.wait(60)
        inbox.pull_now(["1"], 0.0)
        inbox.close()  # so that no later poll finds it
        answer.set()
        assert [arrival.reply for arrival in inbox.take(10)] == [reply]


def test_a_slow_body_holds_neither_the_deadline_nor_another_nodes_reply():
    grid, body = Grid(), threading.Event()
    grid.bodies[2], paced, seen = body, Paced(strategy.FedAvg(fraction_evaluate=0), 3), []

    def after_the_round(round_, _):
        if round_:
            seen.extend((row.outcome, row.node) for row in paced.report)
            body.set()

    paced.start(grid, ArrayRecord([np.zeros(2)]), 1, evaluate_fn=after_the_round)
    assert sorted(seen) == [("missing", 2), ("used", 3)]
    assert grid.bodies_waited_out == 0


def test_a_node_that_leaves_in_the_middle_of_its_upload_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("bofl.flower.transports.grid.ROLL_CALL_SECONDS", 0.0)
    grid, paced = Grid(), Paced(strategy.FedAvg(fraction_evaluate=0))
    grid.bodies[2], grid.get_node_ids = threading.Event(), lambda: [3] if grid.configs else [2, 3]
    arrays = paced.start(grid, ArrayRecord([np.zeros(2)]), 1).arrays
    assert [(row.outcome, row.reason) for row in paced.report if row.node == 2] == [("failed", "the node left")]
    assert (list(arrays["0"].numpy()), grid.bodies_waited_out) == ([3, 3], 0)
    grid.bodies[2].set()


def test_a_late_reply_is_timed_while_the_server_evaluates():
    grid, paced = Grid(), Paced(strategy.FedAvg(fraction_evaluate=0), 0.1)
    grid.delays[2] = 1.5

    def evaluate(round_, _):
        wait_for(lambda: not round_ or 2 in grid.pulled)

    paced.start(grid, ArrayRecord([np.zeros(2)]), 1, evaluate_fn=evaluate)
    (late,) = (row for row in paced.report if row.node == 2)
    assert (late.outcome, late.seconds >= 1.5) == ("late", True)


def test_a_message_that_the_grid_refuses_is_charged_to_its_own_node():
    grid, paced, pushed = Grid(), Paced(strategy.FedAvg(fraction_evaluate=0)), []
    push = grid.push_messages
    grid.push_messages = lambda messages: pushed.extend(messages) or push(messages[1:])  # as the simulation's does
    paced.start(grid, ArrayRecord([np.zeros(2)]), 1)
    outcomes = {row.node: row.outcome for row in paced.report}
    assert [outcomes[message.metadata.dst_node_id] for message in pushed] == ["failed", "used"]


def test_the_grids_own_error_reaches_the_strategy_and_polling_ends_with_the_job():
    grid, before = Grid(), set(threading.enumerate())
    grid.pull_messages = lambda _: {}["the run has stopped"]
    with pytest.raises(KeyError, match="the run has stopped"):
        Paced(strategy.FedAvg()).start(grid, ArrayRecord([np.zeros(2)]), 1)
    assert wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_handler_gets_just_the_records_that_the_strategy_sent():
    class Bare(strategy.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            more = {"config": ConfigRecord({"rate": 1})} if server_round == 2 else {}
            return [Message(RecordDict({"arrays": arrays, **more}), 2, "train")]

    grid = Grid()
    Paced(Bare(fraction_evaluate=0)).start(grid, ArrayRecord([np.zeros(2)]), 2)
    assert grid.configs == [{}, {"config": {"rate": 1}}]


def test_a_job_that_loses_every_update_says_why_with_the_times(caplog, collector, monkeypatch):
    monkeypatch.setenv("BOFL_COLLECTOR", collector.address)
    monkeypatch.setenv("BOFL_JOB", "lost")
    grid, paced = Grid(), Paced(strategy.FedAvg(fraction_evaluate=0), 0.1)
    grid.delays = dict.fromkeys(grid.nodes, 2.0)

    def evaluate(round_, _):
        wait_for(lambda: len(grid.pulled) == 2 * round_)

    paced.start(grid, ArrayRecord([np.zeros(2)]), 2, evaluate_fn=evaluate)
    quickest = min(row.seconds for row in paced.report if row.seconds)
    assert errors(caplog)[-1].startswith(
        "BoFL: no update was used in rounds 1 to 2, so the model has not changed. The deadline was 0.1 s, "
        f"and the quickest reply took {quickest:.1f} s"
    )
    assert wait_for(lambda: [job["outcome"] for job in collector.rows("SELECT * FROM jobs")] == ["failed"])


def test_the_update_of_a_node_that_fails_is_counted_as_lost_and_the_job_goes_on(collector, monkeypatch):
    def one_fails(message, context, call_next):
        return Message(Error(0, "it broke"), reply_to=message) if context.node_id == 3 else call_next(message, context)

    monkeypatch.setenv("BOFL_COLLECTOR", collector.address)
    Paced(strategy.FedAvg(fraction_evaluate=0)).start(Grid(mods=[one_fails]), ArrayRecord([np.zeros(2)]), 1)
    (job,) = wait_for(lambda: [job for job in collector.view("jobs")["jobs"] if job["outcome"]])
    (row,) = collector.view("job", id=job["job"])["by_round"]
    assert (job["outcome"], row["chosen"], row["lost"]) == ("ended", 2, 1)


def test_a_job_is_recorded_as_ended_unless_its_strategy_raises(collector, monkeypatch):
    monkeypatch.setenv("BOFL_COLLECTOR", collector.address)
    paced, arrays = Paced(plain := strategy.FedAvg(fraction_evaluate=0)), ArrayRecord([np.zeros(2)])
    paced.start(Grid(), arrays, 1)
    with pytest.raises(ZeroDivisionError):
        paced.start(Grid(), arrays, 1, evaluate_fn=lambda round_, _: {"loss": 1 / (1 - round_)})
    assert wait_for(lambda: {job["outcome"] for job in collector.rows("SELECT * FROM jobs")} == {"ended", "failed"})
    assert "configure_train" not in vars(plain)


class OwnServer(Server):
    """It rewrites what the strategy chose, and sends that with Flower's own threads."""

    rewrite = staticmethod(list)

    def fit_round(self, server_round, timeout):
        pairs = self.rewrite(self.strategy.configure_fit(server_round, self.parameters, self.client_manager()))
        self.results, failures = fit_clients(pairs, self.max_workers, timeout, server_round)
        self.metrics = [dict(result.metrics) for _, result in self.results]
        return (*self.strategy.aggregate_fit(server_round, self.results, failures), (self.results, failures))


@pytest.mark.parametrize("kind", [Server, OwnServer])
def test_every_client_of_an_older_server_starts_at_once_however_few_its_threads(kind):
    everyone, paced = threading.Barrier(8), Paced(fedavg())
    server = older_server(paced, [Proxy(cid, lambda: everyone.wait(20)) for cid in range(8)], kind)
    server.set_max_workers(2)
    server.fit(2, None)
    assert ([row.outcome for row in paced.report], server.max_workers) == (["used"] * 16, 2)


def test_each_client_gets_what_the_server_sends_it_and_one_that_it_drops_gets_nothing():
    paced, proxies = Paced(fedavg(), 60), [Proxy(cid) for cid in range(3)]
    server = older_server(paced, proxies, OwnServer)
    server.rewrite = lambda pairs: [
        (proxy, FitIns(ndarrays_to_parameters([np.full(2, 10.0)]), {"yours": proxy.cid}))
        for proxy, _ in pairs
        if proxy.cid != "2"
    ]
    server.fit(1, None)
    assert [proxy.received for proxy in proxies] == [[(10.0, {"yours": "0"})], [(10.0, {"yours": "1"})], []]
    assert ({proxy for proxy, _ in server.results}, server.metrics) == (set(proxies[:2]), [{}, {}])
    assert {(row.node, row.outcome, row.reason) for row in paced.report} == {(cid, "used", NO_ROUND) for cid in "01"}


def test_time_that_a_server_takes_before_it_sends_is_not_the_clients(monkeypatch):
    paced, real = Paced(fedavg(), 60), time.monotonic
    server = older_server(paced, [Proxy(0), Proxy(1)], OwnServer)
    server.rewrite = lambda pairs: monkeypatch.setattr(time, "monotonic", lambda: real() + 600) or pairs
    server.fit(1, None)
    assert [(row.outcome, row.past_deadline) for row in paced.report] == [("used", False)] * 2


def test_a_server_may_pass_its_strategy_more_arguments_and_fit_a_client_twice():
    class Own(older.FedAvg):
        def configure_fit(self, *args, control):
            return [(proxy, FitIns(ZEROS, {"control": control})) for proxy, _ in super().configure_fit(*args)]

        def aggregate_fit(self, server_round, results, failures, control):
            return control, [result.metrics for _, result in results]

    paced, proxies = Paced(Own()), [Proxy(0), Proxy(1)]
    pairs = paced.configure_fit(1, ZEROS, older_server(paced, proxies).client_manager(), control=7)
    results = [(proxy, proxy.fit(ins, None, 1)) for proxy, ins in pairs * 2]
    assert paced.aggregate_fit(1, results, [], 8) == (8, [{}] * 4)
    assert proxies[0].received == [(0.0, {"control": 7})] * 2


def test_clients_that_a_server_calls_one_after_another_are_given_no_time_to_fill(caplog):
    paced, proxies = Paced(fedavg(), 600), [Proxy(0, lambda: time.sleep(1.1)), Proxy(1, lambda: time.sleep(1.1))]
    clients = older_server(paced, proxies).client_manager()
    for round_ in (1, 2):
        pairs = paced.configure_fit(round_, ZEROS, clients)
        paced.aggregate_fit(round_, [(proxy, proxy.fit(ins, None, round_)) for proxy, ins in pairs], [])
    assert [told.seconds is None for told in proxies[0].instructions] == [False, True]
    assert sum("until the server calls fit for all of them at once" in line for line in caplog.messages) == 1


@pytest.mark.parametrize(
    ("call", "ins"), [("get_properties", GetPropertiesIns({})), ("get_parameters", GetParametersIns({}))]
)
def test_any_call_to_an_overdue_client_waits_for_its_turn(call, ins):
    done, paced = threading.Event(), Paced(fedavg(), 0.2)
    server = older_server(paced, [Proxy(0), slow := Proxy(1, lambda: done.wait(60))])
    server.fit(1, None)
    wait_for(lambda: slow.received)
    threading.Timer(0.3, done.set).start()
    assert getattr(server.client_manager().all()["1"], call)(ins, None, 1).status.message in ("Success", "")
    assert [row.outcome for row in paced.report if row.node == "1"] == ["late"]


def test_an_older_server_that_slept_counts_a_skipped_message_as_a_failure(monkeypatch):
    paced, proxies, real = Paced(fedavg(), 30), [Proxy(0), Proxy(1)], time.monotonic
    server = older_server(paced, proxies)
    server.fit(1, None)
    ahead = lambda: real() + 600 * getattr(threading.current_thread(), "is_client", False)  # noqa: E731
    monkeypatch.setattr(time, "monotonic", ahead)
    assert [len(part) for part in server.fit_round(2, None)[2]] == [0, 2]
    server.fit_round(3, None)
    assert [row.outcome for row in paced.report[::2]] == ["used", "skipped", "used"]


def test_an_older_job_whose_clients_all_raise_says_what_they_said(caplog):
    older_server(Paced(fedavg()), [Proxy(cid, lambda: 1 / 0) for cid in range(2)]).fit(2, None)
    assert "no node ever trained; the last said: the node failed: " in errors(caplog)[0]


@pytest.mark.parametrize("chosen", [None, 7, [None], [("no proxy", None)], iter([])], ids=range(5))
def test_a_strategy_that_chooses_wrongly_fares_as_it_would_without_bofl(chosen):
    def outcome(wrap):
        wrong = fedavg()
        wrong.configure_fit = lambda **_: chosen
        try:
            return repr(older_server(wrap(wrong), [Proxy(0), Proxy(1)]).fit_round(1, None))
        except Exception as error:
            return repr(error)

    assert outcome(Paced) == outcome(lambda plain: plain)


def test_start_with_wrong_arguments_gives_the_strategys_own_error():
    with pytest.raises(TypeError, match=r"start\(\) missing 1 required positional argument: 'initial_arrays'"):
        Paced(strategy.FedAvg()).start(Grid())


def test_a_workflow_that_sends_for_itself_still_gives_fast_nodes_the_slowest_ones_time():
    clients, parameters = SimpleClientManager(), ndarrays_to_parameters([np.zeros(2)])
    for cid in ("0.01", "0.4"):
        clients.register(types.SimpleNamespace(cid=cid))
    paced = Paced(older.FedAvg(), slack=10)
    for round_ in (1, 2, 3):
        results, told = [], {}
        for proxy, ins in paced.configure_fit(round_, parameters, clients):
            told[proxy.cid], seconds = messages.decode_instruction(ins.config[messages.KEY]), float(proxy.cid)
            report = messages.NodeReport(0, seconds, [(seconds, 0)], seconds, 1, 1, None, True, None, None)
            results.append((proxy, FitRes(Status(Code.OK, ""), parameters, 1, {messages.KEY: messages.encode(report)})))
        assert paced.aggregate_fit(round_, results, [])[0] is not None
    assert (told["0.01"].seconds, told["0.01"].sent_at) == (pytest.approx(11 * 0.4 - 3.5), None)
    assert {(row.outcome, row.seconds) for row in paced.report} == {("used", None)}

"""Flower's own server loops around `Paced`, with nodes in this process."""

import contextlib
import threading
import time
import types

import numpy as np
import pytest
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.server import Server, SimpleClientManager
from flwr.server import strategy as older
from flwr.serverapp import strategy

import bofl
from bofl.flower import Paced, notes


class Grid:
    """Its nodes answer at once, with their clocks `ahead`, unless they are `silent`."""

    def __init__(self):
        self.ahead, self.silent, self._replies = 0.0, False, {}
        self._contexts = {node: Context(0, node, {}, RecordDict(), {}) for node in (2, 3)}
        self._app = ClientApp(mods=[bofl.flower.pace_mod])
        metrics = MetricRecord({"num-examples": 1})
        self._app.train()(
            lambda asked, _: Message(RecordDict({"arrays": asked.content["arrays"], "m": metrics}), reply_to=asked)
        )

    def get_node_ids(self):
        return list(self._contexts)

    def push_messages(self, messages):
        real = time.monotonic
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: real() + self.ahead)
            for message in messages:
                vars(message.metadata)["_message_id"] = name = str(len(self._replies))
                self._replies[name] = self._app(message, self._contexts[message.metadata.dst_node_id])
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, names):
        return [] if self.silent else [self._replies[name] for name in names]

    def send_and_receive(self, messages, timeout):
        return []


@pytest.fixture(autouse=True)
def _in_a_run(monkeypatch):
    """Flower 1.42 makes messages only inside a task."""
    with contextlib.suppress(ImportError):
        from flwr.supercore.task_identity import TaskIdentity

        for name in ("_task_id", "_run_id", "_node_id"):
            monkeypatch.setattr(TaskIdentity, name, 1)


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
    grid.silent = True
    paced.start(grid, ArrayRecord([np.zeros(2)]), 2)
    assert [row.outcome for row in paced.report] == ["missing"] * 4


def test_every_client_of_an_older_server_starts_at_once_however_few_its_threads():
    everyone, clients = threading.Barrier(8), SimpleClientManager()

    class Proxy:
        def __init__(self, cid):
            self.cid = cid

        def fit(self, ins, timeout, group_id):
            everyone.wait(20)
            return FitRes(Status(Code.OK, ""), ins.parameters, 1, {})

    for cid in "abcdefgh":
        clients.register(Proxy(cid))
    paced = Paced(older.FedAvg(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters([np.zeros(2)])))
    server = Server(client_manager=clients, strategy=paced)
    server.set_max_workers(2)
    server.fit(2, None)
    assert [row.outcome for row in paced.report] == ["used"] * 16


def test_a_workflow_that_sends_for_itself_still_gives_fast_nodes_the_slowest_ones_time():
    clients, parameters = SimpleClientManager(), ndarrays_to_parameters([np.zeros(2)])
    for cid in ("0.1", "0.4"):
        clients.register(types.SimpleNamespace(cid=cid))
    paced = Paced(older.FedAvg(), slack=10)
    for round_ in (1, 2, 3):
        results, told = [], {}
        for proxy, ins in paced.configure_fit(round_, parameters, clients):
            told[proxy.cid], seconds = notes.decode_instruction(ins.config[notes.KEY]), float(proxy.cid)
            account = notes.Account(0, seconds, [(seconds, 0)], seconds, 1, 1, None, True, None, None)
            results.append((proxy, FitRes(Status(Code.OK, ""), parameters, 1, {notes.KEY: notes.encode(account)})))
        assert paced.aggregate_fit(round_, results, [])[0] is not None
    assert (told["0.1"].seconds, told["0.1"].sent_at) == (pytest.approx(11 * 0.4 - 3.5), None)
    assert {(row.outcome, row.seconds) for row in paced.report} == {("used", None)}

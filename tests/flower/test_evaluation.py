"""Evaluation under `Paced`, and what travels beside the weights, through both of Flower's APIs."""

import logging
import types

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Code, EvaluateRes, Status, ndarrays_to_parameters
from flwr.server import SimpleClientManager
from flwr.server import strategy as older
from flwr.serverapp import strategy

from benchmarks.agents import wait_for
from bofl.flower import Paced, messages
from bofl.flower.transports.sizes import payload_bytes
from flower.in_process import Grid, Proxy, older_server

WEIGHTS = [np.zeros(10_000)]  # 80 kB
COSTS = [messages.SharedCosts("orin", "{}", 1)]


def report(**more):
    counts = [messages.EnergyCount(f"count {id(more)}", 0, 0)]
    made = messages.NodeReport(0, 0.1, [(0.1, 0)], 0.1, 1, 2, 0.001, True, None, None, counts=counts, **more)
    return messages.encode(made)


def bare_grid(told, **more):
    """Its nodes keep each instruction in `told`, and send a report whatever they were asked."""

    def handle(message, _):
        told.append(messages.decode_instruction(message.content["config"][messages.KEY]))
        content = {"m": MetricRecord({"num-examples": 1}), messages.KEY: ConfigRecord({messages.KEY: report(**more)})}
        return Message(RecordDict({"arrays": ArrayRecord([np.full(2, 7.0)]), **content}), reply_to=message)

    grid = Grid()
    grid._app = handle
    return grid


def test_a_strategy_and_its_handlers_see_the_same_evaluations_as_without_bofl():
    def seen(wrap):
        class Watched(strategy.FedAvg):
            def aggregate_evaluate(self, server_round, replies):
                got.append(sorted(repr(reply.content) for reply in replies))

        got, grid = [], Grid()
        wrap(Watched()).start(grid, ArrayRecord(WEIGHTS), 2)
        return got, grid.evaluated

    assert seen(lambda plain: Paced(plain, 30)) == seen(lambda plain: plain)


def test_an_evaluation_later_than_the_trainings_deadline_is_used_and_both_ways_bytes_are_counted():
    grid, paced = Grid(), Paced(strategy.FedAvg(), 0.01)
    grid.delays[3] = 1.0
    result = paced.start(grid, ArrayRecord(WEIGHTS), 1)
    assert result.evaluate_metrics_clientapp[1]["loss"] == 2.5
    (trained,) = (row for row in paced.report if row.met)
    assert 80_000 < trained.download_bytes < 81_000 > trained.upload_bytes > 80_000
    assert [(row.download_bytes // 1000, row.upload_bytes // 1000) for row in paced.report.evaluations] == [(80, 0)] * 2


def test_an_evaluation_that_no_node_answers_in_flowers_time_gives_the_strategy_nothing_as_flower_would():
    grid, paced, got = Grid(), Paced(strategy.FedAvg(fraction_train=0)), []
    paced.aggregate_evaluate = lambda _, replies: got.append(replies)
    grid.delays = dict.fromkeys(grid.nodes, 1e6)
    paced.start(grid, ArrayRecord(WEIGHTS), 1, timeout=0.1)
    assert (got, {row.outcome for row in paced.report.evaluations}) == ([[]], {"missing"})


def test_an_older_strategy_and_its_clients_see_nothing_of_bofl_in_an_evaluation():
    got, proxies = [], [Proxy(0), Proxy(1)]
    plain = older.FedAvg(
        initial_parameters=ndarrays_to_parameters(WEIGHTS),
        on_evaluate_config_fn=lambda round_: {"round": round_},
        evaluate_metrics_aggregation_fn=lambda pairs: got.extend(metrics for _, metrics in pairs) or {},
    )
    server = older_server(paced := Paced(plain, 30), proxies)
    history, _ = server.fit(2, None)
    assert (history.losses_distributed, got) == ([(1, 0.5), (2, 0.5)], [{"accuracy": 0.5}] * 4)
    assert (proxies[0].evaluated, server.max_workers) == ([{"round": 1}, {"round": 2}], None)
    assert [(told.stage, told.pace_evaluation, told.stale_seconds) for told in proxies[0].instructions[:2]] == [
        ("train", False, 30),
        ("evaluate", True, None),
    ]
    rows = [*paced.report, *paced.report.evaluations]
    assert [(row.download_bytes // 1000, row.upload_bytes // 1000) for row in rows] == [(80, 80)] * 4 + [(80, 0)] * 4


def test_a_workflows_evaluation_is_timed_and_its_reports_are_taken_out():
    clients, got = SimpleClientManager(), []
    for cid in "01":
        clients.register(types.SimpleNamespace(cid=cid))
    paced = Paced(older.FedAvg(evaluate_metrics_aggregation_fn=lambda pairs: got.extend(pairs) or {}))
    for round_ in (1, 2):
        pairs = paced.configure_evaluate(round_, ndarrays_to_parameters(WEIGHTS), clients)
        results = [(proxy, EvaluateRes(Status(Code.OK, ""), 1.0, 1, {messages.KEY: report()})) for proxy, _ in pairs]
        paced.aggregate_evaluate(round_, results, [])
    assert got == [(1, {})] * 4
    assert messages.decode_instruction(pairs[0][1].config[messages.KEY]).expected == [(0.1, 0)]


@pytest.mark.parametrize(("private", "sent"), [(False, tuple(COSTS)), (True, ())])
def test_costs_are_relayed_unless_the_strategy_promises_privacy(private, sent):
    told, inner = [], strategy.FedAvg(fraction_evaluate=0)
    chosen = strategy.DifferentialPrivacyServerSideFixedClipping(inner, 1.0, 1.0, 2) if private else inner
    Paced(chosen).start(bare_grid(told, costs=COSTS), ArrayRecord([np.ones(2)]), 2)
    assert [one.costs for one in told] == [(), (), sent, sent]


def test_the_log_ends_with_the_whole_jobs_saving_and_then_the_trainings(caplog):
    paced = Paced(strategy.FedAvg(fraction_evaluate=0))
    with caplog.at_level(logging.INFO, "flwr.bofl"):
        paced.start(bare_grid([], governors_seconds=0.1, governors_joules=1.25, covers="wall"), ArrayRecord(WEIGHTS), 1)
    assert caplog.messages[-1] == (
        "BoFL: the whole job's saving is 20.0% against the governors, 50.0% against top clocks. "
        "The training's is 20.0% against the governors, 50.0% against top clocks. "
        "Energy covers the whole machine at the wall."
    )


def test_the_collector_gets_the_reports_own_figures_and_each_job_only_its_own(collector, monkeypatch):
    monkeypatch.setenv("BOFL_COLLECTOR", collector.address)
    paced, totals = Paced(strategy.FedAvg()), []
    for rounds in (2, 1):
        paced.start(bare_grid([], governors_seconds=0.1, governors_joules=1.25), ArrayRecord(WEIGHTS), rounds)
        totals.append(paced.report.total)
    assert wait_for(lambda: len(collector.rows("SELECT * FROM jobs WHERE outcome = 'ended'")) == 2)
    first, second = collector.rows("SELECT * FROM totals ORDER BY joules DESC")
    shared = first.keys() & totals[0].columns().keys()
    assert {"job_saving_governors_percent", "job_top_joules", "training_saving_top_percent"} < shared
    assert {name: first[name] for name in shared} == {name: totals[0].columns()[name] for name in shared}
    assert (first["joules"], second["joules"]) == (4, 2)
    sent = collector.rows("SELECT * FROM messages")
    assert sorted(row["stage"] for row in sent) == ["evaluate"] * 6 + ["train"] * 6
    assert sum(row["upload_bytes"] for row in sent) == totals[1].upload_bytes


def test_empty_values_have_a_size():
    assert payload_bytes(RecordDict({"c": ConfigRecord({"a": "", "b": [], "n": [1, 2]})})) == 4 + 16

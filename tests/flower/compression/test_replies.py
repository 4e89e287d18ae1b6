"""`compress=` with Flower's own strategies, mods and clients, in this process."""

import ast
import functools
import io
import types

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.client import mod as older_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, adaptiveclipping_mod, arrays_size_mod, fixedclipping_mod
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as older
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import strategy

from bofl.flower import Paced, pace_mod, paced_client
from bofl.flower.compression import serialised, updates
from bofl.flower.compression.replies import RESIDUAL_KEY
from flower.in_process import Grid, Proxy, older_server

SIZE, NODES = 20_000, (2, 3)
CODECS = pytest.mark.parametrize("codec", ["int8", "topk"])


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("gc.collect", int)  # Flower calls it for each array that it frees
    monkeypatch.setattr("bofl.flower.transports.grid.POLL_SECONDS", 0.01)


def step(node):
    return np.random.default_rng(node).normal(0, 0.01, SIZE).astype(np.float32)


def initial():
    """Weights, and variances as of batch normalisation."""
    return [np.random.default_rng(0).normal(size=SIZE).astype(np.float32), np.ones(8, np.float32)]


def trained(arrays, node):
    arrays[0] += step(node)  # in place, as torch does with what it shares with NumPy
    return [arrays[0], *(one / 2 for one in arrays[1:])]


def train(message, context):
    arrays = ArrayRecord(trained(message.content["arrays"].to_numpy_ndarrays(), context.node_id))
    metrics = MetricRecord({"num-examples": 1, "train_loss": 1.0})
    return Message(RecordDict({"model": arrays, "m": metrics}), reply_to=message)


def grid_of(*mods, nodes=NODES, handler=train):
    """Its nodes have just these mods."""
    grid = Grid(nodes)
    grid._app = ClientApp(mods=list(mods))
    grid._app.train()(handler)
    return grid


def change(chosen, grid=None, rounds=2):
    arrays = chosen.start(grid or grid_of(pace_mod), ArrayRecord(initial()), rounds).arrays.to_numpy_ndarrays()
    return arrays[0] - initial()[0]


def off_by(got, true):
    return np.linalg.norm(got - true) / np.linalg.norm(true)


def fedavg():
    return strategy.FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1)


STRATEGIES = {
    "FedAvg": {},
    "FedAvgM": {"server_momentum": 0.5},
    "FedAdam": {"tau": 0.1},
    "FedYogi": {"tau": 0.1},
    "FedAdagrad": {"tau": 0.1},
    "FedProx": {"proximal_mu": 0.1},
    "FedMedian": {},
    "FedTrimmedAvg": {},
    "MultiKrum": {"num_nodes_to_select": 2},
    "QFedAvg": {"client_learning_rate": 0.1},
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_each_strategy_gets_nearly_the_same_model_from_a_quarter_of_the_bytes(name):
    make = functools.partial(getattr(strategy, name), fraction_evaluate=0, **STRATEGIES[name])
    paced = Paced(make(), compress="int8")
    assert 0 < off_by(change(paced), change(make(), grid_of())) < 0.02
    assert {(row.codec, row.outcome, row.upload_bytes < 0.28 * 4 * SIZE) for row in paced.report} == {
        ("int8", "used", True)
    }


def once_then_nothing(message, context):
    if message.content["config"]["server-round"] == 1:
        return train(message, context)
    return Message(
        RecordDict({"a": message.content["arrays"], "m": MetricRecord({"num-examples": 1})}), reply_to=message
    )


def test_the_residual_lasts_in_the_nodes_state_until_all_of_an_update_has_come():
    grid = grid_of(pace_mod, nodes=[2], handler=once_then_nothing)
    assert off_by(change(Paced(fedavg(), compress="topk"), grid, 1), step(2)) > 0.4
    assert sum(map(len, grid._contexts[2].state[RESIDUAL_KEY].values())) < 1.02 * SIZE
    assert off_by(change(Paced(fedavg(), compress="topk"), grid, 4), step(2)) < 0.02, "and a new job took none over"


def test_a_strategy_may_change_its_arrays_while_the_nodes_train():
    class Changing(Grid):
        def pull_messages(self, names):
            arrays["0"] = Array(np.zeros(SIZE, np.float32))
            return super().pull_messages(names)

    arrays = ArrayRecord(initial())
    got = Paced(fedavg(), compress="int8").start(Changing([2], train=train), arrays, 1).arrays
    assert off_by(got["0"].numpy() - initial()[0], step(2)) < 0.02


def test_a_record_that_the_handler_keeps_is_not_compressed_under_it():
    def keeping(message, context):
        reply = train(message, context)
        context.state["mine"] = reply.content["model"]
        return reply

    change(Paced(fedavg(), compress="topk"), grid := grid_of(pace_mod, handler=keeping), 1)
    assert np.array_equal(grid._contexts[2].state["mine"]["0"].numpy(), initial()[0] + step(2))


def test_control_variates_beside_the_model_arrive_as_they_left():
    class Scaffold(strategy.FedAvg):
        def aggregate_train(self, server_round, replies):
            self.got = next(iter(replies)).content
            return None, None

    def with_control(message, context):
        content = train(message, context).content
        content["arrays"], content["control"] = content.pop("model"), ArrayRecord([step(9)])
        return Message(content, reply_to=message)

    paced = Paced(Scaffold(fraction_evaluate=0), compress="topk")
    paced.start(grid_of(pace_mod, handler=with_control), ArrayRecord(initial()), 1)
    assert np.array_equal(paced.got["control"]["0"].numpy(), step(9))
    assert np.count_nonzero(paced.got["arrays"]["0"].numpy() - initial()[0]) == SIZE / 4


def passing(message, context, call_next):
    return call_next(message, context)


def out_of_memory(*_):
    raise MemoryError


@pytest.mark.parametrize(
    ("mods", "words"),
    [
        ([], "no pace_mod"),
        ([passing, pace_mod], "passing would be handed the compressed update: put pace_mod first"),
        ([pace_mod], "failed with MemoryError"),
    ],
)
def test_a_node_that_cannot_compress_sends_in_full_and_the_log_says_why(mods, words, caplog, monkeypatch):
    monkeypatch.setattr(updates.codecs, "encode_topk", out_of_memory)
    assert off_by(change(Paced(fedavg(), compress="topk"), grid_of(*mods)), step(2) + step(3)) < 1e-4
    assert sum(words in line for line in caplog.messages if "in full" in line) == 1


def test_flowers_mod_that_logs_sizes_may_come_first():
    change(paced := Paced(fedavg(), compress="int8"), grid_of(arrays_size_mod, pace_mod), 1)
    assert {row.codec for row in paced.report} == {"int8"}


def test_a_model_that_is_a_string_of_bytes_goes_whole(caplog):
    def trees(message, _):
        arrays = ArrayRecord([np.arange(SIZE).astype(np.uint8)])
        return Message(RecordDict({"arrays": arrays, "m": MetricRecord({"num-examples": 1})}), reply_to=message)

    paced = Paced(strategy.FedXgbCyclic(fraction_evaluate=0), compress="auto")
    got = paced.start(Grid(train=trees), ArrayRecord([np.zeros(0, np.uint8)]), 2).arrays
    assert np.array_equal(got["0"].numpy(), np.arange(SIZE).astype(np.uint8))
    assert "no large array of floats" in caplog.text


# Differential privacy.

NORM = 0.5  # of steps whose own is 1.4
FIXED = {"clipping_norm": NORM}
ADAPTIVE = {"initial_clipping_norm": NORM, "clipped_count_stddev": 1e-9, "clip_norm_lr": 1e-9}
WRAPPERS = {
    "ServerSideFixedClipping": (FIXED, []),
    "ClientSideFixedClipping": (FIXED, [fixedclipping_mod]),
    "ServerSideAdaptiveClipping": (ADAPTIVE, []),
    "ClientSideAdaptiveClipping": (ADAPTIVE, [adaptiveclipping_mod]),
}


def private(name, **options):
    wrapper = getattr(strategy, f"DifferentialPrivacy{name}")
    return Paced(wrapper(fedavg(), noise_multiplier=1e-12, num_sampled_clients=1, **WRAPPERS[name][0]), **options)


@CODECS
@pytest.mark.parametrize("name", WRAPPERS)
def test_under_central_privacy_an_update_keeps_to_its_norm_and_to_its_round(name, codec):
    def weights_only(message, context):
        reply = train(message, context)
        reply.content["model"]["1"] = message.content["arrays"]["1"]
        if message.content["config"]["server-round"] == 2:
            reply.content["model"]["0"] = Array(
                message.content["arrays"]["0"].numpy() + np.eye(1, SIZE, dtype="f")[0] / 8
            )
        return reply

    grid = grid_of(pace_mod, *WRAPPERS[name][1], nodes=[2], handler=weights_only)
    first, both = (change(paced := private(name, compress=codec), grid, rounds) for rounds in (1, 2))
    assert 0.8 * NORM < np.linalg.norm(first) <= NORM * (1 + 1e-5)
    assert abs(both - first)[1:].max() < 1e-6
    assert ({row.codec for row in paced.report}, RESIDUAL_KEY in grid._contexts[2].state) == ({codec}, False)


def test_local_privacy_is_compressed_after_its_noise_or_not_at_all():
    noise, runs = LocalDpMod(NORM, 0.01, 1.0, 0.1), []
    for mods, compress in [([noise], None), ([pace_mod, noise], "int8"), ([noise, pace_mod], "int8")]:
        np.random.seed(0)
        runs.append(change(Paced(fedavg(), compress=compress), grid_of(*mods, nodes=[2])))
    assert (0 < off_by(runs[1], runs[0]) < 0.02, off_by(runs[2], runs[0])) == (True, 0)


# Malformed updates.


def claims_a_terabyte(_):
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "|u1", "fortran_order": False, "shape": (10**12,)}
    )
    return file.getvalue() + updates.MAGIC


DAMAGE = {
    "a NaN scale": (0, lambda data: data[:139] + b"\xff" * 4 + data[143:]),
    "cut short": (0, lambda data: data[:-100]),
    "a header that claims a terabyte": (0, claims_a_terabyte),
    "a header that is no Python": (0, lambda data: data[:10] + b"(" * 118 + data[128:]),
    "a whole array of the wrong shape": (1, lambda _: Array(np.ones(9)).data),
    "a whole array that claims a terabyte": (1, claims_a_terabyte),
}


class Damaging(Grid):
    """Node 3's first reply is damaged on its way."""

    damage = DAMAGE["cut short"]

    def pull_messages(self, names):
        replies = super().pull_messages(names)
        for reply in (one for one in replies if one.metadata.src_node_id == 3 and self.pulled.count(3) == 1):
            array = next(iter(reply.content.array_records.values()))[str(self.damage[0])]
            array.data = self.damage[1](array.data)
        return replies


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_malformed_update_is_set_aside_and_its_node_then_sends_in_full(damage, caplog):
    paced, grid = Paced(fedavg(), compress="int8"), Damaging(train=train)
    grid.damage = damage
    assert off_by(change(paced, grid), step(2) + (step(2) + step(3)) / 2) < 0.02
    first, second = (row for row in paced.report if row.node == 3)
    assert (first.outcome, first.reason.partition(":")[0]) == ("failed", "its update was set aside")
    assert (second.outcome, second.codec, "set aside the update of node 3" in caplog.text) == ("used", None, True)


def test_files_are_read_without_pythons_parser_which_can_fail_in_a_servers_threads(monkeypatch):
    arrays = [np.float16(2), np.zeros((0, 3)), np.arange(6, dtype=">i4"), np.arange(6.0).reshape(2, 3).T, np.eye(2) > 0]
    files = dict(enumerate(map(serialised.to_file, arrays)))
    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", out_of_memory)
        read = serialised.arrays_in(files)
    assert [(one.dtype, one.tolist()) for one in read.values()] == [(one.dtype, one.tolist()) for one in arrays]


def test_the_noise_is_set_for_the_updates_that_are_left():
    wrapper = strategy.DifferentialPrivacyServerSideFixedClipping(fedavg(), 1.0, 100.0, 2)
    assert change(Paced(wrapper, compress="int8"), Damaging(train=train), 1).std() == pytest.approx(100, rel=0.05)


# The older API.


class Arrays(NumPyClient):
    def __init__(self, node):
        self.node = node

    def fit(self, parameters, config):
        return trained(parameters, self.node), 1, {}


class Bytes(Client):
    def __init__(self, node):
        self.node = node

    def fit(self, ins):
        arrays = trained(parameters_to_ndarrays(ins.parameters), self.node)
        ins.parameters.tensors.clear()
        return FitRes(Status(Code.OK, ""), ndarrays_to_parameters(arrays), 1, {})


class Around(NumPyClient):
    def __init__(self, node):
        self.inner = paced_client(Arrays(node))

    def fit(self, parameters, config):
        arrays, *rest = self.inner.fit(parameters, config)
        return ([one.reshape(old.shape) for one, old in zip(arrays, parameters, strict=True)], *rest)


class Watched(older.FedAvg):
    def __init__(self):
        super().__init__(fraction_evaluate=0, initial_parameters=ndarrays_to_parameters(initial()))
        self.failures = []

    def aggregate_fit(self, server_round, results, failures):
        self.failures.append(len(failures))
        parameters, metrics = super().aggregate_fit(server_round, results, failures)
        self.change = parameters_to_ndarrays(parameters)[0] - initial()[0]
        return parameters, metrics


def proxies(make):
    made = [Proxy(node) for node in NODES]
    for proxy in made:
        proxy._client = make(int(proxy.cid)).to_client()
    return made


@pytest.mark.parametrize(
    ("make", "codec"),
    [
        (lambda node: paced_client(Arrays(node)), "int8"),
        (lambda node: paced_client(Bytes(node)), "int8"),
        (Around, None),
    ],
    ids=["NumPyClient", "Client", "inside another client"],
)
def test_paced_client_compresses_under_a_server(make, codec):
    older_server(paced := Paced(Watched(), compress="int8"), proxies(make)).fit(2, None)
    assert off_by(paced.change, step(2) + step(3)) < 0.02
    assert {row.codec for row in paced.report} == {codec}


def test_paced_client_keeps_its_residual():
    older_server(paced := Paced(Watched(), compress="topk"), proxies(lambda _: paced_client(Arrays(2)))).fit(2, None)
    assert np.count_nonzero(paced.change) > 0.3 * SIZE, "with none, the same quarter would be sent twice"


def test_a_server_counts_a_malformed_update_among_the_failures():
    made = proxies(lambda node: paced_client(Arrays(node)))

    def damaged(ins, fit=made[1]._client.fit):
        result = fit(ins)
        result.parameters.tensors[0] = result.parameters.tensors[0][:-1]
        return result

    made[1]._client = types.SimpleNamespace(fit=damaged)
    older_server(paced := Paced(Watched(), compress="int8"), made).fit(1, None)
    assert (paced.failures, off_by(paced.change, step(2)) < 0.02) == ([1], True)
    assert sorted(row.outcome for row in paced.report) == ["failed", "used"]


def run_workflow(chosen, mods=(pace_mod,), kind=Grid, fit_workflow=None, make=Arrays):
    grid = kind()
    grid.run, grid._app = (
        types.SimpleNamespace(run_id=1),
        ClientApp(lambda context: make(context.node_id).to_client(), mods=list(mods)),
    )
    grid.send_and_receive = lambda messages, timeout=None: grid.pull_messages(grid.push_messages(messages))
    DefaultWorkflow(fit_workflow)(grid, LegacyContext(Context(1, 1, {}, RecordDict(), {}), ServerConfig(2), chosen))


@pytest.mark.parametrize(
    "options",
    [{}, {"make": Bytes}, {"mods": [], "make": lambda node: paced_client(Arrays(node))}],
    ids=["NumPyClient", "Client", "paced_client"],
)
def test_a_workflow_gets_whole_models(options):
    run_workflow(paced := Paced(Watched(), compress="auto"), **options)
    assert off_by(paced.change, step(2) + step(3)) < 0.02
    assert {(row.codec, row.upload_bytes < 0.28 * 4 * SIZE) for row in paced.report} == {("int8", True)}


def test_a_paced_client_that_is_made_for_each_message_keeps_its_residual_too():
    run_workflow(paced := Paced(Watched(), compress="topk"), mods=[], make=lambda _: paced_client(Arrays(2)))
    assert np.count_nonzero(paced.change) > 0.3 * SIZE


def test_a_workflow_counts_a_malformed_update_among_the_failures():
    run_workflow(paced := Paced(Watched(), compress="int8"), kind=Damaging)
    assert (paced.failures, off_by(paced.change, step(2) + (step(2) + step(3)) / 2) < 0.02) == ([1, 0], True)


@pytest.mark.parametrize("first", [True, False], ids=["pace_mod first", "pace_mod last"])
def test_the_older_clipping_mod_composes_in_either_order(first):
    paced = Paced(older.DifferentialPrivacyClientSideFixedClipping(inner := Watched(), 1e-12, NORM, 2), compress="int8")
    run_workflow(paced, [pace_mod, older_mod.fixedclipping_mod][:: 1 if first else -1])
    assert 0.5 * NORM < np.linalg.norm(inner.change) < 2 * NORM
    assert {(row.codec, row.outcome) for row in paced.report} == {("int8" if first else None, "used")}


def test_secure_aggregation_is_refused_before_anything_is_sent():
    with pytest.raises(ValueError, match=r"compress cannot go with SecAgg\+"):
        run_workflow(Paced(Watched(), compress="auto"), [out_of_memory], fit_workflow=SecAggPlusWorkflow(1.0, 1.0))


def test_under_a_workflow_no_wrapper_may_see_the_replies_before_paced():
    with pytest.raises(TypeError, match="outermost"):
        run_workflow(older.DifferentialPrivacyServerSideFixedClipping(Paced(Watched(), compress="int8"), 1.0, NORM, 2))


def test_under_a_workflow_a_privacy_wrapper_around_paced_is_seen_and_selection_refused():
    with pytest.raises(ValueError, match="random sampling"):
        run_workflow(older.DifferentialPrivacyServerSideFixedClipping(Paced(Watched(), select="energy"), 1.0, NORM, 2))

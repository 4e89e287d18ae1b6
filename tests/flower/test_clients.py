"""`pace_mod` and `paced_client` around handlers that are wrong, and models that grow."""

import importlib.util
import itertools

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import Code, EvaluateIns, FitIns, FitRes, Status, ndarrays_to_parameters
from flwr.serverapp.strategy import FedXgbBagging

import bofl
from bofl.flower import Paced, messages, pace_mod, paced_client
from flower.in_process import Grid
from rigs import lacks

try:
    from flwr.compat.common import recorddict_compat
except ImportError:  # Flower 1.30
    from flwr.common import recorddict_compat

ZEROS = ndarrays_to_parameters([np.zeros(2)])


def told(stage="train", sent_at=0.0, **more):
    return {
        messages.KEY: messages.encode(
            messages.Instruction("run", sent_at, stage=stage, job="job", round=1, node="1", **more)
        )
    }


def context():
    return Context(0, 2, {}, RecordDict(), {})


def test_a_numpy_client_that_returns_the_wrong_things_gets_flowers_own_error(agent):
    calls = [("fit", FitIns, "train"), ("evaluate", EvaluateIns, "evaluate")]
    results = [([], 1), ([], 1, None), ([], 1, {}, {}), ([], 1, []), (None, 1.0, {}), "abc"]
    for (method, ins, stage), wrong in itertools.product(calls, results):
        client = paced_client(type("Wrong", (NumPyClient,), {method: lambda *_, wrong=wrong: wrong})()).to_client()
        with pytest.raises(TypeError, match=f"NumPyClient.{method} did not return a tuple with 3 elements"):
            getattr(client, method)(ins(ZEROS, told(stage)))


def test_what_a_client_or_a_handler_wrongly_returns_reaches_flower_as_it_is(agent):
    for wrong in (None, ([], 1, {}), FitRes(Status(Code.OK, ""), ZEROS, 1, None)):
        client, app = type("Wrong", (Client,), {"fit": lambda *_, wrong=wrong: wrong})(), ClientApp(mods=[pace_mod])
        assert paced_client(client).fit(FitIns(ZEROS, told())) is wrong
        app.train()(lambda *_, wrong=wrong: wrong)
        assert app(Message(RecordDict({"config": ConfigRecord(told())}), 2, "train"), context()) is wrong


def test_a_client_may_call_its_own_methods_as_it_likes():
    class Own(NumPyClient):
        def fit(self, weights, settings):
            return weights, 1, {"loss": self.evaluate(weights, None)[0] + self.evaluate(split="test")[0]}

        def evaluate(self, weights=None, settings=None, split="validation"):
            return float(len(split)), 1, {}

    assert paced_client(Own()).to_client().fit(FitIns(ZEROS, told())).metrics["loss"] == 14


@pytest.mark.parametrize(("name", "is_error"), [("config", False), ("fitins.config", True)])
def test_a_skipped_message_gets_a_reply_that_its_kind_of_server_can_read(name, is_error):
    node = context()
    for sent_at in (100.0, 0.0):
        message = Message(RecordDict({name: ConfigRecord(told(sent_at=sent_at, stale_seconds=5.0))}), 2, "train")
        reply = pace_mod(message, node, lambda message, _: Message(RecordDict(), reply_to=message))
    assert (reply.error.reason if is_error else reply.content[messages.KEY][messages.KEY]) == (
        messages.SKIPPED_ERROR if is_error else messages.SKIPPED
    )


def test_an_older_clients_evaluation_under_a_superlink_brings_its_report_to_the_strategys_side(agent):
    client = type("Client", (NumPyClient,), {"evaluate": lambda *_: (1.0, 1, {})})().to_client()
    ins = EvaluateIns(ZEROS, told("evaluate", pace_evaluation=True))
    message = Message(recorddict_compat.evaluateins_to_recorddict(ins, keep_input=True), 2, "evaluate")
    reply = ClientApp(lambda context: client, mods=[pace_mod])(message, context())
    assert messages.decode_report(
        recorddict_compat.recorddict_to_evaluateres(reply.content).metrics[messages.KEY]
    ).rounds


def test_xgboosts_growing_model_is_one_task(agent):
    if not importlib.util.find_spec("xgboost"):
        lacks("xgboost")
    import xgboost

    features, sizes = np.random.default_rng(0).normal(size=(50, 3)), []
    rows = xgboost.DMatrix(features, label=features[:, 0] > 0)

    def train(message, _):
        saved = message.content["arrays"]["0"].numpy()
        sizes.append(saved.size)
        booster = xgboost.Booster({"nthread": 1}, [rows], bytearray(saved.tobytes()) if saved.size else None)
        for _ in bofl.paced(range(2)):
            booster.update(rows, booster.num_boosted_rounds())
        arrays = ArrayRecord([np.frombuffer(booster[booster.num_boosted_rounds() - 2 :].save_raw("json"), np.uint8)])
        return Message(RecordDict({"arrays": arrays, "m": MetricRecord({"num-examples": 1})}), reply_to=message)

    empty = ArrayRecord([np.frombuffer(b"", np.uint8)])
    Paced(FedXgbBagging(fraction_evaluate=0)).start(Grid(train=train), empty, 3)
    assert len(set(sizes)) == 3
    assert [task["rounds"] for task in agent.status()["tasks"]] == [6]


def names(*models):
    def fit(_, parameters, config):
        list(loader := bofl.paced(range(1)))
        found.append(loader.report.task.partition(" ")[2])
        return parameters, 1, {}

    client, found = paced_client(type("Client", (NumPyClient,), {"fit": fit})()), []
    for model in models:
        client.fit(model, told())
    return found


def test_a_network_is_named_by_its_weights_until_it_has_shown_that_it_grows():
    network = [np.zeros((3, 4)), np.zeros(4, np.uint8), np.zeros(())]
    assert names(network, network) == ["weights=16"] * 2
    assert names(*([np.zeros(size)] for size in (2, 4, 2, 8, 4))) == [f"weights={size}" for size in (2, 4, 2, 8, 4)]
    assert (
        names(*([np.zeros(size)] for size in (1, 2, 3, 4, 5, 5))) == ["weights=1", "weights=2", "weights=3"] + [""] * 3
    )

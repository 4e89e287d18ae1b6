"""Small jobs under both of Flower's APIs, which can be broken off at any message and started again."""

import random
import types

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays

from flower import in_process
from flower.in_process import older_server

NODES, ROUNDS = (2, 3, 4, 5), 4


class Killed(BaseException):
    """Nothing is saved on its way out, as with a signal."""


class Grid(in_process.Grid):
    """Keeps each round's stage and number in `sent`, and kills the server as it sends `kill_at`."""

    def __init__(self, kill_at=None, nodes=NODES, mods=(), before=lambda stage, round_: None):
        super().__init__(nodes, mods)
        self.kill_at, self.before, self.sent, self.run = kill_at, before, [], types.SimpleNamespace(run_id=1)

    def push_messages(self, messages):
        if messages:
            metadata, config = messages[0].metadata, messages[0].content.config_records.get("config", {})
            self.sent.append((metadata.message_type, config.get("server-round") or int(metadata.group_id or 0)))
            self.before(*self.sent[-1])
            if self.sent[-1] == self.kill_at:
                raise Killed
        return super().push_messages(messages)

    def _train(self, message, context):
        self.configs.append(config := dict(message.content["config"]))
        step = context.node_id * config.get("lr", 1.0)
        arrays = ArrayRecord([np.cos(array) + step for array in message.content["arrays"].to_numpy_ndarrays()])
        metrics = MetricRecord({"num-examples": 1, "train_loss": step / config["server-round"]})
        return Message(RecordDict({"arrays": arrays, "m": metrics}), reply_to=message)


def weights(size=3):
    return [np.linspace(0, 1, size)]


def evaluate(round_, arrays):
    return MetricRecord({"sum": float(arrays.to_numpy_ndarrays()[0].sum()), "round": round_})


def start(strategy, grid=None, rounds=ROUNDS, size=3, **options):
    """Run a job as a program that seeds itself would. Returns its result as plain data, or None if it was killed."""
    random.seed(0)
    np.random.seed(0)
    try:
        result = strategy.start(
            grid or Grid(), ArrayRecord(weights(size)), rounds, **{"evaluate_fn": evaluate, **options}
        )
    except Killed:
        return None
    by_round = {name: one for name, one in vars(result).items() if name != "arrays"}
    metrics = {
        (name, round_, key): value
        for name, records in by_round.items()
        for round_, record in records.items()
        for key, value in record.items()
    }
    return {**metrics, **dict(enumerate(np.concatenate(result.arrays.to_numpy_ndarrays())))}


def older_options(**more):
    """For an older strategy, so that each part of its History is filled."""
    return {
        "initial_parameters": ndarrays_to_parameters(weights()),
        "evaluate_fn": lambda round_, arrays, _: (float(arrays[0].sum()), {"round": round_}),
        "on_fit_config_fn": lambda round_: {"round": round_},
        "on_evaluate_config_fn": lambda round_: {"round": round_},
        "fit_metrics_aggregation_fn": lambda pairs: {"fits": len(pairs)},
        "evaluate_metrics_aggregation_fn": lambda pairs: {"evaluations": len(pairs)},
        **more,
    }


def history_as_data(history, parameters):
    listed = {(name, ""): one for name, one in vars(history).items() if isinstance(one, list)}
    listed.update(
        {(name, key): one[key] for name, one in vars(history).items() if isinstance(one, dict) for key in one}
    )
    entries = {(*name, place, round_): value for name in listed for place, (round_, value) in enumerate(listed[name])}
    return {**entries, **dict(enumerate(parameters_to_ndarrays(parameters)[0]))}


def fit(strategy, kill_at=None, rounds=ROUNDS, nodes=NODES):
    """The same as `start`, under Flower's older Server. Also returns the rounds in which a client trained."""
    random.seed(0)
    np.random.seed(0)
    proxies = [in_process.Proxy(node, metrics={"norm_bit": node > 3, "dpfedavg_norm_bit": node > 3}) for node in nodes]
    server = older_server(strategy, proxies)
    for stage, name in (("train", "aggregate_fit"), ("evaluate", "aggregate_evaluate")):
        if kill_at and stage == kill_at[0]:  # once the clients have done the work
            vars(strategy)[name] = _killing(getattr(strategy, name), kill_at[1])
    try:
        result = history_as_data(server.fit(rounds, None)[0], server.parameters)
    except Killed:
        result = None
    return result, sorted({config["round"] for proxy in proxies for _, config in proxy.received})


def _killing(aggregate, kill_in):
    def call(round_, *args):
        if round_ == kill_in:
            raise Killed
        return aggregate(round_, *args)

    return call

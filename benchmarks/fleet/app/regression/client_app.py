"""Each node fits weights that should all be 1. The server's config can hold one node up, or ask for clipping."""

import time
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import arrays_size_mod, fixedclipping_mod

import bofl


def clip_if_asked(message: Message, context: Context, call_next: Any) -> Any:
    asked = "clipping_norm" in message.content["config"]
    return fixedclipping_mod(message, context, call_next) if asked else call_next(message, context)


app = ClientApp(mods=[arrays_size_mod, bofl.flower.pace_mod, clip_if_asked])


@app.train()
def train(message: Message, context: Context) -> Message:
    node, config = int(context.node_config["partition-id"]), message.content.config_records["config"]
    (weights,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    batches = np.random.default_rng(node).normal(size=(int(context.run_config["batches"]), 8, len(weights)))
    for inputs in bofl.paced(batches):
        weights = weights - 0.01 * inputs.T @ (inputs @ weights - inputs.sum(axis=1))
    if config.get("stall-round") == config["server-round"] and node == 0:
        time.sleep(float(config["stall-seconds"]))
    metrics = MetricRecord({"num-examples": 8 * len(batches)})
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    (weights,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    time.sleep(float(context.run_config["evaluation-seconds"]))
    metrics = MetricRecord({"eval_acc": float(1 - abs(weights - 1).mean()), "num-examples": 1})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)

"""Each node fits a line to data of its own, and notes in `out`/messages.log each message that it begins on."""

import json
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAdam

import bofl

FEATURES, BATCHES = 16, 10
server = ServerApp()
client = ClientApp(mods=[bofl.flower.pace_mod])


@server.main()
def main(grid: Grid, context: Context) -> None:
    strategy = bofl.flower.Paced(FedAdam(min_train_nodes=1, min_evaluate_nodes=1, min_available_nodes=1))
    result = strategy.start(grid, ArrayRecord([np.zeros(FEATURES)]), int(context.run_config["num-server-rounds"]))
    ending = {
        "weights": result.arrays.to_numpy_ndarrays()[0].tolist(),
        "result_rounds": sorted(result.train_metrics_clientapp),
        "report_rounds": sorted({row.round for row in strategy.report}),
        "boards": len(strategy.report.job.energies),
    }
    Path(str(context.run_config["out"]), "result.json").write_text(json.dumps(ending))


@client.train()
def train(message: Message, context: Context) -> Message:
    node, (weights,) = _begin(message, context), message.content.array_records["arrays"].to_numpy_ndarrays()
    draw = np.random.default_rng(node)
    slopes = draw.normal(1, 0.5, FEATURES)
    for inputs in bofl.paced(draw.normal(size=(BATCHES, 8, FEATURES))):
        weights = weights - 0.01 * inputs.T @ (inputs @ (weights - slopes))
    metrics = MetricRecord({"train_loss": float(((weights - slopes) ** 2).mean()), "num-examples": 10 + node})
    return Message(RecordDict({"arrays": ArrayRecord([weights]), "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    _begin(message, context)
    (weights,) = message.content.array_records["arrays"].to_numpy_ndarrays()
    metrics = MetricRecord({"loss": float(((weights - 1) ** 2).mean()), "num-examples": 1})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _begin(message: Message, context: Context) -> int:
    node, round_ = int(context.node_config["partition-id"]), message.content.config_records["config"]["server-round"]
    with Path(str(context.run_config["out"]), "messages.log").open("a") as log:
        log.write(f"{round_!s} {message.metadata.message_type} {node}\n")
    return node

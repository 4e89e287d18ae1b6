"""The example's server, with a deadline for each round, writing each round's results where the demo watches."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

import bofl
from digits.server_app import global_evaluate
from digits.task import Net

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    deadlines = json.loads(context.run_config["deadlines"])
    strategy = bofl.flower.Paced(FedAvg(fraction_evaluate=0.0), deadline=lambda number: deadlines[number - 1])

    def record(number: int, arrays: ArrayRecord) -> MetricRecord:
        metrics = global_evaluate(number, arrays)
        if nodes := [asdict(row) for row in strategy.report if row.round == number]:
            with Path(context.run_config["results"]).open("a") as results:
                print(json.dumps({"accuracy": metrics["accuracy"], "nodes": nodes}), file=results)
        return metrics

    torch.manual_seed(0)
    strategy.start(grid, ArrayRecord(Net().state_dict()), num_rounds=len(deadlines), evaluate_fn=record)

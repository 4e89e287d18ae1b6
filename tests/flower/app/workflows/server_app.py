"""Runs each of Flower's ways to a round in turn, and writes what came of them to the folder `out`."""

import itertools
import json
import threading
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as older
from flwr.server.compat import start_grid
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp, strategy

import bofl

app = ServerApp()


@app.main()
def main(grid, context):
    out = Path(context.run_config["out"])
    while len(list(grid.get_node_ids())) < 2:
        time.sleep(0.5)
    found = {**older_rounds(grid, context), "before the slow body": slow_upload(grid, out)}
    (out / "partial.json").write_text(json.dumps(found))
    (out / "partial.json").rename(out / "found.json")


def older_rounds(grid, context):
    """Every message but the first comes long after its deadline."""
    queued, weights, failures = itertools.count(0, 1000), [], []

    class Watched(older.FedAvg):
        def aggregate_fit(self, server_round, results, failed):
            failures.append(len(failed))
            return super().aggregate_fit(server_round, results, failed)

    fedavg = Watched(
        fraction_evaluate=0,
        on_fit_config_fn=lambda _: {"queued": next(queued)},
        evaluate_fn=lambda round_, arrays, _: weights.append(float(arrays[0][0])) if round_ else None,
    )
    paced = bofl.flower.Paced(fedavg, deadline=200)
    for workflow, rounds in [(DefaultWorkflow(), 2), (DefaultWorkflow(SecAggPlusWorkflow(1.0, 1.0, max_weight=1)), 1)]:
        fedavg.initial_parameters = ndarrays_to_parameters([np.zeros(2)])
        workflow(grid, LegacyContext(context, ServerConfig(rounds), paced))
    fedavg.initial_parameters = ndarrays_to_parameters([np.zeros(2)])
    start_grid(grid=grid, config=ServerConfig(1), strategy=paced)
    return {"weights": weights, "failures": failures, "rows": [(row.outcome, row.paced) for row in paced.report]}


def slow_upload(grid, out):
    """The outcomes that the server knew of while one reply's body was still on its way."""
    paced, known = bofl.flower.Paced(strategy.FedAvg(fraction_evaluate=0)), []

    def allow_the_body():
        until = time.monotonic() + 120
        while not paced.report and time.monotonic() < until:
            time.sleep(0.1)
        known.extend(row.outcome for row in paced.report)
        (out / "body").touch()

    threading.Thread(target=allow_the_body).start()
    paced.start(grid, ArrayRecord([np.zeros(2)]), 1)
    return [known, [row.outcome for row in paced.report]]

"""Does each of `runs` in turn, and writes its report, its totals and its weights to the folder `out`."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context
from flwr.serverapp import Grid, ServerApp, strategy

import bofl

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    out = Path(str(context.run_config["out"]))
    for run in json.loads(str(context.run_config["runs"])):
        nodes = run["nodes"]
        while len(list(grid.get_node_ids())) < nodes:
            time.sleep(0.5)
        inner = getattr(strategy, run.get("strategy", "FedAvg"))(fraction_evaluate=float(run.get("evaluate", 0)))
        if run.get("private"):
            inner = strategy.DifferentialPrivacyClientSideFixedClipping(inner, 0.01, 0.5, nodes)
        options = run.get("paced", {})
        paced, config = bofl.flower.Paced(inner, **options), ConfigRecord(run.get("config", {}))
        result = paced.start(grid, ArrayRecord([np.zeros(4)]), run["rounds"], train_config=config)
        paced.report.write_csv(out / f"{run['name']}.csv")
        (out / f"{run['name']}.json").write_text(json.dumps(paced.report.total.columns()))
        np.savetxt(out / f"{run['name']}.txt", np.ravel(result.arrays.to_numpy_ndarrays()))

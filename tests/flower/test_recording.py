"""What a server records of its job by itself: every metric, how the job was made, and how it ended."""

import json
import math
import sys

import numpy as np
import pytest
from flwr.app import ArrayRecord, Context, MetricRecord, RecordDict
from flwr.common import ndarrays_to_parameters
from flwr.server import strategy as older
from flwr.serverapp import ServerApp, strategy

from benchmarks.collector.stages import Reporter
from bofl.flower import Paced, metrics
from bofl.telemetry import MOST_METRICS, recorder
from bofl.telemetry.provenance import server_provenance
from bofl.testbed import views
from flower.in_process import Grid, Proxy, older_server


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """Gives the job and its metrics, as a collector's intake stores what the server has spooled."""
    monkeypatch.setenv("BOFL_COLLECTOR", "tcp://127.0.0.1:1")
    monkeypatch.setenv("BOFL_SPOOLS", str(tmp_path / "spools"))
    monkeypatch.setattr(recorder.Sender, "push_all", lambda _: False)

    def read():
        lines = [line for path in tmp_path.glob("spools/*/*/*.jsonl") for line in path.read_text().splitlines()[1:]]
        (reporter := Reporter(f"{tmp_path}/db")).push("server", list(map(json.loads, lines)))
        (job,) = reporter.view(views.jobs)
        rows = reporter.view(lambda connection: list(views.metric_rows(connection, job["job"])))
        values = {(row["round"], row["source"], row["node"], row["name"]): row["value"] for row in rows}
        return reporter.view(views.job, job["job"]), values

    return read


def test_a_server_app_keeps_every_metric_and_its_run_config(recorded):
    app = ServerApp()

    @app.main()
    def main(grid, context):
        def evaluate(round_, _):
            return MetricRecord({"auc": round_ / 4, "recall": [0.5, 0.25], "loss": math.nan if round_ else 2.0})

        Paced(strategy.FedAvg()).start(grid, ArrayRecord([np.zeros(2)]), 1, evaluate_fn=evaluate)

    app(Grid(), Context(0, 0, {}, RecordDict(), {"rate": 0.01, "max-tokens": 9, "wandb-api-key": "s3cr3t"}))
    job, values = recorded()
    recall = {"server/recall[0]": 0.5, "server/recall[1]": 0.25}
    assert job["initial"]["metrics"] == {"server/auc": 0, "server/loss": 2, **recall}
    assert job["by_round"][0]["metrics"] == {"server/auc": 0.25, "server/loss": None, "evaluate/loss": 2.5, **recall}
    assert (values[1, "server", None, "loss"], values[1, "evaluate", "3", "loss"]) == ("nan", 3)
    assert {name for _, source, node, name in values if (source, node) == ("train", "2")} == {"num-examples"}
    assert job["provenance"]["config"] == {"rate": 0.01, "max-tokens": 9, "wandb-api-key": "(hidden)"}
    assert job["provenance"]["server"]["packages"]["numpy"] == np.__version__


def test_an_older_strategy_keeps_every_metric(recorded):
    fedavg = older.FedAvg(
        initial_parameters=ndarrays_to_parameters([np.zeros(2)]),
        evaluate_fn=lambda round_, *_: (1 / (1 + round_), {"f1": np.float32(0.5)}),
        fit_metrics_aggregation_fn=lambda replies: {"replies": len(replies)},
    )
    older_server(paced := Paced(fedavg), [Proxy(n, metrics={"optimiser": "sgd"}) for n in (2, 3)]).fit(1, None)
    paced._timer.close("ended")  # as at the program's exit
    job, values = recorded()
    assert job["initial"]["metrics"] == {"server/loss": 1, "server/f1": 0.5}
    assert job["metrics"] == {"server/loss": 0.5, "server/f1": 0.5, "train/replies": 2, "evaluate/loss": 2.5}
    assert (values[1, "train", "2", "optimiser"], values[1, "evaluate", "3", "accuracy"]) == ("sgd", 0.5)


@pytest.mark.parametrize(
    ("error", "state", "reason"),
    [
        (KeyboardInterrupt(), "stopped", None),
        (SystemExit(0), "stopped", None),
        (OSError("full"), "failed", "OSError: full"),
    ],
)
def test_a_job_that_a_signal_ends_is_stopped_and_not_failed(error, state, reason, recorded):
    def evaluate(*_):
        raise error

    with pytest.raises(type(error)):
        Paced(strategy.FedAvg()).start(Grid(), ArrayRecord([np.zeros(2)]), 1, evaluate_fn=evaluate)
    job, _ = recorded()
    assert (job["state"], job["state_reason"]) == (state, reason)


def test_any_metric_is_stored_within_the_limits_and_single_values_come_first():
    odd = {"matrix": np.eye(2), "blob": b"x", "none": None, "huge": 10**400, "on": True, "a" * 300 + "z": "\0b" * 300}
    kept, too_many = metrics.storable({**odd, "long": range(0), "curve": [1.0] * 10**6, "auc": -math.inf})
    assert (len(kept), too_many, kept["auc"], kept["on"], kept["matrix[1][1]"]) == (MOST_METRICS, True, "-inf", 1, 1)
    assert (max(map(len, kept)), kept.keys() & {"blob", "none", "huge"}) == (100, set())


def test_a_server_of_its_own_keeps_its_command_but_no_secret_in_it(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["server.py", "--lr", "0.1", "--token", "abc", "--password=x", "ftp://me:x@host"])
    assert server_provenance()["command"] == ["server.py", "--lr", "0.1", "--token", *["(hidden)"] * 3]


def test_a_secret_from_the_environment_is_not_kept_as_the_shell_expanded_it(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["server.py", "--hub", "hf_s3cret-1", "/my/data", "-v --token s3cret"])
    monkeypatch.setenv("HF_TOKEN", "hf_s3cret-1")
    monkeypatch.setenv("PWD", "/my/data")
    assert server_provenance()["command"] == ["server.py", "--hub", "(hidden)", "/my/data", "(hidden)"]
    monkeypatch.setenv("BOFL_LAUNCH", "sweep")  # whose env is secret under any name
    assert server_provenance().keys() == {"server"}


def test_an_error_is_kept_without_the_secrets_that_it_quotes(recorded):
    def evaluate(*_):
        raise OSError("401 for https://host/a?api_key=s3cret and postgresql://me:s3cret@host, no key given")

    with pytest.raises(OSError, match="401"):
        Paced(strategy.FedAvg(), 30).start(Grid(), ArrayRecord(), 1, evaluate_fn=evaluate)
    assert recorded()[0]["reason"] == "OSError: 401 for (hidden) and (hidden) no key given"

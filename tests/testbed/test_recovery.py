"""`bofl launch` through kills of a node, of the server and of itself, with real Flower."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil

from benchmarks.agents import wait_for
from benchmarks.fleet.live import APP
from rigs import command

# Put into a client, it says which round has begun, and waits while the test holds that round.
GATE = """
def gate(round_):
    import os, pathlib, time
    folder, name = pathlib.Path(os.environ["BOFL_TEST_LAUNCH"]), f"{os.environ['BOFL_SEED']}-{round_}"
    with (folder / f"trained-by-{os.environ['COLEXT_CLIENT_ID']}").open("a") as stream:
        print(name, file=stream)
    while (folder / f"hold-{name}").exists():
        time.sleep(0.1)
"""
SECONDS = 500


def with_gate(source, target, before, round_):
    indent = before[: -len(before.lstrip())]
    target.write_text(GATE + source.read_text().replace(before, f"{indent}gate({round_})\n{before}", 1))


def trained(tmp_path, node):
    path = tmp_path / f"trained-by-{node}"
    return path.read_text().split() if path.exists() else []


@contextlib.contextmanager
def launching(words, tmp_path):
    with (
        (tmp_path / "said").open("w") as said,
        subprocess.Popen([sys.executable, "-m", "bofl", *words], stdout=subprocess.PIPE, stderr=said) as launcher,
    ):
        try:
            yield launcher
        finally:
            launcher.terminate()
            print((tmp_path / "said").read_text())


def test_a_flower_app_outlives_a_killed_supernode_and_a_killed_server_app(job_file, quick_table, tmp_path):
    client = shutil.copytree(APP, tmp_path / "app") / "regression/client_app.py"
    with_gate(client, client, "    (weights,) = ", 'config["server-round"]')
    config = {"runs": json.dumps([{"name": "run", "nodes": 2, "rounds": 2}]), "batches": 2, "out": str(tmp_path)}
    words = job_file(app="app", boards=[{"emulate": f"tx2:{quick_table}", "count": 2}], config=config, policy="max")
    for round_ in (1, 2):
        (tmp_path / f"hold-0-{round_}").touch()
    with launching([*words, "--json"], tmp_path) as launcher:
        for round_ in (1, 2):
            wait_for(lambda: len(trained(tmp_path, 0) + trained(tmp_path, 1)) == 2 * round_, SECONDS)  # noqa: B023
            pids = json.loads(next(tmp_path.glob("logs/*/pids.json")).read_text())
            if round_ == 1:
                psutil.Process(pids["node-1"]).kill()
                wait_for(lambda: "is started again" in (tmp_path / "said").read_text(), SECONDS)
            else:
                family = psutil.Process(pids["superlink"]).children(recursive=True)
                next(one for one in family if "flwr-serverapp" in " ".join(one.cmdline())).kill()
            (tmp_path / f"hold-0-{round_}").unlink()
        (job,) = json.loads(launcher.communicate(timeout=SECONDS)[0])["jobs"]
    assert (launcher.returncode, job["outcome"], [row["lost"] for row in job["by_round"]]) == (0, "ended", [1, 0])
    assert [event["what"] for event in job["events"]] == ["node lost", "node back", "server restart"]
    assert trained(tmp_path, 0) == trained(tmp_path, 1) == ["0-1", "0-2", "0-2"]

    def update(weights, node):
        for inputs in np.random.default_rng(node).normal(size=(2, 8, 4)):
            weights = weights - 0.01 * inputs.T @ (inputs @ weights - inputs.sum(axis=1))
        return weights

    first = update(np.zeros(4), 0)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "run.txt"), (update(first, 0) + update(first, 1)) / 2)
    boards = job["provenance"]["boards"]
    assert [(one["client"], one["device"], bool(one["power_mode"])) for one in boards] == [
        (0, "tx2", True),
        (1, "tx2", True),
    ]


def test_a_sweep_goes_on_past_a_failure_and_resumes_after_its_launcher_was_killed(job_file, quick_table, tmp_path):
    (app := tmp_path / "app").mkdir()
    source = Path(__file__).with_name("colext_style_app.py")
    with_gate(source, app / "main.py", "        list(bofl.paced", "round(parameters[0][0] * 4) + 1")
    commands = {"server": "[ $FINE = 1 ] && exec python main.py server", "client": "exec python main.py 0"}
    keys = {"sweep": {"env.FINE": [0, 1]}, "repeats": 2, "baseline": 1, "policy": "max"}
    words = [*job_file(app="app", commands=commands, boards=[{"emulate": f"tx2:{quick_table}"}], **keys), "--json"]
    (tmp_path / "hold-1-2").touch()
    with launching(words, tmp_path) as launcher:
        wait_for(lambda: "1-2" in trained(tmp_path, 0), SECONDS)
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert "is still running" in command("bofl", *words, "--resume").stderr
        launcher.send_signal(signal.SIGKILL)
    wait_for(lambda: not [one for one in family if one.is_running() and one.status() != "zombie"], SECONDS)
    (tmp_path / "hold-1-2").unlink()
    result = command("bofl", *words, "--resume", timeout=SECONDS)
    assert (result.returncode, result.stderr.count("The sweep goes on.")) == (1, 2), result.stderr
    assert trained(tmp_path, 0) == ["0-1", "0-2", "1-1", "1-2", "1-2"]
    found = json.loads(result.stdout)
    assert [(job["sweep"]["seed"], job["outcome"], job["rounds"]) for job in found["jobs"]] == [
        (seed, *end) for seed in (0, 1) for end in (("failed", 0), ("ended", 2))
    ]
    assert [(case["keys"], case["is_baseline"]) for case in found["cases"]] == [
        ({"env.FINE": 0}, False),
        ({"env.FINE": 1}, True),
    ]
    assert f"bofl compare {found['sweep']}" in result.stderr

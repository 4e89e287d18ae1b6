"""Both of Flower's ways, with real servers, nodes and agents."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.fleet.live import run_live
from bofl.testbed.launch.deployment import SERVER, Deployment
from bofl.testbed.launch.job import Board, Job
from bofl.testbed.launch.machine import LOOPBACK, free_ports, listening
from bofl.testbed.processes import Processes
from rigs import REPOSITORY, TRAINING_PYTHON

EXAMPLE = REPOSITORY / "examples/flower-digits"


def test_start_server_with_a_paced_client_and_a_plain_one_that_is_once_late(emulated_agent, tmp_path):
    port, results = next(free_ports(1)), tmp_path / "results.json"
    job = [TRAINING_PYTHON, Path(__file__).with_name("old_style_job.py"), f"{LOOPBACK}:{port}"]
    with Processes(tmp_path, {"FLWR_HOME": str(tmp_path)}) as processes:
        processes.start("server", [*job, "server", results])
        processes.wait_until(lambda: listening(port), 120, "server")
        for role in ("paced", "plain"):
            processes.start(role, [*job, role])
        assert processes.running["server"].wait(300) == 0, processes.log_path("server").read_text()
    outcome = json.loads(results.read_text())
    paced, plain = ([row for row in outcome["rows"] if row["paced"] == flag] for flag in (True, False))
    assert [(row["deadline"], row["outcome"]) for row in paced] == [(seconds, "used") for seconds in (30, 9, 8, 30)]
    assert [bool(row["reason"]) for row in paced] == [True, False, False, False]
    assert paced[-1]["joules"] > 0
    assert [row["outcome"] for row in plain] == ["used", "used", "late", "used"]
    assert {row["reason"] for row in plain} == {"the node has no pace_mod or paced_client"}
    assert "BoFL paces 1 of 2 nodes" in processes.log_path("server").read_text()
    assert outcome["metrics"] == [[{"loss": 1.0}] * count for count in (2, 2, 1, 2)]
    assert sorted(outcome["roles"]) == ["paced"] * 4 + ["plain"] * 4
    assert outcome["losses"][-1] == [4, pytest.approx(4.0, abs=1e-3)]
    assert ({row["codec"] for row in paced}, {row["codec"] for row in plain}) == ({"int8"}, {None})
    assert emulated_agent.status()["tasks"][0]["settings_measured"] > 1


def test_strategies_and_mods_compose_and_a_round_queued_behind_an_overrun_is_skipped(quick_table, tmp_path):
    overrun = {"paced": {"deadline": [20, 1, 90]}, "config": {"stall-round": 1, "stall-seconds": 25}, "rounds": 3}
    runs = [
        {"name": "prox", "strategy": "FedProx", "rounds": 3},
        {"name": "adam", "strategy": "FedAdam", "rounds": 1},
        {"name": "private", "private": True, "rounds": 1},
        {"name": "overrun", **overrun},
    ]
    reports = run_live([f"{board}:{quick_table}" for board in ("tx2", "agx-orin")], 60, runs, tmp_path)
    weights = {name: np.loadtxt(tmp_path / f"{name}.txt") for name in reports}
    for name in ("prox", "adam", "private"):
        assert {(row["outcome"], row["paced"]) for row in reports[name]} == {("used", "True")}
    assert weights["prox"] == pytest.approx([1] * 4, abs=0.05)
    assert all(0 < weight < 0.2 for weight in weights["adam"]), "Adam's first step is its learning rate"
    assert np.linalg.norm(weights["private"]) == pytest.approx(0.5, abs=0.05), "the update was clipped"
    assert [bool(row["deadline"]) for row in reports["prox"]] == [False] * 4 + [True] * 2
    late = max(reports["overrun"][:2], key=lambda row: float(row["seconds"] or "inf"))
    assert [row["outcome"] for row in reports["overrun"] if row["node"] == late["node"]] == ["late", "skipped", "used"]
    assert float(late["wasted_joules"]) == float(late["joules"]) > 0
    assert (tmp_path / "agent-0.log").read_text().count("60 minibatches") == 7


def test_workflows_get_every_update_and_a_slow_body_holds_no_other_under_a_superlink(quick_table, tmp_path, short_dir):
    boards = [Board(emulate=f"{board}:{quick_table}") for board in ("tx2", "agx-orin")]
    job = Job(app=str(Path(__file__).with_name("app")), boards=boards, config={"out": str(tmp_path)})
    with Processes(tmp_path, {}) as processes:
        Deployment(job, "workflows", processes, short_dir, lambda *_: "", print).start()
        processes.wait_until(lambda: processes.running[SERVER].poll() is not None, 580, SERVER)
    assert (tmp_path / "found.json").exists(), processes.log_path(SERVER).read_text()
    found = json.loads((tmp_path / "found.json").read_text())
    # Two rounds of DefaultWorkflow, one of SecAgg+, and one of a Server, which does leave stale messages out.
    assert found["weights"] == pytest.approx([1.5, 3, 1.5, 0], abs=1e-3)
    assert found["failures"] == [0, 0, 0, 2]
    assert found["rows"] == [["used", True]] * 6 + [["skipped", False]] * 2
    assert found["before the slow body"] == [["used"], ["used", "used"]]


def test_the_example_differs_from_an_unpaced_app_by_three_lines_and_the_import():
    lines = [line for path in EXAMPLE.rglob("*.py") for line in path.read_text().splitlines() if "bofl" in line]
    assert len([line for line in lines if line != "import bofl"]) == 3

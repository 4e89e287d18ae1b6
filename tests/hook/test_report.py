"""What a report says of settings and stages, whichever release the agent is of."""

import copy
import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import bofl
from rigs import REPOSITORY, lacks

ORIN_NANO_AT_TOP = 1_020_000_000  # its GPU


def train():
    with bofl.Round(3, deadline=600, policy="max") as pace:
        pace.step()
        pace.pause()
        assert pace.report.batches == 1  # which announces the pause
        pace.step(), pace.step()
    return pace.report


def test_a_report_names_the_knobs_of_each_setting_and_has_the_stages(agent, monkeypatch, tmp_path):
    monkeypatch.setenv("BOFL_REPORTS", str(tmp_path / "reports"))
    report = train()
    (use,) = report.settings
    assert (use.batches, use.knobs["gpu_hz"], use.gpu) == (3, ORIN_NANO_AT_TOP, ORIN_NANO_AT_TOP)
    assert {"loading", "training", "validation"} <= report.stages.keys()
    assert report.stages["training"].keys() == {"seconds", "joules"}
    written = json.loads((tmp_path / "reports").read_text())
    assert (written["settings"][0]["knobs"], written["stages"]) == (use.knobs, report.stages)
    assert len({report, copy.deepcopy(report), pickle.loads(pickle.dumps(report))}) == 1


def test_a_setting_has_the_released_keys_and_0_for_a_clock_left_alone(start_agent, tree, monkeypatch, tmp_path):
    monkeypatch.setenv("BOFL_REPORTS", str(tmp_path / "reports"))
    shutil.rmtree(Path(tree.root, "sys/kernel/debug"))  # the memory clock's controls
    start_agent("--root", tree.root)
    (use,) = train().settings
    assert (list(use.knobs), use.cpu, use.emc) == (["cpu_hz", "gpu_hz"], use.knobs["cpu_hz"], 0)
    (written,) = json.loads((tmp_path / "reports").read_text())["settings"]
    released = {"cpu": use.cpu, "gpu": ORIN_NANO_AT_TOP, "emc": 0, "batches": 3, "seconds": use.seconds}
    assert written == {**released, "knobs": use.knobs}


def test_the_released_agent_paces_this_hook(start_agent, tree, monkeypatch, tmp_path):
    archive = subprocess.run(["git", "archive", "b022690"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        lacks("the repository's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    start_agent("--root", tree.root, env={"PYTHONPATH": os.pathsep.join([".", "agent", "sysfs", "profiles"])})
    report = train()
    assert (report.paced, report.reason, report.stages, tree.untouched) == (True, None, {}, True)
    assert [(use.gpu, use.batches) for use in report.settings] == [(ORIN_NANO_AT_TOP, 3)]
    with bofl.Round(1) as pace:
        pace.step()
    assert pace.report.reason == "only measured: the round has no deadline"

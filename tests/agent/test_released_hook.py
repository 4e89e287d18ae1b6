"""The first release's hook, taken from the repository's history, against this agent."""

import json
import shutil
import subprocess

import pytest

from bofl.tables import read_table
from rigs import REPOSITORY, lacks, python, read_tree

RELEASE = "b022690"

LOOP = """
import dataclasses, itertools, json, time, bofl
for _ in range(3):
    loader = bofl.paced(range(10), epochs=2, deadline=600)
    for _ in range(2):
        list(itertools.islice(loader, 4))
        time.sleep(0.25)
print(json.dumps({"file": bofl.__file__, **dataclasses.asdict(loader.report)}))
"""
STEPS = """
import dataclasses, json, bofl
with bofl.Round(batches=100, deadline=0) as pace:
    for _ in range(100):
        pace.step()
print(json.dumps({"file": bofl.__file__, **dataclasses.asdict(pace.report)}))
"""


@pytest.fixture
def run_released(tmp_path):
    """Runs a script that prints a report, and returns that."""
    archive = subprocess.run(["git", "archive", RELEASE, "bofl"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        lacks("the repository's history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)

    def run(script):
        report = json.loads(python("-c", script, cwd=tmp_path))
        assert report["file"].startswith(str(tmp_path))
        return report

    return run


@pytest.mark.parametrize(
    ("missing", "clocks"),
    [
        (None, (1_728_000_000, 1_020_000_000, 3_199_000_000)),
        ("/sys/class/devfreq/17000000.gpu", (1_728_000_000, 0, 3_199_000_000)),
    ],
)
def test_it_is_paced_gains_the_learnt_counts_and_sees_0_for_a_clock_left_alone(
    start_agent, tree, run_released, missing, clocks
):
    if missing:
        shutil.rmtree(tree.path(missing))
    first = read_tree(tree.root)
    start_agent("--root", tree.root)
    report = run_released(LOOP)
    assert (report["paced"], read_tree(tree.root)) == (True, first)
    assert report["reason"].startswith("planned for 8 minibatches")
    (use,) = report["settings"]
    assert (use["cpu"], use["gpu"], use["emc"], use["batches"]) == (*clocks, 8)
    assert 0 < use["seconds"] < report["seconds"]


def test_an_emulated_board_holds_it_back(emulated_agent, quick_table, run_released):
    table, report = read_table(quick_table), run_released(STEPS)
    (use,) = report["settings"]
    assert (use["cpu"], use["gpu"], use["emc"], use["batches"]) == (*max(table), 100)
    assert report["seconds"] > 0.95 * 100 * table[max(table)].seconds
    assert report["joules"] == pytest.approx(100 * table[max(table)].joules, rel=0.15)


def test_it_names_no_card_and_is_found_on_its_own(run_released, start_agent):
    agent = start_agent("--emulate", "pc-gpu")
    report = run_released(STEPS.replace("100", "3"))
    assert (report["paced"], report["settings"][0]["gpu"]) == (True, 1_740_000_000)
    assert [task["covers"] for task in agent.status()["tasks"]] == ["package+card"]

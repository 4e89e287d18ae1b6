"""The commands on devices that are no Jetsons."""

import json

import pytest

from bofl.pacing import Cost, Knob, Space
from bofl.tables import read_table, write_table
from report_rigs import pdf_text
from rigs import command

RATES = [400_000_000, 700_000_000, 1_000_000_000]
ONE = [Knob.named("gpu", range(300_000_000, 1_100_000_000, 100_000_000))]
FIVE = [
    *(Knob.named(name, RATES) for name in ("cpu_big", "cpu_little", "npu", "mem")),
    Knob.named("fan", [1, 2], "level"),
]


@pytest.fixture(params=[ONE, FIVE], ids=["one knob", "five knobs"])
def table(request, tmp_path):
    """Each knob's part of the time falls with its level, and its power rises with the cube."""
    space, costs = Space(request.param), {}
    for setting in space.settings:
        shares = [level / top for level, top in zip(setting, space.top, strict=True)]
        seconds = 0.1 + 0.1 * sum(1 / share for share in shares) / len(shares)
        costs[setting] = Cost(seconds, seconds * (5 + 15 * sum(share**3 for share in shares) / len(shares)))
    write_table(tmp_path / "table.csv", costs)
    return tmp_path / "table.csv"


def test_pareto_names_each_knob(table, tmp_path):
    top = max(read_table(table))
    options = ["--deadline", 23, "--batches", 100, "--csv", tmp_path / "front.csv", "--plot", tmp_path / "front.pdf"]
    header = command("bofl", "pareto", table, *options, check=True).stdout.splitlines()[2]
    assert header.startswith(
        {1: "GPU MHz  Time", 5: "CPU_BIG MHz  CPU_LITTLE MHz  NPU MHz  MEM MHz  FAN level"}[len(top)]
    )
    key = [line.split()[: 1 + len(top)] for line in pdf_text(tmp_path / "front.pdf").splitlines()]
    assert {1: "1 1000", 5: "1 1000 1000 1000 1000 2"}[len(top)].split() in key
    assert max(read_table(tmp_path / "front.csv")).columns() == top.columns()
    row = json.loads(command("bofl", "pareto", table, "--json").stdout)["top"]
    absent = {"cpu": 0, "emc": 0} if len(top) == 1 else {}
    assert row == pytest.approx({**absent, **top.by_name(), "seconds": 0.2, "joules": 4.0})


def test_a_replay_saves_most_of_what_the_oracle_does(table, tmp_path):
    options = ["--policies", "adaptive", "gpu-only", "oracle", "--ratios", 1.5, "--seeds", 1, "--rounds", 8, "--json"]
    result = command("bofl", "experiment", table, *options, "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    adaptive, gpu_only, oracle = json.loads(result.stdout)["summary"]
    assert oracle["saving_percent"] > adaptive["saving_percent"] > 0.8 * oracle["saving_percent"] > 20
    assert (gpu_only["saving_percent"] > 0, adaptive["late_rounds"]) == (True, 0)
    assert (tmp_path / "report.html").read_text().count("<img") == 5


@pytest.mark.parametrize("table", [FIVE], indirect=True)
def test_the_demo_says_which_knobs_a_jetson_lacks(table, tmp_path):
    result = command("bofl", "demo", "--table", table, "--out", tmp_path / "out")
    assert (result.returncode, "Jetsons, which lack this cpu_big_hz" in result.stderr) == (1, True)
    assert not (tmp_path / "out").exists()

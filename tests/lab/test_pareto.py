import csv
import json

import pytest

import bofl
from bofl.tables import read_table
from report_rigs import pdf_text
from rigs import command

TABLE = """cpu MHz;gpu MHz;emc MHz;time ms;power W
900;900;900;100;10
900;600;900;200;3
600;600;900;150;6
600;900;900;300;9
"""


@pytest.fixture
def table(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE)
    return tmp_path / "table.csv"


def test_the_front_and_the_plan_as_json_csv_and_a_plot(table, tmp_path):
    outputs = ["--csv", tmp_path / "front.csv", *(f"--plot={tmp_path}/plot.{kind}" for kind in ("png", "pdf", "csv"))]
    result = json.loads(
        command("bofl", "pareto", table, "--deadline", 1.601, "--batches", 10, "--json", *outputs).stdout
    )
    assert [(row["seconds"], row["on_hull"]) for row in result["front"]] == [(0.1, True), (0.15, False), (0.2, True)]
    assert [(step["gpu"], step["batches"]) for step in result["plan"]["steps"]] == [(900_000_000, 4), (600_000_000, 6)]
    assert (result["plan"]["seconds"], result["plan"]["joules"]) == pytest.approx((1.6, 7.6))
    assert [cost.joules for cost in read_table(tmp_path / "front.csv").values()] == pytest.approx([1, 0.9, 0.6])
    picture = (tmp_path / "plot.png").read_bytes()
    assert (picture[:4], b"table.csv --deadline 1.601 --batches 10. Version: " in picture) == (b"\x89PNG", True)
    lines = [" ".join(line.split()) for line in pdf_text(tmp_path / "plot.pdf").splitlines() if line.strip()]
    start = lines.index("Point MHz MHz MHz minibatches") + 1
    assert lines[start : start + 3] == ["1 900 900 900 4", "2 600 600 900", "3 900 600 900 6"]
    drawn = csv.DictReader((tmp_path / "plot.csv").read_text().splitlines())
    assert [(row["value"], row["label"].split()[1::2]) for row in drawn if row["series"] == "plan's settings"] == [
        ("1.0", ["gpu_hz=900000000", "batches=4"]),
        (str(0.2 * 3), ["gpu_hz=600000000", "batches=6"]),
    ]


def test_the_terminal_table_compares_with_top_clocks(table):
    assert (
        "7.6 J (-24.0% against top clocks)"
        in command("bofl", "pareto", table, "--deadline", 1.601, "--batches", 10).stdout
    )


def test_top_clocks_are_shown_though_off_the_front_and_units_as_people_write_them(table):
    table.write_text("gpu,lanes_count (knob),cap_mw (knob),ms,J\n900,4,12000,100,2\n600,4,12000,90,1\n")
    header, top, best, *_, note = command("bofl", "pareto", table).stdout.splitlines()[2:]
    assert header.startswith("GPU MHz  LANES  CAP mW  Time ms  Time vs top  Energy J  Energy vs top")
    assert (top.split(), best.split()[-1]) == (["900", "4", "12000", "100.0", "+0.0%", "2.000", "+0.0%"], "*")
    assert note == "The first row is top clocks, which is off the front."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--deadline", 0.5, "--batches", 10], "take at least 1 s"),
        (["--deadline", 5], "both --deadline and --batches"),
        (["--deadline", "soon", "--batches", 1], "pass a number"),
        (["--plot", "front.docx"], "cannot draw"),
        (["--csv", "none/front.csv"], "No such file"),
        (["--csv", "table.csv"], "would overwrite"),
        (["--csv", "front.csv", "--plot", "./front.csv"], "cannot both write"),
    ],
)
def test_what_cannot_be_done_is_named(table, options, message):
    result = command("bofl", "pareto", table, *options, cwd=table.parent)
    assert (result.returncode > 0, message in result.stderr, "Traceback" in result.stderr) == (True, True, False)
    assert table.read_text() == TABLE


def test_a_task_that_the_agent_has_learnt(emulated_agent):
    list(bofl.paced(range(200), deadline=30, task="my task"))
    result = json.loads(command("bofl", "pareto", "my task", "--json").stdout)
    assert result["settings"] > 1
    assert result["top"]["seconds"] == pytest.approx(0.02, rel=0.1)
    assert "no task named 'other'" in command("bofl", "pareto", "other").stderr


def test_a_front_replaces_an_earlier_front_but_never_a_measured_table(table, tmp_path):
    (other := tmp_path / "other.csv").write_text(TABLE)
    result = command("bofl", "pareto", table, "--csv", other)
    assert (result.returncode, "not just a front" in result.stderr, other.read_text()) == (1, True, TABLE)
    assert ("not a plot's data" in command("bofl", "pareto", table, "--plot", other).stderr, other.read_text()) == (
        True,
        TABLE,
    )
    assert [command("bofl", "pareto", table, "--csv", tmp_path / "front.csv").returncode for _ in range(2)] == [0, 0]

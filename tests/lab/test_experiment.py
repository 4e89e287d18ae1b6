import csv
import json
import shutil
import sys

import numpy as np
import pytest

from bofl.figures import percent_text
from bofl.lab.fedcore.images import Images
from bofl.lab.fedcore.training import Case, run_job
from bofl.tables import write_table
from report_rigs import check_on_a_phone, pdf_text, tables
from rigs import command, formula_table

TRAIN = [sys.executable, "-c", "import bofl\nfor _ in range(2): list(bofl.paced(range(150), deadline=0.1))"]


def savings(result, column="saving_percent"):
    assert result.returncode == 0, result.stderr
    return {(row["ratio"], row["policy"]): row[column] for row in json.loads(result.stdout)["summary"]}


def test_a_replay_ranks_the_policies_and_writes_a_report_that_stands_alone(tmp_path):
    table, out = tmp_path / "<b>&$x$.json", tmp_path / "out"
    write_table(table, formula_table(every=2))
    options = ["--ratios", 1.1, 2, "--seeds", 1, "--rounds", 15, "--out", out, "--json"]
    saving = savings(command("bofl", "experiment", table, *options))
    assert (
        saving[2, "oracle"]
        > saving[2, "adaptive"]
        > saving[2, "paper"]
        > saving[2, "max"]
        == pytest.approx(0, abs=1e-6)
    )
    assert saving[2, "adaptive"] > saving[2, "gpu-only"] > 0
    assert saving[2, "oracle"] > saving[1.1, "oracle"] > saving[1.1, "best-single"]
    with (out / "rounds.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    assert (len(rows), {row["late"] for row in rows}) == (2 * 6 * 15, {"False"})
    page = (out / "report.html").read_text()
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 7
    assert "&lt;b&gt;&amp;$x$.json&#x27; --ratios 1.1 2 --seeds 1 --rounds 15 --conditions board</li>" in page
    assert ("No round was late, of 180." in page, str(tmp_path) in page) == (True, False)


def test_a_live_experiment_runs_the_users_command_and_leaves_no_task_behind(emulated_agent, quick_table, tmp_path):
    options = ["--policies", "adaptive", "max", "governor", "oracle", "--ratios", 2, "--rounds", 3, "--out", tmp_path]
    result = command("bofl", "experiment", "--live", "--table", quick_table, *options, "--json", "--", *TRAIN)
    saving, governed = savings(result), savings(result, "governors_saving_percent")
    assert saving[2, "oracle"] > 10
    assert (saving[2, "max"], saving[2, "governor"], governed[2, "governor"]) == (0, pytest.approx(2, abs=5), 0)
    used = {policy: 100 - saving[2, policy] for policy in ("adaptive", "governor")}  # percent of top clocks' energy
    assert governed[2, "adaptive"] == pytest.approx(100 * (1 - used["adaptive"] / used["governor"]))
    with (tmp_path / "rounds.csv").open() as stream:
        paced = [row for row in csv.DictReader(stream) if row["policy"] == "adaptive"]
    assert [(float(row["deadline"]) > 5, row["late"]) for row in paced] == [(True, "False")] * 3
    assert "from a Jetson AGX Xavier (emulated)" in (tmp_path / "report.html").read_text()
    about = json.loads(result.stdout)
    assert about["board"].startswith("Jetson AGX Xavier (emulated), with the levels cpu")
    assert ("quick.json, with" in about["table"], about["command"].endswith(" -c ...")) == (True, True)
    assert emulated_agent.status()["tasks"] == []


@pytest.mark.parametrize("tool", [["sweep"], ["experiment", "--live"]])
@pytest.mark.parametrize(
    ("training", "message"),
    [(["no-such-program"], "no-such-program"), (["true"], "ran no round"), ([sys.executable, "-c", "1/0"], "Zero")],
)
def test_a_command_that_does_not_train_is_named(emulated_agent, tmp_path, tool, training, message):
    result = command("bofl", *tool, "--", *training, cwd=tmp_path)
    assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_the_command_is_found_on_the_users_own_path(emulated_agent, tmp_path, monkeypatch):
    (tmp_path / "python").write_text("#!/bin/sh\necho the users own\n")
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    assert "the users own" in command("bofl", "sweep", "--", "python", cwd=tmp_path).stderr


def test_a_replayed_fleet_saves_energy_in_the_same_time_and_more_with_slack(browser, tmp_path):
    for board in ("agx-xavier", "tx2", "nano"):
        write_table(tmp_path / f"{board}.json", formula_table(board, every=2))
    files = [tmp_path / f"{board}.json" for board in ("agx-xavier", "tx2", "agx-xavier", "tx2", "nano")]
    options = ["--nodes", 4, "--chosen", 3, "--rounds", 12, "--slacks", 0, 0.2, "--out", tmp_path, "--json"]
    result = command("bofl", "experiment", "--fleet", *files, *options)
    assert result.returncode == 0, result.stderr
    none, none_idle, some, some_idle = json.loads(result.stdout)["summary"]
    assert (none["time_percent"] < 0.2, 10 < some["time_percent"] < 20) == (True, True)
    assert some["oracle_training_percent"] < some["training_percent"] < none["training_percent"] < -8
    assert none_idle["whole_percent"] < none["whole_percent"] < 0
    assert len((tmp_path / "rounds.csv").read_text().splitlines()) == 1 + 4 * 12
    check_on_a_phone(browser, tmp_path / "report.html")
    leading, _ = tables(browser)
    savings = [percent_text(one["job_saving_top_percent"]) for one in (none_idle, some_idle)]
    assert [[cell for name, cell in row.items() if "saving" in name] for row in leading] == [[one] for one in savings]
    assert ("tx2.json" in browser.text(), "nano" in browser.text() + result.stdout) == (True, False)
    assert "No node is left for" in result.stderr
    assert "Whole job's saving" in pdf_text(tmp_path / "report-plots/slack.pdf")


def test_fedcore_keeps_its_deadline_and_the_stragglers_data(browser, tmp_path):
    write_table(table := tmp_path / "table.json", formula_table(every=3))
    options = ["--stragglers", 0.3, "--seeds", 1, "--rounds", 8, "--out", tmp_path, "--json"]
    result = command("bofl", "experiment", "--fedcore", "synthetic", table, *options)
    assert result.returncode == 0, result.stderr
    rows = {row["method"]: row for row in json.loads(result.stdout)["summary"]}
    assert rows["FedCore"]["late_rounds"] == 0 < rows["FedAvg"]["late_rounds"]
    assert rows["FedCore"]["accuracy"] > rows["FedAvg-DS"]["accuracy"] + 0.2
    costs = {row["way"]: row for row in json.loads(result.stdout)["to_accuracy"]}
    assert costs["both"]["joules"] < costs["coresets alone"]["joules"] < costs["FedAvg"]["joules"]
    page = (tmp_path / "report.html").read_text()
    assert "Time and energy to accuracy" in page
    accuracy, rival = max((rows[name]["accuracy"], name) for name in ("FedProx", "random subset", "one epoch"))
    assert f"its strongest rival, {rival}, {accuracy:.1%}." in page
    check_on_a_phone(browser, tmp_path / "report.html")
    assert [len(table) for table in tables(browser)] == [6, 4]
    assert "FedCore" in pdf_text(tmp_path / "report-plots/accuracy-30.pdf")


def test_fedcore_trains_a_cnn_on_idx_files_and_names_a_broken_one(tmp_path):
    labels = np.arange(30_000, dtype=np.uint8) % 10
    images = 255 * (np.arange(16).reshape(4, 4) // 2 * 2 == labels[:, None, None] // 2 * 2).astype(np.uint8)
    for name, values in (("images-idx3", images), ("labels-idx1", labels)):
        head = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
        (tmp_path / f"train-{name}-ubyte").write_bytes(head + values.tobytes())
    (round_,) = run_job(Images(tmp_path), Case("FedCore", 0.5, 0), rounds=1)
    assert 0 < sum(update.share < 1 for update in round_.updates) < len(round_.updates)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(head)
    assert "not a whole IDX file" in command("bofl", "experiment", "--fedcore", tmp_path, "--out", tmp_path).stderr


def test_on_a_pc_a_live_experiment_says_what_the_meter_covers_and_the_saving_with_the_allowance(start_agent, tmp_path):
    (tmp_path / "truth.csv").write_text("cpu MHz,ms,J\n3000,10,0.5\n1500,15,0.4\n")
    missed_watts = start_agent("--emulate", f"pc:{tmp_path}/truth.csv").status()["missed_watts"]
    options = ["--policies", "max", "governor", "--ratios", 2, "--rounds", 1, "--out", tmp_path]
    result = command("bofl", "experiment", "--live", *options, "--", *TRAIN)
    assert "(emulated), and energy covers the processor package." in result.stdout, result.stderr
    with (tmp_path / "rounds.csv").open() as stream:
        top, governed = (float(row["joules"]) + missed_watts * float(row["seconds"]) for row in csv.DictReader(stream))
    words = (
        f"what the meter misses, the saving against the governors is {percent_text(100 * (1 - top / governed))} for max"
    )
    assert (words in result.stdout, words in (tmp_path / "report.html").read_text()) == (True, True)


def test_without_a_meter_a_live_experiment_is_refused_before_the_command_runs(start_agent, tree, tmp_path):
    shutil.rmtree(tree.path("/sys/bus/i2c"))
    start_agent("--root", tree.root)
    for tool in (["sweep"], ["experiment", "--live"]):
        assert "has no meter" in command("bofl", *tool, "--", "no-such-program", cwd=tmp_path).stderr

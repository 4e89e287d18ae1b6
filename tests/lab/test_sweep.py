"""`bofl sweep`: what it measures, what it adds to, and what it leaves beside its table."""

import json
import shutil
import sys

import pytest

from bofl.tables import read_table, write_table
from rigs import REPOSITORY, command, formula_table, put

TRAIN = [sys.executable, "-c", "import bofl; print('loss 0.5', flush=True); list(bofl.paced(range(200), deadline=9))"]


def test_a_sweep_measures_the_boards_true_costs_and_goes_on_where_it_stopped(emulated_agent, quick_table, tmp_path):
    out, truth = tmp_path / "swept.csv", read_table(quick_table)
    tables = []
    for sample in (3, 6):
        result = command("bofl", "sweep", "--sample", sample, "--out", out, "--", *TRAIN)
        assert result.returncode == 0, result.stderr
        tables.append(read_table(out))
    assert ([len(table) for table in tables], max(truth) in tables[0]) == ([3, 6], True)
    assert tables[0].items() <= tables[1].items()
    for setting, cost in tables[1].items():
        assert tuple(cost) == pytest.approx(tuple(truth[setting]), rel=0.1)
    assert [emulated_agent.status()[key] for key in ("pinned", "rounds", "tasks")] == [None, [], []]
    other = ["--sample", 6, "--out", out, "--", *TRAIN, "--another-model"]
    assert "not measured with this command" in command("bofl", "sweep", *other).stderr
    assert (command("bofl", "sweep", "--resume", *other).returncode, read_table(out)) == (0, tables[1])


def test_a_sweep_never_adds_to_another_boards_table(emulated_agent, tmp_path):
    write_table(tmp_path / "tx2.json", formula_table("tx2", every=4))
    before = (tmp_path / "tx2.json").read_text()
    assert "choose another --out" in command("bofl", "sweep", "--out", tmp_path / "tx2.json", "--", *TRAIN).stderr
    assert (tmp_path / "tx2.json").read_text() == before


def test_a_table_with_notes_is_kept_before_it_is_added_to_and_so_is_the_trainings_output(
    emulated_agent, quick_table, tmp_path
):
    top = ",".join(map(str, max(read_table(quick_table))))
    (out := tmp_path / "t.csv").write_text(text := f"cpu,gpu,emc,seconds,joules,note\n{top},0.02,0.5,fan on full\n")
    for sample in (2, 3):
        command("bofl", "sweep", "--resume", "--sample", sample, "--out", out, "--", *TRAIN, check=True)
    assert ([path.read_text() for path in tmp_path.glob("t.earlier-*.csv")], len(read_table(out))) == ([text], 3)
    assert (tmp_path / "t.csv.logs/training.log").read_text().count("loss 0.5") >= 2


def test_on_a_board_with_one_knob_it_adds_to_a_table_that_has_0_for_the_others(start_agent, tmp_path):
    (tmp_path / "truth.csv").write_text("gpu MHz,ms,J\n900,20,0.5\n450,30,0.4\n")
    start_agent("--emulate", f"agx-xavier:{tmp_path}/truth.csv", "--window", 1)
    (out := tmp_path / "t.json").write_text('{"0,900000000,0": [0.02, 0.5]}\n')
    command("bofl", "sweep", "--resume", "--out", out, "--", *TRAIN, check=True)
    rows = json.loads(out.read_text())
    assert rows == {"0,900000000,0": [0.02, 0.5], "0,450000000,0": pytest.approx([0.03, 0.4], rel=0.1)}


def test_five_knobs_go_to_csv_and_json_is_refused_before_the_command_runs(start_agent, tmp_path, monkeypatch):
    driver = shutil.copytree(REPOSITORY / "sysfs/bofl_sysfs", tmp_path / "driver/bofl_sysfs")
    shutil.copy(REPOSITORY / "tests/sysfs/platforms/acme.py", driver / "platforms")
    monkeypatch.setenv("PYTHONPATH", str(driver.parent))
    put(tmp_path / "acme", "/sys/devices/acme", model="five", power_uw=7_500_000)
    for knob in ("big", "little", "npu", "tiles", "dram"):
        low, high = (1, 2) if knob == "tiles" else (10**8, 10**9)
        put(tmp_path / "acme", f"/sys/devices/acme/{knob}", level=low, levels=f"{low} {high}")
    start_agent("--root", tmp_path / "acme", "--window", 1)
    refused = command("bofl", "sweep", "--out", "t.json", "--", "no-such-program", cwd=tmp_path)
    assert "no place for this table's big_hz" in refused.stderr
    train = [sys.executable, "-c", "import bofl, time\nfor _ in bofl.paced(range(200), deadline=9): time.sleep(0.02)"]
    for sample in (1, 2):
        command("bofl", "sweep", "--sample", sample, "--", *train, check=True, cwd=tmp_path)
    table = read_table(tmp_path / "table.csv")
    assert list(max(table).columns()) == ["big_hz", "little_hz", "npu_hz", "tiles_count", "dram_hz"]
    assert [joules / seconds for seconds, joules in table.values()] == pytest.approx([7.5, 7.5], rel=0.05)


def test_a_pcs_table_says_what_its_meter_covers_and_may_name_the_cards_memory_unmarked(start_agent, tmp_path):
    rows = ["3000,1500,7000,0.02,4", "3000,1500,5000,0.025,4.4", "3000,1200,7000,0.025,4.2", "3000,1200,5000,0.03,4.5"]
    for name, kept in (("truth.csv", rows), ("table.csv", rows[:3])):
        (tmp_path / name).write_text("\n".join(["cpu,gpu,mem,seconds,joules", *kept]))
    start_agent("--emulate", f"pc-gpu:{tmp_path}/truth.csv", "--window", 1)
    swept = command("bofl", "sweep", "--resume", "--", *TRAIN, cwd=tmp_path)
    assert "table.csv has 4 of the 4 settings" in swept.stdout, swept.stderr
    assert "Its energy covers the processor package and a card." in swept.stdout
    front = json.loads(command("bofl", "pareto", tmp_path / "table.csv", "--json").stdout)
    assert (list(front["knobs"]), front["covers"]) == (["cpu", "gpu", "mem"], "package+card")
    assert f"of this {front['board']}." in swept.stdout
    assert tuple(min(read_table(tmp_path / "table.csv").items())[1]) == pytest.approx((0.03, 4.5), rel=0.15)

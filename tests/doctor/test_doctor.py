import json

import pytest

from benchmarks.agents import write_tree
from bofl_sysfs import discover, profiles
from bofl_sysfs.bundle import write_bundle
from bofl_sysfs.emulator import emulate
from rigs import command, put, read_tree

GPU = "/sys/class/devfreq/17000000.gpu"


def doctor(*options):
    result = command("bofl", "doctor", "--json", *options)
    report = json.loads(result.stdout)
    assert result.returncode == bool(report["problems"])
    return report


def test_a_sound_board_in_a_capped_mode_is_only_read(tree):
    put(tree.root, GPU, max_freq=612_000_000)
    first, report = read_tree(tree.root), doctor("--root", tree.root)
    assert (report["board"], report["problems"], report["l4t"], report["power_mode"]) == (
        "orin-nano",
        [],
        "36.1.0",
        "MAXN",
    )
    assert report["levels"]["gpu"] == [306e6, 408e6, 510e6, 612e6]
    assert report["power_watts"] == pytest.approx(int(next(tree.root.rglob("curr1_input")).read_text()) * 0.005)
    assert read_tree(tree.root) == first


def test_each_problem_comes_with_its_fix(tmp_path):
    put(tmp_path, "/proc/device-tree", compatible="nvidia,jetson-nano\0")
    put(tmp_path, "/sys/class/thermal/thermal_zone1", type="GPU-therm", temp=97500)
    report = doctor("--root", tmp_path)
    assert (report["power_watts"], report["levels"]) == (None, {"cpu": [], "gpu": [], "emc": []})
    fixes = ["has cpufreq", "first use", "needs root", "install jetson-stats", "check the fan"]
    assert [fix in problem for fix, problem in zip(fixes, report["problems"], strict=True)] == [True] * 5


def test_an_unknown_board_still_shows_what_it_has(tmp_path):
    write_tree(emulate("agx-orin"), tmp_path)
    put(tmp_path, "/proc/device-tree", compatible="acme,x\0")
    report = doctor("--root", tmp_path)
    assert (report["board"], len(report["levels"]["gpu"]), report["power_watts"] > 0) == (None, 11, True)
    assert "/etc/bofl/board.toml" in report["problems"][0]


@pytest.mark.parametrize(("first", "total"), [("VDD_IN", 5.0), ("CARRIER_IN", None)])
def test_an_unknown_board_such_as_a_tx1_has_its_rails_named(first, total, tmp_path):
    put(tmp_path, "/proc/device-tree", compatible="nvidia,p2371-2180\0nvidia,tegra210\0")
    for n, (name, milliwatts) in enumerate({first: 5000, "VDD_GPU": 1500, "VDD_CPU": ""}.items()):
        folder = "/sys/bus/i2c/drivers/ina3221x/1-0040/iio:device0"
        put(tmp_path, folder, **{f"rail_name_{n}": name, f"in_power{n}_input": milliwatts})
    report = doctor("--root", tmp_path)
    assert (report["board"], report["rails"]) == (None, {first: 5.0, "VDD_GPU": 1.5, "VDD_CPU": None})
    assert (report["power_watts"], report["total_rails"]) == (total, [first] if total else [])
    assert f"rails {first}, VDD_GPU, VDD_CPU: describe it in /etc/bofl/board.toml" in report["problems"][0]
    assert f"Rails    {first} 5.00 W, VDD_GPU 1.50 W, VDD_CPU" in command("bofl", "doctor", "--root", tmp_path).stdout
    put(tmp_path, "/etc/bofl", **{"board.toml": f'title = "TX1"\ntotal_rails = ["{first}"]'})
    report = doctor("--root", tmp_path)
    assert (report["title"], report["power_watts"]) == ("TX1", 5.0)


@pytest.mark.parametrize("name", profiles.names("boards"))
def test_a_bundle_brings_the_board_to_life_with_its_caps(name, tmp_path):
    files = emulate(name)
    files.set_power_mode(1, {"gpu": discover(files).levels["gpu"][2]})
    write_bundle(files, tmp_path / "bundle.json")
    copy = emulate(str(tmp_path / "bundle.json"))
    board = discover(copy)
    assert (board.name, board.levels, board.problems) == (name, discover(files).levels, [])
    clocks = {knob: rates[1] for knob, rates in board.levels.items()}
    board.pin(clocks)
    assert copy.true_clocks(busy=True) == clocks
    assert board.watts() == pytest.approx(copy.physics.idle_watts, rel=0.06)


def test_an_emulated_agent_has_no_files_to_bundle(emulated_agent, tmp_path):
    assert "is emulated" in command("bofl", "doctor", "--exercise", "--bundle", tmp_path / "other.json").stderr


def test_exercise_finds_a_clock_that_does_not_follow_and_a_sensor_that_does_not_move(start_agent, tree):
    put(tree.root, GPU, cur_freq=1_020_000_000)
    start_agent("--root", tree.root)
    report = doctor("--exercise")
    assert [one["held"] for one in report["pins"] if one["clock"] == "gpu"] == [False, False, True]
    assert ("runs at 1020 MHz" in report["problems"][0], report["lag_seconds"]) == (True, None)
    assert report["restored_after_lost_client"] is True

import errno
import json
import random
import time

import pytest

from benchmarks.agents import write_tree
from bofl_sysfs import BoardError, RealFiles, SavedSettings, discover, profiles
from bofl_sysfs.emulator import board_levels
from rigs import emulated_board

every_board = pytest.mark.parametrize("name", ["agx-xavier", "tx2", "agx-orin", "orin-nano"])
CPU = "/sys/devices/system/cpu/cpufreq"
GPU = "/sys/class/devfreq/17000000.gpu"
EMC = "/sys/kernel/debug/bpmp/debug/clk/emc"
HALT = "/sys/kernel/debug/bpmp/debug/bwmgr/bwmgr_halt"


def clock_files(files):
    return {path: files.read(path) for path in files.paths() if "i2c" not in path}


def level(board, index):
    return {domain: rates[index] for domain, rates in board.levels.items()}


def put(root, folder, **values):
    (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        (root / folder.lstrip("/") / name).write_text(f"{value}\n")


@every_board
def test_each_board_is_found_with_its_levels_from_plain_files_too(name, tmp_path):
    files = emulated_board(name)
    for board in (discover(files), discover(RealFiles(write_tree(files, tmp_path)))):
        assert (board.profile.name, board.problems) == (name, [])
        assert board.levels == board_levels(profiles.board_profile(name))
        assert board.sensor.watts() == pytest.approx(files.physics.idle_watts, rel=0.05)


@every_board
def test_any_run_of_pins_holds_without_crossing_the_limits_and_is_undone(name, tmp_path):
    files, draw, limits = emulated_board(name), random.Random(0), {}
    first, board, saved = clock_files(files), discover(files), SavedSettings(files, tmp_path)
    write = files.write

    def write_in_order(path, value):
        write(path, value)
        limits[path] = value
        if path.endswith(("min_freq", "max_freq")):
            low, high = (limits.get(p, int(first[p])) for p in (path[:-8] + "min_freq", path[:-8] + "max_freq"))
            assert low <= high

    files.write = write_in_order
    saved.save(board)
    for _ in range(30):
        clocks = {domain: draw.choice(rates) for domain, rates in board.levels.items()}
        board.pin(clocks)
        assert files.true_clocks(busy=True) == files.true_clocks(busy=False) == tuple(clocks.values())
        assert board.current_clocks() == clocks
    time.sleep(0.01)
    assert board.holds(clocks)
    assert saved.restore()
    assert clock_files(files) == first
    assert not board.holds(clocks)
    assert not saved.restore()


def test_the_power_modes_caps_bound_the_levels_and_come_back(tmp_path):
    files = emulated_board("orin-nano")
    mode = {f"{GPU}/max_freq": 612_000_000, "/sys/kernel/nvpmodel_clk_cap/emc": 2_133_000_000}
    mode |= {
        f"{CPU}/policy{n}/scaling_{end}_freq": khz for n in (0, 4) for end, khz in (("min", 729600), ("max", 1500000))
    }
    for path, value in {**mode, f"{EMC}/mrq_rate_locked": 1, f"{EMC}/rate": 2_133_000_000}.items():
        files.write(path, value)
    time.sleep(0.01)
    first, board, saved = clock_files(files), discover(files), SavedSettings(files, tmp_path)
    assert level(board, -1) == {"cpu": 1_497_600_000, "gpu": 612_000_000, "emc": 2_133_000_000}
    for refused in (1_020_000_000, 500_000_000):
        with pytest.raises(BoardError, match=f"{refused} Hz is not a gpu level"):
            board.pin({"cpu": board.levels["cpu"][0], "gpu": refused})
    assert clock_files(files) == first
    saved.save(board)
    board.pin(level(board, 1))
    saved.restore()
    assert clock_files(files) == first


def test_clusters_with_different_caps_each_stay_within_their_own():
    files = emulated_board("orin-nano")
    files.write(f"{CPU}/policy4/scaling_max_freq", 729600)
    time.sleep(0.01)
    board = discover(files)
    board.pin(level(board, -1))
    assert [files.read(f"{CPU}/policy{n}/scaling_cur_freq") for n in (0, 4)] == ["1728000", "729600"]


def test_a_second_save_keeps_the_first(tmp_path):
    files = emulated_board("tx2")
    first, board, saved = clock_files(files), discover(files), SavedSettings(files, tmp_path)
    for index in (1, 2):
        saved.save(board)
        board.pin(level(board, index))
    saved.restore()
    assert clock_files(files) == first


def test_settings_from_before_a_reboot_are_dropped(tmp_path):
    before, after = emulated_board("tx2"), emulated_board("tx2")
    before.write(f"{CPU}/policy0/scaling_max_freq", 345600)
    SavedSettings(before, tmp_path).save(discover(before))
    first = clock_files(after)
    assert not SavedSettings(after, tmp_path).restore()
    assert (clock_files(after), list(tmp_path.iterdir())) == (first, [])


@pytest.mark.parametrize(("text", "message"), [("{", "reboot"), (json.dumps({"version": 99}), "format 99")])
def test_saved_settings_that_cannot_be_read_are_kept(tmp_path, text, message):
    saved = SavedSettings(emulated_board("tx2"), tmp_path)
    saved.path.write_text(text)
    with pytest.raises(BoardError, match=message):
        saved.restore()
    assert saved.path.read_text() == text


def test_one_failed_write_does_not_stop_a_restore_and_it_can_be_repeated(tmp_path):
    files = emulated_board("orin-nano")
    first, board, saved, write = clock_files(files), discover(files), SavedSettings(files, tmp_path), files.write
    saved.save(board)
    board.pin(level(board, 1))

    def fail_on_cpu(path, value):
        if path.startswith(CPU):
            raise OSError(errno.EIO, "Input/output error")
        write(path, value)

    files.write = fail_on_cpu
    with pytest.raises(BoardError, match="policy0/scaling_max_freq: Input/output error"):
        saved.restore()
    assert files.read(HALT) == "0"
    files.write = write
    saved.restore()
    assert clock_files(files) == first


def test_agx_orin_power_is_its_three_main_rails(tmp_path):
    put(tmp_path, "/proc/device-tree", compatible="nvidia,p3737-0000+p3701-0000\0nvidia,tegra234\0")
    chips = {
        "1-0040/hwmon/hwmon3": [("VDD_GPU_SOC", 20000, 500), ("VDD_CPU_CV", 20000, 100), ("VIN_SYS_5V0", 5000, 1000)],
        "1-0041/hwmon/hwmon4": [("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 200), ("NC", 0, 0)],
    }
    for chip, rails in chips.items():
        for n, (label, millivolts, milliamps) in enumerate(rails, 1):
            values = {f"in{n}_label": label, f"in{n}_input": millivolts, f"curr{n}_input": milliamps}
            put(tmp_path, f"/sys/bus/i2c/drivers/ina3221/{chip}", in7_label="sum of shunt voltages", **values)
    assert discover(RealFiles(tmp_path)).sensor.watts() == pytest.approx(17.0)


def test_what_a_board_lacks_is_left_alone_and_explained(tmp_path):
    put(tmp_path, "/proc/device-tree", compatible="nvidia,p2972-0000\0nvidia,tegra194\0")
    put(tmp_path, f"{CPU}/policy0", scaling_available_frequencies="2 1", scaling_min_freq=1, scaling_max_freq=2)
    put(tmp_path, "/sys/class/devfreq/15340000.vic", available_frequencies="1 2", min_freq=1, max_freq=2)
    board = discover(RealFiles(tmp_path))
    assert (board.levels, board.sensor) == ({"cpu": [1000, 2000], "gpu": [0], "emc": [0]}, None)
    assert [problem.split(":")[0] for problem in board.problems] == [
        "the gpu clock is left alone",
        "the emc clock is left alone",
        "no power sensor",
    ]


def test_another_machine_is_not_taken_for_a_known_board(tmp_path):
    with pytest.raises(BoardError, match="not a Jetson"):
        discover(RealFiles(tmp_path))
    put(tmp_path, "/proc/device-tree", compatible="nvidia,p3509-0000+p3668-0000\0nvidia,jetson-xavier-nx\0")
    with pytest.raises(BoardError, match="unknown board"):
        discover(RealFiles(tmp_path))

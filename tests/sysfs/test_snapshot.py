import errno
import json
import random
import shutil
import time

import pytest

from benchmarks.agents import write_tree
from bofl_sysfs import BoardError, RealFiles, SavedSettings, discover
from bofl_sysfs.emulator import emulate
from driver_rigs import BOOT_ID, CPU, GPU, SAMPLES, every_board, level, pin
from rigs import put, read_tree

EMC = "/sys/kernel/debug/bpmp/debug/clk/emc"
HALT = "/sys/kernel/debug/bpmp/debug/bwmgr/bwmgr_halt"


def clock_files(files):
    return {path: files.read(path) for path in files.writers if "policy1/" not in path}


@every_board
def test_any_run_of_pins_holds_without_crossing_the_limits_and_is_undone(name, tmp_path):
    files, draw, limits = emulate(name), random.Random(0), {}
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
        clocks = {knob: draw.choice(rates) for knob, rates in board.levels.items()}
        pin(board, saved, clocks)
        assert files.true_clocks(busy=True) == files.true_clocks(busy=False) == clocks
        assert board.current_levels() == clocks
    time.sleep(0.01)
    assert board.mismatches(clocks) == {}
    assert saved.restore()
    assert clock_files(files) == first
    assert board.mismatches(clocks)
    assert not saved.restore()


def test_the_power_modes_caps_bound_the_levels_and_come_back(tmp_path):
    files = emulate("orin-nano")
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
        with pytest.raises(BoardError, match=f"{refused} is not a gpu level"):
            board.pin({"cpu": board.levels["cpu"][0], "gpu": refused})
    assert clock_files(files) == first
    saved.save(board)
    pin(board, saved, level(board, 1))
    saved.restore()
    assert clock_files(files) == first


def test_a_second_save_keeps_the_first(tmp_path):
    files = emulate("tx2")
    first, board, saved = clock_files(files), discover(files), SavedSettings(files, tmp_path)
    for index in (1, 2):
        saved.save(board)
        pin(board, saved, level(board, index))
    saved.restore()
    assert clock_files(files) == first


def test_settings_from_before_a_reboot_are_dropped(tmp_path):
    before, after = emulate("tx2"), emulate("tx2")
    before.write(f"{CPU}/policy0/scaling_max_freq", 345600)
    SavedSettings(before, tmp_path).save(discover(before))
    first = clock_files(after)
    assert not SavedSettings(after, tmp_path).restore()
    assert (clock_files(after), (tmp_path / "saved-settings.json").exists()) == (first, False)


def test_saved_settings_of_a_later_release_are_left_for_it(tmp_path):
    saved = SavedSettings(emulate("tx2"), tmp_path)
    saved.path.write_text(json.dumps({"version": 99}))
    with pytest.raises(BoardError, match="format 99"):
        saved.restore()
    assert saved.path.exists()


@every_board
@pytest.mark.parametrize("cap_index", [-2, -3, -4])  # above the pin, the pin itself, and below it
def test_a_power_mode_set_under_a_pin_is_never_overwritten(name, cap_index, tmp_path):
    files, twin = emulate(name), emulate(name)
    board = discover(files)
    saved = SavedSettings(files, tmp_path)
    saved.save(board)
    pin(board, saved, {knob: rates[max(-3, -len(rates))] for knob, rates in board.levels.items()})
    for one in (files, twin):
        one.set_power_mode(2, {knob: board.levels[knob][cap_index] for knob in ("cpu", "gpu")})
    time.sleep(0.01)
    SavedSettings(files, tmp_path).restore()  # as another process would
    assert clock_files(files) == clock_files(twin)


def test_a_limit_set_by_hand_under_a_pin_stays_and_one_lowered_by_heat_does_not(tmp_path):
    for hot in (False, True):
        files = emulate("orin-nano")
        board, saved = discover(files), SavedSettings(files, tmp_path)
        saved.save(board)
        pin(board, saved, {"gpu": 918_000_000})
        files.heat(True) if hot else files.write(f"{GPU}/max_freq", 408_000_000)
        saved.restore()
        files.heat(False)
        limits = [int(files.read(f"{GPU}/{end}_freq")) for end in ("min", "max")]
        assert limits == [306_000_000, 1_020_000_000 if hot else 408_000_000]


def test_one_failed_write_does_not_stop_a_restore_and_it_can_be_repeated(tmp_path):
    files = emulate("orin-nano")
    first, board, saved, write = clock_files(files), discover(files), SavedSettings(files, tmp_path), files.write
    saved.save(board)
    pin(board, saved, level(board, 1))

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


def format_1(path):
    return {"version": 1, "settings": {f"{GPU}/max_freq": 612_000_000, path: 1}}


def format_2(knob, address, path, platform="Jetson"):
    knobs = {"emc": {"/sys/kernel/debug/bpmp/debug": {HALT: 1}}, knob: {address: {path: 1}}}
    return {"version": 2, "platform": platform, "knobs": knobs}


@pytest.mark.parametrize(
    "record",
    [
        {"version": 2},
        format_1("/etc/shadow"),
        format_1("/sys/power/rate"),
        format_1(f"{GPU}/../../../power/max_freq"),
        format_2("gpu", GPU, "/sys/power/rate"),
        format_2("gpu", GPU, f"{GPU}/cur_freq"),
        format_2("gpu", "/sys/power", "/sys/power/max_freq"),
        format_2("gpu", "/sys/class/devfreq/..", "/sys/class/devfreq/../max_freq"),
        format_2("cpu", "/sys/power", "/sys/power/scaling_max_freq"),
        format_2("gpu", GPU, f"{GPU}/max_freq", platform="Toaster"),
        None,
    ],
)
def test_saved_settings_that_are_damaged_or_name_another_file_are_set_aside_unwritten(tmp_path, record):
    files, writes = emulate("orin-nano"), []
    files.write = lambda *write: writes.append(write)
    saved = SavedSettings(files, tmp_path)
    saved.path.write_text(text := json.dumps({**record, "boot_id": files.read(BOOT_ID), "mode": 0}) if record else "{")
    assert (saved.restore(), writes) == (False, [])
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("saved-settings.json.damaged-1", text)]


def test_saved_settings_name_each_knob_and_its_controls(tmp_path):
    files = emulate("nano")
    SavedSettings(files, tmp_path).save(discover(files))
    cpu, gpu, emc = f"{CPU}/policy0", "/sys/class/devfreq/57000000.gpu", "/sys/kernel/debug/clk/override.emc"
    assert json.loads((tmp_path / "saved-settings.json").read_text()) == {
        "version": 2,
        "boot_id": files.read(BOOT_ID),
        "mode": 0,
        "platform": "Jetson",
        "knobs": {
            "cpu": {cpu: {f"{cpu}/scaling_min_freq": 102_000, f"{cpu}/scaling_max_freq": 1_479_000}},
            "gpu": {gpu: {f"{gpu}/min_freq": 76_800_000, f"{gpu}/max_freq": 921_600_000}},
            "emc": {emc: {f"{emc}/clk_state": 0}},
        },
    }


@pytest.mark.parametrize("sample", ["nano", "nano-locked", "tx2", "orin-nano", "thor", "orin-nano-format-2"])
@pytest.mark.parametrize("with_journal", [True, False])
def test_what_a_killed_agent_of_an_earlier_version_left_is_put_back(sample, with_journal, tmp_path):
    files = emulate(sample.removesuffix("-locked").removesuffix("-format-2"))
    if sample == "nano-locked":
        files.write("/sys/kernel/debug/clk/override.emc/clk_update_rate", 1_600_000_000)
        files.write("/sys/kernel/debug/clk/override.emc/clk_state", 1)
    first, idle = clock_files(files), files.true_clocks(busy=False)
    shutil.copytree(SAMPLES / sample, tmp_path, dirs_exist_ok=True)
    files.set(BOOT_ID, json.loads((tmp_path / "saved-settings.json").read_text())["boot_id"])
    for path, values in json.loads((tmp_path / "written.json").read_text()).items():
        files.write(path, values[-1])
    if not with_journal:
        (tmp_path / "written.json").unlink()
    time.sleep(0.01)
    assert files.true_clocks(busy=False) != idle
    assert SavedSettings(files, tmp_path).restore()
    assert (clock_files(files), files.true_clocks(busy=False)) == (first, idle)


def test_the_other_clocks_go_back_on_an_unknown_board_whose_gpu_has_vanished(tmp_path):
    root = write_tree(emulate("orin-nano"), tmp_path / "board")
    files, gpu = RealFiles(root), root / GPU[1:]
    first, board, saved = read_tree(root / "sys/devices"), discover(files), SavedSettings(files, tmp_path)
    saved.save(board)
    pin(board, saved, level(board, 1))
    put(root, "/proc/device-tree", compatible="acme,carrier")
    gpu.rename(tmp_path / "gpu")
    with pytest.raises(BoardError, match="gpu/max_freq: No such file"):
        SavedSettings(files, tmp_path).restore()
    assert (read_tree(root / "sys/devices"), files.read(HALT)) == (first, "0")
    (tmp_path / "gpu").rename(gpu)
    assert SavedSettings(files, tmp_path).restore()
    assert files.read(f"{GPU}/max_freq") == "1020000000"


def test_a_journal_that_outgrew_its_room_and_shrank_can_still_be_read(tmp_path):
    saved, paths = SavedSettings(emulate("nano"), tmp_path), [f"/sys/{number}" for number in range(200)]
    for value in (10**9, 1, 1, 1):
        saved.record_writes(dict.fromkeys(paths, value))
    assert json.loads((tmp_path / "written.json").read_text()) == {path: [1, 1, 1] for path in paths}

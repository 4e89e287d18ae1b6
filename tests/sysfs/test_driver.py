import errno
import json
import random
import time

import pytest

from benchmarks.agents import write_tree
from bofl_sysfs import BoardError, RealFiles, SavedSettings, discover, modes, profiles
from bofl_sysfs.emulator import board_levels, emulate
from bofl_sysfs.files import SnapshotFiles
from rigs import MEASUREMENTS, needs_measurements, put

every_board = pytest.mark.parametrize(
    "name", [f"{one.name}@{l4t}" for one in profiles.boards() for l4t in one.emulation["l4t"]]
)
CPU = "/sys/devices/system/cpu/cpufreq"
GPU = "/sys/class/devfreq/17000000.gpu"
EMC = "/sys/kernel/debug/bpmp/debug/clk/emc"
HALT = "/sys/kernel/debug/bpmp/debug/bwmgr/bwmgr_halt"


def clock_files(files):
    return {path: files.read(path) for path in files.writable_paths() if "policy1/" not in path}


def pin(board, saved, clocks):
    saved.note(board.pinned(clocks))
    board.pin(clocks)


def level(board, index):
    return {domain: rates[index] for domain, rates in board.levels.items()}


@every_board
def test_each_board_is_found_with_its_levels_from_plain_files_too(name, tmp_path):
    files = emulate(name)
    for board in (discover(files), discover(RealFiles(write_tree(files, tmp_path)))):
        assert (board.profile.name, board.problems) == (name.partition("@")[0], [])
        assert board.levels == board_levels(board.profile)
        assert board.sensor.watts() == pytest.approx(files.physics.idle_watts, rel=0.06)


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
        clocks = {domain: draw.choice(rates) for domain, rates in board.levels.items()}
        pin(board, saved, clocks)
        assert files.true_clocks(busy=True) == files.true_clocks(busy=False) == tuple(clocks.values())
        assert board.current_clocks() == clocks
    time.sleep(0.01)
    assert board.slips(clocks) == {}
    assert saved.restore()
    assert clock_files(files) == first
    assert board.slips(clocks)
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
        with pytest.raises(BoardError, match=f"{refused} Hz is not a gpu level"):
            board.pin({"cpu": board.levels["cpu"][0], "gpu": refused})
    assert clock_files(files) == first
    saved.save(board)
    pin(board, saved, level(board, 1))
    saved.restore()
    assert clock_files(files) == first


def test_clusters_with_different_caps_each_stay_within_their_own():
    files = emulate("orin-nano")
    files.write(f"{CPU}/policy4/scaling_max_freq", 729600)
    time.sleep(0.01)
    board = discover(files)
    board.pin(level(board, -1))
    assert [files.read(f"{CPU}/policy{n}/scaling_cur_freq") for n in (0, 4)] == ["1728000", "729600"]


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


@pytest.mark.parametrize("text", ["{", '{"version": 1, "boot_id": null, "mode": 0, "settings": {"/etc/shadow": 1}}'])
def test_damaged_saved_settings_are_set_aside_unwritten(tmp_path, text):
    saved = SavedSettings(emulate("tx2"), tmp_path)
    saved.path.write_text(text)
    assert not saved.restore()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("saved-settings.json.damaged-1", text)]


def test_saved_settings_of_format_1_are_put_back(tmp_path):
    files = emulate("orin-nano")
    files.set("/proc/sys/kernel/random/boot_id", "b")
    record = {"version": 1, "boot_id": "b", "mode": 0, "settings": {f"{GPU}/max_freq": 612_000_000}}
    (tmp_path / "saved-settings.json").write_text(json.dumps(record))
    assert SavedSettings(files, tmp_path).restore()
    assert files.read(f"{GPU}/max_freq") == "612000000"


@every_board
@pytest.mark.parametrize("cap_index", [-2, -3, -4])  # above the pin, the pin itself, and below it
def test_a_power_mode_set_under_a_pin_is_never_overwritten(name, cap_index, tmp_path):
    files, twin = emulate(name), emulate(name)
    board = discover(files)
    saved = SavedSettings(files, tmp_path)
    saved.save(board)
    pin(board, saved, {domain: rates[max(-3, -len(rates))] for domain, rates in board.levels.items()})
    for one in (files, twin):
        one.set_power_mode(2, {domain: board.levels[domain][cap_index] for domain in ("cpu", "gpu")})
    time.sleep(0.01)
    assert saved.mode_changed()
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


@needs_measurements
def test_the_caps_of_a_real_nvpmodel_conf():
    text = (MEASUREMENTS.parent / "orin-nano/nvpmodel.conf").read_text()
    files = SnapshotFiles({"/etc/nvpmodel.conf": text})
    assert modes.mode_name(files, 1) == "25W"
    assert modes.mode_caps(files, 0) == {**{f"cpu{n}": 1497600 for n in range(6)}, "gpu": 612e6, "emc": 2133e6}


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
    put(tmp_path, "/proc/device-tree", compatible="acme,carrier\0nvidia,tegra999\0")
    with pytest.raises(BoardError, match=r"unknown board.*describe it in /etc/bofl/board.toml"):
        discover(RealFiles(tmp_path))


def test_a_known_chip_on_an_unknown_module_is_told_by_its_rails():
    files = emulate("agx-orin")
    files.set("/proc/device-tree/compatible", "acme,carrier\0nvidia,tegra234")
    assert discover(files).profile.total_rails == ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]


def test_a_user_can_describe_a_board():
    files = emulate("orin-nano")
    files.set("/proc/device-tree/compatible", "acme,carrier")
    files.set("/etc/bofl/board.toml", 'title = "Ours"\ntotal_rails = ["VDD_CPU_GPU_CV", "VDD_SOC"]')
    board = discover(files)
    assert (board.profile.title, board.problems) == ("Ours", [])
    assert board.sensor.watts() == pytest.approx(0.75 * files.physics.idle_watts, rel=0.06)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title =", "not TOML"),
        ('title = "A"\nrails = []', "key 'rails'"),
        ('title = "A"\ntotal_rails = "X"', "needs the rails"),
    ],
)
def test_a_bad_description_is_named(text, message):
    with pytest.raises(BoardError, match=message):
        discover(SnapshotFiles({"/etc/bofl/board.toml": text}))

"""Boards and PCs whose knobs are found, not known."""

import pytest

from bofl.pacing import Knob, Space
from bofl.pacing.space import MOST_SETTINGS
from bofl_sysfs import RealFiles, SavedSettings, discover
from bofl_sysfs.bundle import write_bundle
from driver_rigs import CPU, pin
from rigs import put, read_tree

MHZ, DEVFREQ = 1_000_000, "/sys/class/devfreq"


def put_clock(root, folder, mhz, prefix="", unit=MHZ):
    rates = [unit * one for one in mhz]
    values = {"available_frequencies": " ".join(map(str, rates)), "max_freq": rates[-1]}
    values |= {"min_freq": rates[0], "cur_freq": rates[0]}
    put(root, folder, **{prefix + name: value for name, value in values.items()})


def put_cluster(root, core, mhz):
    put_clock(root, f"{CPU}/policy{core}", mhz, "scaling_", 1000)
    put(root, f"{CPU}/policy{core}", cpuinfo_min_freq=1000 * mhz[0], cpuinfo_max_freq=1000 * mhz[-1])


def usable_mhz(board, floor=None):
    return {name: [hz // MHZ for hz in board.usable_levels(knob, floor)] for name, knob in board.knobs.items()}


@pytest.fixture
def rk3588(tmp_path):
    root = tmp_path / "rock"
    put(root, "/proc/device-tree", compatible="radxa,rock-5b\0rockchip,rk3588\0", model="Radxa ROCK 5B\0")
    for core, mhz in {0: [408, 1008, 1800], 4: [408, 1200, 2256], 6: [408, 1200, 2304]}.items():
        put_cluster(root, core, mhz)
    put_clock(root, f"{DEVFREQ}/fb000000.gpu", [300, 600, 1000])
    put_clock(root, f"{DEVFREQ}/dmc", [528, 1068, 2112])
    put_clock(root, f"{DEVFREQ}/fdab0000.npu", [300, 1000])
    return root


def test_an_arm_board_has_a_knob_for_each_kind_of_cluster_its_gpu_and_its_memory(rk3588):
    board = discover(RealFiles(rk3588))
    assert (board.name, board.title, board.mode) == ("radxa-rock-5b", "Radxa ROCK 5B", "unmetered")
    assert usable_mhz(board) == {
        "cpu": [408, 1200, 2256, 2304],
        "cpu_little": [408, 1008, 1800],
        "gpu": [300, 600, 1000],
        "mem": [1068, 2112],
    }
    assert usable_mhz(board, floor=0)["mem"] == [528, 1068, 2112]
    assert [knob.role for knob in board.knobs.values()] == ["host", "host", "accelerator", "memory"]


def test_each_cluster_gets_its_own_rate_and_another_process_puts_all_back(rk3588, tmp_path):
    first, board = read_tree(rk3588), discover(RealFiles(rk3588))
    (saved := SavedSettings(board.files, tmp_path)).save(board)
    pin(board, saved, {"cpu": 2304 * MHZ, "cpu_little": 1008 * MHZ, "gpu": 600 * MHZ, "mem": 1068 * MHZ})
    floors = [board.files.read(f"{CPU}/policy{core}/scaling_min_freq") for core in (0, 4, 6)]
    assert (floors, board.files.read(f"{DEVFREQ}/dmc/max_freq")) == (["1008000", "2256000", "2304000"], "1068000000")
    assert SavedSettings(RealFiles(rk3588), tmp_path).restore()
    assert read_tree(rk3588) == first


def test_long_lists_are_thinned_with_both_ends_kept_so_that_the_space_can_be_searched(rk3588):
    for core, top in {0: 3600, 4: 5200, 6: 5200}.items():
        put_cluster(rk3588, core, range(400, top + 1, 25))
    put_clock(rk3588, f"{DEVFREQ}/fb000000.gpu", range(100, 1001, 10))
    levels = usable_mhz(discover(RealFiles(rk3588)))
    assert [(len(mhz), mhz[0], mhz[-1]) for mhz in levels.values()][:3] == [
        (15, 400, 5200),
        (15, 400, 3600),
        (15, 100, 1000),
    ]
    assert Space([Knob.named(name, mhz) for name, mhz in levels.items()]).size < MOST_SETTINGS


def pc(root, processor="12th Gen Intel(R) Core(TM) i7-12700", mhz=800, present="0-19", product="OptiPlex 7000"):
    put(root, "/proc", cpuinfo=f"processor\t: 0\nmodel\t\t: 151\nmodel name\t: {processor}\ncpu MHz\t\t: {mhz}")
    put(root, "/sys/devices/system/cpu", present=present)
    put(root, "/sys/class/dmi/id", product_name=product)
    return discover(RealFiles(root))


@pytest.mark.parametrize(
    "unlike", [{"processor": "12th Gen Intel(R) Core(TM) i7-12700T"}, {"present": "0-11"}, {"product": "NUC12"}]
)
def test_only_like_pcs_have_one_name(tmp_path, unlike):
    name = pc(tmp_path).name
    assert name.startswith("pc-core-i7-12700-")
    assert pc(tmp_path, mhz=4100).name == name != pc(tmp_path, **unlike).name


@pytest.mark.parametrize(
    ("processor", "title"),
    [
        ("AMD Ryzen 9 5950X 16-Core Processor", "PC with AMD Ryzen 9 5950X"),
        ("AMD Ryzen 7 7840U w/ Radeon  780M Graphics", "PC with AMD Ryzen 7 7840U"),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", "PC with Intel Xeon E5-2680 v4"),
        ("\x1b\x07", "PC"),
    ],
)
def test_a_pc_is_titled_by_its_processor(tmp_path, processor, title):
    assert pc(tmp_path, processor).title == title


def test_an_arm_machine_with_no_device_tree_is_named_by_its_core_and_its_bundle_has_no_serial_number(tmp_path):
    put(tmp_path, "/proc", cpuinfo="CPU part\t: 0xd0b\nSerial\t\t: 10000000abcdef01")
    names = set()
    for core in ("0x414fd0b1", "0x410fd4f0"):
        put(tmp_path, "/sys/devices/system/cpu/cpu0/regs/identification", midr_el1=core)
        names.add(discover(RealFiles(tmp_path)).name)
    write_bundle(RealFiles(tmp_path), tmp_path / "bundle.json")
    assert (len(names), "abcdef01" in (tmp_path / "bundle.json").read_text()) == (2, False)


def test_a_pc_at_95_degrees_is_paced_unless_the_kernel_is_cooling_it(tmp_path):
    put(tmp_path, "/sys/class/thermal/thermal_zone0", type="x86_pkg_temp", temp=98000)
    put(tmp_path, "/sys/class/thermal/cooling_device0", type="intel_powerclamp", cur_state=-1)
    put(tmp_path, "/sys/class/thermal/cooling_device1", type="Processor", cur_state=0)
    put(tmp_path, "/sys/class/thermal/cooling_device2", type="Fan", cur_state=1)
    throttling = pc(tmp_path).throttling
    assert (throttling.heat(), throttling.hottest_celsius()) == (None, 98)
    put(tmp_path, "/sys/class/thermal/cooling_device1", cur_state=2)
    assert throttling.heat() == "Processor is capping its clock"


def test_a_machine_with_nothing_is_still_a_device_and_says_what_it_lacks(tmp_path):
    device = discover(RealFiles(tmp_path))
    assert (device.title, device.mode, device.levels, device.watts()) == ("PC", "times", {}, None)
    assert ["virtual machine" in device.problems[0], "[meter]" in device.problems[1]] == [True, True]

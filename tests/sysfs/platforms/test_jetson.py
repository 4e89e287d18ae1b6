import time

import pytest

from benchmarks.agents import write_tree
from bofl_sysfs import BoardError, RealFiles, discover
from bofl_sysfs.bundle import RecordedFiles
from bofl_sysfs.controls.limits import Cpufreq
from bofl_sysfs.emulator import emulate
from bofl_sysfs.platforms.jetson import Jetson
from driver_rigs import CPU, every_board, level
from rigs import MEASUREMENTS, needs_measurements, put


def steps(first, last, step=76.8):
    return " ".join(f"{first + n * step:.2f}" for n in range(round((last - first) / step) + 1))


# MHz, as the sources in docs/boards.md report them from real boards. A list that ends in + is known to have more.
ORIN_MEMORY = "204 665.6 2133 3199"
REPORTED = {
    "nano": {
        "cpu": "102 204 307.2 403.2 518.4 614.4 710.4 825.6 921.6 1036.8 1132.8 1224 1326 1428 1479",
        "gpu": steps(76.8, 921.6),
        "emc": "204 1600",
    },
    "tx2": {
        "cpu": steps(345.6, 2035.2, 153.6),
        "gpu": "114.75 216.75 318.75 420.75 522.75 624.75 726.75 854.25 930.75 1032.75 1122 1236.75 1300.5",
        "emc": "204 800 1062.4 1331.2 1600 1866 +",
    },
    "agx-xavier": {
        "cpu": steps(115.2, 2265.6),
        "gpu": "114.75 216.75 318.75 420.75 522.75 624.75 675.75 828.75 905.25 1032.75 1198.5 1236.75 1338.75 1377",
        "emc": "204 408 665.6 800 1065.6 1331.2 1600 1866 2133",
    },
    "xavier-nx": {
        "cpu": steps(115.2, 1881.6) + " 1907.2",
        "gpu": "114.75 204 306 408 510 599.25 701.25 752.25 803.25 854.25 905.25 956.25 1007.25 1058.25 1109.25",
    },
    "agx-orin": {"cpu": steps(115.2, 2188.8) + " 2201.6", "gpu": steps(306, 1224, 102) + " 1300.5", "emc": ORIN_MEMORY},
    "orin-nx": {"cpu": steps(115.2, 1958.4) + " 1984", "gpu": steps(306, 918, 102), "emc": ORIN_MEMORY},
    "orin-nano": {"cpu": steps(115.2, 1728), "gpu": steps(306, 1020, 102), "emc": ORIN_MEMORY},
    "thor": {"cpu": "972 2601 +", "gpu": "315 1575 +", "emc": "665.6 3200 4266 +"},
}


@every_board
def test_each_board_is_found_with_the_levels_of_a_real_one_from_plain_files_too(name, tmp_path):
    files, model = emulate(name), name.partition("@")[0]
    for board in (discover(files), discover(RealFiles(write_tree(files, tmp_path)))):
        assert (board.name, board.problems) == (model, [])
        roles = [(knob.name, knob.unit, knob.role) for knob in board.knobs.values()]
        assert roles == [("cpu", "hz", "host"), ("gpu", "hz", "accelerator"), ("emc", "hz", "memory")]
        for knob, listed in REPORTED[model].items():
            rates, found = [round(1e6 * float(mhz)) for mhz in listed.rstrip("+").split()], board.levels[knob]
            assert [hz for hz in found if hz in rates or not listed.endswith("+")] == rates
            assert found[-1] == rates[-1]
        assert board.watts() == pytest.approx(files.physics.idle_watts, rel=0.06)


def test_clusters_with_different_caps_each_stay_within_their_own():
    files = emulate("orin-nano")
    files.write(f"{CPU}/policy4/scaling_max_freq", 729600)
    time.sleep(0.01)
    board = discover(files)
    board.pin(level(board, -1))
    assert [files.read(f"{CPU}/policy{n}/scaling_cur_freq") for n in (0, 4)] == ["1728000", "729600"]


@needs_measurements
def test_the_caps_of_a_real_nvpmodel_conf():
    text = (MEASUREMENTS.parent / "orin-nano/nvpmodel.conf").read_text()
    board = Jetson(RecordedFiles({"/etc/nvpmodel.conf": text, "/var/lib/nvpmodel/status": "pmode:0000"}))
    clusters = [board.mode_cap("cpu", Cpufreq(board.files, f"{CPU}/policy{core}")) for core in (0, 4)]
    assert (board.facts()["power_mode"], clusters) == ("15W", [1497600, 1497600])
    assert [board.mode_cap(knob, None) for knob in ("gpu", "emc")] == [612e6, 2133e6]


def test_what_a_board_lacks_is_left_alone_and_explained(tmp_path):
    put(tmp_path, "/proc/device-tree", compatible="nvidia,p2972-0000\0nvidia,tegra194\0")
    put(tmp_path, f"{CPU}/policy0", scaling_available_frequencies="2 1", scaling_min_freq=1, scaling_max_freq=2)
    put(tmp_path, "/sys/class/devfreq/15340000.vic", available_frequencies="1 2", min_freq=1, max_freq=2)
    board = discover(RealFiles(tmp_path))
    assert (board.levels, board.meter) == ({"cpu": [1000, 2000]}, None)
    assert [problem.split(":")[0] for problem in board.problems] == [
        "the gpu clock is left alone",
        "the emc clock is left alone",
        "no power sensor",
    ]


def test_another_machine_is_not_taken_for_a_known_board(tmp_path):
    with pytest.raises(BoardError, match="not a Jetson"):
        Jetson(RealFiles(tmp_path)).identify()
    put(tmp_path, "/proc/device-tree", compatible="acme,carrier\0nvidia,tegra999\0")
    with pytest.raises(BoardError, match=r"unknown board.*describe it in /etc/bofl/board.toml"):
        Jetson(RealFiles(tmp_path)).identify()


def test_a_known_chip_on_an_unknown_module_is_told_by_its_rails():
    files = emulate("agx-orin")
    files.set("/proc/device-tree/compatible", "acme,carrier\0nvidia,tegra234")
    assert discover(files).total_rails == ["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"]


def test_a_user_can_describe_a_board():
    files = emulate("orin-nano")
    files.set("/proc/device-tree/compatible", "acme,carrier")
    files.set("/etc/bofl/board.toml", 'title = "Ours"\ntotal_rails = ["VDD_CPU_GPU_CV", "VDD_SOC"]')
    board = discover(files)
    assert (board.title, board.problems) == ("Ours", [])
    assert board.meter.watts() == pytest.approx(0.75 * files.physics.idle_watts, rel=0.06)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title =", "not TOML"),
        ('title = "A"\nrails = []', "key 'rails'"),
        ('title = "A"\ntotal_rails = "X"', "needs the rails"),
    ],
)
def test_a_bad_description_is_named(text, message):
    board = discover(RecordedFiles({"/etc/bofl/board.toml": text}))
    assert (board.known, message in board.problems[0]) == (False, True)

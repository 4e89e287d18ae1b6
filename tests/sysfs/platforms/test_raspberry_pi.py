import pytest

from bofl_sysfs import discover
from bofl_sysfs.bundle import RecordedFiles
from bofl_sysfs.emulator import emulate
from driver_rigs import CPU

MHZ = 1_000_000


def pi(compatible, khz, current, **firmware):
    policy = {"available_frequencies": " ".join(map(str, khz)), "min_freq": current, "max_freq": max(khz)}
    contents = {f"{CPU}/policy0/scaling_{name}": str(value) for name, value in {**policy, "cur_freq": current}.items()}
    contents |= {f"/dev/vcio/{command.replace('_arm', ' arm')}": answer for command, answer in firmware.items()}
    return discover(RecordedFiles({"/proc/device-tree/compatible": compatible, **contents}))


def pi_3(flags, hz=1_200_000_000):
    answers = {"get_throttled": f"throttled={flags:#x}", "measure_clock_arm": f"frequency(45)={hz}"}
    return pi("raspberrypi,3-model-b-plus\0brcm,bcm2837", [600_000, 1_400_000], 1_400_000, **answers)


def test_the_firmwares_throttling_is_seen_though_cpufreq_shows_the_top_rate():
    board = pi_3(0x80008)
    assert board.throttling.heat() == "the firmware is slowing it for the soft temperature limit"
    assert board.current_levels() == {"cpu": 1200 * MHZ}


def test_a_true_clock_below_the_pin_is_a_mismatch_even_with_no_flag_set():
    assert pi_3(0).mismatches({"cpu": 1400 * MHZ}) == {"cpu": "it runs at 1200 MHz when set to 1400"}
    assert pi_3(0, hz=1_400_002_000).mismatches({"cpu": 1400 * MHZ}) == {}


def test_under_voltage_is_named_while_it_lasts_and_only_noted_afterwards():
    assert "under-voltage" in pi_3(0x50005).throttling.heat()
    board = pi_3(0x50000)
    assert (board.throttling.heat(), ["power supply" in note for note in board.notes()]) == (None, [True])


def test_a_pi_5s_six_levels_up_to_1500_mhz_are_one():
    files = emulate("pi5")
    assert files.read(f"{CPU}/policy0/scaling_available_frequencies").startswith("1000000 1100000")
    assert discover(files).levels == {"cpu": [mhz * MHZ for mhz in range(1500, 2401, 100)]}


@pytest.mark.parametrize(
    ("compatible", "name", "lowest_mhz"),
    [
        ("raspberrypi,4-model-b\0brcm,bcm2711", "pi4", 600),
        ("raspberrypi,5-model-b\0brcm,bcm2712", "pi5", 1500),
        ("raspberrypi,5-compute-module\0brcm,bcm2712", "pi5-compute-module", 1500),
        ("raspberrypi,model-zero-2-w\0brcm,bcm2837", "pi-model-zero-2-w", 600),
    ],
)
def test_each_model_has_its_own_name_and_says_if_its_firmware_is_out_of_reach(compatible, name, lowest_mhz):
    board = pi(compatible, [600_000, 1_500_000, 1_800_000], 600_000)
    assert (board.name, board.levels["cpu"][0], board.mode) == (name, lowest_mhz * MHZ, "unmetered")
    assert (board.throttling.heat(), board.current_levels()) == (None, {"cpu": 600 * MHZ})
    assert "the firmware does not answer through /dev/vcio" in board.problems[-1]

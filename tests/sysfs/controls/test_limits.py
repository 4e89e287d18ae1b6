"""cpufreq under each common driver, and devfreq, as plain files that hold what is written."""

import pytest

from bofl_sysfs import RealFiles
from bofl_sysfs.controls import turbo
from bofl_sysfs.controls.limits import CPU, Cpufreq, Devfreq, limits_at
from bofl_sysfs.device import Interference
from rigs import put, read_tree

MHZ = 1_000_000
INTEL = {"scaling_driver": "intel_pstate", "scaling_governor": "powersave", "base_frequency": 2_100_000}
PASSIVE = {**INTEL, "scaling_driver": "intel_cpufreq", "scaling_governor": "schedutil"}
AMD = {"scaling_driver": "amd-pstate-epp", "scaling_governor": "powersave", "amd_pstate_lowest_nonlinear_freq": 1114000}
ACPI = {"scaling_driver": "acpi-cpufreq", "scaling_governor": "ondemand"}


def policy(root, core=0, mhz=(400, 4700), table=(), **files):
    lowest, highest = (round(1000 * one) for one in (table[:: len(table) - 1] if table else mhz))
    ends = {"cpuinfo_min_freq": lowest, "cpuinfo_max_freq": highest, "scaling_cur_freq": lowest}
    listed = {"scaling_available_frequencies": " ".join(str(1000 * one) for one in table[::-1])} if table else {}
    limits = {"scaling_min_freq": lowest, "scaling_max_freq": highest, "related_cpus": core}
    put(root, folder := f"{CPU}/cpufreq/policy{core}", **{**ends, **listed, **limits, **files})
    return Cpufreq(RealFiles(root), folder)


def limits_mhz(control, level_mhz):
    assert level_mhz * MHZ in control.levels
    control.pin(level_mhz * MHZ)
    return [int(control.files.read(path)) / 1000 for path in (control.lower, control.upper)]


def test_a_driver_that_lists_no_rates_has_both_ends_and_round_rates_up_to_the_owners_cap(tmp_path):
    assert policy(tmp_path, mhz=(422.334, 812.5)).levels == [
        422_334_000,
        *range(500 * MHZ, 801 * MHZ, 100 * MHZ),
        812.5e6,
    ]
    assert policy(tmp_path, scaling_max_freq=650_000).levels == [400 * MHZ, 500 * MHZ, 600 * MHZ]


@pytest.mark.parametrize("mhz", [(0, 0), (900, 800), (400, 4e9)])
def test_a_policy_with_unsound_ends_has_no_levels(tmp_path, mhz):
    assert policy(tmp_path, mhz=mhz).levels == []


def test_amds_rates_that_save_no_voltage_are_left_out(tmp_path):
    assert policy(tmp_path, **AMD).levels[0] == 1200 * MHZ


@pytest.mark.parametrize("driver", [INTEL, PASSIVE, AMD])
def test_a_top_level_in_turbo_gives_the_owners_limits_back_and_the_others_are_pins(tmp_path, driver):
    control = policy(tmp_path, **driver, scaling_min_freq=800_000, scaling_max_freq=4_250_000)
    assert [limits_mhz(control, mhz) for mhz in (1500, 4200, 3000)] == [[1500, 1500], [800, 4250], [3000, 3000]]


@pytest.mark.parametrize(
    ("files", "top_mhz"),
    [
        ({**PASSIVE, "scaling_governor": "powersave"}, 4700),  # which would run at the lowest rate
        ({**INTEL, "scaling_max_freq": 2_000_000}, 2000),
        ({"scaling_driver": "cpufreq-dt", "table": [408, 1200, 1800]}, 1800),
        ({**ACPI, "table": [1400, 1600, 1800]}, 1800),
    ],
)
def test_the_top_level_is_a_pin_without_turbo_or_a_governor_that_reaches_it(tmp_path, files, top_mhz):
    assert limits_mhz(policy(tmp_path, **files), top_mhz) == [top_mhz, top_mhz]


def test_acpis_turbo_entry_and_amds_boosted_top_entry_release_the_policy(tmp_path):
    intel = policy(tmp_path, table=[800, 2400, 2401], **ACPI)
    assert [limits_mhz(intel, mhz) for mhz in (2400, 2401)] == [[2400, 2400], [800, 2401]]
    put(tmp_path, f"{CPU}/cpufreq", boost=1)
    amd = policy(tmp_path, table=[1400, 1600, 1800], scaling_cur_freq=2_226_000, **ACPI)
    assert (limits_mhz(amd, 1800), amd.mismatch(1800 * MHZ)) == ([1400, 1800], None)


def test_a_boost_rate_outside_the_table_is_the_top_level(tmp_path):
    boost = {"scaling_boost_frequencies": 2_000_000, "scaling_max_freq": 2_000_000, "cpuinfo_max_freq": 2_000_000}
    assert limits_mhz(policy(tmp_path, table=[408, 1800], **boost), 2000) == [408, 2000]


def test_a_cap_that_reads_back_but_is_exceeded_is_a_mismatch_unless_it_is_in_turbo(tmp_path):
    control = policy(tmp_path, **INTEL, scaling_cur_freq=3_400_000)
    limits_mhz(control, 2000)
    assert (control.mismatch(2000 * MHZ), control.current()) == ("it runs at 3400 MHz when set to 2000", 3400 * MHZ)
    limits_mhz(control, 3000)
    assert control.mismatch(3000 * MHZ) is None


def test_without_a_stated_base_rate_turbo_begins_where_its_share_of_the_range_does(tmp_path):
    put(tmp_path, f"{CPU}/intel_pstate", turbo_pct=25)
    control, held = policy(tmp_path, mhz=(800, 3600), scaling_cur_freq=3_400_000), []
    for mhz in (2900, 3000):
        limits_mhz(control, mhz)
        held.append(control.mismatch(mhz * MHZ) is None)
    assert held == [False, True]


def test_only_a_busy_cores_rate_counts_against_its_pin(tmp_path, monkeypatch):
    monkeypatch.setattr(turbo, "BUSY_SECONDS", 0)
    control, found = policy(tmp_path, **INTEL, scaling_cur_freq=2_496_000), []
    limits_mhz(control, 1000)
    for idle_ticks in (50, 60, 60):
        put(tmp_path, "/proc", stat=f"cpu  1 2 3 4 5\ncpu0 7 0 3 {idle_ticks} 0 0 0\n")
        found.append(control.mismatch(1000 * MHZ))
    assert found == [None, None, "it runs at 2496 MHz when set to 1000"]


def test_while_turbo_is_off_the_base_rate_is_not_taken_for_the_widest_limit(tmp_path):
    put(tmp_path, f"{CPU}/intel_pstate", no_turbo=1)
    control = policy(tmp_path, mhz=(400, 2100), **INTEL)
    assert (limits_mhz(control, 2100), control.next_wider(control.upper, 2_100_000)) == ([2100, 2100], 2**31 - 1)


def test_offline_cores_have_no_levels_and_no_core_is_ever_taken_offline_or_brought_back(tmp_path):
    for core in range(4):
        policy(tmp_path, core, **INTEL, scaling_cur_freq=2_000_000 * (core < 2))
        put(tmp_path, f"{CPU}/cpu{core}", online=int(core < 2))
    first, running = read_tree(tmp_path), [one for one in Cpufreq.clusters(RealFiles(tmp_path)) if one.levels]
    assert [one.current() for one in running] == [2000 * MHZ] * 2
    for control in running:
        saved = control.snapshot()
        control.pin(control.levels[0])
        assert {
            path: text for path, text in read_tree(tmp_path).items() if "online" in str(path)
        }.items() < first.items()
        control.restore(saved, Interference({}, None))
    assert read_tree(tmp_path) == first


@pytest.mark.parametrize(
    ("tops_mhz", "capacities", "atoms", "kinds"),
    [
        ({0: 5000, 1: 5000, 2: 4800, 10: 4800}, {}, "", [[0, 1, 2, 10]]),  # favoured cores
        ({0: 5200, 1: 5100, 2: 3900, 3: 3900}, {}, "", [[2, 3], [0, 1]]),
        ({0: 5100, 1: 5000, 2: 4600, 3: 4600}, {}, "2-3", [[2, 3], [0, 1]]),  # only the kernel's list tells these apart
        ({0: 1800, 4: 2016, 6: 2064}, {0: 414, 4: 1000, 6: 1024}, "", [[0], [4, 6]]),  # an RK3588
        ({}, {}, "", []),
    ],
)
def test_like_clusters_are_grouped_slowest_first(tmp_path, tops_mhz, capacities, atoms, kinds):
    put(tmp_path, "/sys/devices/cpu_atom", cpus=atoms)
    for core, mhz in tops_mhz.items():
        policy(tmp_path, core, mhz=(400, mhz))
    for core, capacity in capacities.items():
        put(tmp_path, f"{CPU}/cpu{core}", cpu_capacity=capacity)
    assert [[one.first_core for one in kind] for kind in Cpufreq.kinds(RealFiles(tmp_path))] == kinds


def test_devfreq_rates_that_are_not_whole_khz_are_levels_and_read_back(tmp_path):
    folder = "/sys/class/devfreq/soc:qcom,gpubw"
    put(tmp_path, folder, available_frequencies="666666666 266666666", min_freq=266_666_666, max_freq=666_666_666)
    control = limits_at(RealFiles(tmp_path), folder)
    assert control.levels == [266_666_666, 666_666_666]
    put(tmp_path, folder, min_freq=266_666_000, max_freq=266_667_000)
    written = dict.fromkeys(control.paths, (266_666_666,))
    assert (control.mismatch(266_666_666), control.foreign_values(written)) == (None, {})


def test_an_old_devfreqs_limits_of_0_are_no_limits_and_come_back(tmp_path):
    put(
        tmp_path, folder := "/sys/class/devfreq/ffe40000.gpu", available_frequencies="2000 8000", min_freq=0, max_freq=0
    )
    first, control = read_tree(tmp_path), Devfreq(RealFiles(tmp_path), folder)
    assert (control.levels, list(control.values_for(8000))) == ([2000, 8000], [control.lower, control.upper])
    saved = control.snapshot()
    control.pin(2000)
    control.restore(saved, Interference({}, None))
    assert read_tree(tmp_path) == first

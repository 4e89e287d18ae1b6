"""The emulated board keeps the kernel's rules, or the driver's tests would prove nothing."""

import math
from itertools import product

import pytest

from bofl.pacing import Setting
from bofl_sysfs import BoardError, discover
from bofl_sysfs.emulator import emulate
from driver_rigs import SAMPLES
from rigs import formula_table

EMC = "/sys/kernel/debug/bpmp/debug/clk/emc"


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_an_old_kernel_refuses_crossed_limits_and_writes_to_an_offline_cluster():
    files, gpu = emulate("tx2"), "/sys/class/devfreq/17000000.gp10b"
    files.write(f"{gpu}/max_freq", 420_750_000)
    for path in (f"{gpu}/min_freq", "/sys/devices/system/cpu/cpufreq/policy1/scaling_max_freq"):
        with pytest.raises(OSError, match="Invalid argument"):
            files.write(path, 1_122_000_000)


def test_a_new_kernel_shows_a_cpu_limit_late():
    clock, path = Clock(), "/sys/devices/system/cpu/cpufreq/policy0/scaling_max_freq"
    files = emulate("orin-nano", clock=clock)
    files.write(path, 729600)
    assert files.read(path) == "1728000"
    clock.now += 0.01
    assert files.read(path) == "729600"


def test_a_new_kernel_rounds_a_cpus_cap_down_unless_no_rate_is_left_between_its_limits():
    clock, prefix, shown = Clock(), "/sys/devices/system/cpu/cpufreq/policy0/scaling_", []
    files = emulate("orin-nano", clock=clock)
    for name, khz in (("max", 900_000), ("min", 1_344_000)):
        files.write(f"{prefix}{name}_freq", khz)
        clock.now += 0.01
        shown.append([int(files.read(f"{prefix}{end}_freq")) for end in ("min", "max")])
    assert shown == [[115_200, 883_200], [960_000, 960_000]]


def test_the_memory_clock_rounds_up_and_holds_only_with_the_manager_halted():
    files = emulate("orin-nano")
    files.write(f"{EMC}/mrq_rate_locked", 1)
    files.write(f"{EMC}/rate", 1_600_000_000)
    assert (files.read(f"{EMC}/rate"), files.true_clocks(busy=False)["emc"]) == ("2133000000", 204_000_000)
    files.write("/sys/kernel/debug/bpmp/debug/bwmgr/bwmgr_halt", 1)
    assert files.true_clocks(busy=False)["emc"] == 2_133_000_000


def test_work_follows_the_clocks_and_the_sensor_lags_behind_it():
    clock, table = Clock(), formula_table("orin-nano")
    files = emulate("orin-nano", clock=clock)
    board, load, top, slow = discover(files), files.start_load(), max(table), sorted(table)[len(table) // 2]
    idle, busy = files.physics.idle_watts, table[top].joules / table[top].seconds
    board.pin(top.by_name())
    load.allow(1000)
    clock.now = 0.45
    assert board.meter.watts() == pytest.approx(busy - (busy - idle) / math.e, rel=0.03)
    board.pin(slow.by_name())
    left = 1000 - 0.45 / table[top].seconds
    assert load.seconds_until(1000) == pytest.approx(left * table[slow].seconds, rel=0.005)


def test_a_nanos_override_counts_references_never_shows_its_request_and_outranks_the_cap():
    files, folder = emulate("nano"), "/sys/kernel/debug/clk/override.emc"
    files.set_power_mode(1, {"emc": 204_000_000})
    files.write(f"{folder}/clk_update_rate", 1_600_000_000)
    seen = []
    for state in (0, 1, 1, 0, 0):
        files.write(f"{folder}/clk_state", state)
        seen.append([int(files.read(f"{folder}/clk_{name}")) for name in ("state", "update_rate", "rate")])
    assert seen == [[0, 0, 204e6], *[[1, 1, 1600e6]] * 3, [0, 0, 204e6]]


@pytest.mark.parametrize("columns", [["gpu_hz"], ["emc_hz", "cpu_hz"]])
def test_a_table_of_fewer_knobs_in_any_order_gives_a_board_with_only_those(columns):
    rates = {"cpu_hz": [500_000_000, 900_000_000], "gpu_hz": [306_000_000, 612_000_000], "emc_hz": [665_600_000]}
    settings = [Setting.from_columns(dict(zip(columns, one, strict=True))) for one in product(*map(rates.get, columns))]
    files = emulate("orin-nano", dict(zip(settings, [(0.3, 1.5), (0.1, 1.0)], strict=True)))
    board = discover(files)
    assert board.levels == {column.removesuffix("_hz"): rates[column] for column in columns}
    board.pin(settings[0].by_name())
    assert files.physics.batch_seconds() == 0.3


def test_a_table_with_a_knob_that_no_jetson_has_is_refused():
    with pytest.raises(BoardError, match="the table has the knob npu_hz"):
        emulate("orin-nano", {Setting.from_columns({"gpu_hz": 306_000_000, "npu_hz": 1}): (0.1, 1.0)})


def test_a_bundle_that_the_first_release_wrote_comes_to_life():
    files = emulate(str(SAMPLES / "nano-bundle.json"))
    board, setting = discover(files), {"cpu": 921_600_000, "gpu": 460_800_000, "emc": 1_600_000_000}
    board.pin(setting)
    assert (board.name, board.problems, files.true_clocks(busy=False)) == ("nano", [], setting)


def watts_over(files, clock, seconds):
    with files.physics.now():
        before = files.physics.joules
    clock.now += seconds
    with files.physics.now():
        return (files.physics.joules - before) / seconds


def test_the_governors_hold_the_memory_below_its_top_and_give_the_cpu_what_its_load_needs():
    light, heavy = (emulate("orin-nano", workload).true_clocks(busy=True) for workload in ("resnet50", "lstm"))
    assert (light["gpu"], light["emc"]) == (1_020_000_000, 2_133_000_000)
    assert light["cpu"] < heavy["cpu"] < 1_728_000_000


def test_pinned_clocks_raise_the_idle_power_as_on_a_measured_orin_nano_and_a_busy_host_raises_it_too():
    files, watts = emulate("orin-nano", clock=(clock := Clock())), []
    unpinned, board = watts_over(files, clock, 1), discover(files)
    for emc in (665_600_000, 2_133_000_000, 3_199_000_000):
        board.pin({"cpu": 1_728_000_000, "gpu": 1_020_000_000, "emc": emc})
        watts.append(watts_over(files, clock, 1))
    assert [one / watts[0] for one in watts] == pytest.approx([1, 5.8 / 5.5, 6.9 / 5.5], rel=0.05)
    assert unpinned == pytest.approx(files.physics.idle_watts)
    files.physics.host_busy = True
    assert unpinned < watts[0] < watts[-1] < watts_over(files, clock, 1)


def test_other_work_takes_the_clients_time_at_top_clocks_and_slows_by_a_factor_of_its_own():
    table, seconds, joules = formula_table("orin-nano"), [], []
    top = max(table)
    for setting in (top, slow := top.replace(cpu=806_400_000, gpu=816_000_000)):
        files = emulate("orin-nano", clock=(clock := Clock()))
        discover(files).pin(setting.by_name())
        (load := files.start_load()).stop_at(0, other_work=True)
        watts = watts_over(files, clock, 2)
        seconds.append(2 + load.end_other_work())
        joules.append(watts * seconds[-1])
        clock.now += seconds[-1] - 2 + 1e-6
        assert (load.end_other_work(), files.physics.activity) == (0, "idle")
    assert seconds[0] == pytest.approx(2)
    assert seconds[1] / 2 > 1.1 * table[slow].seconds / table[top].seconds > 1.2
    assert joules[1] < 0.95 * joules[0]

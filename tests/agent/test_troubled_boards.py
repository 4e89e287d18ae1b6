"""Faults that other tools had in setting a real board's clocks, with the real daemon on a board served by FUSE."""

import errno
import itertools
import json
import time

import pytest

import bofl
from benchmarks.agents import profile_of, wait_for, write_tree
from bofl.pacing import Pacer
from bofl_sysfs.emulator import emulate
from rigs import command, needs_fuse, put, read_tree

CPU = "/sys/devices/system/cpu"
GPU = "/sys/class/devfreq/17000000.gpu"
BPMP = "/sys/kernel/debug/bpmp/debug"
TX2_MEMORY_KHZ = [40800, 68000, 102000, 204000, 408000, 665600, 800000, 1062400, 1331200, 1600000, 1866000]


@pytest.fixture
def tx2(tmp_path):
    """As plain files, with the memory rates that a real one lists."""
    root = write_tree(emulate("tx2"), tmp_path / "tx2")
    put(root, f"{BPMP}/emc", possible_rates=" ".join(map(str, TX2_MEMORY_KHZ)) + " (kHz)")
    put(root, f"{BPMP}/clk/emc", min_rate=40_800_000, rate=1_600_000_000)
    return root


def clock_files(board):
    return {path: board.read(path) for path in board.writers}


def train(seconds=2.5, each_step=lambda: None, until=lambda: False):
    with bofl.Round(batches=1000, deadline=3000, task="t", policy="max") as pace:
        for _ in range(round(seconds / 0.1)):
            time.sleep(0.1)
            pace.step()
            each_step()
            if until():
                break
        pace.step(total=pace.report.batches + 1)
    return pace.report


def measured(agent):
    return [(task["top"], task["settings_measured"]) for task in agent.status()["tasks"]]


@needs_fuse
@pytest.mark.parametrize("reads_fail", [True, False])
def test_offline_cores_are_left_offline(served, start_agent, reads_fail):
    def refuse(path):
        if "/policy4/" in path:
            raise OSError(errno.EBUSY if reads_fail else errno.EINVAL, "")

    served.board.set(f"{CPU}/online", "0-3")
    served.before_write, served.before_read = refuse, refuse if reads_fail else served.before_read
    first, agent = clock_files(served.board), start_agent("--root", served.root)
    report = train(0.3)
    assert (report.paced, report.reason, agent.status()["problems"]) == (True, None, [])
    assert clock_files(served.board) == first


@needs_fuse
def test_a_cap_between_two_levels_is_never_rounded_up_and_comes_back_as_it_was(served, start_agent):
    served.board.write(f"{GPU}/max_freq", 950_000_000)
    start_agent("--root", served.root)
    seen = set()
    train(0.3, lambda: seen.add(served.board.true_clocks(busy=True)["gpu"]))
    assert (seen, served.board.read(f"{GPU}/max_freq")) == ({918_000_000}, "950000000")


@needs_fuse
@pytest.mark.parametrize("fault", ["clamped by firmware", "manager not halted", "write refused"])
def test_a_memory_clock_that_does_not_obey_is_left_alone_and_the_others_are_paced(served, start_agent, fault):
    (emc,) = served.board.clocks["emc"]
    first, agent = clock_files(served.board), start_agent("--root", served.root, "--window", 1)

    def refuse(path):
        if path.endswith("emc/rate"):
            raise OSError(errno.EINVAL, "")

    if fault == "write refused":
        served.before_write = refuse
    elif fault == "clamped by firmware":
        served.board.writers[f"{BPMP}/clk/emc/rate"] = lambda hz: emc.request(min(hz, 2_133_000_000))
    else:
        served.board.set(f"{BPMP}/clk/emc/pto_counter", "204000000")
    report = train(60, until=lambda: any(count for _, count in measured(agent)))
    assert (report.paced, "the emc clock is left alone" in report.reason) == (True, True), report
    assert [(top.get("emc"), count) for top, count in measured(agent)] == [(3_199_000_000, 0), (None, 1)]
    assert any("emc" in problem for problem in agent.status()["problems"])
    assert clock_files(served.board) == first


@needs_fuse
def test_the_manager_is_halted_before_the_rate_is_set_and_both_flags_come_back(served, start_agent):
    written = []
    served.before_write = lambda path: written.append(path.rpartition("/")[2])
    start_agent("--root", served.root)
    train(0.1)
    assert [name for name in written if "freq" not in name][:3] == ["mrq_rate_locked", "bwmgr_halt", "rate"]
    assert [served.board.read(f"{BPMP}/{flag}") for flag in ("clk/emc/mrq_rate_locked", "bwmgr/bwmgr_halt")] == [
        "0",
        "0",
    ]


@needs_fuse
def test_limits_read_under_throttling_are_never_saved_and_nothing_is_measured_under_it(served, start_agent):
    first = clock_files(served.board)
    served.board.heat(True)
    agent = start_agent("--root", served.root, "--window", 1)
    report = train(0.5)
    assert (report.paced, "throttling (" in report.reason, served.writes) == (False, True, 0)
    served.board.heat(False)
    report = train(each_step=lambda: served.board.heat(True))
    assert "throttling (" in report.reason
    assert [(top["gpu"], count) for top, count in measured(agent)] == [(1_020_000_000, 0)]
    served.board.heat(False)
    assert clock_files(served.board) == first


@needs_fuse
def test_a_power_mode_chosen_in_mid_round_is_respected_from_then_on(served, start_agent):
    agent, seen = start_agent("--root", served.root), []

    def step():
        if not seen:
            served.board.set_power_mode(1, {"gpu": 612_000_000})
        seen.append(served.board.true_clocks(busy=True)["gpu"])

    assert "power mode changed" in train(1.5, step).reason
    assert train(0.2, step).paced
    assert (set(seen), served.board.read(f"{GPU}/min_freq")) == ({612_000_000}, "306000000")
    assert measured(agent)[-1][0]["gpu"] == 612_000_000


def count_over_current(tree, counts):
    """For each step. The file is replaced whole, since the kernel never shows half a number."""
    counter, counts = tree.path("/sys/class/hwmon/hwmon9/oc3_event_cnt"), iter(counts)

    def step():
        counter.with_name("draft").write_text(f"{next(counts)}\n")
        counter.with_name("draft").replace(counter)

    return step


@pytest.mark.parametrize("events_a_second", [2, 28, 3000])
def test_steady_over_current_is_part_of_a_settings_cost(agent, tree, events_a_second):
    step = count_over_current(tree, (events_a_second * tenth // 10 for tenth in itertools.count()))
    train(10, step, until=lambda: measured(agent)[0][1])
    assert measured(agent)[0][1] == 1


def test_a_burst_of_over_current_is_flagged_and_routine_events_are_not(agent, tree):
    assert train(1.5, count_over_current(tree, itertools.count(0, 3))).reason is None
    report = train(1.5, count_over_current(tree, itertools.repeat(500)))
    assert "over-current events, so some measurements were discarded" in report.reason


def test_a_gpu_that_runs_above_its_pin_is_reported_with_its_true_rate(start_agent, tree):
    put(tree.root, GPU, max_freq=612_000_000, cur_freq=714_000_000)
    agent = start_agent("--root", tree.root, "--window", 1)
    assert "runs at 714 MHz when set to 612" in train().reason
    assert measured(agent)[0][1] == 0


def test_a_gpu_that_appears_after_the_start_is_used_from_the_next_round(start_agent, tree, tmp_path):
    tree.path(GPU).rename(tmp_path / "gpu")
    agent = start_agent("--root", tree.root)
    assert "after its first use" in agent.status()["problems"][0]
    assert {tuple(use.knobs) for use in train(0.2).settings} == {("cpu_hz", "emc_hz")}
    (tmp_path / "gpu").rename(tree.path(GPU))
    assert {use.gpu for use in train(0.2).settings} == {1_020_000_000}
    assert (agent.status()["problems"], read_tree(tree.root)) == ([], tree.first)


def test_no_memory_rate_of_204_mhz_or_less_is_used_by_default(start_agent, tx2):
    assert start_agent("--root", tx2).status()["levels"]["emc"] == [1000 * khz for khz in TX2_MEMORY_KHZ[4:]]


@pytest.mark.parametrize("config", ["", "[floors]\nemc_mhz = 665"])
def test_memory_is_left_to_its_governor_if_a_cap_leaves_only_a_rate_that_stalls(start_agent, tx2, config):
    (tx2 / BPMP[1:] / "emc/possible_rates").unlink()
    put(tx2, "/sys/kernel/nvpmodel_emc_cap", emc_iso_cap=1_600_000_000)
    first = read_tree(tx2 / "sys/kernel")
    start_agent("--root", tx2, config=config)
    seen = []
    report = train(1.3, lambda: seen.append(read_tree(tx2 / "sys/kernel") == first))
    assert (report.paced, report.reason, set(seen)) == (True, None, {True})
    assert {(use.gpu, "emc_hz" in use.knobs) for use in report.settings} == {(1_300_500_000, False)}


def test_a_profile_learnt_with_the_low_memory_rates_is_kept_and_a_floor_brings_it_back(start_agent, tx2):
    earlier_default = "[floors]\nemc_mhz = 68"
    agent = start_agent("--root", tx2, config=earlier_default)
    levels = agent.status()["levels"]
    agent.import_profile(profile_of(Pacer(levels), levels, "t"))
    stored = json.loads(wait_for(lambda: next(agent.state.glob("profiles/*/*.json"), None)).read_text())

    def rounds_after_one_more(config):
        agent = start_agent("--root", tx2, config=config)
        exported = json.loads(command("bofl", "profiles", "export", key[: bofl.protocol.SHORT_KEY]).stdout)
        assert exported == stored
        list(bofl.paced([1], deadline=60, task="t"))
        rounds = {task["key"]: task["rounds"] for task in agent.status()["tasks"]}
        agent.stop()
        return rounds[key]

    key = agent.status()["tasks"][0]["key"]
    agent.stop()
    assert [rounds_after_one_more(config) for config in ("", earlier_default)] == [0, 1]


def test_floors_are_configurable(start_agent, tree):
    levels = start_agent("--root", tree.root, config="[floors]\ngpu_mhz = 918\ncpu_mhz = 9000\nemc_mhz = 0").status()[
        "levels"
    ]
    assert (levels["cpu"], levels["gpu"], levels["emc"][0]) == ([1_728_000_000], [918e6, 1020e6], 204e6)


def test_a_silent_client_loses_the_clocks_until_it_speaks_again(start_agent, tree):
    start_agent("--root", tree.root, config="silence_seconds = 0.5")
    with bofl.Round(batches=5, deadline=0.2) as pace:
        assert tree.at_top
        wait_for(lambda: tree.untouched)
        pace.step()
        wait_for(lambda: tree.at_top)

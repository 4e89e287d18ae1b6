"""Which setting the board gets, with the real daemon on a board of plain files or behind FUSE."""

import itertools
import os
import shutil
import time
from pathlib import Path

import pytest

import bofl
from benchmarks.agents import wait_for, write_tree
from bofl.cli.status import status_lines
from bofl_sysfs.emulator import emulate
from rigs import command, needs_fuse, put, read_tree


def test_a_round_pins_the_clocks_with_the_boards_own_saved_and_puts_them_back(agent, tree):
    with bofl.Round(batches=5, deadline=60, task="t") as pace:
        status = agent.status()
        assert tree.at_top
        assert Path(status["saved_settings"]).exists()
        assert (status["rounds"][0]["pid"], status["rounds"][0]["task"]) == (os.getpid(), "t")
        assert "pinned at cpu 1728 MHz, gpu 1020 MHz, emc 3199 MHz" in command("bofl", "status").stdout
        for _ in range(5):
            time.sleep(0.1)
            pace.step()
    assert tree.untouched
    assert not Path(status["saved_settings"]).exists()
    assert (pace.report.paced, pace.report.met, pace.report.reason) == (True, True, None)
    watts = int(next(tree.root.rglob("curr1_input")).read_text()) * 5 / 1000
    assert pace.report.joules == pytest.approx(watts * pace.report.seconds, rel=0.1)
    (task,) = agent.status()["tasks"]
    assert (task["uid"], task["rounds"], task["late_rounds"], task["saving_percent"]) == (os.getuid(), 1, 0, 0)
    assert task["joules"] == pytest.approx(watts * pace.report.seconds, rel=0.1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"batches": 3}, "no deadline"),
        ({"deadline": 9}, "no count"),
        ({"batches": 3, "policy": "governor"}, "governor"),
    ],
)
def test_some_rounds_are_only_measured(agent, tree, options, reason):
    with bofl.Round(**options) as pace:
        for _ in range(3):
            time.sleep(0.1)
            pace.step()
            assert tree.untouched
    assert not pace.report.paced
    assert reason in pace.report.reason
    assert pace.report.joules > 0


def test_without_a_sensor_the_clocks_are_left_alone_and_energy_is_unknown(start_agent, tree, caplog):
    next(tree.root.rglob("in1_label")).unlink()
    first = read_tree(tree.root)
    start_agent("--root", tree.root)
    with bofl.Round(batches=1, deadline=60) as pace:
        time.sleep(0.3)
        assert read_tree(tree.root) == first
    assert (pace.report.paced, pace.report.joules) == (False, None)
    assert "no power sensor" in pace.report.reason
    assert "no power sensor" in caplog.text


def test_with_a_meter_and_no_knob_a_round_is_measured_and_saves_nothing(start_agent, tree):
    for folder in ("/sys/devices/system/cpu", "/sys/class/devfreq", "/sys/kernel"):
        shutil.rmtree(tree.path(folder))
    start_agent("--root", tree.root)
    with bofl.Round(batches=1, deadline=60) as pace:
        wait_for(lambda: pace.report.joules)
    report = pace.report
    assert (report.paced, report.covers, report.saving_percent, report.governors_saving_percent) == (
        False,
        "board",
        0,
        0,
    )
    assert ("clock is left alone" in report.reason, " J for the board, 0.0% saved" in str(report)) == (True, True)


def test_with_neither_knob_nor_meter_a_round_is_timed(start_agent, tmp_path):
    agent = start_agent("--root", tmp_path)
    with agent.connect() as client:
        assert client.ask("enter", stage="train")["count"] is None
    with bofl.Round(batches=1, deadline=60) as pace:
        pace.step()
    report = pace.report
    assert (report.paced, report.met, report.joules, report.covers, report.top_seconds) == (False, True, *[None] * 3)
    assert ("docs/meters.md" in report.reason, report.stages["loading"]["seconds"] > 0) == (True, True)
    assert "Meter    none, so rounds are only timed" in status_lines(agent.status())


def test_a_cards_lock_outlives_a_killed_agent_until_the_restore(start_agent, tmp_path):
    root = write_tree(emulate("pc-gpu"), tmp_path / "pc")
    put(root, "/nvml/0000:01:00.0", gpu_lock_mhz=0, mem_lock_mhz=5001)  # the second is the owner's
    first, agent = read_tree(root), start_agent("--root", root)
    with agent.connect() as client:
        client.ask("begin", passes=1, hurry=False, policy="governor")
        top = {f"{knob}_hz": levels[-1] for knob, levels in agent.status()["levels"].items()}
        client.ask("hold", settings=[{**top, "gpu_hz": 435_000_000}])
        agent.stop()
    assert (root / "nvml/0000:01:00.0/gpu_lock_mhz").read_text() == "435\n"
    assert "restored" in command("bofl-agent", "restore", *agent.options).stdout
    assert read_tree(root) == first


def test_nothing_is_pinned_if_the_boards_own_settings_cannot_be_saved(agent, tree):
    (agent.state / ".saved-settings.json.draft").symlink_to("/dev/full")
    with bofl.Round(batches=1, deadline=60) as pace:
        assert tree.untouched
    assert not pace.report.paced
    assert "No space left" in pace.report.reason


def test_a_start_and_a_resume_sync_nothing(start_agent, tree, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os, threading\nos.fsync = lambda _: threading.Event().wait()")
    with start_agent("--root", tree.root, env={"PYTHONPATH": str(tmp_path)}).connect() as connection:
        connection.ask("begin", task="t", batches=9, seconds=600, passes=3, hurry=False)
        connection.ask("pause", done=3, seconds_ago=0, broken=False)
        assert tree.untouched
        connection.ask("resume")
        assert tree.at_top


def test_a_lower_power_mode_between_rounds_is_respected(agent, tree):
    tree.path("/sys/class/devfreq/17000000.gpu/max_freq").write_text("612000000\n")
    with bofl.Round(batches=1, deadline=60):
        assert agent.status()["pinned"]["gpu"] == 612_000_000
    assert tree.path("/sys/class/devfreq/17000000.gpu/max_freq").read_text() == "612000000\n"


def test_the_lowest_memory_level_is_never_used(agent):
    assert agent.status()["levels"]["emc"] == [665_600_000, 2_133_000_000, 3_199_000_000]


def test_rounds_that_overlap_get_top_clocks_share_the_energy_and_teach_nothing(agent, tree):
    with bofl.Round(20, deadline=60, task="a") as first, bofl.Round(20, deadline=60, task="b") as second:
        for _ in range(20):
            time.sleep(0.1)
            first.step()
            second.step()
            assert tree.at_top
    assert tree.untouched
    watts = int(next(tree.root.rglob("curr1_input")).read_text()) * 5 / 1000
    assert first.report.joules + second.report.joules == pytest.approx(watts * first.report.seconds, rel=0.1)
    assert all("another round" in pace.report.reason for pace in (first, second))
    assert [task["settings_measured"] for task in agent.status()["tasks"]] == [0, 0]


def test_a_clock_that_does_not_hold_is_not_measured(agent, tree):
    with bofl.Round(batches=25, deadline=60) as pace:
        tree.path("/sys/class/devfreq/17000000.gpu/max_freq").write_text("306000000\n")
        for _ in range(25):
            time.sleep(0.1)
            pace.step()
    assert "did not stay" in pace.report.reason
    assert agent.status()["tasks"][0]["settings_measured"] == 0


@needs_fuse
@pytest.mark.parametrize("cools", [False, True])
def test_a_board_that_heats_in_a_pause_is_not_called_paced_until_it_is_pinned_again(served, start_agent, cools):
    agent = start_agent("--root", served.root)
    with agent.connect() as client:
        client.ask("begin", task="t", batches=4, seconds=600, passes=2, hurry=False)
        client.ask("pause", done=2, seconds_ago=0, broken=True)
        assert agent.status()["pinned"] is None
        served.board.heat(True)
        client.ask("resume")
        assert (agent.status()["pinned"], client.ask("peek")["paced"]) == (None, False)
        if cools:
            served.board.heat(False)
            wait_for(lambda: agent.status()["pinned"])
        summary = client.ask("end", done=4)
    assert (summary["paced"], "throttling (" in summary["reason"]) == (cools, True)


def test_rounds_that_overlap_get_the_top_of_a_knob_that_only_the_later_one_has(agent, tree, tmp_path):
    gpu = tree.path("/sys/class/devfreq/17000000.gpu")
    begin = {"task": "t", "batches": 9, "seconds": 600, "passes": 1, "hurry": False}
    gpu.rename(tmp_path / "gpu")  # it can appear only after its first use
    with agent.connect() as earlier, agent.connect() as later:
        earlier.ask("begin", **begin)
        earlier.ask("pause", done=1, seconds_ago=0, broken=True)
        (tmp_path / "gpu").rename(gpu)
        later.ask("begin", **begin)
        earlier.ask("resume")
        assert agent.status()["pinned"] == {"cpu": 1_728_000_000, "gpu": 1_020_000_000, "emc": 3_199_000_000}


def test_the_governors_are_measured_with_the_board_as_it_was_found_and_give_way_to_top_clocks(emulated_agent):
    states = []
    with bofl.Round(batches=250, deadline=600, task="t", fixed_schedule=True) as pace:
        for step in range(250):
            pace.step()
            if step % 10 == 0:
                states.append((status := emulated_agent.status())["pinned"] is not None)
                assert (status["saved_settings"] is not None) == states[-1]
    assert [pinned for pinned, _ in itertools.groupby(states)][:3] == [True, False, True]
    report, (task,) = pace.report, emulated_agent.status()["tasks"]
    assert (report.paced, report.reason, emulated_agent.status()["saved_settings"]) == (True, None, None)
    assert {} in [use.knobs for use in report.settings]
    assert report.governors_joules == pytest.approx(250 * 0.02 * 23.5, rel=0.1)
    figures = ("joules", "top_joules", "governors_joules", "saving_percent", "governors_saving_percent")
    assert {name: task[name] for name in figures} == {name: getattr(report, name) for name in figures}
    assert f"{report.governors_saving_percent:.1f}% saved against the governors" in str(report)

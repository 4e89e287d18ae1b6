"""The agent starts on any machine, and does what that machine allows."""

import shutil
import time

import pytest

import bofl
from benchmarks.agents import wait_for, write_tree
from bofl_sysfs.emulator import emulate
from rigs import put, read_tree


@pytest.fixture
def pc(tmp_path):
    root = write_tree(emulate("pc"), tmp_path / "pc")
    shutil.rmtree(root / "sys/class/powercap")
    return root


def one_round(meanwhile=lambda: None):
    with bofl.Round(batches=2, deadline=60, task="t") as pace:
        for _ in range(2):
            time.sleep(0.3)
            pace.step()
            meanwhile()
    return pace.report


def test_with_a_meter_and_no_knob_it_measures(tmp_path, start_agent):
    put(tmp_path, "/sys/class/hwmon/hwmon0", name="ina260", label="VIN", power1_input=6_000_000)
    agent, report = start_agent("--root", tmp_path), one_round()
    assert (report.paced, report.covers, "virtual machine" in report.reason) == (False, "board", True)
    assert report.joules == pytest.approx(6 * report.seconds, rel=0.1)
    assert "their time and energy are measured" in agent.log.read_text()


def test_with_knobs_and_no_meter_it_leaves_them_alone_and_says_how_to_add_one(pc, start_agent):
    first, agent, seen = read_tree(pc), start_agent("--root", pc), []
    report = one_round(lambda: seen.append((read_tree(pc), agent.status()["saved_settings"])))
    assert (seen, list(agent.status()["levels"])) == ([(first, None)] * 2, ["cpu"])
    assert (report.paced, report.joules, report.covers, report.batches) == (False, None, None, 2)
    assert "under [meter] in /etc/bofl/agent.toml" in report.reason
    assert "the clocks are left alone" in agent.log.read_text()


def test_with_neither_it_reports_times_and_load_to_the_collector(tmp_path, start_agent, collector):
    start_agent("--root", tmp_path, config=f'collector = "{collector.address}"\nname = "vm"')
    report = one_round()
    assert (report.paced, report.joules, report.seconds >= 0.6) == (False, None, True)
    (training,) = wait_for(
        lambda: collector.rows("SELECT ended_at - began_at AS seconds, batches, joules FROM trainings")
    )
    assert (0.5 < training["seconds"] < report.seconds + 0.1, training["batches"], training["joules"]) == (
        True,
        2,
        None,
    )
    samples = wait_for(lambda: collector.rows("SELECT watts, memory_bytes, cpu_percent FROM samples"))
    assert {(one["watts"], one["memory_bytes"] > 0, one["cpu_percent"] >= 0) for one in samples} == {(None, True, True)}


def test_a_command_that_prints_watts_has_a_machine_with_no_meter_of_its_own_paced(pc, start_agent):
    agent = start_agent(
        "--root", pc, config='[meter]\nkind = "command"\ncommand = ["/bin/echo", "40"]\ncovers = "wall"'
    )
    report = one_round()
    assert (report.paced, report.covers, agent.status()["problems"]) == (True, "wall", [])

"""The examples in CONTRIBUTING.md work as they stand."""

import re
import shutil
from pathlib import Path

import pytest

import bofl_sysfs
from benchmarks.agents import wait_for
from bofl.lab.replay import REALISTIC, Replay, Work
from bofl.pacing import POLICIES, Pacer, Space
from bofl_sysfs import BoardError, RealFiles
from bofl_sysfs.device import Interference
from rigs import REPOSITORY, formula_table, put, python, read_tree

DEVICE, CONTROL, DEVICE_TEST, METER, POLICY = re.findall(
    r"(?s)```python\n(.*?)```", (REPOSITORY / "CONTRIBUTING.md").read_text()
)


def defined_in(code, name):
    exec(code, names := {})
    return names[name]


def test_the_device(tmp_path, monkeypatch, start_agent):
    driver = shutil.copytree(Path(bofl_sysfs.__file__).parent, tmp_path / "driver/bofl_sysfs")
    (driver / "platforms/widget.py").write_text(DEVICE)
    monkeypatch.setenv("PYTHONPATH", str(driver.parent))
    defined_in(DEVICE_TEST, "test_a_widget_is_paced_and_restored")(tmp_path / "widget", start_agent)


def test_the_control(tmp_path):
    put(tmp_path, "/npu", manual=0, hz=150, rates="100 200")
    before, control = read_tree(tmp_path), defined_in(CONTROL, "ManualClock")(RealFiles(tmp_path), "/npu")
    saved = control.snapshot()
    control.pin(control.levels[-1])
    assert (control.current(), (tmp_path / "npu/manual").read_text().strip()) == (200, "1")
    control.restore(saved, Interference({}, cap=None))
    assert read_tree(tmp_path) == before


def test_the_meter(tmp_path):
    meter = defined_in(METER, "ChipCounter")(RealFiles(tmp_path))
    with pytest.raises(BoardError):
        meter.check()
    put(tmp_path, "/sys/devices/widget", energy_uj=5_000_000)
    read = meter.reader()
    assert read() is None
    put(tmp_path, "/sys/devices/widget", energy_uj=7_500_000)
    reading = wait_for(read)
    assert reading.watts * reading.seconds == pytest.approx(2.5)


def test_the_policy_saves_in_time_and_goes_on_after_a_restart(monkeypatch):
    monkeypatch.setitem(POLICIES, "random", defined_in(POLICY, "RandomPolicy"))
    table, work = formula_table(every=2), Work([1.0] * 200, 110.0)
    first, second = (Replay(table, Pacer(Space.spanning(table), "random"), REALISTIC) for _ in range(2))
    assert all(first.run(work).seconds <= work.deadline for _ in range(5))
    second.pacer.restore(first.pacer.state())
    least_joules = 200 * min(table[setting].joules for setting in first.pacer.costs)
    assert second.run(work).joules == pytest.approx(least_joules, rel=0.02)
    assert (second.pacer.phase, len(second.pacer.costs)) == ("exploitation", 9)


def test_two_edits_give_the_tools_a_new_policy(tmp_path, quick_table):
    package = shutil.copytree(REPOSITORY / "bofl", tmp_path / "copy/bofl")
    (package / "pacing/policies/chance.py").write_text(POLICY)
    with (package / "pacing/policies/__init__.py").open("a") as source:
        source.write('from bofl.pacing.policies.chance import RandomPolicy\nPOLICIES["random"] = RandomPolicy\n')
    with (package / "hook/arguments.py").open("a") as source:
        source.write('POLICIES += ("random",)\n')
    options = ["--policies", "random", "--ratios", 2, "--rounds", 2, "--seeds", 1, "--out", tmp_path / "out"]
    python("-m", "bofl", "experiment", quick_table, *options, cwd=package.parent)
    assert ",random," in (tmp_path / "out/summary.csv").read_text()

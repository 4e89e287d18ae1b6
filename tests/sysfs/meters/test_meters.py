"""Faults that other tools had in reading a real board's power, and their kin."""

import errno
import sys
import threading
import time
import types

import pytest

from benchmarks.agents import wait_for
from bofl_sysfs import BoardError, RealFiles, discover
from bofl_sysfs.emulator import emulate
from bofl_sysfs.meters import jetson_stats
from rigs import put

INA = "/sys/bus/i2c/drivers/ina3221"


def board(root, part):
    put(root, "/proc/device-tree", compatible=f"nvidia,{part}\0")
    return discover(RealFiles(root))


def chip(root, folder, *rails):
    for n, (label, millivolts, milliamps) in enumerate(rails, 1):
        values = {f"in{n}_label": label, f"in{n}_input": millivolts, f"curr{n}_input": milliamps}
        put(root, f"{INA}/{folder}", in7_label="sum of shunt voltages", **values)


def test_an_input_rail_is_not_added_to_the_rails_that_it_feeds(tmp_path):
    for n, (name, milliwatts) in enumerate({"POM_5V_IN": 5000, "POM_5V_GPU": 1500, "POM_5V_CPU": 1000}.items()):
        put(tmp_path, f"{INA}x/6-0040/iio:device0", **{f"rail_name_{n}": name, f"in_power{n}_input": milliwatts})
    assert board(tmp_path, "p3450-0000").meter.watts() == 5.0


def test_an_agx_orins_total_is_its_three_main_rails(tmp_path):
    main = ("VDD_GPU_SOC", 20000, 500), ("VDD_CPU_CV", 20000, 100), ("VIN_SYS_5V0", 5000, 1000)
    chip(tmp_path, "1-0040/hwmon/hwmon3", *main)
    chip(tmp_path, "1-0041/hwmon/hwmon4", ("NC", 0, 0), ("VDDQ_VDD2_1V8AO", 5000, 200), ("NC", 0, 0))
    assert board(tmp_path, "p3737-0000+p3701-0000").meter.watts() == pytest.approx(17.0)


def test_the_newer_driver_has_no_power_file(tmp_path):
    chip(tmp_path, "1-0040/hwmon/hwmon4", ("VDD_IN", 5000, 1000))
    assert board(tmp_path, "p3768-0000+p3767-0005-super").meter.watts() == pytest.approx(5.0)


@pytest.mark.parametrize("folder", ["/sys/class/hwmon/hwmon5", "/sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5"])
def test_thors_total_is_its_ina238_in_microwatts(tmp_path, folder):
    chip(tmp_path, "2-0040/hwmon/hwmon4", ("VDD_GPU", 20000, 500))
    put(tmp_path, folder, name="ina238", power1_input=31_500_000)
    assert board(tmp_path, "p4071-0000+p3834-0008").meter.watts() == pytest.approx(31.5)


@pytest.mark.parametrize("rails", [[], [("VDD_IN", 5000, 0)], [("VDD_IN", 5000, "")], [("VDD_SOC", 5000, 100)]])
def test_no_reading_is_no_sensor_and_never_zero(tmp_path, rails):
    chip(tmp_path, "1-0040/hwmon/hwmon4", *rails)
    found = board(tmp_path, "p3767-0005")
    assert (found.meter, found.problems[-1].startswith("no power sensor")) == (None, True)


@pytest.fixture
def jtop(monkeypatch):
    """A stand-in with the calls and the data of jetson-stats 7.2, whose service needs a real board."""

    class Client:
        power, uptime = None, 100.0

        def __init__(self, interval):
            pass

        attach = start = close = lambda *_: None

    monkeypatch.setitem(sys.modules, "jtop", types.SimpleNamespace(jtop=Client))
    yield Client
    jetson_stats._connection.cache_clear()


def this_machine(name, rails_work):
    files = emulate(name)
    files.is_this_machine = True
    for path in files.contents if not rails_work else ():
        if path.endswith("_input"):
            files.set(path, errno.ENODATA)
    return files


def test_a_source_counts_only_after_one_real_reading(jtop):
    jtop.power = {}
    assert discover(this_machine("orin-nano", rails_work=True)).meter.name == "INA3221"
    assert discover(this_machine("orin-nano", rails_work=False)).meter is None


def test_jetson_stats_stands_in_without_counting_a_rail_twice_until_it_stops(jtop, monkeypatch):
    rails = {"VDD_GPU_SOC": 10000, "VDD_CPU_CV": 2000, "VIN_SYS_5V0": 5000, "VDDQ_VDD2_1V8AO": 1000}
    jtop.power = {"rail": {name: {"power": value} for name, value in rails.items()}, "tot": {"power": 18000}}
    sensor = discover(this_machine("agx-orin", rails_work=False)).meter
    assert (sensor.name, sensor.watts()) == ("jetson-stats", 17.0)
    monkeypatch.setattr(jetson_stats, "OLDEST_READING_SECONDS", 0.0)
    with pytest.raises(BoardError, match="stopped"):
        sensor.watts()


def test_a_report_that_jetson_stats_hands_over_again_is_no_new_reading(jtop, monkeypatch):
    observers, jtop.power = [], {"rail": {}, "tot": {"power": 9000}}
    jtop.attach = lambda _, observer: observers.append(observer)
    sensor = jetson_stats.connect(("VDD_IN",))
    monkeypatch.setattr(jetson_stats, "time", types.SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    observers[0](jtop)
    with pytest.raises(BoardError, match="stopped"):
        sensor.watts()
    jtop.uptime += 60
    observers[0](jtop)
    assert sensor.watts() == 9


def test_a_jetson_stats_that_never_answers_holds_nothing_up_and_is_used_once_it_does(jtop, monkeypatch):
    answer, starts, jtop.power = threading.Event(), [], {"rail": {}, "tot": {"power": 9000}}
    jtop.start = lambda client: (starts.append(client), answer.wait())
    monkeypatch.setattr(jetson_stats, "START_SECONDS", 0.05)
    device = discover(this_machine("orin-nano", rails_work=False))
    device.refresh()
    assert device.meter is None
    answer.set()
    wait_for(lambda: device.refresh() or device.meter)
    assert (device.meter.name, len(starts)) == ("jetson-stats", 1)

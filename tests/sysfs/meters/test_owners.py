"""The owner's meter in place of a device's own, with its real child process."""

import contextlib
import os
import pwd
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from benchmarks.agents import wait_for
from bofl_sysfs import BoardError, RealFiles, discover
from bofl_sysfs.bundle import write_bundle
from bofl_sysfs.emulator import emulate
from bofl_sysfs.meters import hwmon, polled
from bofl_sysfs.meters.owners import open_meter, use_meter
from bofl_sysfs.meters.settings import MeterSettings
from plug_rigs import PASSWORD, LaterShelly, Tasmota, password_file
from rigs import needs_root, put

OWNER = """
import sys
from bofl_sysfs.meters.owners import open_meter
from bofl_sysfs.meters.settings import MeterSettings
with open_meter(MeterSettings.from_text("command:sh -c 'sleep 600 & echo 5; wait'"), None) as meter:
    print(meter.watts(), flush=True)
    sys.stdin.read()
"""


def meter_children():
    children = psutil.Process().children()
    return [child for child in children if not has_ended(child) and "bofl_sysfs.meters.external" in child.cmdline()]


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_plug_takes_the_place_of_a_jetsons_sensor_without_root_and_its_password_shows_nowhere(tmp_path):
    device = discover(emulate("orin-nano"))
    with LaterShelly({"switch:0": {"apower": 12.5}}, PASSWORD) as plug:
        settings = MeterSettings("shelly", address=plug.address, password_file=password_file(tmp_path))
        with use_meter(device, settings):
            meter, (child,) = device.meter, meter_children()
            assert (meter.name, meter.covers, meter.period_seconds, meter.missed_watts) == ("Shelly plug", "wall", 1, 0)
            assert wait_for(meter.reader()).watts == 12.5
            uids = {uid for thread in child.threads() for uid in psutil.Process(thread.id).uids()}
            assert uids == {os.getuid() or pwd.getpwnam("nobody").pw_uid}
            write_bundle(device.files, bundle := tmp_path / "bundle.json")
            assert PASSWORD[:4] not in f"{child.cmdline()} {settings} {vars(meter)} {bundle.read_text()}"
    assert has_ended(child)


def test_a_plug_that_is_off_or_trickles_is_never_replaced_and_comes_back_by_itself(monkeypatch):
    def trickle(request):
        request.reply(200, b"")
        while not done.wait(0.05):
            request.wfile.write(b" ")

    def problems():
        device.refresh()
        return " ".join(device.problems)

    monkeypatch.setattr(polled, "RETRY_SECONDS", 0.05)
    device, done = discover(emulate("orin-nano")), threading.Event()
    with Tasmota(0) as plug, use_meter(device, MeterSettings("tasmota", 2, plug.address, period_seconds=0.05)):
        assert ("the Tasmota plug reads 0 W" in problems(), device.meter, device.watts()) == (True, None, None)
        plug.power, asked = 9, len(plug.paths)
        wait_for(lambda: len(plug.paths) > asked)
        wait_for(lambda: not problems())
        assert device.meter.missed_watts == 2
        (child,), plug.answer = meter_children(), trickle
        monkeypatch.setattr(polled, "SILENT_SECONDS", 0.2)
        wait_for(lambda: "has not answered for 0.2 s" in problems() and has_ended(child))
        monkeypatch.setattr(polled, "SILENT_SECONDS", 60)
        del plug.answer
        done.set()
        wait_for(lambda: not problems() and device.watts() == 9)


@pytest.mark.parametrize("end", ["kill", "close"])
def test_a_command_runs_without_root_and_all_that_it_started_ends_with_its_owner(end):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=pipe, stdout=pipe) as owner:
        assert owner.stdout.readline() == b"5.0\n"
        processes = psutil.Process(owner.pid).children(recursive=True)
        assert [process.uids().saved for process in processes] == [os.getuid() or pwd.getpwnam("nobody").pw_uid] * 3
        owner.kill() if end == "kill" else owner.stdin.close()
    wait_for(lambda: all(map(has_ended, processes)))


@needs_root
@pytest.mark.parametrize("user", ["root", "no-such-user"])
def test_a_command_is_never_run_as_root(files, user):
    with pytest.raises(BoardError, match="other than root"), open_meter(MeterSettings("command", run_as=user), files):
        pass


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.chmod(0o644), "run chmod 600"),
        (Path.unlink, "cannot read the meter's password_file: No such file"),
        (lambda path: path.write_text("admin\nsecret"), "the password alone"),
        (lambda path: path.write_text("s" * 10_000), "the password alone"),
    ],
)
def test_a_password_file_that_will_not_do_is_explained(tmp_path, files, spoil, cause):
    spoil(Path(path := password_file(tmp_path)))
    settings = MeterSettings("command", command=("true",), password_file=path)
    with open_meter(settings, files) as meter, pytest.raises(BoardError, match=cause):
        meter.check()


def test_a_chosen_monitor_is_used_once_its_driver_is_loaded(tree):
    device = discover(RealFiles(tree.root))
    with use_meter(device, MeterSettings("hwmon", sensor="ina219", shunt_ohms=0.1)):
        assert (device.meter, "there is none, so load its driver" in device.problems[-1]) == (None, True)
        put(tree.root, f"{hwmon.HWMON}/hwmon9", name="ina219", shunt_resistor=10_000, power1_input=80_000_000)
        wait_for(lambda: device.refresh() or device.meter)
        assert device.watts() == pytest.approx(8)


def test_an_allowance_alone_keeps_the_devices_own_meter():
    with use_meter(device := discover(emulate("orin-nano")), MeterSettings(missed_watts=1.5)):
        assert (device.meter.name, device.meter.missed_watts) == ("INA3221", 1.5)

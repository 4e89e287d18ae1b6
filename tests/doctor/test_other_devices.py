"""`bofl doctor` on machines that are not Jetsons, and what their bundles hold."""

import errno
import json
import shutil

import pytest

from benchmarks.agents import write_tree
from bofl.doctor import words
from bofl.doctor.checkup import checkup
from bofl.doctor.rivals import find_rivals
from bofl_sysfs import RealFiles, discover
from bofl_sysfs.bundle import RecordedFiles, read_bundle, write_bundle
from bofl_sysfs.emulator import emulate
from plug_rigs import PASSWORD, Tasmota
from rigs import command, put

RAPL, CPUFREQ = "/sys/class/powercap", "/sys/devices/system/cpu/cpufreq"


def without(name, *folders):
    files = emulate(name)
    for path in [path for path in files.contents if path.startswith(folders)]:
        files.set(path, errno.ENOENT)
        del files.contents[path]
    return files


def check(files):
    report = checkup(files, "", None)
    return report, dict(words.device_facts(report))


@pytest.mark.parametrize(
    ("name", "knobs", "covers"),
    [
        ("pi5", {"cpu"}, "the board; plans allow"),
        ("pc", {"cpu"}, "the processor package; plans allow"),
        ("pc-gpu", {"cpu", "gpu", "mem"}, "the processor package and a card; plans allow"),
    ],
)
def test_a_sound_machine_has_levels_power_and_an_allowance(name, knobs, covers):
    report, shown = check(files := emulate(name))
    assert ({knob for knob, levels in report["levels"].items() if levels}, report["problems"]) == (knobs, [])
    assert report["power_watts"] == pytest.approx(files.physics.idle_watts, rel=0.3)
    assert (shown["Covers"].startswith(covers), report["missed_watts"] > 0, report["mode"]) == (True, True, "paces")


@pytest.mark.parametrize(
    ("lacking", "outlook", "causes"),
    [
        ([CPUFREQ], "their time and energy are measured", ["the cpu clock is left alone"]),
        ([RAPL], "the clocks are left alone", ["under [meter] in /etc/bofl/agent.toml"]),
        ([CPUFREQ, RAPL], "rounds are only timed", ["virtual machine", "smart plug"]),
    ],
)
def test_a_machine_without_a_knob_or_a_meter_is_told_what_the_agent_does(lacking, outlook, causes):
    report, shown = check(without("pc", *lacking))
    assert outlook in shown["Agent"]
    assert [cause in problem for cause, problem in zip(causes, report["problems"], strict=True)] == [True] * len(causes)
    assert (report["power_watts"] is None, not report["levels"]["cpu"]) == (RAPL in lacking, CPUFREQ in lacking)


def test_rapl_that_only_root_may_read_is_explained():
    files = emulate("pc")
    for path in [path for path in files.contents if path.endswith("energy_uj")]:
        files.set(path, errno.EACCES)
    report, _ = check(files)
    assert (report["power_watts"], "only root may read RAPL" in report["problems"][0]) == (None, True)


@pytest.mark.parametrize(
    ("comm", "cmdline", "rival"),
    [
        ("thermald", "/usr/sbin/thermald\0--systemd", "thermald"),
        ("power-profiles-", None, "power-profiles-daemon"),
        ("python3", "/usr/bin/python3\0-Es\0/usr/sbin/tuned\0-l\0-P", "tuned"),
        (None, "/opt/auto-cpufreq/venv/bin/python\0/opt/auto-cpufreq/venv/bin/auto-cpufreq\0--daemon", "auto-cpufreq"),
        ("tlp", "/bin/sh\0/usr/sbin/tlp\0auto", "tlp"),
        ("vim", "vim\0/etc/tuned", None),
        ("python3", "python3\0train.py\0tuned", None),
        ("kworker/0:1", "", None),
    ],
)
def test_a_daemon_that_sets_the_limits_is_named(comm, cmdline, rival):
    process = {"/proc/71/comm": comm or errno.ENOENT, "/proc/71/cmdline": errno.EACCES if cmdline is None else cmdline}
    assert [one.split()[0] for one in find_rivals(RecordedFiles(process))] == [rival] * bool(rival)


@pytest.mark.parametrize(("lacking", "named"), [((), True), ((CPUFREQ,), False)])
def test_tlp_is_found_without_a_process_and_matters_only_with_a_cpu_knob(lacking, named):
    (files := without("pi5", *lacking)).set("/run/tlp/last_pwr", "0")
    assert any("TLP" in problem for problem in check(files)[0]["problems"]) == named


def test_a_plug_is_read_only_from_settings_that_are_named_and_its_password_is_never_shown(tmp_path):
    shutil.rmtree(write_tree(emulate("pc"), root := tmp_path / "pc") / RAPL[1:])
    (secret := tmp_path / "secret").write_text(PASSWORD)
    secret.chmod(0o600)
    with Tasmota(61.5, PASSWORD) as plug:
        settings = f'[meter]\nkind = "tasmota"\naddress = "{plug.address}"\npassword_file = "{secret}"'
        put(root, "/etc/bofl", **{"agent.toml": settings})
        assert (check(RealFiles(root))[0]["power_watts"], plug.paths) == (None, [])
        options = ["--config", root / "etc/bofl/agent.toml", "--bundle", tmp_path / "bundle.json", "--json"]
        shown = command("bofl", "doctor", "--root", root, *options).stdout
    report = json.loads(shown)
    assert [report[key] for key in ("power_watts", "covers", "missed_watts", "problems")] == [61.5, "wall", 0, []]
    assert not any(word in shown + (tmp_path / "bundle.json").read_text() for word in ("s3cr", plug.address))


@pytest.mark.parametrize("name", ["pi5", "pc", "pc-gpu"])
def test_a_bundle_brings_the_machine_to_life_and_holds_nothing_private(name, tmp_path):
    files, mouse = emulate(name), "/sys/class/power_supply/hid-5e:c2:e7:5e:c2:e7-battery"
    private = [
        "/proc/device-tree/serial-number",
        "/sys/class/dmi/id/product_serial",
        "/etc/machine-id",
        "/proc/7/cmdline",
    ]
    private += ["/sys/class/power_supply/BAT0/serial_number", *(path for path in files.contents if "uuid" in path)]
    for path in private:
        files.set(path, "5ec2e7")
    files.set(f"{mouse}/scope", "Device")
    files.set("/proc/cpuinfo", f"{files.contents.get('/proc/cpuinfo', '')}\nSerial\t\t: 5ec2e7")
    write_bundle(files, bundle := tmp_path / "bundle.json")
    assert ("5ec2e7" in bundle.read_text().replace(":", ""), len(read_bundle(bundle)) > 10) == (False, True)
    copy, original = discover(emulate(str(bundle))), discover(files)
    assert (copy.title, copy.levels, copy.problems) == (original.title, original.levels, [])
    assert copy.meter.covers == original.meter.covers

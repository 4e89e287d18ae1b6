"""The install script and the shipped unit, under a real systemd in namespaces of its own. The tests run in order."""

import contextlib
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import psutil
import pytest

from benchmarks.agents import flickering, wait_for, write_tree
from bofl.testbed.processes import Processes
from bofl_sysfs.emulator import emulate
from rigs import REPOSITORY, find_python, needs, put, read_tree

pytestmark = needs(os.geteuid() == 0 and shutil.which("systemd-analyze"), "root and systemd")
UNIT = REPOSITORY / "systemd/bofl-agent.service"
OWN_PROFILE = 'title = "Test board"\ntotal_rails = ["VDD_IN"]'
DROP_INS = "/etc/systemd/system/bofl-agent.service.d"
USUAL_CAPABILITIES, CAP_SYS_ADMIN = 0b1110_0001, 1 << 21  # CAP_SETUID, CAP_SETGID, CAP_KILL and CAP_CHOWN
# Stand-ins, with a major number that is kept for experiments: no driver has it, so an allowed open gives ENXIO.
DEVICES = {"nvidiactl": 0, "vcio": 1, "vcio_gencmd": 2, "other": 3}
OPENER = f"""
import errno, json, os
found = {{}}
for name in {list(DEVICES)}:
    try: os.open("/dev/" + name, os.O_RDONLY)
    except OSError as error: found[name] = errno.errorcode[error.errno]
json.dump(found, open("/run/bofl/opened.json", "w"))
"""
CLIENT = """
import sys, time, bofl
loader = bofl.paced(range(int(sys.argv[1])), deadline=600, task="t")
for _ in loader: time.sleep(0.05)
print(loader.report.paced, loader.report.reason)
"""


class Machine:
    def __init__(self, pid, board):
        # The network stays the caller's, where pip finds its index.
        self._enter, self.board = ["nsenter", "--target", str(pid), "--mount", "--pid", "--uts", "--ipc"], board
        self.in_its_network = ["nsenter", "--target", str(pid), "--net"]
        self.first = self.clock_files()

    def sensor_follows_the_gpu(self):
        return flickering(self.board, self.board / "sys/class/devfreq/17000000.gpu/max_freq")

    def become(self, device, pci_driver=None):
        """Give /sys another machine's files, and grant the service what the installer would grant it there."""
        self.run("systemctl", "stop", "bofl-agent")
        for folder in ("class", "kernel", "bus", "firmware", "devices/system/cpu/cpufreq"):
            shutil.rmtree(self.board / "sys" / folder, ignore_errors=True)
        if device:
            write_tree(emulate(device), self.board)
        if device == "pi5":
            put(self.board, "/sys/firmware/devicetree/base", compatible="raspberrypi,5-model-b\0brcm,bcm2712")
        if pci_driver:
            put(self.board, f"/sys/bus/pci/drivers/{pci_driver}/0000:01:00.0", vendor="0x10de")
        grants = f"/opt/bofl/venv/bin/python -I {REPOSITORY}/scripts/install-grants"
        self.run("sh", "-ec", f"rm -f /etc/bofl/*; mkdir -p {DROP_INS}; {grants} >{DROP_INS}/hardware.conf")
        self.run("systemctl", "daemon-reload")
        self.run("systemctl", "reset-failed", "bofl-agent", status=None)
        self.run("systemctl", "start", "bofl-agent")

    def privileges(self):
        """The running agent's capabilities, and what it found on opening each of DEVICES."""
        capabilities = self.run("sed", "-n", "s/^CapEff:.//p", f"/proc/{self.show('MainPID')}/status")
        return int(capabilities, 16), json.loads(self.run("cat", "/run/bofl/opened.json"))

    def start(self, *words, **env):
        env = {**{key: value for key, value in os.environ.items() if not key.startswith("BOFL")}, **env}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": env}
        return subprocess.Popen([*self._enter, *map(str, words)], **options)

    def run(self, *words, status=0, **env):
        process = self.start(*words, **env)
        output = process.communicate()[0]
        assert status is None or process.returncode == status, output
        return output.strip()

    def train(self, batches):
        member = ["setpriv", "--reuid=4242", "--regid=4242", "--groups=bofl"]
        return self.start(*member, "/opt/bofl/venv/bin/python", "-c", CLIENT, batches)

    def show(self, name):
        return self.run("systemctl", "show", "--value", f"--property={name}", "bofl-agent")

    def status(self):
        return json.loads(self.run("/usr/local/bin/bofl", "status", "--json"))

    def clock_files(self):
        return {
            **read_tree(self.board / "sys/class"),
            **read_tree(self.board / "sys/kernel"),
            **read_tree(self.board / "sys/devices"),
        }


@pytest.fixture(scope="module")
def machine():
    unified = next(part.mountpoint for part in psutil.disk_partitions(all=True) if part.fstype == "cgroup2")
    with tempfile.TemporaryDirectory(prefix="bofl-systemd-") as scratch:
        folder, cgroup = Path(scratch), Path(unified) / Path(scratch).name
        board = write_tree(emulate("orin-nano"), folder / "board")
        put(board, "/sys/kernel/debug/bpmp/debug/clk/emc", rate=2_133_000_000)
        put(folder / "upper", "/etc/bofl", **{"board.toml": OWN_PROFILE})
        cgroup.mkdir()
        unshare = (
            "unshare --pid --fork --kill-child --mount --propagation private --mount-proc --net --ipc --uts --cgroup"
        )
        script = f'echo $$ > {cgroup}/cgroup.procs && exec {unshare} "$0" "$1"'
        outer = subprocess.Popen(
            ["sh", "-c", script, Path(__file__).with_name("boot"), folder], stdin=subprocess.DEVNULL
        )
        try:
            init = wait_for(
                lambda: [one for one in psutil.Process(outer.pid).children() if one.name() == "systemd"], 20
            )[0]
            machine = Machine(init.pid, board)
            wait_for(lambda: machine.run("systemctl", "is-system-running", status=None) in ("running", "degraded"))
            yield machine
        finally:
            outer.kill()
            outer.wait()
            wait_for(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
            for path, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(path)


def test_the_units_exposure_is_under_4():
    report = subprocess.check_output(["systemd-analyze", "security", "--offline=true", UNIT], text=True)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) < 4


def test_with_only_python_3_8_to_be_had_the_install_says_which_is_needed_and_how_to_get_it(machine, tmp_path):
    (tmp_path / "uv").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "uv").chmod(0o755)
    jetpack_5 = {"PYTHON": str(find_python("3.8")), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    output = machine.run(REPOSITORY / "scripts/install", status=1, **jetpack_5)
    assert ("Python 3.10 or later" in output, "install uv" in output) == (True, True)
    machine.run("test", "!", "-e", "/opt/bofl/venv")


def test_jetpack_4s_python_and_pip_get_uv_to_fetch_a_newer_python(machine, tmp_path):
    """The download itself is out of a test's reach, so the real uv is sent to an empty folder for it."""
    subprocess.run([find_python("3.6"), "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "pip==9.0.1"], check=True)
    jetpack_4 = {"PYTHON": str(tmp_path / "venv/bin/python"), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    output = machine.run(
        REPOSITORY / "scripts/install", status=1, UV_PYTHON_INSTALL_MIRROR=tmp_path.as_uri(), **jetpack_4
    )
    assert re.search(rf"{tmp_path}/\S*cpython-3.12", output), output


@pytest.mark.parametrize("label", ["", "+cpu"], ids=["as on PyPI", "mislabelled"])
def test_with_only_a_cuda_build_of_torch_to_be_had_the_install_stops_before_its_wheels(machine, tmp_path, label):
    version = re.search("(?m)^torch==([0-9.]+)", (REPOSITORY / "constraints.txt").read_text())[1] + label
    with zipfile.ZipFile(tmp_path / f"torch-{version}-py3-none-any.whl", "w") as wheel:
        about = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nRequires-Dist: nvidia-cublas\n"
        for name, text in {"METADATA": about, "WHEEL": "Wheel-Version: 1.0\n", "RECORD": ""}.items():
            wheel.writestr(f"torch-{version}.dist-info/{name}", text)
        wheel.writestr("torch/version.py", "cuda = '13.0'")
    only_that = {"TORCH_INDEX": tmp_path.as_uri(), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    output = machine.run(REPOSITORY / "scripts/install", status=1, **only_that)
    assert ("no CPU build of torch" in output, "nvidia-cublas" in output) == (True, False), output
    assert machine.run("find", "/opt/bofl", "-name", "venv*") == ""


def test_the_install_starts_the_agent_from_a_root_owned_environment(machine):
    assert "is running" in machine.run(REPOSITORY / "scripts/install", TORCH_INDEX="")
    assert (machine.show("ActiveState"), machine.status()["title"], machine.status()["problems"]) == (
        "active",
        "Test board",
        [],
    )
    assert (
        machine.run("find", "/opt/bofl", "!", "-type", "l", "(", "!", "-user", "root", "-o", "-perm", "/022", ")") == ""
    )
    machine.run("test", "!", "-e", DROP_INS)
    assert machine.run("stat", "-c", "%a %G", "/run/bofl/agent.sock") == "660 bofl"
    machine.run("systemd-analyze", "verify", "--recursive-errors=no", "/etc/systemd/system/bofl-agent.service")
    machine.run("/opt/bofl/venv/bin/python", "-c", "import flwr", status=1)
    assert re.findall(r"nvidia\S*", machine.run("/opt/bofl/venv/bin/pip", "list")) == ["nvidia-ml-py"]  # and no CUDA


def test_a_member_of_the_group_is_paced_and_the_search_runs_without_root(machine):
    with machine.sensor_follows_the_gpu():
        client = machine.train(400)
        worker = wait_for(lambda: machine.status()["search"]["pid"])
        output = client.communicate()[0]
    wait_for(lambda: machine.status()["search"]["searches"], 120)
    assert machine.run("ps", "-o", "ruser=,euser=,suser=,nice=", "-p", worker).split() == ["nobody"] * 3 + ["19"]
    assert output.strip() == "True None"
    assert machine.clock_files() == machine.first
    assert "'t': 400 minibatches" in wait_for(
        lambda: machine.run("journalctl", "-q", "-p", "6..6", "--grep", "minibatches", status=None)
    )


@pytest.mark.parametrize(("signal", "result"), [("KILL", "signal"), ("STOP", "watchdog")])
def test_an_agent_that_dies_or_hangs_has_its_clocks_put_back_and_starts_again(machine, signal, result):
    folder, pid = machine.run("stat", "-c", "%i", "/run/bofl"), machine.show("MainPID")
    restores = machine.run("journalctl", "-q").count("restored the board's settings")
    client = machine.train(60)
    wait_for(lambda: machine.clock_files() != machine.first)
    assert machine.status()["saved_settings"].startswith("/run/bofl-saved/")
    machine.run("kill", f"-{signal}", pid)
    wait_for(lambda: machine.show("MainPID") not in (pid, "0") and machine.show("ActiveState") == "active", 90)
    assert (client.wait(), machine.clock_files()) == (0, machine.first)
    journal = machine.run("journalctl", "-q")
    assert (journal.count("restored the board's settings"), f"result '{result}'" in journal) == (restores + 1, True), (
        journal
    )
    assert machine.run("stat", "-c", "%i", "/run/bofl") == folder


def test_a_second_install_keeps_settings_and_profiles_and_can_bring_its_own_python(machine, tmp_path):
    """A stand-in for uv, whose download is out of a test's reach, puts a Python where uv would."""
    target = "$UV_PYTHON_INSTALL_DIR/cpython/bin"
    (tmp_path / "uv").write_text(f"#!/bin/sh\nmkdir -p {target} && cp /usr/bin/python3 {target}\n")
    (tmp_path / "uv").chmod(0o755)
    machine.run("sh", "-c", "echo gpu_mhz = 500 >> /etc/bofl/agent.toml")
    machine.run(REPOSITORY / "scripts/install", TORCH_INDEX="", PYTHON="false", PATH=f"{tmp_path}:{os.environ['PATH']}")
    status = machine.status()
    assert (status["levels"]["gpu"][0], [task["name"] for task in status["tasks"]]) == (510_000_000, ["t"])
    assert machine.run("readlink", "-f", "/opt/bofl/venv/bin/python").startswith("/opt/bofl/python/")
    assert len(machine.run("sh", "-c", "ls -d /opt/bofl/venv-*").split()) == 1


def test_inside_its_sandbox_the_agent_reports_to_a_collector_as_the_manual_sets_it_up(machine, tmp_path):
    bofl, keys, database = Path(sys.executable).with_name("bofl"), tmp_path / "keys", tmp_path / "collector.db"
    subprocess.run([bofl, "keys", keys, "--address", "localhost", "orin-1"], check=True)
    with Processes(tmp_path, {}) as processes:
        processes.start(
            "collector", [*machine.in_its_network, bofl, "collector", "--keys", keys, "--database", database]
        )
        machine.run("install", "-m", "600", keys / "boards/orin-1.key", "/etc/bofl/collector.key")
        machine.run("sed", "-i", "s/^##collector/collector/", "/etc/bofl/agent.toml")
        machine.run("systemctl", "restart", "bofl-agent")

        def sampled():
            with (
                contextlib.suppress(sqlite3.Error),
                contextlib.closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as db,
            ):
                return db.execute("SELECT board FROM boards WHERE watts > 0").fetchall()

        assert wait_for(sampled) == [("orin-1",)]


@pytest.fixture(scope="module")
def with_devices(machine):
    """Before each start, the service tries to open each stand-in from within its own sandbox."""
    for name, minor in DEVICES.items():
        machine.run("mknod", f"/dev/{name}", "c", 60, minor)
    drop_in = "[Service]\nExecStartPre=/opt/bofl/venv/bin/python /etc/opener.py\n"
    script = f'mkdir -p {DROP_INS}; echo "$0" >/etc/opener.py; echo "$1" >{DROP_INS}/opener.conf'
    machine.run("sh", "-ec", script, OPENER, drop_in)
    return machine


@pytest.mark.parametrize(
    ("device", "pci_driver", "opens"),
    [
        ("thor", "nvidia", []),
        ("pi5", None, ["vcio_gencmd"]),
        ("pc", "nouveau", []),
        ("pc", "nvidia", ["nvidiactl"]),
        (None, None, []),
    ],
    ids=["a Jetson with a card's driver", "a Pi", "a PC", "a PC with a card", "a virtual machine"],
)
def test_the_service_starts_on_each_kind_of_machine_with_only_what_its_hardware_needs(
    with_devices, device, pci_driver, opens
):
    with_devices.become(device, pci_driver)
    capabilities, errors = with_devices.privileges()
    assert capabilities == USUAL_CAPABILITIES | CAP_SYS_ADMIN * ("nvidiactl" in opens)
    assert [name for name in DEVICES if errors[name] == "ENXIO"] == opens, errors
    assert with_devices.train(5).wait() == 0


def test_a_pcs_limits_are_set_and_put_back_from_within_the_sandbox(machine):
    machine.become("pc")
    machine.first, status = machine.clock_files(), machine.status()
    assert (status["problems"], status["covers"], len(status["levels"]["cpu"])) == ([], "package", 15)
    report = json.loads(machine.run("/usr/local/bin/bofl", "doctor", "--exercise", "--json", status=None))
    assert [(pin["held"], pin["restored"]) for pin in report["pins"]] == [(True, True)] * 3
    assert machine.clock_files() == machine.first


def test_the_uninstall_restores_a_round_in_progress_and_keeps_profiles_unless_told(machine):
    machine.become("orin-nano")
    machine.run("sh", "-c", f"rm -f {DROP_INS}/opener.conf; echo '{OWN_PROFILE}' >/etc/bofl/board.toml")
    machine.run("systemctl", "restart", "bofl-agent")
    put(machine.board, "/sys/kernel/debug/bpmp/debug/clk/emc", rate=2_133_000_000)
    machine.first, client = machine.clock_files(), machine.train(60)
    wait_for(lambda: machine.clock_files() != machine.first)
    machine.run("/opt/bofl/uninstall")
    assert (client.wait(), machine.clock_files(), machine.show("LoadState")) == (0, machine.first, "not-found")
    places = ["ls", "-d", "/opt/bofl", "/usr/local/bin/bofl", DROP_INS, "/etc/bofl", "/var/lib/bofl/profiles"]
    assert re.findall("(?m)^/.*", machine.run(*places, status=2)) == places[-2:]
    machine.run(REPOSITORY / "scripts/uninstall", "--purge")
    assert re.findall("(?m)^/.*", machine.run(*places, status=2)) == []

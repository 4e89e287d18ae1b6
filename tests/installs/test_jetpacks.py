"""The Pythons, Flowers, glibc and systemd that each JetPack stops at."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from rigs import REPOSITORY, find_python

PARTS = ("hook", "agent", "flower", "node", "coreset", "testbed", "telemetry", "trainers")
pytestmark = pytest.mark.timeout(2400)
AS_A_JETSON = """
import os, platform, sysconfig
platform.machine = lambda: "aarch64"
sysconfig.get_platform = lambda: "linux-aarch64"
os.confstr = lambda name: "glibc {glibc}"
"""
SYSTEMD_237_GROUPS = """aio basic-io chown clock cpu-emulation debug default file-system io-event ipc keyring memlock
module mount network-io obsolete privileged process raw-io reboot resources setuid signal swap sync timer"""


def environment(version, folder, *packages):
    run(find_python(version), "-m", "venv", folder)
    run(folder / "bin/pip", "install", *packages)
    return folder / "bin/python"


def run(*words, **env):
    result = subprocess.run(
        list(map(str, words)), cwd=REPOSITORY, env={**os.environ, **env}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-3000:]
    return result.stdout


@pytest.mark.parametrize(
    ("glibc", "version", "torch"),
    [("2.27", "3.12", "2.5.1"), ("2.31", "3.12", "2.9.1"), ("2.35", "3.10", "2.9.1"), ("2.39", "3.12", "2.9.1")],
    ids=["JetPack 4", "JetPack 5", "JetPack 6", "JetPack 7"],
)
def test_the_agent_resolves_to_wheels_without_cuda(glibc, version, torch, tmp_path):
    """pip takes this machine for a Jetson and reads only each wheel's metadata. JetPack 4 and 5 fetch Python 3.12."""
    python = environment(version, tmp_path / "venv", "pip>=25.3")  # an older one downloads even in a dry run
    run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY)
    (tmp_path / "sitecustomize.py").write_text(AS_A_JETSON.format(glibc=glibc))
    (tmp_path / "constraints.txt").write_text(run("scripts/install-constraints"))
    options = ["--dry-run", "--use-feature=fast-deps", "--quiet", "--report=-", "--only-binary=:all:"]
    options += ["--constraint", tmp_path / "constraints.txt", f"{next(tmp_path.glob('bofl-*.whl'))}[agent]"]
    report = json.loads(run(python, "-m", "pip", "install", *options, PYTHONPATH=str(tmp_path)))
    wheels = {one["metadata"]["name"]: one["download_info"]["url"].rpartition("/")[2] for one in report["install"]}
    assert re.fullmatch(rf"torch-{torch}-.*_aarch64.whl", wheels["torch"])
    assert {"botorch", "ortools", "pyzmq"} <= wheels.keys()
    assert [name for name in wheels if re.search("nvidia|cuda|triton", name)] == ["nvidia-ml-py"]  # pure Python


def test_jetpack_4s_systemd_knows_the_units_filter_of_system_calls():
    """It skips a group that it does not know, and even all of its groups together allow too little."""
    filters = re.findall("(?m)^SystemCallFilter=(.*)", (REPOSITORY / "systemd/bofl-agent.service").read_text())
    assert {one[0] for one in filters} == {"~"}
    assert set(re.findall(r"@(\S+)", " ".join(filters))) <= set(SYSTEMD_237_GROUPS.split())


def test_jetpack_5_runs_the_hook_and_paced_client_on_python_3_8_with_flower_1_11(tmp_path):
    python = environment("3.8", tmp_path / "venv", REPOSITORY, "flwr==1.11.1")
    run(
        sys.executable,
        "-m",
        "pytest",
        "tests/flower/test_deployments.py",
        "tests/hook/test_plain_python.py",
        "tests/testbed/test_launch.py",
        "-k",
        "start_server or plain_python or colext",
        TRAINING_PYTHON=str(python),
    )
    result = subprocess.run([python.with_name("bofl-agent")], capture_output=True, text=True)
    assert (result.returncode, "Python 3.10 or later" in result.stderr) == (1, True)


def test_jetpack_6_runs_the_tests_with_real_processes_on_python_3_10_with_flower_1_30(tmp_path):
    python = environment("3.10", tmp_path / "venv", "--constraint", "constraints.txt", "--editable", ".[dev]")
    try:
        assert run(python, "-c", "import flwr; print(flwr.__version__)").startswith("1.30.")
        run(python, "-m", "pytest", "-n", 3, *(f"tests/{part}" for part in PARTS))
    finally:
        shutil.rmtree(tmp_path / "venv")  # several GB where torch comes with CUDA

"""The Pythons and Flowers that JetPack 5 and 6 stop at."""

import os
import shutil
import subprocess
import sys

import pytest

from rigs import REPOSITORY, find_python

PARTS = ("hook", "agent", "flower", "coreset", "testbed")
pytestmark = pytest.mark.timeout(2400)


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

"""A wheel and a git URL each install outside the checkout, and run the demo."""

import json
import subprocess
import sys

import pytest

from rigs import REPOSITORY


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_demo(way, tmp_path):
    def run(*words):
        result = subprocess.run(list(map(str, words)), cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    run(sys.executable, "-m", "venv", "venv")
    pip, source = tmp_path / "venv/bin/pip", f"git+file://localhost{REPOSITORY}"  # older pips want a host
    if way == "wheel":
        run(pip, "wheel", "--no-deps", REPOSITORY)
        source = next(tmp_path.glob("bofl-*.whl")).as_uri()
    run(pip, "install", "--constraint", REPOSITORY / "constraints.txt", f"bofl[lab] @ {source}")
    assert run("venv/bin/python", "-c", "import bofl; print(bofl.__file__)").startswith(str(tmp_path))
    summary = json.loads(run("venv/bin/bofl", "demo", "--rounds", 1, "--json"))
    assert (summary["rounds"], summary["late_rounds"]) == (1, 0)

"""What the tests share: marks for what they need, tables, and ways to run programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bofl.pacing import Cost, Space
from bofl.tables import formulas
from bofl.testbed.launch.machine import free_ports

REPOSITORY = Path(__file__).parent.parent
MEASUREMENTS = REPOSITORY.parent / "shared/measurements/bofl"
TRAINING_PYTHON = os.environ.get("TRAINING_PYTHON", sys.executable)


def needs(condition, what):
    """CI provides everything, so there a lack is a failure."""
    return pytest.mark.skipif(not condition and not os.environ.get("CI"), reason=f"it needs {what}")


needs_measurements = needs(MEASUREMENTS.is_dir(), f"the BoFL authors' tables in {MEASUREMENTS}")


def lacks(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"it needs {what}")


def ports():
    """For `bofl collector`, never the usual ones."""
    return [f"--{name}={port}" for name, port in zip(("port", "web-port"), free_ports(2), strict=True)]


needs_root = needs(os.geteuid() == 0, "root")
needs_fuse = needs(os.geteuid() == 0 and shutil.which("fusermount3"), "root and fuse3")


def find_python(version):
    """From the PATH, pyenv or uv."""
    places = [shutil.which(f"python{version}"), *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")]
    places += Path.home().glob(f".local/share/uv/python/cpython-{version}.*/bin/python")
    working = [one for one in places if one and subprocess.run([one, "-V"], capture_output=True).returncode == 0]
    if not working:
        lacks(f"Python {version}: uv python install {version}")
    return working[0]


def put(root, folder, **values):
    (root / folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
    for name, value in values.items():
        (root / folder.lstrip("/") / name).write_text(f"{value}\n")


def formula_table(board="agx-xavier", workload="vit", every=1, scale=1.0):
    """A table from the emulator's formula, with each `every`th level from the top down, `scale` times as slow."""
    table = formulas.formula_table(board, workload)
    kept = [set(rates[::-every]) for rates in Space.spanning(table).levels.values()]
    return {
        clocks: Cost(seconds * scale, joules * scale)
        for clocks, (seconds, joules) in table.items()
        if all(hz in rates for hz, rates in zip(clocks, kept, strict=True))
    }


def read_tree(root):
    return {path: path.read_text() for path in root.rglob("*") if path.is_file()}


def python(*arguments, **options):
    """Run Python to its successful end, and return what it printed."""
    options["env"] = {**os.environ, **options.get("env", {})}
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def command(name, *arguments, **options):
    program = Path(sys.executable).parent / name
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)

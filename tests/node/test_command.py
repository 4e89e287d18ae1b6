"""`bofl node` is `flower-supernode`. The tests of launches and of the demo run it under real Flower."""

import os
import sys
from pathlib import Path

import pytest

from bofl.node import scripts
from rigs import command

SUPERNODE = "import sys, subprocess; print(sys.argv[1:], subprocess.Popen.__name__); sys.exit(3)"
ARGUMENTS = ["--json", "--node-config", "a=1 b='2'", "--", "-x"]


def node(folder, *arguments, python=sys.executable, flower=None):
    (script := folder / "flower-supernode").write_text(f"#!{python}\n{SUPERNODE}")
    script.chmod(0o700)
    if flower:
        (folder / f"flwr-{flower}.dist-info").mkdir()
        (folder / f"flwr-{flower}.dist-info/METADATA").write_text(f"Name: flwr\nVersion: {flower}\n")
    path = f"{folder}:{Path(sys.executable).parent}"
    return command("bofl", "node", *arguments, env={**os.environ, "PATH": path, "PYTHONPATH": str(folder)})


def test_the_arguments_and_the_exit_status_are_flowers_and_the_installed_release_is_known(tmp_path):
    result = node(tmp_path, *ARGUMENTS)
    assert (result.returncode, result.stdout, result.stderr) == (3, f"{ARGUMENTS} _HookedPopen\n", "")


@pytest.mark.parametrize(
    ("arguments", "other", "reason"),
    [
        ([], {"flower": "1.11.1"}, "this is Flower 1.11.1"),
        ([], {"flower": "2.0.0"}, "this is Flower 2.0.0"),
        ([], {"python": os.path.realpath(sys.executable) + " -s"}, "belongs to another Python"),
        (["--isolation", "process"], {}, "a SuperExec of your own"),
    ],
)
def test_where_it_cannot_help_it_says_so_and_runs_flower_untouched(tmp_path, arguments, other, reason):
    result = node(tmp_path, *arguments, **other)
    assert (result.returncode, result.stdout) == (3, f"{arguments} Popen\n")
    assert result.stderr.startswith("bofl node: every message starts cold: ")
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("head", "ours"),
    [
        ("#!{python}\n", True),
        ("#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n", True),
        ("#!{python} -I\n", False),
        ("#!/usr/bin/env python3\n", False),
        ("\x7fELF\xff", False),
        ("", False),
    ],
)
def test_a_script_is_ours_only_if_it_names_this_python(tmp_path, head, ours):
    (tmp_path / "script").write_text(head.format(python=sys.executable))
    assert scripts.is_ours(str(tmp_path / "script")) == ours

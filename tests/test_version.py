"""The version tells which code runs."""

import re
import shutil
import subprocess
import sys

from bofl.version import version
from rigs import REPOSITORY


def test_the_same_code_has_one_version_wherever_it_lies_and_other_code_has_another(tmp_path):
    def printed():
        words = [sys.executable, "-m", "bofl", "--version"]
        return subprocess.run(words, cwd=site, capture_output=True, text=True, check=True).stdout.strip()

    def git(*words):
        words = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words]
        return subprocess.run(words, cwd=site, capture_output=True, text=True, check=True).stdout.strip()

    site = tmp_path / "site"
    for package in ("bofl", "agent/bofl_agent", "sysfs/bofl_sysfs", "profiles/bofl_profiles"):
        shutil.copytree(REPOSITORY / package, site / package.split("/")[-1])
    git("init", tmp_path)
    git("commit", "--allow-empty", "-m", "a user's project, with its environment inside")
    assert printed() == (first := f"bofl {version().split()[0]}")
    git("init")
    git("add", board := "bofl_profiles/boards/tx2.toml")
    git("commit", "-m", "a checkout")
    with (site / board).open("a") as stream:
        stream.write("# changed\n")
    other = re.fullmatch(rf"(bofl \S+\+\w{{8}}) \(commit {git('rev-parse', '--short', 'HEAD')}, changed\)", printed())
    assert other[1] != first

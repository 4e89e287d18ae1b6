"""Which code of BoFL is running, for reports and a job's record. It needs only the standard library."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import subprocess
from pathlib import Path
from typing import Iterator

PACKAGES = ("bofl", "bofl_agent", "bofl_profiles", "bofl_sysfs")
SOURCE_SUFFIXES = (".py", ".toml", ".js", ".css", ".html", ".ptx")
CHECKOUT = Path(__file__).resolve().parents[1]


@functools.lru_cache(maxsize=None)
def version() -> str:
    """Such as "0.1.0.dev0+3f9a1c2e (commit 26f826a)".

    After the plus comes a digest of the source files, so the first word is the same wherever the same code runs,
    however it was installed. The commit is known only in a git checkout.
    """
    digest = hashlib.sha256()
    for name, path in sorted(_source_files()):
        digest.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"{_release()}+{digest.hexdigest()[:8]}{_commit()}"


def _release() -> str:
    try:
        return importlib.metadata.version("bofl")
    except importlib.metadata.PackageNotFoundError:  # a checkout on PYTHONPATH
        return "uninstalled"


def _source_files() -> Iterator[tuple[str, Path]]:
    """Each under its name in a wheel, which holds a copy where a checkout has a link."""
    for spec in filter(None, map(importlib.util.find_spec, PACKAGES)):
        root = Path(str(spec.origin)).parent
        for folder, _, names in os.walk(root, followlinks=True):
            paths = (Path(folder, name) for name in names if name.endswith(SOURCE_SUFFIXES) and name[0] != ".")
            yield from ((str(path.relative_to(root.parent)), path) for path in paths)


def _commit() -> str:
    """Only BoFL's own checkout counts, and not a repository that an environment happens to lie in."""
    command = ["git", f"--git-dir={CHECKOUT / '.git'}", "describe", "--always", "--exclude=*", "--dirty=, changed"]
    # Git trusts a repository that is named outright, and its settings can run programs.
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        if (CHECKOUT / ".git").stat().st_uid == os.geteuid():
            done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
            return f" (commit {done.stdout.strip()})"
    return ""

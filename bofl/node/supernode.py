"""Turns this process into Flower's SuperNode, so that its arguments, signals and exit status are Flower's own."""

from __future__ import annotations

import errno
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from typing import Any, Sequence

from bofl.node import say, scripts

SUPERNODE, SUPEREXEC = "flower-supernode", "flower-superexec"
OLDEST_FLOWER, NEWEST_FLOWER = (1, 30), (1, 42)  # between which SuperExec is known to start messages as we expect


def run(arguments: Sequence[str]) -> None:
    """Run `flower-supernode` with these arguments, until it exits."""
    if not shutil.which(SUPERNODE):  # in an environment that is not activated; Flower starts its own commands by name
        os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ.get("PATH", os.defpath)
    if (script := shutil.which(SUPERNODE)) is None:
        raise OSError(errno.ENOENT, f"{SUPERNODE} not found: run this in the training environment, which has Flower")
    if why := _obstacle(script, arguments):
        say(f"every message starts cold: {why}")
        os.execv(script, [script, *arguments])
    subprocess.Popen = _HookedPopen  # type: ignore[misc]
    scripts.run([script, *arguments])


def _obstacle(script: str, arguments: Sequence[str]) -> str | None:
    for path in (script, shutil.which(SUPEREXEC) or script):
        if not scripts.is_ours(path):
            return f"{path} belongs to another Python than {sys.executable}; use the bofl of Flower's environment"
    version = importlib.metadata.version("flwr")
    if not OLDEST_FLOWER <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_FLOWER:
        known = " to ".join(f"{major}.{minor}" for major, minor in (OLDEST_FLOWER, NEWEST_FLOWER))
        return f"this is Flower {version}, and imports are kept warm under {known}"
    if re.search(r"--isolation[ =]process\b", " ".join(arguments)):
        return "with --isolation process, a SuperExec of your own starts them"
    return None


class _HookedPopen(subprocess.Popen):  # type: ignore[type-arg]
    """Starts SuperExec through `bofl.node.superexec`, and anything else as it is."""

    def __init__(self, args: Any, *more: Any, **options: Any) -> None:
        if isinstance(args, list) and args[0] == SUPEREXEC and (script := shutil.which(SUPEREXEC)):
            args = scripts.command_for("bofl.node.superexec", script, *args[1:])
        super().__init__(args, *more, **options)

"""Runs Flower's commands, which are Python scripts, inside processes of ours."""

from __future__ import annotations

import os
import runpy
import shlex
import sys
from typing import Sequence

SHEBANG_BYTES = 4096  # the longest path


def is_ours(script: str) -> bool:
    """Whether the script would run under this Python, in this virtual environment and with no options."""
    with open(script, "rb") as stream:
        first, second, *_ = [*os.fsdecode(stream.read(SHEBANG_BYTES)).split("\n"), ""]
    python = first[2:].strip() if first.startswith("#!") else ""
    if second.startswith("'''exec' "):  # as installers write it for a path that is long or has spaces
        words = shlex.split(second)
        python = words[1] if words[2:] == ["$0", "$@"] else ""
        if "$(dirname" in python:  # uv's relocatable environments
            python = os.path.join(os.path.dirname(os.path.realpath(script)), os.path.basename(python))
    return os.path.isfile(python) and _identity(python) == _identity(sys.executable)


def _identity(python: str) -> tuple[str, str]:
    """Virtual environments link to one file, so the link's folder tells them apart."""
    return os.path.realpath(os.path.dirname(python)), os.path.realpath(python)


def command_for(module: str, *words: str) -> list[str]:
    """The command that calls a module's `main`. Unlike `python -m`, it imports nothing from the working directory."""
    program = f"import sys; sys.path[:] = filter(None, sys.path); from {module} import main; main()"
    return [sys.executable, "-c", program, *words]


def prepare(command: Sequence[str]) -> None:
    """Set `sys.argv` and `sys.path` as Python does for a script."""
    sys.argv[:] = command
    folder = os.path.dirname(os.path.realpath(command[0]))
    if folder not in sys.path and not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, folder)


def run(command: Sequence[str]) -> None:
    """Run a script, the command's first word, as this process's main program."""
    prepare(command)
    runpy.run_path(command[0], run_name="__main__")

"""The app's folder: what of it is sent to nodes, and what a job wrote there. It often holds the jobs' folders too."""

import base64
import hashlib
import io
import math
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path

from bofl.testbed.errors import TestbedError
from bofl.testbed.keys import OWN_FILE
from bofl.testbed.launch.machine import copy_files, files_in, versions

JOB_MARK = ".bofl-job"  # an empty file, by which a job's folder is known under any --logs
LARGEST_APP_BYTES = 50 * 2**20
CODE_SUFFIXES = (".py", ".toml", ".sh")
# An app writes such files too, and one that counted as code would refuse every --resume. So only its place and its
# name make one a config. Results are seldom YAML and often JSON.
_CONFIG_FOLDERS = {"conf", "config", "configs"}
_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".ini", ".cfg")
_CONFIG_NAME = re.compile(r"conf(?!us)|cfg|setting|param", re.IGNORECASE)
_RESULT_NAME = re.compile(r"result|metric|history|output|summary", re.IGNORECASE)
_JOB_FILE = re.compile(rb"""(^|[{,]) *["']?boards["']? *:""", re.MULTILINE | re.IGNORECASE)
_NOT_SENT = ("__pycache__", "bofl-logs")


def _is_apart(folder: Path) -> bool:
    """Whether it is no part of the app around it: a Python environment, the collector's keys, or a job's results."""
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", OWN_FILE, JOB_MARK))


class AppFolder:
    """Notes what the folder holds before a job. The paths in `private` are the launcher's own, and never a result."""

    def __init__(self, folder: Path, private: Collection[Path]) -> None:
        self._folder, self._private = folder, {path.resolve() for path in private}
        self._results: set[Path] = set()  # folders of logs or of jobs that lie inside it
        self._stand_in: Path | None = None
        self._before = versions(files_in(folder, self._skipped))

    def for_flower(self, job_folder: Path) -> Path:
        """The folder for `flwr run`. It is a stand-in where Flower would do harm in the app's own.

        Flower bundles earlier jobs' files too, and rewrites a pyproject.toml that names federations. It follows no
        symbolic links, so the stand-in is of hard ones, which must be on the app's own file system.
        """
        project = self._folder / "pyproject.toml"
        if not (self._results or b"federations" in project.read_bytes()):
            return self._folder
        if self._stand_in is not None:  # a server that is started again runs the same files
            return self._stand_in / self._folder.name
        latest = max(self._results, key=os.path.getmtime, default=job_folder)
        self._stand_in = Path(tempfile.mkdtemp(dir=latest, prefix=".bofl-"))
        (self._stand_in / self._folder.name).mkdir()
        shutil.copyfile(project, self._stand_in / self._folder.name / project.name)
        for path in self._before.keys() - self._private - {project}:
            link = self._stand_in / path.relative_to(self._folder.parent)
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(path, link, follow_symlinks=False)
            except OSError:  # another user's file, or a file system without hard links
                if self._before[path][1] <= LARGEST_APP_BYTES:  # no bundle holds a larger one
                    copy_files([path], path.parent, link.parent)
        return self._stand_in / self._folder.name

    def code(self) -> dict[str, str]:
        """The SHA-256 of each file of code or config, by its path in the folder. The others may be the app's output."""
        code = [path for path in self._before if path.suffix in CODE_SUFFIXES and path.is_file()]
        with_code = {self._folder, *(path.parent for path in code)}
        paths = code + [path for path in self._before if self._is_config(path, with_code)]
        return {str(path.relative_to(self._folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}

    def keep_changes(self, target: Path, since: float = math.inf) -> None:
        """Copy what is new or changed, or was written `since` then. The next job may overwrite it where it stays."""
        if self._stand_in is not None:
            shutil.rmtree(self._stand_in, ignore_errors=True)
        now = versions(files_in(self._folder, self._skipped))
        before = {path: version for path, version in self._before.items() if version[0] < since * 1e9}
        changed = (path for path in now.keys() - self._private if now[path] != before.get(path))
        copy_files(changed, self._folder, target)

    def _is_config(self, path: Path, with_code: Collection[Path]) -> bool:
        """Whether it is in a folder of configs, or lies beside code. A job file is judged by its keys instead."""
        if path.suffix not in _CONFIG_SUFFIXES or path in self._private or not path.is_file():
            return False
        parts = path.relative_to(self._folder).parts
        beside_code = path.parent in with_code and not _RESULT_NAME.search(path.stem)
        placed = any(one.name in _CONFIG_FOLDERS and one.parent in with_code for one in path.parents[: len(parts) - 1])
        named = path.suffix != ".json" or _CONFIG_NAME.search(path.stem)
        hidden = any(part.startswith(".") for part in parts)
        return bool(placed or (beside_code and named)) and not (hidden or _JOB_FILE.search(path.read_bytes()))

    def _skipped(self, path: Path) -> bool:
        if not os.path.isdir(path) or path.is_symlink():
            return False
        if path in self._private or os.path.exists(path / JOB_MARK):
            self._results.add(path)
            return True
        return path.name == ".git" or _is_apart(path) or not os.access(path, os.R_OK | os.X_OK)


def packed(folder: Path, private: Collection[Path]) -> str:
    """The folder for a real board, as a zip in base64, without what `_stays_here` or is `private`."""
    data, size, left_out = io.BytesIO(), 0, {path.resolve() for path in private}
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        folders = [folder]
        while folders:
            for path in folders.pop().iterdir():
                if path.resolve() in left_out or _stays_here(path):
                    continue
                if path.is_dir() and not path.parent.resolve().is_relative_to(path.resolve()):  # not a link upwards
                    folders.append(path)
                elif path.is_file():
                    if (size := size + path.stat().st_size) > LARGEST_APP_BYTES:
                        raise TestbedError(f"{folder} holds over {LARGEST_APP_BYTES >> 20} MB: keep data on the boards")
                    archive.write(path, path.relative_to(folder))
    return base64.b64encode(data.getvalue()).decode()


def _stays_here(path: Path) -> bool:
    """Hidden files, Python environments, jobs' results, and keys, with which one board could report as any other."""
    if path.name.startswith(".") or path.name in _NOT_SENT:
        return True
    if not path.is_file():
        return _is_apart(path)
    with path.open("rb") as stream:
        return path.suffix == ".key" or b"PRIVATE KEY-----" in stream.read(4096)

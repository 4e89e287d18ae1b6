"""Learns which libraries a message imports, and tells the fork server as each import begins."""

from __future__ import annotations

import os
import socket
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, Mapping, NamedTuple, Sequence

import bofl
from bofl.node import channel, seeds

_LIBRARY_FOLDERS = tuple(os.path.dirname(str(module.__file__)) + os.sep for module in (os, bofl))
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


class Import(NamedTuple):
    """One import, with what the process was like just before it."""

    name: str
    variables: dict[str, str | None]  # of the environment, which differ from those at the start; None if removed
    working_directory: str
    app_folders: list[str]  # added to `sys.path`
    seeded: list[str]  # the modules whose global generator may be


def is_library(path: str) -> bool:
    """Whether a file is Python's, BoFL's or a package's. Any other, as in an editable install, may be the app's."""
    return path.startswith(_LIBRARY_FOLDERS) or not _PACKAGE_FOLDERS.isdisjoint(path.split(os.sep))


def location(spec: ModuleSpec | None) -> str | None:
    """A module's file, a namespace package's folder, or None if it has neither."""
    if spec is None:
        return None
    return spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    return {name: after.get(name) for name in {*before, *after} if before.get(name) != after.get(name)}


class ImportObserver:
    """A finder for `sys.meta_path` that finds what the others do, and shows it to `seen`."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # a library's finder may ask all the others in its turn

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> Any:
        if name in self._searching or self not in sys.meta_path:
            return None
        later = [one for one in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(one, "find_spec")]
        self._searching.add(name)
        try:
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        finally:
            self._searching.discard(name)
        self.seen(name, spec)
        return spec

    def seen(self, name: str, spec: ModuleSpec | None) -> None:
        raise NotImplementedError


class ImportReporter(ImportObserver):
    """Reports each import of a library, but not those that it makes in turn."""

    def __init__(self, to_server: socket.socket, first_variables: Mapping[str, str]) -> None:
        super().__init__()
        self._to_server, self._first_variables = to_server, first_variables
        self._pid: int | None = None  # while it reports; a data loader's workers inherit it, and must not
        self._first_path: list[str] = []
        self._first_states: dict[str, Any] = {}  # of the global generators

    def start(self) -> None:
        self._pid, self._first_path, self._first_states = os.getpid(), list(sys.path), seeds.twister_states()
        sys.meta_path.insert(0, self)

    def seen(self, name: str, spec: ModuleSpec | None) -> None:
        if self._pid != os.getpid() or not is_library(location(spec) or "") or not _is_outermost_import():
            return
        try:
            folders = [os.path.abspath(one) for one in sys.path if one not in self._first_path]
            variables = changes(self._first_variables, os.environ)
            report = Import(name, variables, os.getcwd(), folders, seeds.seeded_since(self._first_states))
        except Exception:  # such as a working directory that is gone; the app's import must not suffer
            report = None
        if not (report and channel.send(self._to_server, report)):
            self._pid = None  # the order matters, so the rest are left for the next message to report


def _is_outermost_import() -> bool:
    """Whether the caller is serving an import, not a mere search, and no library's import is under way."""
    frame: FrameType | None = sys._getframe()
    functions = []
    while frame is not None:
        functions.append(frame.f_code.co_name)
        if functions[-1] == "<module>" and is_library(str(frame.f_globals.get("__file__"))):
            return False
        frame = frame.f_back
    return "_find_spec" in functions and functions[functions.index("_find_spec") + 1] == "_find_and_load_unlocked"

"""Imports a library ahead of the messages, and judges whether their forks will get what a cold start would."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any, Callable, Collection, Iterator

from bofl.node import hazards
from bofl.node.files import Files
from bofl.node.imports import Import, ImportObserver, changes, is_library, location
from bofl.node.seeds import Seeds

LARGEST_SEARCHED_BYTES = 2**25  # of native code; a board reads that much from an SD card in about a second


class _Trace(ImportObserver):
    """What one import touched."""

    def __init__(self, seeds: Seeds) -> None:
        super().__init__()
        self._seeds = seeds
        self.modules: dict[str, str | None] = {}  # each that was looked for, and where it is
        self.files: set[str] = set()
        self.native_code: set[str] = set()  # outside the standard library
        self.variables: set[str] = set()  # of the environment, read or set from Python

    def seen(self, name: str, spec: ModuleSpec | None) -> None:
        self.modules[name] = location(spec)
        if spec is not None:
            self._seeds.expect(spec)

    @property
    def top_level_names(self) -> list[str]:
        return [name for name in self.modules if "." not in name]


class Preloader:
    """Makes imports, and keeps the `files` and `seeds` that each fork must look to.

    Both ways to load return None, or else what makes a fork unsafe, in words that follow "importing it".
    """

    def __init__(self) -> None:
        self.first_variables = dict(os.environ)
        self.files, self.seeds = Files(), Seeds()
        self._trace: _Trace | None = None  # during an import
        sys.addaudithook(self._note_reading)

    def load_flower(self, load: Callable[[], object]) -> str | None:
        """Make the imports that come before the app's, and so cannot depend on it."""

        def load_with_generator() -> None:
            load()
            if "numpy" in sys.modules:  # so that a message can tell whether its app seeds that
                importlib.import_module("numpy.random")

        return self._load(load_with_generator, _Trace(self.seeds)) or self.seeds.disturbance(())

    def load(self, wanted: Import) -> str | None:
        """Repeat an import that a message made."""
        if wanted.working_directory != os.getcwd():
            return f"comes after the app has moved to the folder {wanted.working_directory}"
        ours, trace = changes(self.first_variables, os.environ), _Trace(self.seeds)
        differing = {name for name, _ in ours.items() ^ wanted.variables.items()}
        try:
            why = self._load(lambda: importlib.import_module(wanted.name), trace, differing)
        except (Exception, SystemExit) as error:
            return f"fails without the app ({type(error).__name__}: {error})"
        why = why or self.seeds.disturbance(wanted.seeded)
        return why or self._app_code_in(trace, wanted.app_folders) or _app_variable_in(trace, differing)

    def _load(self, load: Callable[[], object], trace: _Trace, differing: Collection[str] = ()) -> str | None:
        before, mapped = hazards.survey(), _mapped_files()
        with self._tracing(trace), _noting_variables(trace, differing), self.seeds.watching():
            load()
        gc.collect()
        new_objects = gc.get_objects()
        gc.freeze()  # or each fork's collector would write to, and so copy, every page of them
        self.seeds.find_generators(new_objects)
        self.files.adopt_temporary_folders(new_objects)
        mapped = _mapped_files() - mapped
        trace.native_code = {path for path in mapped if "/lib-dynload/" not in path and os.path.isfile(path)}
        sources = [path for path in trace.modules.values() if path and os.path.isfile(path)]
        self.files.note([*sources, *trace.files, *mapped], trace.top_level_names)
        return hazards.first_new(before, hazards.survey())

    @contextlib.contextmanager
    def _tracing(self, trace: _Trace) -> Iterator[None]:
        self._trace = trace
        sys.meta_path.insert(0, trace)
        try:
            yield
        finally:
            sys.meta_path.remove(trace)
            self._trace = None

    def _note_reading(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._trace is not None and event == "open" and not isinstance(arguments[0], int):
            path, flags = os.fsdecode(arguments[0]), arguments[2]
            if flags & os.O_ACCMODE == os.O_RDONLY and not path.endswith(".pyc") and not os.path.isdir(path):
                self._trace.files.add(os.path.abspath(path))

    def _app_code_in(self, trace: _Trace, app_folders: list[str]) -> str | None:
        """Whether the import loaded code that may be the app's, or would have in a message's process."""
        app_folders = [folder for folder in app_folders if folder not in sys.path]  # libraries add some too
        for name in trace.top_level_names:
            spec = PathFinder.find_spec(name, app_folders)
            if spec is not None and spec.has_location:
                return f"involves the app's own {spec.origin}"
        generated = tuple(self.files.temporary_folders)
        for name, path in trace.modules.items():
            if path and name in sys.modules and not is_library(path) and not path.startswith(generated):
                return f"involves {path}, which is not an installed library"
        return None


def _app_variable_in(trace: _Trace, differing: set[str]) -> str | None:
    """Whether the import may depend on a variable that the app has set."""
    for name in sorted(differing):
        if name in trace.variables or any(_may_read(path, name) for path in trace.native_code):
            return f"comes after the app sets {name}; set that in the node's environment"
    return None


def _may_read(binary: str, variable: str) -> bool:
    """Whether native code holds a variable's name, but for a prefix that it may add, or is too large to search."""
    if os.path.getsize(binary) > LARGEST_SEARCHED_BYTES:
        return True
    return os.fsencode(variable.partition("_")[2] or variable) in Path(binary).read_bytes()


def _mapped_files() -> set[str]:
    return {name for _, name in hazards.mappings()}


@contextlib.contextmanager
def _noting_variables(trace: _Trace, differing: Collection[str]) -> Iterator[None]:
    """Note which variables are used. Going through them all counts as a use of each that is `differing`."""

    class Noting(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: Any) -> Any:
            trace.variables.add(os.fsdecode(name))
            return super().__getitem__(name)

        def __setitem__(self, name: Any, value: Any) -> None:
            trace.variables.add(os.fsdecode(name))
            super().__setitem__(name, value)

        def __iter__(self) -> Iterator[Any]:
            trace.variables.update(differing)
            return super().__iter__()

    kinds = [(variables, type(variables)) for variables in (os.environ, os.environb) if differing]
    for variables, _ in kinds:
        variables.__class__ = Noting
    try:
        yield
    finally:
        for variables, kind in kinds:
            variables.__class__ = kind

"""The process of a message: a run's first, which splits off the fork server, or one of that server's forks."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import gc
import io
import os
import runpy
import socket
import sys
import threading
import weakref
from types import ModuleType
from typing import Any, NoReturn

from bofl.node import channel, scripts
from bofl.node.forkserver import ForkServer, fork_to_superexec
from bofl.node.imports import ImportReporter, is_library
from bofl.node.preload import Preloader


def main() -> None:
    """Run Flower's script, which `sys.argv` names. After it comes the descriptor of the channel from SuperExec."""
    requests = socket.socket(fileno=int(sys.argv[2]))
    requests.set_inheritable(False)
    scripts.prepare(command := channel.receive(requests))
    (reports, to_server), preloader = channel.pair(), Preloader()
    reporter = ImportReporter(to_server, preloader.first_variables)
    try:
        why = preloader.load_flower(lambda: runpy.run_path(command[0], run_name="its imports alone"))
        is_server = not why and fork_to_superexec()
    except Exception as error:  # the message must still have its start, and a fault of Flower's will show in that
        why, is_server = f"fails ({type(error).__name__}: {error})", False
    if why:
        channel.send(requests, {"why": f"importing Flower {why}", "for_good": True})
    if is_server:
        command = ForkServer(requests, reports, preloader).serve()
    requests.close()
    reports.close()
    warm_modules, status = set(sys.modules), 0
    reporter.start()
    try:
        scripts.run(command)
    except SystemExit as end:
        if not isinstance(end.code or 0, int):
            raise
        status = int(end.code or 0)
    _exit(status, warm_modules)


def _exit(status: int, warm_modules: set[str]) -> NoReturn:
    """Exit as Python does, but without taking the libraries apart, which costs more than a small message's work."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    files = _open_files()
    _flush(files)  # first too, since the collector may close a file ahead of its buffer
    own = [name for name, module in list(sys.modules.items()) if name not in warm_modules and _is_the_apps(module)]
    modules = [weakref.ref(sys.modules.pop(name)) for name in reversed(own)]
    gc.collect()
    for survivor in filter(None, (module() for module in modules)):
        for name in [name for name in reversed(vars(survivor)) if name != "__builtins__"]:
            vars(survivor)[name] = None
    _flush([*files, sys.stdout, sys.stderr])
    ctypes.CDLL(None).fflush(None)
    os._exit(status)


def _is_the_apps(module: object) -> bool:
    path = vars(module).get("__file__") if type(module) is ModuleType else None
    return isinstance(path, str) and not is_library(path)


def _open_files() -> list[Any]:
    """Those that this message has made, without keeping any from closing."""
    objects = gc.get_objects()  # which leaves out those of the warm imports, since they are frozen
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase.__base__ in kind.__mro__ and kind.__weakrefoffset__}
    return [weakref.proxy(one) for one in objects if type(one) in kinds]


def _flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(Exception):  # gone, closed, or not for writing
            file.flush()

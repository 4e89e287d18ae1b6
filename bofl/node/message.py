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
from typing import NoReturn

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
    if why := preloader.load_flower(lambda: runpy.run_path(command[0], run_name="its imports alone")):
        channel.send(requests, {"why": f"importing Flower {why}", "for_good": True})
    elif fork_to_superexec():
        command = ForkServer(requests, reports, preloader).serve()
    requests.close()
    reports.close()
    warm_modules = set(sys.modules)
    reporter.start()
    try:
        scripts.run(command)
    except SystemExit as end:
        if not isinstance(end.code or 0, int):
            raise
        _exit(int(end.code or 0), warm_modules)


def _exit(status: int, warm_modules: set[str]) -> NoReturn:
    """Exit as Python does, but without taking the libraries apart, which costs more than a small message's work."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for name in sys.modules.keys() - warm_modules:
        path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(path, str) and not is_library(path):
            del sys.modules[name]
    _flush_files()  # first too, since the collector may close a file ahead of its buffer
    gc.collect()
    _flush_files()
    ctypes.CDLL(None).fflush(None)
    os._exit(status)


def _flush_files() -> None:
    objects = gc.get_objects()  # without those of the warm imports, which are frozen
    kinds = {kind for kind in set(map(type, objects)) if io.IOBase.__base__ in kind.__mro__}
    for stream in [*(one for one in objects if type(one) in kinds), sys.stdout, sys.stderr]:
        with contextlib.suppress(Exception):  # closed, or not for writing
            stream.flush()

"""One file for each kind of device. Every subclass of `Device` in this folder is found without being listed."""

import functools
import importlib
import inspect
import logging
import pkgutil
from typing import Any

from bofl_sysfs.device import Device
from bofl_sysfs.files import BoardError, Files


@functools.cache
def platforms() -> dict[str, type[Device]]:
    """Every kind of device by the name of its class: in the order of their files' names, but fallbacks last."""
    members: list[Any] = []
    for found in pkgutil.iter_modules(__path__):
        try:
            members += vars(importlib.import_module(f"{__name__}.{found.name}")).values()
        except Exception as error:  # one platform's missing library must not keep another's device pinned
            logging.getLogger(__name__).error("the platform in %s.py is left out: %r", found.name, error)
    # Python 3.10 takes an alias such as dict[str, int] for a class, and then `issubclass` refuses it.
    devices = [one for one in members if Device in getattr(one, "__mro__", ())]
    devices.sort(key=lambda one: one.is_fallback)
    return {one.__name__: one for one in devices if not inspect.isabstract(one)}


def discover(files: Files, *, emulated: bool = False) -> Device:
    """The device whose files these are, as the first platform that recognises it sees it. It only reads.

    The fallbacks take any Linux machine, so this raises BoardError only if their code is damaged.
    """
    causes = []
    for platform in platforms().values():
        device = platform(files, emulated=emulated)
        try:
            device.identify()
        except BoardError as error:
            causes.append(str(error))
        else:
            device.refresh()
            return device
    raise BoardError("; ".join(causes))

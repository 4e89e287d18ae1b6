"""Answers each request, which is the password or empty, with watts or with the cause of a failure, in JSON."""

import functools
import importlib
import json
import os
from collections.abc import Callable
from typing import Any

from bofl_sysfs.meters.external import NoReadingError
from bofl_sysfs.meters.external.command import Command
from bofl_sysfs.meters.external.plugs import Shelly, Tasmota
from bofl_sysfs.worker import drop_root, serve


def _job(kind: Callable[..., Command | Shelly | Tasmota], user: str, **options: Any) -> Callable[[bytes], bytes]:
    os.setpgid(0, 0)  # so that a command, and all that it starts, ends with this process
    drop_root(user, lambda: importlib.import_module("encodings.idna"))
    source = kind(**options)

    def answer(password: bytes) -> bytes:
        try:
            return json.dumps(source.watts(password)).encode()
        except NoReadingError as error:
            return json.dumps(str(error)).encode()

    return answer


if __name__ == "__main__":
    serve({kind.__name__.lower(): functools.partial(_job, kind) for kind in (Command, Shelly, Tasmota)})

"""The agent's work that root should not do: to run torch for the search, and to talk to the collector."""

import importlib
import json
import os
import signal
from collections.abc import Callable
from typing import Any

from bofl.telemetry.channel import Channel, Endpoint
from bofl_sysfs.worker import ChildWorker, drop_root, serve

LOWEST_PRIORITY = 19


class Worker(ChildWorker):
    """A child process for one of the agent's jobs, "search" or "relay"."""

    module = __name__


def _search(user: str) -> Callable[[bytes], bytes]:
    """Answers a pacer's search requests, on one thread at the lowest priority."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    os.nice(LOWEST_PRIORITY)
    drop_root(user, lambda: importlib.import_module("bofl.pacing.search").rehearse())
    from bofl.pacing.search import search  # last, since importing torch is most of the work

    return lambda request: json.dumps(search(json.loads(request))).encode()


def _relay(user: str, **endpoint: Any) -> Callable[[bytes], bytes]:
    """Passes bytes to the collector and back: root itself opens no connection."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # when the service stops, the agent has one last push to make
    drop_root(user, lambda: importlib.import_module("zmq"))
    channel = Channel(Endpoint(**endpoint))

    def relay(request: bytes) -> bytes:
        try:
            return channel.exchange(request)
        except ConnectionError as error:
            return json.dumps({"error": str(error)}).encode()

    return relay


if __name__ == "__main__":
    serve({"search": _search, "relay": _relay})

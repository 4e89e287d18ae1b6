"""Power from the jetson-stats service, where the user has installed it. It is never required."""

import functools
import importlib
import threading
import time
from concurrent.futures import Future, wait
from typing import Any

from bofl_sysfs.files import BoardError
from bofl_sysfs.meters import Meter

INTERVAL_SECONDS = 0.1  # asked for; the service keeps the rate of its first client
OLDEST_READING_SECONDS = 2.0
START_SECONDS = 5.0  # for the service's first message, which its client would wait for without end


class JetsonStats(Meter):
    """A meter that adds up the rails in the service's latest report."""

    name = "jetson-stats"

    def __init__(self, total_rails: tuple[str, ...]) -> None:
        self._total_rails, self._uptime = total_rails, None
        try:
            client = importlib.import_module("jtop").jtop(interval=INTERVAL_SECONDS)
            client.attach(self._take)
            client.start()  # it waits for the service's first message, and then runs a thread of its own
            self._take(client)
        except Exception as error:  # another project's code, whose failures are its own kinds
            raise BoardError(f"jetson-stats is not available: {error}") from error
        try:
            self.watts()
        except BoardError:
            client.close()
            raise

    def watts(self) -> float:
        """The service's own total is the last resort, since it counts one rail twice on an AGX Orin."""
        read_at, power = self._reading
        if time.monotonic() - read_at > OLDEST_READING_SECONDS:
            _connection.cache_clear()
            raise BoardError("jetson-stats has stopped reporting")
        try:
            whole = all(rail in power["rail"] for rail in self._total_rails)
            rails = [power["rail"][rail] for rail in self._total_rails] if whole else [power["tot"]]
            milliwatts = float(sum(rail["power"] for rail in rails))
        except (LookupError, TypeError):
            milliwatts = 0.0
        if not milliwatts > 0:
            raise BoardError("jetson-stats reports no power")
        return milliwatts / 1000

    def _take(self, client: Any) -> None:
        """After a timeout the client hands over its last report again, which shows in the board's uptime."""
        if client.uptime != self._uptime:
            self._reading: tuple[float, dict[str, Any]] = (time.monotonic(), client.power)
            self._uptime = client.uptime


def connect(total_rails: tuple[str, ...]) -> JetsonStats:
    """One connection serves every round. No second is tried while the first hangs."""
    if not (connection := _connection(total_rails)).done():
        raise BoardError(f"jetson-stats has not answered for {START_SECONDS:g} s")
    if connection.exception():
        _connection.cache_clear()
    return connection.result()


@functools.cache
def _connection(total_rails: tuple[str, ...]) -> Future[JetsonStats]:
    def run() -> None:
        try:
            connection.set_result(JetsonStats(total_rails))
        except BoardError as error:
            connection.set_exception(error)

    connection = Future[JetsonStats]()
    threading.Thread(target=run, name="jetson-stats", daemon=True).start()
    wait([connection], START_SECONDS)
    return connection

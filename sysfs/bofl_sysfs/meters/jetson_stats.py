"""Power from the jetson-stats service, where the user has installed it. It is never required."""

import functools
import importlib
import time
from typing import Any

from bofl_sysfs.files import BoardError
from bofl_sysfs.meters import Meter

INTERVAL_SECONDS = 0.1  # asked for; the service keeps the rate of its first client
OLDEST_READING_SECONDS = 2.0


class JetsonStats(Meter):
    """A meter that adds up the rails in the service's latest report."""

    name = "jetson-stats"

    def __init__(self, total_rails: tuple[str, ...]) -> None:
        self._total_rails = total_rails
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
            connect.cache_clear()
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
        self._reading: tuple[float, dict[str, Any]] = (time.monotonic(), client.power)


@functools.cache
def connect(total_rails: tuple[str, ...]) -> JetsonStats:
    """One connection serves every round."""
    return JetsonStats(total_rails)

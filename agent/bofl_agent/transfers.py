"""Finds the times at which a board sent or received a message, in the counters of its network links.

A message's own times do not show that. Under Flower, most of the wait between a send and the start of the message's
process is polling, while a large message is still arriving after that start.
"""

from typing import NamedTuple

# Between messages a board polls Flower and pushes its samples: about 1.5 kB a second, and under 8 kB at a time.
LEAST_BYTES_PER_SECOND, LEAST_BYTES = 4_000, 16_000
MOST_INTERVALS = 100  # in one burst, so that a link which is never quiet is still reported


class _Interval(NamedTuple):
    """The time between two readings of the counters."""

    began_at: float
    ended_at: float
    bytes_per_second: float


class TransferFinder:
    """Follows the count of bytes that a board has sent and received, and gives the bursts in it."""

    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None
        self._burst: list[_Interval] = []

    def add(self, now: float, total_bytes: int) -> tuple[float, float] | None:
        """Take a reading. If it ends a burst, returns when that began and ended."""
        (read_at, before), self._last = self._last or (now, total_bytes), (now, total_bytes)
        rate = (total_bytes - before) / (now - read_at) if now > read_at else 0.0
        if busy := rate >= LEAST_BYTES_PER_SECOND:
            self._burst.append(_Interval(read_at, now, rate))
        return self.end_burst() if not busy or len(self._burst) == MOST_INTERVALS else None

    def end_burst(self) -> tuple[float, float] | None:
        """When the burst so far began and ended. Its first and last intervals count by how full they are."""
        burst, self._burst = self._burst, []
        if sum(one.bytes_per_second * (one.ended_at - one.began_at) for one in burst) < LEAST_BYTES:
            return None
        fastest = max(one.bytes_per_second for one in burst)
        head, tail = ((one.ended_at - one.began_at) * one.bytes_per_second / fastest for one in (burst[0], burst[-1]))
        return burst[0].ended_at - head, burst[-1].began_at + tail

"""Measures a node's uplink, so that the server can say how long an upload of another size would take.

One reply does not show it. With no clock in common, its upload cannot be told from the download and the start-up before
it. Two replies of unlike sizes do, since the clocks' difference is the same in both. An evaluation's small reply serves
as one of them, and so does a change of codec.
"""

from __future__ import annotations

import statistics
from collections import deque
from typing import NamedTuple, Sequence

from bofl.flower.messages import NodeReport
from bofl.protocol import CLOCK_DRIFT

UNLIKE_SIZES = 2.0  # the least ratio of two uploads whose difference says more of the link than of chance
RATE_SPREAD = 0.25  # the share by which a link's rate may differ between those two
ORIGINS_KEPT = 3  # so that one pair between which the link changed is outvoted


class Upload(NamedTuple):
    """A reply, as the link sees it."""

    codec: str | None  # None if it is whole
    size_bytes: float
    packing_seconds: float = 0.0

    def seconds(self, seconds_a_byte: float) -> float:
        """From the handler's return, without what any reply takes."""
        return self.packing_seconds + self.size_bytes * seconds_a_byte


class RoundTrip(NamedTuple):
    """One message and its reply. The true offset of the node's clock lies between their two offsets."""

    arrived_at: float
    reply_offset: float  # the node's clock at its return, less the server's at the arrival
    entry_offset: float  # the node's clock as the handler began, less the server's at the send
    upload: Upload

    @classmethod
    def of(cls, report: NodeReport, sent_at: float, arrived_at: float, upload: Upload) -> RoundTrip:
        entered_at = report.returned_at - report.handler_seconds
        return cls(arrived_at, report.returned_at - arrived_at, entered_at - sent_at, upload)

    @property
    def packed_offset(self) -> float:
        """`reply_offset`, from when the reply was ready to leave."""
        return self.reply_offset + self.upload.packing_seconds

    @property
    def overhead_seconds(self) -> float:
        """The download, the start-up and the upload together."""
        return max(0.0, self.entry_offset - self.packed_offset)

    def has_clock_of(self, other: RoundTrip) -> bool:
        """False across a reboot of the node."""
        drift = CLOCK_DRIFT * abs(self.arrived_at - other.arrived_at)
        return max(self.reply_offset, other.reply_offset) <= min(self.entry_offset, other.entry_offset) + drift


class _Origin(NamedTuple):
    """The `packed_offset` that a reply of no bytes would have had."""

    offset: float
    doubt_seconds: float
    at: float


class Link:
    """One node's uplink. Its rate is given in seconds a byte."""

    def __init__(self) -> None:
        self.ratio: float | None = None  # of that rate to the rest of a round trip's overhead, once it was measured
        self._last: RoundTrip | None = None
        self._origins: deque[_Origin] = deque(maxlen=ORIGINS_KEPT)

    def add(self, trip: RoundTrip, jitter_seconds: float) -> None:
        """Take in a round trip of any stage. The transport may delay any reply by `jitter_seconds`."""
        last, self._last = self._last, trip
        if last is None or not trip.has_clock_of(last):
            self._origins.clear()
            return
        small, large = sorted((last, trip), key=lambda one: one.upload.size_bytes)
        small_bytes, large_bytes = small.upload.size_bytes, large.upload.size_bytes
        if large_bytes <= UNLIKE_SIZES * small_bytes:
            return
        rate = max(0.0, small.packed_offset - large.packed_offset) / (large_bytes - small_bytes)
        rate = min(rate, large.overhead_seconds / large_bytes)
        doubt = jitter_seconds + RATE_SPREAD * rate * small_bytes + CLOCK_DRIFT * abs(trip.arrived_at - last.arrived_at)
        doubt *= large_bytes / (large_bytes - small_bytes)
        self._origins.append(_Origin(small.packed_offset + rate * small_bytes, doubt, small.arrived_at))
        self.ratio = rate / max(large.overhead_seconds - rate * large_bytes, 0.01 * large.overhead_seconds, 1e-9)

    def bounds(self, trip: RoundTrip) -> tuple[float, float]:
        """The least and the most that the rate can have been in that trip."""
        size_bytes, most = max(1.0, trip.upload.size_bytes), trip.overhead_seconds
        if not self._origins:
            return 0.0, most / size_bytes
        origin = statistics.median_high(self._origins)
        doubt = origin.doubt_seconds + CLOCK_DRIFT * abs(trip.arrived_at - origin.at)
        seconds = origin.offset - trip.packed_offset
        return _within(seconds - doubt, 0.0, most) / size_bytes, _within(seconds + doubt, 0.0, most) / size_bytes

    def usual_rate(self, trips: Sequence[RoundTrip], usual_ratio: float | None) -> float:
        """The rate over those trips, unless the latest shows that it has changed.

        A link that is not measured is taken to have the `ratio` that it had, or the usual one. With neither, the whole
        overhead counts as upload. That errs towards a smaller upload, which is safe to try, and then measures it.
        """
        least, most = self.bounds(latest := trips[-1])
        if self._origins:
            offset = statistics.median_high(origin.offset for origin in self._origins)
            seconds = sum(offset - trip.packed_offset for trip in trips)
            return _within(seconds / max(1.0, sum(trip.upload.size_bytes for trip in trips)), least, most)
        ratio = usual_ratio if self.ratio is None else self.ratio
        return most if ratio is None else ratio * latest.overhead_seconds / (1 + ratio * latest.upload.size_bytes)


def _within(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)

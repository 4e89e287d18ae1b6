"""Measuring: what a minibatch costs at one setting.

Time comes from whole intervals between progress reports, and power from readings taken once the
sensor has caught up with the load. The two need not cover the same moments: energy is their product.
"""

from __future__ import annotations

from dataclasses import dataclass

from bofl.pacing.settings import Cost

WINDOW_SECONDS = 5.0  # the paper's tau
# An Orin Nano's INA3221 shows 99% of a load step after 2 s, which is this share of the paper's window.
SETTLING_SHARE = 0.4
LEAST_READINGS = 3  # with fewer, one odd reading decides a setting's energy


@dataclass
class Window:
    """Sums for one setting. A window may span pauses and rounds; `unsettle` marks each break in the load."""

    length_seconds: float
    settled_at: float = float("inf")
    seconds: float = 0.0
    batches: int = 0
    watts_sum: float = 0.0
    readings: int = 0

    def unsettle(self, now: float) -> None:
        """The load changed, so the sensor shows a mix of old and new for a while."""
        self.settled_at = now + SETTLING_SHARE * self.length_seconds

    def add_reading(self, now: float, watts: float) -> None:
        if now >= self.settled_at:
            self.watts_sum += watts
            self.readings += 1

    def add_interval(self, seconds: float, batches: int) -> None:
        self.seconds += seconds
        self.batches += batches

    @property
    def full(self) -> bool:
        return self.seconds >= self.length_seconds and self.cost is not None

    @property
    def cost(self) -> Cost | None:
        """None until both time and power have been seen."""
        if self.seconds <= 0 or self.readings < LEAST_READINGS:
            return None
        seconds = self.seconds / self.batches
        return Cost(seconds, seconds * self.watts_sum / self.readings)

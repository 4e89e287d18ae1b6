"""What a pacer has learnt, as stored in a profile. Its bounds make a foreign file safe to take.

This is a stored format: a change needs a new version in `bofl.tables.profiles`, and a migration.
"""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

SLOTS = 34  # of a past round; `extras` says what they are
Phase = Literal["top", "exploration", "construction", "exploitation"]
Log = Annotated[float, Meta(ge=-30, le=30)]
Variance = Annotated[float, Meta(gt=0, le=1e4)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Seconds = Annotated[float, Meta(ge=-1e9, le=1e9)]
Count = Annotated[int, Meta(ge=0, le=10**15)]
Batches = Annotated[int, Meta(ge=1, le=10**15)]
BySlot = Annotated[list[Seconds], Meta(min_length=SLOTS, max_length=SLOTS)]


class Memory(Struct, kw_only=True):
    """Rows begin with the cpu, gpu and emc clocks. A belief is log seconds, variance, log watts, variance."""

    measured: list[tuple[int, int, int, Log, Variance, Log, Variance, Batches]] = []  # a belief, and its windows
    drift: tuple[Log, Log] = (0.0, 0.0)
    jitter: tuple[Annotated[float, Meta(ge=0, le=1e4)], Batches] | None = None  # variance, intervals
    sensor: tuple[Positive, Variance] | None = None  # lag in seconds, noise
    past_rounds: Annotated[list[tuple[Batches, BySlot, BySlot]], Meta(max_length=1000)] = []
    counts: Annotated[list[tuple[Count, Batches]], Meta(max_length=1000)] = []  # minibatches declared, and run
    phase: Phase = "exploration"
    failed: list[tuple[int, int, int]] = []
    # The policy adaptive.
    rounds: Count = 0
    deadlines: Annotated[list[tuple[Positive, Positive]], Meta(max_length=1000)] = []  # slowdown, weight
    priors: list[tuple[int, int, int, Log, Variance, Log, Variance]] = []
    searched_with: Count = 0
    # The policies that never revise a measurement.
    first_costs: list[tuple[int, int, int, Positive, Positive]] = []  # seconds, joules

    def settings(self) -> set[tuple[int, int, int]]:
        return {row[:3] for rows in (self.measured, self.failed, self.priors, self.first_costs) for row in rows}

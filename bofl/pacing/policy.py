"""What the pacer asks of a policy. This base is the policy `max`: top clocks throughout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bofl.pacing.settings import Clocks, Cost


@dataclass(frozen=True)
class Leg:
    """A stretch of a round at one setting: so many minibatches or, with None, a probe of one window."""

    clocks: Clocks
    batches: int | None = None


@dataclass(frozen=True)
class Setup:
    settings: Sequence[Clocks]  # ascending
    idle_watts: float
    window_seconds: float
    seed: int


class Policy:
    phase = "top"

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.top = setup.settings[-1]
        self.costs: dict[Clocks, Cost] = {}

    def begin_round(self, seconds: float, rounds_left: int | None) -> None:
        pass

    def next_legs(self, batches_left: int, spare_seconds: float) -> list[Leg]:
        """What to run next. Only asked once top clocks are measured, and with time to spare."""
        return [Leg(self.top, batches_left)]

    def probe_ended(self, clocks: Clocks, cost: Cost | None) -> None:
        """`cost` is None if the probe was cut short or spoilt."""
        if cost is not None:
            self.costs[clocks] = cost

    def end_round(self) -> None:
        pass

    def search_request(self) -> dict[str, Any] | None:
        return None

    def search_answer(self, answer: Sequence[Sequence[int]]) -> None:
        pass

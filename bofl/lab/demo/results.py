"""The demo's rounds, each summed over its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bofl.sums import pooled_saving_percent


@dataclass(frozen=True)
class DemoRound:
    round: int
    phase: str  # of the node that is least far on
    deadline: float
    seconds: float  # from the send to the last reply, or to the deadline
    late: bool
    joules: float | None  # in training
    top_joules: float | None
    accuracy: float


def demo_round(row: dict[str, Any]) -> DemoRound:
    """From the collector's."""
    same = {name: row[name] for name in ("round", "deadline", "top_joules", "accuracy")}
    phase, late = row["phase"] or "not paced", bool(row["lost"])
    return DemoRound(**same, phase=phase, seconds=row["reply_seconds"], late=late, joules=row["train_joules"])


def saving_over(rounds: Sequence[DemoRound]) -> float | None:
    """Against top clocks, over the rounds whose energy is known."""
    return pooled_saving_percent((one.joules, one.top_joules) for one in rounds)

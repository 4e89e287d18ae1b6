"""The demo's rounds, each summed over its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bofl.testbed.board_views import saving_percent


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
    known = [(one.joules, one.top_joules) for one in rounds if one.joules and one.top_joules]
    return saving_percent(sum(joules for joules, _ in known), sum(top for _, top in known))

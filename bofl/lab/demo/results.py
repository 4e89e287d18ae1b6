"""The demo's rounds, each summed over its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

PHASES = ("exploration", "construction", "exploitation")


@dataclass(frozen=True)
class DemoRound:
    round: int
    phase: str  # of the node that is least far on
    deadline: float
    seconds: float | None  # until the last reply; None if one never came
    late: bool
    joules: float | None
    top_joules: float | None
    accuracy: float
    nodes: list[dict[str, Any]]


def demo_round(accuracy: float, nodes: list[dict[str, Any]]) -> DemoRound:
    def every(name: str) -> list[float]:
        return [node[name] for node in nodes] if all(node[name] is not None for node in nodes) else []

    return DemoRound(
        round=nodes[0]["round"],
        phase=next((phase for phase in PHASES if any(node["phase"] == phase for node in nodes)), "not paced"),
        deadline=nodes[0]["deadline"],
        seconds=max(every("seconds"), default=None),
        late=not all(node["outcome"] == "used" for node in nodes),
        joules=sum(every("joules")) or None,
        top_joules=sum(every("top_joules")) or None,
        accuracy=accuracy,
        nodes=nodes,
    )


def saving_percent(rounds: Sequence[DemoRound]) -> float | None:
    """Against top clocks, over the rounds whose energy is known."""
    known = [(one.joules, one.top_joules) for one in rounds if one.joules and one.top_joules]
    return 100 * (1 - sum(joules for joules, _ in known) / sum(top for _, top in known)) if known else None

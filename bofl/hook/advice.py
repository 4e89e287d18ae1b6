"""The warning for a round that the agent does not pace."""

from __future__ import annotations

from typing import Any

from bofl.hook.budget import Terms


def advice(summary: dict[str, Any], terms: Terms, planned: int | None) -> str:
    """Why the agent does not pace, and what to change."""
    if terms.deadline is None and terms.why_top_clocks is None:
        return (
            "the round has no deadline: pass deadline=, or under Flower use Paced and pace_mod or paced_client. "
            'To measure only, pass policy="governor"'
        )
    if not planned and not summary.get("fault"):
        return (
            "the count of minibatches is unknown until two rounds have run the same: "
            "pass batches= or total=, or give the trainer its count of steps"
        )
    # The later reasons have figures, which would make a new warning each round.
    return next(iter(summary.get("reasons", ())), summary["reason"] or "the agent gave no reason")

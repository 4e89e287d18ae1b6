"""What Flower's log is told: how many nodes are paced, and why rounds brought no update."""

from __future__ import annotations

from collections import Counter
from typing import Sequence

from bofl.flower.report import NodeRound

REASONS_LOGGED = 3


def census(reasons: Sequence[str | None]) -> str:
    """`reasons` has, for each node, why it is not paced, or None if it is."""
    counts = Counter(filter(None, reasons))
    parts = [f"{count} not: {reason}" for reason, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair))]
    if len(parts) > REASONS_LOGGED:
        parts[REASONS_LOGGED:] = ["strategy.report has the other reasons"]
    return " | ".join([f"BoFL paces {reasons.count(None)} of {len(reasons)} nodes", *parts])


def why_no_update(rows: Sequence[NodeRound], seconds: float) -> str:
    """`rows` are of rounds in a row that used no update, and the first of those began `seconds` ago."""
    first, last = rows[0].round, rows[-1].round
    rounds = f"round {last}" if first == last else f"rounds {first} to {last}"
    opening = f"BoFL: no update was used in {rounds}, so the model has not changed."
    overdue = [row for row in rows if row.outcome != "failed"]
    if not overdue:
        return f"{opening} In that time no node ever trained; the last said: {rows[-1].reason}"
    timed = [row for row in overdue if row.seconds is not None]
    row = min(timed, key=lambda row: row.seconds or 0.0) if timed else overdue[-1]
    limit = "Flower's timeout passed" if row.deadline is None else f"The deadline was {row.deadline:.1f} s"
    if not timed:
        found = f"no node has sent one in the {seconds:.1f} s since round {first} began"
    else:
        found = f"the quickest reply took {row.seconds:.1f} s{_parts(row)}"
    advice = "a longer timeout" if row.deadline is None else 'a longer deadline, or "auto"'
    return f"{opening} {limit}, and {found}. Allow {advice}."


def _parts(row: NodeRound) -> str:
    if row.seconds is None or row.train_seconds is None or row.top_seconds is None:
        return ""
    return (
        f": {row.train_seconds:.1f} s of training ({row.top_seconds:.1f} s at top clocks)"
        f" and {max(0.0, row.seconds - row.train_seconds):.1f} s of queueing, start-up, transfer and other work"
    )

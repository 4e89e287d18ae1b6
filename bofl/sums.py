"""Sums and savings of figures that may be unknown. Unknown is None, and never 0."""

from __future__ import annotations

from typing import Iterable


def sum_of_known(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def sum_if_all_known(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else sum_of_known(listed)


def saving_percent(joules: float | None, baseline_joules: float | None) -> float | None:
    return 100 * (1 - joules / baseline_joules) if joules and baseline_joules else None


def pooled_saving_percent(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """Over the pairs of joules and baseline joules in which both are known."""
    known = [(joules, baseline) for joules, baseline in pairs if joules and baseline]
    return saving_percent(sum(joules for joules, _ in known), sum(baseline for _, baseline in known))

"""The one definition of each figure that several parts report. An unknown figure is None, and never 0."""

from __future__ import annotations

from typing import Iterable, Sequence

MOST_WATTS = 20_000.0  # that a board is believed to draw; a server with eight of the largest cards takes 15 kW
# A server that is back within this time was restarted: the boards waited for it, and the job pays for that. After
# longer it was stopped, and they may have been switched off or done other work.
LONGEST_OUTAGE_SECONDS = 600.0
EVALUATIONS_HELD = 3  # as CoLExT defines the time to an accuracy


def sum_of_known(amounts: Iterable[float | None]) -> float | None:
    """The sum of the amounts that are known, or None if none is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def sum_if_all_known(amounts: Iterable[float | None]) -> float | None:
    """The sum, or None if any amount is unknown or there is none."""
    listed = list(amounts)
    return None if None in listed else sum_of_known(listed)


def saving_percent(joules: float | None, baseline_joules: float | None) -> float | None:
    """The energy saved against a baseline: 25 for 75 J against 100 J."""
    return 100 * (1 - joules / baseline_joules) if joules and baseline_joules else None


def percent_text(percent: float) -> str:
    """A saving as people read it: "12.3%", and never "-0.0%"."""
    return f"{round(percent, 1) + 0.0:.1f}%"


def pooled_saving_percent(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The saving over the pairs of joules and baseline joules in which both are known."""
    known = [(joules, baseline) for joules, baseline in pairs if joules and baseline]
    return saving_percent(sum(joules for joules, _ in known), sum(baseline for _, baseline in known))


def reached_at(
    values: Sequence[float | None], target: float, hold: int = EVALUATIONS_HELD, falls: bool = False
) -> int | None:
    """The index of the evaluation that is the `hold`th in a row at the target or above, or below if the metric `falls`.

    None stands for a round with no evaluation.
    """
    held = 0
    for index, value in enumerate(values):
        if value is not None:
            held = held + 1 if (value <= target if falls else value >= target) else 0
            if held == hold:
                return index
    return None

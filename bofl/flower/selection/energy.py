"""`select="energy"`: the nodes and the deadline that give the most worth of data for each joule of the whole fleet.

Here the candidates become the figures of the `programme`.
"""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import numpy as np

from bofl.flower.report import Node
from bofl.flower.selection import directions, floor, programme
from bofl.flower.selection.candidate import Candidate
from bofl.flower.selection.unknowns import examples_of, filled

Array = Any
DEADLINES = 8  # among which a round chooses, spread evenly over the nodes' needs
SPARE_NODES = 200  # that are weighed for each deadline beyond its places, which bounds the time for a large fleet
SLACKS = (0.02, 0.05, 0.1, 0.2)  # that are tried on the slowest node; the measured boards gain little from more
MOST_WORTH_QUANTILE = 0.95  # a node's worth is only its own claim, so none counts for more than the fleet's best few


def least_energy(
    candidates: Sequence[Candidate], count: int, deadline: float | None, slack: float, between_seconds: float
) -> tuple[list[Node], float]:
    """`count` of the nodes, and the slack that the slowest of them gets. With a `deadline`, only the nodes are free."""
    ranked, due = floor.by_urgency(candidates, count)
    timed = [one for one in ranked if one.need_seconds is not None]
    forced = sum(one.need_seconds is not None for one in ranked[:due])
    blind = [one.node for one in ranked if one.need_seconds is None][: max(due - forced, count - len(timed))]
    if not (places := count - len(blind)):
        return blind, slack
    watts = float(filled([one.idle_watts for one in candidates], 1.0).sum())
    options = list(_options(timed, places, forced, deadline, slack, watts, between_seconds))
    chosen = [timed[one] for one in programme.solve(options, places, forced)]
    if deadline is None and not blind:
        slack = _best_slack(chosen, slack, watts)
    return blind + [one.node for one in chosen], slack


def _options(
    timed: Sequence[Candidate],
    places: int,
    forced: int,
    deadline: float | None,
    slack: float,
    idle_watts: float,
    between_seconds: float,
) -> Iterator[programme.Option]:
    """The deadlines to choose from. The first `forced` of the nodes must be in the round."""
    needs, useful = (np.array([getattr(one, name) for one in timed]) for name in ("need_seconds", "answering"))
    useful &= needs <= (deadline or np.inf)
    worth, pulls = _worth(timed) * useful, directions.pulls(timed) * useful[:, None]
    # A node whose update would be lost only fills a place that no other can. It would pass for one that pulls no way.
    order = np.r_[:forced, forced + np.argsort(-worth[forced:], kind="stable")]
    order = order[: max(places, forced + useful[forced:].sum())]
    needs = (1 + slack) * needs[order] if deadline is None else np.full(len(order), deadline)
    possible = np.sort(needs[needs >= max(np.sort(needs)[places - 1], needs[:forced].max(initial=0.0))])
    for seconds in np.unique(possible[np.linspace(0, len(possible) - 1, DEADLINES).round().astype(int)]).tolist():
        nodes = order[needs <= seconds][: places + SPARE_NODES]
        joules = filled([_above_idle(timed[node], seconds) for node in nodes.tolist()], 0.0)
        yield programme.Option(nodes, idle_watts * (seconds + between_seconds), joules, worth[nodes], pulls[nodes])


def _worth(timed: Sequence[Candidate]) -> Array:
    """What each node's data would teach: its examples times its loss, and more the longer it has been left out.

    The mean is 1.
    """
    loss = filled([one.loss for one in timed], 1.0)
    claimed = examples_of(timed) * (loss if loss.min() > 0 else 1.0)  # a loss that can be negative has no scale
    waits = np.sqrt([1 + one.rounds_waited for one in timed])
    worth = claimed.clip(0, np.quantile(claimed, MOST_WORTH_QUANTILE)) * waits
    return worth / worth.mean()


def _best_slack(chosen: Sequence[Candidate], least: float, idle_watts: float) -> float:
    """More time saves the chosen nodes energy, and costs every board its idle power."""
    longest = max(one.need_seconds or 0.0 for one in chosen)

    def joules(slack: float) -> float:
        deadline = (1 + slack) * longest
        return idle_watts * deadline + sum(_above_idle(one, deadline) or 0.0 for one in chosen)

    return min([least, *(one for one in SLACKS if one > least)], key=joules)


def _above_idle(candidate: Candidate, deadline: float) -> float | None:
    prediction = candidate.predict(deadline)
    return prediction and prediction.joules_above_idle

"""`select="energy"`: the nodes and the deadline that give the most worth of data for each joule of the whole fleet.

A round of deadline D costs the idle power of every board for D and for the time between rounds, and each chosen node's
energy above idle at D. It gains the worth of the chosen nodes' data. The ratio is made linear by a price of worth in
joules, which is the best ratio that any round could have (Dinkelbach's method). An integer programme then picks one
deadline and its nodes, among them the new ones and those that the floor on each node's share makes due.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Sequence

import numpy as np
from ortools.linear_solver import pywraplp

from bofl.flower.report import Node
from bofl.flower.selection.candidate import Candidate

LEAST_SHARE = 1 / 3  # of its even share of rounds, that every node gets
DEADLINES = 12  # among which a round chooses, spread evenly over the nodes' needs
SLACKS = (0.02, 0.05, 0.1, 0.2)  # that are tried on the slowest node; the measured boards gain little from more
MOST_WORTH_QUANTILE = 0.95  # a node's worth is only its own claim, so none counts for more than the fleet's best few
Array = Any


class _Fleet(NamedTuple):
    """The nodes that have been timed, as arrays by node, or by node and deadline."""

    deadlines: Array
    fits: Array
    joules: Array  # above idle
    idle_joules: Array  # of all the boards, by deadline
    worth: Array


def least_energy(
    candidates: Sequence[Candidate], count: int, deadline: float | None, slack: float, between_seconds: float
) -> tuple[list[Node], float]:
    """`count` of the nodes, and the slack that the slowest of them gets. With a `deadline`, only the nodes are free."""
    rounds_to_spare = _rounds_to_spare(candidates, count)
    by_urgency = sorted(range(len(candidates)), key=lambda one: (rounds_to_spare[one], -candidates[one].rounds_waited))
    due = set(by_urgency[: _due_now(rounds_to_spare, count)])
    # New nodes go together, since a round lasts as long as its slowest, and any of them may be that.
    new = [one for one in by_urgency if not candidates[one].rounds_chosen and one not in due]
    due.update(new[: count - len(due)])
    timed = [one for one, candidate in enumerate(candidates) if candidate.need_seconds is not None]
    untimed = [one for one in by_urgency if candidates[one].need_seconds is None]
    blind = [one for one in untimed if one in due]
    blind += [one for one in untimed if one not in due][: max(0, count - len(blind) - len(timed))]
    nodes = [candidates[one].node for one in blind]
    if len(nodes) == count:
        return nodes, slack
    known, places = [candidates[one] for one in timed], count - len(nodes)
    forced = np.array([one in due for one in timed])
    watts = float(_filled([one.idle_watts for one in candidates], 1.0).sum())
    fleet = _describe(known, places, forced, deadline, slack, watts, between_seconds)
    chosen = [known[one] for one in _solve(fleet, places, forced)]
    if deadline is None and not blind:
        slack = _best_slack(chosen, slack, watts)
    return nodes + [one.node for one in chosen], slack


def _rounds_to_spare(candidates: Sequence[Candidate], count: int) -> Array:
    """For how many more rounds each node may be passed over, before it falls under the floor."""
    ahead = np.array([one.rounds_chosen / LEAST_SHARE - one.even_rounds for one in candidates])
    return np.floor(ahead * len(candidates) / count + 1e-9).clip(0)


def _due_now(rounds_to_spare: Array, count: int) -> int:
    """How many of the most urgent must be in this round, for the rounds to come to have room for all the others."""
    ranked = np.sort(rounds_to_spare)
    return int(np.clip(np.max(np.arange(1, len(ranked) + 1) - count * ranked), 0, count))


def _describe(
    known: Sequence[Candidate],
    places: int,
    forced: Array,
    deadline: float | None,
    slack: float,
    idle_watts: float,
    between_seconds: float,
) -> _Fleet:
    needs, worth = np.array([one.need_seconds for one in known]), _worth(known)
    if deadline is None:
        needs = (1 + slack) * needs
        possible = np.sort(needs[needs >= max(np.sort(needs)[places - 1], needs[forced].max(initial=0.0))])
        deadlines = np.unique(possible[np.linspace(0, len(possible) - 1, DEADLINES).round().astype(int)])
        fits = needs[:, None] <= deadlines
    else:  # a node that cannot meet it may still be chosen, but its update is worth nothing
        deadlines, fits, worth = np.array([deadline]), np.ones((len(known), 1), bool), worth * (needs <= deadline)
    joules = np.array([_filled([_above_idle(one, seconds) for one in known], 0.0) for seconds in deadlines.tolist()]).T
    return _Fleet(deadlines, fits, joules, idle_watts * (deadlines + between_seconds), worth)


def _worth(known: Sequence[Candidate]) -> Array:
    """What each node's data would teach: its examples times its loss, and more the longer it has been left out."""
    examples, loss = (_filled([getattr(one, name) for one in known], 1.0) for name in ("examples", "loss"))
    claimed = examples.clip(0) * (loss if loss.min() > 0 else 1.0)  # a loss that can be negative has no scale
    claimed = claimed.clip(0, np.quantile(claimed, MOST_WORTH_QUANTILE))
    waited, answering = (np.array([getattr(one, name) for one in known]) for name in ("rounds_waited", "answering"))
    return (claimed if claimed.any() else 1.0) * np.sqrt(1 + waited) * answering


def _solve(fleet: _Fleet, places: int, forced: Array) -> list[int]:
    """The integer programme: one deadline, and `places` nodes that fit it, for the most worth less energy."""
    gains = _gains(fleet, _price(fleet, places, forced))
    solver = pywraplp.Solver.CreateSolver("SCIP")
    objective, one_deadline, chosen = solver.Objective(), solver.Constraint(1, 1), {}
    for column, idle_joules in enumerate(fleet.idle_joules):
        is_deadline, size = solver.BoolVar(""), solver.Constraint(0, 0)
        one_deadline.SetCoefficient(is_deadline, 1)
        size.SetCoefficient(is_deadline, -places)
        objective.SetCoefficient(is_deadline, -idle_joules)
        for node in _best(gains[:, column], forced, places).tolist():
            is_chosen = chosen[node, column] = solver.BoolVar("")
            size.SetCoefficient(is_chosen, 1)
            objective.SetCoefficient(is_chosen, gains[node, column])
            solver.Add(is_chosen == is_deadline if forced[node] else is_chosen <= is_deadline)
    objective.SetMaximization()
    solver.Solve()
    return [node for (node, _), is_chosen in chosen.items() if is_chosen.solution_value() > 0.5]


def _price(fleet: _Fleet, places: int, forced: Array) -> float:
    """The least joules for a unit of worth that a round can have."""
    price, columns = np.inf, range(len(fleet.deadlines))
    gains = np.where(fleet.fits, fleet.worth[:, None], -np.inf)
    while True:
        picks = [_best(gains[:, column], forced, places) for column in columns]
        joules = [fleet.idle_joules[column] + fleet.joules[picks[column], column].sum() for column in columns]
        better = min(own / max(fleet.worth[pick].sum(), 1e-9) for own, pick in zip(joules, picks))
        if better >= price:
            return float(price)
        price, gains = better, _gains(fleet, better)


def _gains(fleet: _Fleet, price: float) -> Array:
    return np.where(fleet.fits, price * fleet.worth[:, None] - fleet.joules, -np.inf)


def _best(gains: Array, forced: Array, places: int) -> Array:
    return np.argsort(-np.where(forced, np.inf, gains), kind="stable")[:places]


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


def _filled(values: Sequence[float | None], default: float) -> Array:
    """The values, with the median of the known ones for each unknown one."""
    array = np.array(values, float)
    unknown = np.isnan(array)
    return np.where(unknown, default if unknown.all() else np.median(array[~unknown]), array)

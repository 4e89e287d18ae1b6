"""The integer programme of `select="energy"`: one deadline and its nodes, for the fewest joules a unit of worth.

With x[i] = 1 for a chosen node, a round of deadline D costs

    the idle energy of all boards(D)  +  sum of x[i] joules[i](D)  +  a charge * sum over axes of |sum of x[i] pulls[i]|

and gains the sum of x[i] worth[i]. The ratio is made linear by a price of worth in joules, which falls until no round
beats it (Dinkelbach's method). That is done on the linear relaxation, which settles the deadline. Then x is made whole.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Sequence

import numpy as np
from ortools.linear_solver import pywraplp

Array = Any
# A unit of pull is charged as much energy as this many units of worth take. On non-IID Fashion-MNIST, anything from 2
# up reached an accuracy as soon, but 2 neglected the classes that only slow boards held.
PULL_CHARGE = 5.0
LEAST_GAIN = 1e-3  # by which a price must fall, as a share of it
# Pulls cancel exactly in the relaxation, so a proof of the best whole choice takes thousands of branches, and gains
# less than the directions' own noise. A limit of time would make the choice depend on the server's load.
SEARCH_LIMITS = "limits/totalnodes = 1\npresolving/maxrounds = 0\nseparating/maxroundsroot = 0"
STUCK_MILLISECONDS = 5000  # a solve takes under 50


class Option(NamedTuple):
    """A deadline, with the nodes that can meet it. The arrays are by node, with those that must be chosen first."""

    nodes: Array
    idle_joules: float  # of all the boards, from this round's start to the next one's
    joules: Array  # above idle
    worth: Array
    pulls: Array  # by node and axis

    def price(self, chosen: Array, charge: float) -> float:
        """The joules for a unit of worth."""
        joules = self.idle_joules + chosen @ self.joules + charge * np.abs(chosen @ self.pulls).sum()
        return float(joules / max(chosen @ self.worth, 1e-6))


def solve(options: Sequence[Option], places: int, forced: int) -> list[int]:
    """`places` nodes of one of the options, with its first `forced` among them. Any `places` first are a fair guess."""

    def first(option: Option) -> Array:
        return np.arange(len(option.nodes)) < places

    charge = PULL_CHARGE * min(option.price(first(option), 0.0) for option in options)
    best = min(options, key=lambda option: option.price(first(option), charge))
    shares, price = first(best), best.price(first(best), charge)
    for option in options:
        while price > 0:
            relaxed = _cheapest(option, places, forced, price, charge)
            if (lower := option.price(relaxed, charge)) >= (1 - LEAST_GAIN) * price:
                break
            best, shares, price = option, relaxed, lower
    chosen = np.zeros(len(shares))
    chosen[np.argsort(-shares.astype(float).round(6), kind="stable")[:places]] = 1
    if not np.allclose(chosen, shares):
        chosen = _cheapest(best, places, forced, price, charge, whole_from=chosen)
    return list(best.nodes[chosen > 0.5].tolist())


def _cheapest(
    option: Option, places: int, forced: int, price: float, charge: float, whole_from: Array | None = None
) -> Array:
    """The x that costs least, with worth at that price. It has fractions, unless a whole one is given to start from."""
    solver = pywraplp.Solver.CreateSolver("GLOP" if whole_from is None else "SCIP")
    solver.SetTimeLimit(STUCK_MILLISECONDS)
    objective, size = solver.Objective(), solver.Constraint(places, places)
    chosen = [solver.Var(int(node < forced), 1, whole_from is not None, "") for node in range(len(option.nodes))]
    for x, cost in zip(chosen, (option.joules / price - option.worth).round(6).tolist()):
        size.SetCoefficient(x, 1)
        objective.SetCoefficient(x, cost)
    sides = []  # of each axis: how far the round pulls one way, and how far the other
    for pulls in option.pulls.T.tolist():
        axis = solver.Constraint(0, 0)
        for x, pull in zip(chosen, pulls):
            axis.SetCoefficient(x, pull)
        for sign in (1, -1):
            sides.append(side := solver.NumVar(0, math.inf, ""))
            axis.SetCoefficient(side, -sign)
            objective.SetCoefficient(side, charge / price)
    if whole_from is not None:
        solver.SetSolverSpecificParametersAsString(SEARCH_LIMITS)
        solver.SetHint(chosen + sides, [*whole_from, *np.outer(whole_from @ option.pulls, [1, -1]).clip(0).ravel()])
    if solver.Solve() not in (solver.OPTIMAL, solver.FEASIBLE):  # only rounding can do that, and no job must end of it
        return np.arange(len(chosen)) < places if whole_from is None else whole_from
    return np.array([x.solution_value() for x in chosen])

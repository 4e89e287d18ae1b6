"""The physical prior: the shape that time and power have under DVFS, fitted to the settings measured.

Knobs enter as shares of their top levels, and both results are logarithms, relative to the top setting.
Every parameter is a logarithm too, with a broad normal prior, so that three points are enough to start from.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from bofl.pacing.space import Array, Role

MISFIT = 0.02  # about what these formulas leave unexplained on measured boards
STEP = 1e-5  # for the slopes
Prior = tuple[float, float]  # of a parameter: its usual value, and the spread of its logarithm


class RolePriors(NamedTuple):
    """What the knobs of one role add to time and power, as shares of the top setting's."""

    seconds: Prior
    clocked_watts: Prior
    busy_watts: Prior
    exponent: Prior  # of the power's growth with the clock, since the voltage rises too


# Near the values of the BoFL authors' tables, with spreads that reach loader- and memory-bound work.
ROLES: dict[Role, RolePriors] = {
    "host": RolePriors((0.35, 0.7), (0.04, 0.7), (0.04, 0.7), (2.5, 0.4)),
    "accelerator": RolePriors((0.75, 0.4), (0.09, 0.5), (0.2, 0.4), (3.5, 0.3)),
    "memory": RolePriors((0.6, 0.4), (0.08, 0.5), (0.04, 0.7), (2.0, 0.6)),
}
SECONDS_PRIORS = [(0.05, 0.8), (5.0, 0.5), (2.0, 0.5)]  # time that no knob moves, and how sharply two maxima turn
WATTS_PRIORS = [(0.16, 0.3), (0.33, 0.3)]  # power that no knob moves, and that of the work itself


class Shape(NamedTuple):
    """A formula of (parameters x sets x 1, inputs x settings), which gives sets x settings, and its parameters."""

    formula: Callable[[Array, Array], Array]
    priors: Sequence[Prior]


def seconds_shape(roles: Sequence[Role]) -> Shape:
    """For knobs of these roles. The host overlaps the accelerator, and that its memory, so the slower counts most."""
    terms = _terms(roles)

    def log_seconds(parameters: Array, shares: Array) -> Array:
        *weights, fixed, outer, inner = np.exp(parameters)
        times = [(role, weight / _row(shares, knob)) for (role, knob), weight in zip(terms, weights, strict=True)]
        host, accelerator, memory = (sum(time for own, time in times if own == role) for role in ROLES)
        device = (accelerator ** (1 + inner) + memory ** (1 + inner)) ** (1 / (1 + inner))
        return np.log(fixed + (host ** (1 + outer) + device ** (1 + outer)) ** (1 / (1 + outer)))

    return Shape(log_seconds, [_shared(ROLES[role].seconds, role, roles) for role, _ in terms] + SECONDS_PRIORS)


def watts_shape(roles: Sequence[Role]) -> Shape:
    """A base, the work itself, and a convex term for each knob. The last row of its inputs is the speed of training."""
    terms = _terms(roles)

    def log_watts(parameters: Array, inputs: Array) -> Array:
        base, work, *rest = np.exp(parameters)
        watts = base + work * inputs[-1]
        for place, (_, knob) in enumerate(terms):
            clocked, busy, exponent = rest[place :: len(terms)]
            watts = watts + (clocked + busy * inputs[-1]) * _row(inputs, knob) ** exponent
        return np.log(watts)

    clocked = [_shared(ROLES[role].clocked_watts, role, roles) for role, _ in terms]
    busy = [_shared(ROLES[role].busy_watts, role, roles) for role, _ in terms]
    return Shape(log_watts, [*WATTS_PRIORS, *clocked, *busy, *(ROLES[role].exponent for role, _ in terms)])


def _terms(roles: Sequence[Role]) -> list[tuple[Role, int | None]]:
    """Each knob's role and row. A role with no knob has a term too, since its part of the work is still done."""
    return [*((role, row) for row, role in enumerate(roles)), *((role, None) for role in ROLES if role not in roles)]


def _row(shares: Array, knob: int | None) -> Array:
    return np.ones(shares.shape[1]) if knob is None else shares[knob]


def _shared(prior: Prior, role: Role, roles: Sequence[Role]) -> Prior:
    """Knobs of one role divide its usual part among them."""
    return prior[0] / max(1, roles.count(role)), prior[1]


def fit(shape: Shape, inputs: Array, measured: list[int], values: Array, variances: Array) -> tuple[Array, Array]:
    """The formula made linear about its best fit: its value at the usual parameters, and its slopes.

    The slopes are settings x parameters, for one spread of each, so that their products are the prior's covariance.
    The last column of `inputs` is the top setting, and `values` belong to the columns `measured`.
    """
    usual, spread = np.array(shape.priors).T
    usual = np.log(usual)
    steps = np.vstack([np.zeros(len(usual)), STEP * np.eye(len(usual))])

    def evaluate(scores: Array, columns: Array) -> tuple[Array, Array]:
        results = shape.formula((usual + spread * (scores + steps)).T[:, :, None], columns)
        results = results - results[:, -1:]
        return results[0], (results[1:] - results[0]).T / STEP

    columns, weights = inputs[:, [*measured, -1]], 1 / np.sqrt(variances + MISFIT**2)
    scores = least_squares(
        lambda scores: np.append(weights * (evaluate(scores, columns)[0][:-1] - values), scores),
        np.zeros(len(usual)),
        lambda scores: np.vstack([weights[:, None] * evaluate(scores, columns)[1][:-1], np.eye(len(usual))]),
        bounds=(-5, 5),
        ftol=1e-4,
    ).x
    fitted, slopes = evaluate(scores, inputs)
    return fitted - slopes @ scores, slopes

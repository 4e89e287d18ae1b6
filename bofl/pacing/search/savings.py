"""The search of `adaptive`: Bayesian optimisation that shortlists the settings that may save most energy.

Time and power each have a Gaussian process on their logarithm. Its mean is the physical prior, and its kernel adds the
doubt in that prior's parameters, a smooth departure from it, an offset for each level (voltages move in steps), and one
for each setting. Notation: n settings measured, m in the space, d knobs.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from botorch.models import SingleTaskGP
from gpytorch.kernels import Kernel
from gpytorch.means import ZeroMean

from bofl.pacing.planner import lower_hull
from bofl.pacing.policies.acquisition import expected_saving
from bofl.pacing.search import prior
from bofl.pacing.space import Array, Cost, Knob, Role, Space

PERCENT = 100  # GPyTorch's tolerances suit values near 1
LEAST_VARIANCE = 1e-8  # hours of windows get below what GPyTorch can tell from 0
SETTINGS_AT_ONCE = 150  # a posterior comes with its whole covariance
SHORTLIST, CANDIDATES = 30, 200  # a round's worth of probes and more, and how many they are picked from


class Departures(NamedTuple):
    """Deviations from the prior's shape, in percent."""

    smooth: float
    lengths: dict[Role, float]  # of the smooth one, in shares of a knob's top level
    of_level: dict[Role, float]
    of_setting: float

    def scaled(self, smooth: float, lengths: float, offsets: float) -> "Departures":
        """The same, times 2 to these powers."""
        return Departures(
            self.smooth * 2**smooth,
            {role: length * 2**lengths for role, length in self.lengths.items()},
            {role: offset * 2**offsets for role, offset in self.of_level.items()},
            self.of_setting * 2**offsets,
        )


# Rounded from maximum-likelihood fits to the four tables of the BoFL authors.
SECONDS = Departures(
    2.0, {"host": 0.35, "accelerator": 0.3, "memory": 0.3}, {"host": 0.1, "accelerator": 0.4, "memory": 0.9}, 0.3
)
WATTS = Departures(
    1.5, {"host": 0.4, "accelerator": 0.35, "memory": 0.35}, {"host": 0.3, "accelerator": 1.3, "memory": 1.2}, 0.7
)
# Other devices depart further, or more abruptly. A job's few points can tell only by how many doublings.
SCALES = np.array(list(itertools.product((0, 1, 2), (0, -1, -2), (0, 1, 2, 3))))  # the arguments of `scaled`
DOUBLING_DOUBT = 1.5  # the prior's logarithm falls by this for each


class ShapeKernel(Kernel):  # type: ignore[misc]
    """The covariance between rows of d shares of the top levels, followed by the prior's slopes."""

    def __init__(self, departures: Departures, roles: Sequence[Role]) -> None:
        super().__init__()
        self.departures, self.roles = departures, roles

    def forward(self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, **_: object) -> torch.Tensor:
        (smooth, lengths, of_level, of_setting), d = self.departures, len(self.roles)
        shape = (x1[..., d:] * x2[..., d:]).sum(-1) if diag else x1[..., d:] @ x2[..., d:].mT
        gaps = x1[..., :d] - x2[..., :d] if diag else x1[..., :, None, :d] - x2[..., None, :, :d]
        distance = 5**0.5 * (gaps / gaps.new_tensor([lengths[role] for role in self.roles])).norm(dim=-1)
        matern = (1 + distance + distance**2 / 3) * torch.exp(-distance)
        same, offsets = (gaps == 0).to(gaps), gaps.new_tensor([of_level[role] for role in self.roles])
        return shape + smooth**2 * matern + same @ offsets**2 + of_setting**2 * same.prod(-1)

    def fitted(self, x: torch.Tensor, values: torch.Tensor, noise: torch.Tensor) -> "ShapeKernel":
        """The kernel at the posterior mean of `SCALES`, given n x 1 values and their variances."""
        kernels = (ShapeKernel(self.departures.scaled(*scales), self.roles) for scales in SCALES.tolist())
        covariances = torch.stack([kernel.forward(x, x) for kernel in kernels]) + noise[:, 0].diag()
        misfits = (values * torch.linalg.solve(covariances, values)).sum((1, 2)) + covariances.logdet()
        weights = (-misfits / 2 - DOUBLING_DOUBT * torch.tensor(abs(SCALES).sum(axis=1))).softmax(0)
        return ShapeKernel(self.departures.scaled(*(weights.numpy() @ SCALES).tolist()), self.roles)


class Model:
    """The Gaussian process of one quantity. `means` and `variances` are the posterior at all m settings."""

    def __init__(self, shape: prior.Shape, kernel: ShapeKernel, inputs: Array, rows: list[int], seen: Array) -> None:
        """`seen` is n x 2: the mean and variance at each of `rows`, of which the first is the top setting."""
        seen = np.column_stack([seen[:, 0], np.maximum(seen[:, 1], LEAST_VARIANCE)])
        self._rows, self._seen = rows, seen
        trend, slopes = prior.fit(shape, inputs, rows, seen[:, 0] - seen[0, 0], seen[:, 1])
        trend = trend + seen[0, 0]
        offset = np.full(len(trend), prior.MISFIT)  # the top setting is off the shape like any other
        self._x = torch.tensor(np.column_stack([inputs[: len(kernel.roles)].T, PERCENT * slopes, PERCENT * offset]))
        values = torch.tensor(PERCENT * (seen[:, :1] - trend[rows, None]))
        noise = torch.tensor(PERCENT**2 * seen[:, 1:])
        self._process = SingleTaskGP(
            self._x[rows],
            values,
            noise,
            covar_module=kernel.fitted(self._x[rows], values, noise),
            mean_module=ZeroMean(),
            outcome_transform=None,
        )
        parts = [self._process.posterior(part) for part in torch.split(self._x, SETTINGS_AT_ONCE)]
        self.means = trend + np.vstack([part.mean for part in parts])[:, 0] / PERCENT
        self.variances = np.vstack([part.variance for part in parts])[:, 0] / PERCENT**2

    def covariance(self, rows: list[int]) -> Array:
        return np.array(self._process.posterior(self._x[rows]).distribution.covariance_matrix) / PERCENT**2

    def left_out(self) -> Array:
        """n x 2: what the other settings say of each one measured."""
        values, noise = self._seen.T
        variances = 1 / (1 / self.variances[self._rows] - 1 / noise)
        return np.column_stack([values + (self.means[self._rows] - values) * (variances + noise) / noise, variances])


def answer(request: Mapping[str, Any]) -> dict[str, Any]:
    """Predictions for a shortlist and for the settings measured, from `Construction.request`."""
    space = Space([Knob(**knob) for knob in request["knobs"]])
    roles = [knob.role for knob in space.knobs]
    row_of = {tuple(setting): row for row, setting in enumerate(space.settings)}
    rows = [row_of[tuple(levels)] for levels, *_ in request["measured"]]
    seen = np.array([belief for _, *belief in request["measured"]])
    lift = [knob.levels[0] == 0 for knob in space.knobs]  # a share of 0 would take for ever
    shares = (np.add(space.settings, lift) / np.add(space.top, lift)).T
    with torch.no_grad():
        seconds = Model(prior.seconds_shape(roles), ShapeKernel(SECONDS, roles), shares, rows, seen[:, :2])
        inputs = np.vstack([shares, np.exp(seconds.means[-1] - seconds.means)])
        watts = Model(prior.watts_shape(roles), ShapeKernel(WATTS, roles), inputs, rows, seen[:, 2:])
        closed = rows + [row_of[tuple(levels)] for levels in request["failed"]]
        shortlist = _shortlist(space, seconds, watts, rows, closed, request)
    predictions = {**shortlist, **dict(zip(rows, np.hstack([seconds.left_out(), watts.left_out()]), strict=True))}
    return {
        "start": request["start"],
        "measured": len(rows),
        "predictions": [[list(space.settings[row]), *belief.tolist()] for row, belief in predictions.items()],
    }


def _shortlist(
    space: Space, seconds: Model, watts: Model, measured: list[int], closed: list[int], request: Mapping[str, Any]
) -> dict[int, Array]:
    """Pick greedily by expected saving. Each pick is then taken as measured, so that its neighbours promise less."""
    beliefs = np.column_stack([seconds.means, seconds.variances, watts.means, watts.variances])
    idle_watts, noise = request["idle_watts"], request["noise"]
    times = np.exp(seconds.means)
    joules = times * (np.exp(watts.means) - idle_watts)

    def hull(rows: list[int]) -> list[Cost]:
        return list(lower_hull({space.settings[row]: Cost(times[row], joules[row]) for row in rows}).values())

    def gains_of(rows: Array, known: list[int]) -> Array:
        return expected_saving(rows, hull(known), allowed, idle_watts, noise).gain @ weights

    slowdowns, weights = np.array(request["deadlines"]).T
    allowed = times[-1] * slowdowns
    # The most promising at each deadline, since the best for the commonest would crowd out all others.
    ranks = np.argsort(-expected_saving(beliefs, hull(measured), allowed, idle_watts, noise).gain, axis=0)
    candidates = [row for row in dict.fromkeys(ranks[:CANDIDATES].ravel().tolist()) if row not in closed][:CANDIDATES]
    if not candidates:
        return {}
    beliefs, covariances = beliefs[candidates], [seconds.covariance(candidates), watts.covariance(candidates)]
    shortlist: dict[int, Array] = {}
    picks: list[int] = []
    for _ in range(min(SHORTLIST, len(candidates))):
        gains = gains_of(beliefs, [*measured, *shortlist])
        gains[picks] = -1.0
        picks.append(pick := int(gains.argmax()))
        shortlist[candidates[pick]] = beliefs[pick].copy()
        _take_as_measured(pick, beliefs, covariances, noise)
    return shortlist


def _take_as_measured(pick: int, beliefs: Array, covariances: list[Array], noise: list[float]) -> None:
    for column, covariance, probe_noise in zip((1, 3), covariances, noise, strict=True):
        covariance -= np.outer(covariance[pick], covariance[pick]) / (covariance[pick, pick] + probe_noise)
        beliefs[:, column] = covariance.diagonal()

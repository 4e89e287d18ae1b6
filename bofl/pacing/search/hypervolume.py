"""The search of `paper`: a batch of probes by expected hypervolume improvement.

Notation: n settings observed, m candidates, d knobs. BoTorch maximises, so costs are negated.
"""

from collections.abc import Mapping
from typing import Any

import torch
from botorch.acquisition.multi_objective.analytic import ExpectedHypervolumeImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import ModelListGP, SingleTaskGP
from botorch.utils.multi_objective.box_decompositions.non_dominated import FastNondominatedPartitioning
from gpytorch.mlls import ExactMarginalLogLikelihood


def answer(request: Mapping[str, Any]) -> dict[str, Any]:
    """The next batch of probes, from `PaperPolicy.search_request`."""
    picks = _pick_batch(
        observed=_tensor(request["observed"]) / _tensor(request["top"]).clamp(min=1),
        gains=-_tensor(request["costs"]),
        candidates=_tensor(request["candidates"]) / _tensor(request["top"]).clamp(min=1),
        reference=-_tensor(request["reference"]),
        count=request["count"],
    )
    return {"probes": [list(request["candidates"][pick]) for pick in picks]}


def _pick_batch(
    observed: torch.Tensor, gains: torch.Tensor, candidates: torch.Tensor, reference: torch.Tensor, count: int
) -> list[int]:
    """Pick greedily by expected hypervolume improvement, taking each pick's posterior mean as observed.

    `observed` is n x d, `gains` n x 2, `candidates` m x d. Returns rows of `candidates`.
    """
    models = [_fit(observed, gains[:, [objective]]) for objective in range(2)]
    picks: list[int] = []
    with torch.no_grad():
        for _ in range(min(count, len(candidates))):
            model = ModelListGP(*models)
            partitioning = FastNondominatedPartitioning(ref_point=reference, Y=gains)
            improvement = ExpectedHypervolumeImprovement(model, reference.tolist(), partitioning)
            scores = improvement(candidates.unsqueeze(1))
            scores[picks] = -torch.inf
            picks.append(int(scores.argmax()))
            chosen = candidates[picks[-1:]]
            fantasy = model.posterior(chosen).mean
            models = [one.condition_on_observations(chosen, fantasy[:, [i]]) for i, one in enumerate(models)]
            gains = torch.cat([gains, fantasy])
    return picks


def _fit(inputs: torch.Tensor, outputs: torch.Tensor) -> SingleTaskGP:
    model = SingleTaskGP(inputs, outputs)
    with torch.enable_grad():
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    return model


def _tensor(values: Any) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.float64)

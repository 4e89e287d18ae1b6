"""The Bayesian optimisation of phase 2. Only this package imports torch and SciPy."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from bofl.pacing.search import hypervolume, savings

METHODS = {"hypervolume": hypervolume.answer, "savings": savings.answer}


def search(request: Mapping[str, Any]) -> dict[str, Any]:
    """Answer `Pacer.search_request()`. Both are plain data."""
    # Fitting may restart from random points, and must not disturb the caller's random state.
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # few and noise-free points draw numerical advice that no user can act on
        torch.default_generator.manual_seed(request.get("seed", 0))
        return {**METHODS[request["method"]](request), "stage": request.get("stage", "training")}


def rehearse() -> None:
    """Run each method on a made-up device, which imports what torch and BoTorch load only on first use."""
    slow, middle, top = [1], [2], [3]
    seen = {"observed": [slow, top], "costs": [[2.0, 1.0], [1.0, 2.0]], "candidates": [middle], "top": top}
    search({"method": "hypervolume", **seen, "reference": [3.0, 3.0], "count": 1})
    job = {"deadlines": [[2.0, 1.0]], "idle_watts": 0.0, "noise": [1e-4, 1e-4], "failed": [], "start": 0}
    knob = {"name": "gpu", "levels": [1, 2, 3], "role": "accelerator"}
    search({"method": "savings", **job, "knobs": [knob], "measured": [[top, 0.0, 1e-4, 0.0, 1e-4]]})

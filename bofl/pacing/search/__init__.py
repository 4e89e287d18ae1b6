"""The search of phase 2, on Gaussian processes. Only this package imports torch and SciPy."""

from __future__ import annotations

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
        return METHODS[request["method"]](request)

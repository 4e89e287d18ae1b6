"""The process's random state across a restart, and the privacy that a job has spent.

Strategies draw their nodes from `random` and their noise from `numpy.random`. A restarted job goes on with the same
draws, unless it promises differential privacy. Then the state would give the noise away to whoever read the file, and
a program that seeds itself would add the first round's noise a second time, which anyone could subtract.
"""

from __future__ import annotations

import logging
import random
import sys
from typing import Any

from bofl.flower.checkpoint.state import layers

_log = logging.getLogger("flwr.bofl")


def random_state(strategy: Any) -> dict[str, Any] | None:
    """The state of the global generators. None for a strategy that adds noise."""
    import numpy as np

    if any(map(_adds_noise, layers(strategy))):
        return None
    torch = sys.modules.get("torch")
    return {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch and torch.get_rng_state()}


def restore_random_state(state: dict[str, Any] | None) -> None:
    """Go on from a `random_state`, or with None from the system's entropy."""
    import numpy as np

    torch = sys.modules.get("torch")
    if state is None:
        random.seed()
        np.random.seed()
        if torch:
            torch.seed()
        return
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if torch and state["torch"] is not None:
        torch.set_rng_state(state["torch"])


def charge_lost_releases(strategy: Any, count: int) -> None:
    """Count the privacy of noisy models that went out and are in no checkpoint, as after a full disk."""
    for wrapper in filter(_adds_noise, layers(strategy)):
        restore_random_state(None)
        if (accountant := vars(wrapper).get("accountant")) is not None:
            from flwr.serverapp import GaussianPrivacyEvent

            sizes = (wrapper.num_sampled_clients, accountant.config.population_size)
            accountant.compose(GaussianPrivacyEvent(wrapper.noise_multiplier, *sizes), count)
        name = type(wrapper).__name__
        counted = "Count them in the privacy spent" if accountant is None else "Its accountant counts them too"
        _log.warning("BoFL has no checkpoint of %d of the models that %s released. %s.", count, name, counted)


def _adds_noise(layer: Any) -> bool:
    return "noise_multiplier" in vars(layer) or hasattr(type(layer), "noise_multiplier")

"""Each mechanism of `adaptive`, how to take it out, and the jobs on which it is meant to matter."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from bofl.pacing.cost_model import CostModel
from bofl.pacing.deadlines import EDGES
from bofl.pacing.overhead import Forecast
from bofl.pacing.policies import exploration
from bofl.pacing.policies.construction import Construction
from bofl.pacing.search import savings

_ADD, _TAKE = CostModel.add, Construction.take
_ANY_DEADLINE = (1 + (EDGES[:-1] + EDGES[1:]) / 2, np.full(len(EDGES) - 1, 1 / (len(EDGES) - 1)))
UNEVEN = "uneven minibatches (20% jitter)"


class Ablation(NamedTuple):
    """How to take one mechanism out, and where to look for the loss."""

    jobs: str  # a name in CONDITIONS or in VARIATIONS
    patches: dict[str, Any]  # by path below bofl.pacing
    seeds: int | None = None  # more than usual, for a small effect


def _first_window_only(model: CostModel, setting: Any, *seen: Any) -> None:
    if setting not in model.windows or setting == model.top:
        _ADD(model, setting, *seen)


def _shortlist_only(construction: Construction, answer: dict[str, Any]) -> None:
    _TAKE(construction, {**answer, "predictions": answer["predictions"][: -answer["measured"]]})


def _no_shape(shape: Any, inputs: Any, *_: Any) -> tuple[Any, Any]:
    """A plane in the logarithms of the setting."""
    return np.zeros(inputs.shape[1]), 0.5 * np.log(inputs[:3].T)


def _departures(**changes: Any) -> dict[str, Any]:
    return {f"search.savings.{name}": getattr(savings, name)._replace(**changes) for name in ("SECONDS", "WATTS")}


ABLATIONS = {
    "Starting points among the upper levels": Ablation(
        "minibatches of 5 s",
        {"policies.exploration.spread_over_upper_levels": lambda *both: exploration.random_order(*both)[:2]},
    ),
    "The physical prior": Ablation("board", {"search.prior.fit": _no_shape, **_departures(smooth=10.0)}),
    "An offset for each level": Ablation(
        "as the authors'", _departures(of_level=dict.fromkeys(savings.SECONDS.of_level, 0.0)), seeds=24
    ),
    "Neighbours smooth a measurement": Ablation(UNEVEN, {"policies.construction.Construction.take": _shortlist_only}),
    "Probes for this job's deadlines": Ablation(
        "every deadline 1.03 to 1.06", {"deadlines.DeadlineHistogram.expected": lambda _: _ANY_DEADLINE}
    ),
    "A shortlist avoids near neighbours": Ablation("board", {"search.savings._take_as_measured": lambda *_: None}),
    "A short job converges sooner": Ablation("ten rounds of 10 s", {"policies.adaptive.FRESH_LOOK_GAIN": math.inf}),
    "A horizon that grows": Ablation("board", {"policies.adaptive.FIRST_HORIZON_ROUNDS": math.inf}),
    "Exploitation keeps measuring": Ablation("board", {"cost_model.CostModel.add": _first_window_only}),
    "The plan is corrected": Ablation(UNEVEN, {"policies.adaptive.REPLAN_SHARE": 1.0}, seeds=16),
    "The sensor's lag is fitted": Ablation("board", {"sensor.LAGS_SECONDS": np.array([0.001])}),
    "A window starts from the last reading": Ablation("exact", {"profiler.FRESH_SECONDS": 0.0}),
    "Stalls are left out of windows": Ablation("rough", {"window.STALL_DEVIATIONS": math.inf}),
    "A margin for stalls": Ablation("rough", {"overhead.Overhead._learn_stalls": lambda *_: None}),
    "Drift is followed": Ablation("rough", {"cost_model.LEAST_OUTLIER": math.inf, "cost_model.DRIFT_STEP": 0.0}),
    "Overhead is reserved": Ablation(
        "validation unannounced", {"overhead.Overhead.forecast": lambda *_: Forecast(0, 0, 0, 0, 0)}
    ),
    "A known setting between probes": Ablation(
        "later epochs cost half more", {"policies.adaptive.PROBES_BETWEEN_CHECKS": math.inf}
    ),
    "A new search when deadlines move": Ablation(
        "tight deadlines turn loose", {"policies.construction.DEADLINE_SHIFT": 2.0}
    ),
    "A new search when the wait counts": Ablation(
        "the wait begins to count", {"policies.adaptive.AdaptivePolicy._idle_power_is_new": lambda _: False}
    ),
    "A new start when the workload changes": Ablation(
        "the workload turns loader-bound", {"cost_model.WORKLOAD_CHANGE": math.inf}
    ),
}


@contextlib.contextmanager
def without(name: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for path, value in ABLATIONS[name].patches.items() if name else ():
            stack.enter_context(mock.patch(f"bofl.pacing.{path}", value))
        yield

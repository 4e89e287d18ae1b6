"""What the proof's measurements show, and what they leave open."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from scipy.special import stdtrit

from bofl.doctor.proof.rounds import Round
from bofl.figures import pooled_saving_percent, saving_percent

CONFIDENCE = 0.95
LEAST_TURNS = 3  # for a verdict: two can agree by luck
LEAST_CLAIM_PERCENT = 1.0  # rounds that agree closely still share the meter's errors at their ends
LEAST_SLOWDOWN, SLOWDOWN_ERRORS = 0.05, 3  # a knob changes the speed if by this share, and so many standard errors
Basis = Literal["meter", "allowance", "external"]


class Comparison(NamedTuple):
    """The training's saving of `adaptive` against one baseline, over the turns in which both have a figure."""

    basis: Basis  # the agent's meter, the same with its allowance added, or the external meter
    baseline: str
    turns: int
    saving_percent: float
    margin_percent: float | None  # half of the confidence interval; None with too few turns
    verdict: Literal["saving", "loss", "undecided"]


def compare(rounds: Sequence[Round], missed_watts: float) -> list[Comparison]:
    """Every comparison that has a figure."""
    usable, found = [one for one in rounds if one.turn and one.as_asked], []
    for basis, energy in _energies(missed_watts).items():
        for baseline in ("governor", "max"):
            pairs = [
                (energy(own), energy(other))
                for own, other in itertools.product(usable, repeat=2)
                if (own.policy, other.policy) == ("adaptive", baseline)
                and (own.turn, own.covers) == (other.turn, other.covers)
            ]
            savings = [saving for pair in pairs if (saving := saving_percent(*pair)) is not None]
            if (pooled := pooled_saving_percent(pairs)) is not None:
                found.append(_judged(basis, baseline, pooled, savings))
    return found


def deciding_basis(comparisons: Sequence[Comparison], external_is_sound: bool) -> Basis:
    """The one that misses least of the machine, since a meter that misses its base power makes slow look cheap."""
    if external_is_sound and any(one.basis == "external" and one.turns >= LEAST_TURNS for one in comparisons):
        return "external"
    return "allowance" if any(one.basis == "allowance" for one in comparisons) else "meter"


def learning_saving_percent(rounds: Sequence[Round], missed_watts: float, basis: Basis) -> float | None:
    """The saving in the rounds before the turns, searches included, against the governors' mean round."""
    energy = _energies(missed_watts)[basis]
    governed = [joules for one in rounds if one.policy == "governor" and (joules := energy(one))]
    return pooled_saving_percent(
        (energy(one), statistics.fmean(governed)) for one in rounds if governed and not one.turn
    )


def _energies(missed_watts: float) -> dict[Basis, Callable[[Round], float | None]]:
    bases: dict[Basis, Callable[[Round], float | None]] = {"meter": lambda one: one.joules}
    if missed_watts:
        bases["allowance"] = lambda one: one.joules and one.joules + missed_watts * (one.seconds + one.search_seconds)
    return {**bases, "external": lambda one: one.external_joules}


def _judged(basis: Basis, baseline: str, saving: float, savings: Sequence[float]) -> Comparison:
    """Student's t over the turns. Rounds are paired by turn, so that slow drift cancels."""
    if (turns := len(savings)) < LEAST_TURNS:
        return Comparison(basis, baseline, turns, saving, None, "undecided")
    margin = float(stdtrit(turns - 1, (1 + CONFIDENCE) / 2)) * statistics.stdev(savings) / math.sqrt(turns)
    if abs(saving) <= max(margin, LEAST_CLAIM_PERCENT):
        return Comparison(basis, baseline, turns, saving, margin, "undecided")
    return Comparison(basis, baseline, turns, saving, margin, "saving" if saving > 0 else "loss")


def slowdowns(pins: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """By knob, how many times as long a minibatch takes at its lowest level, or None if that is within the noise."""
    found = {}
    for knob in dict.fromkeys(trial["clock"] for trial in pins):
        if len(timed := [trial for trial in pins if trial["clock"] == knob and "batch_seconds" in trial]) > 1:
            low, top = timed[0]["batch_seconds"], timed[-1]["batch_seconds"]
            noise = math.hypot(timed[0]["batch_seconds_error"], timed[-1]["batch_seconds_error"])
            found[knob] = low / top if low - top > max(LEAST_SLOWDOWN * top, SLOWDOWN_ERRORS * noise) else None
    return found


def round_troubles(rounds: Sequence[Round], has_meter: bool) -> Iterator[str]:
    """A problem for each way in which rounds went wrong, with how many did."""
    if late := sum(one.late for one in rounds):
        yield f"{late} of {sum(one.policy == 'adaptive' for one in rounds)} rounds of adaptive were late"
    spoilt = [(one.policy, one.reason) for one in rounds if not one.as_asked or (has_meter and not one.joules)]
    for policy, reason in dict.fromkeys(spoilt):
        count = spoilt.count((policy, reason))
        yield f"{count} of the rounds of {policy} cannot be compared: {reason or 'their energy is unknown'}"
    if len({one.covers for one in rounds if one.joules}) > 1:  # as when a laptop on its battery is plugged in
        yield "the meter changed during the run, so only rounds with the same one are compared"

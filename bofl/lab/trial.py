"""A trial is one policy on one job. Each round is scored against an oracle and against top clocks."""

import importlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bofl.figures import pooled_saving_percent
from bofl.lab.conditions import Conditions
from bofl.lab.replay import Outcome, Replay, Work
from bofl.pacing import Pacer, Space
from bofl.pacing.planner import above_idle, lower_hull
from bofl.tables import Table, top_cost
from bofl_sysfs.emulator import idle_watts

GRACE_SECONDS = 0.001  # for rounding, in a plan that fills its deadline


class Score(NamedTuple):
    """How one round went. Energies include the wait until the deadline where the conditions count it."""

    deadline: float
    seconds: float
    joules: float
    top_joules: float
    oracle_joules: float | None  # None without a table
    late: bool  # it ended past its deadline, for whatever reason
    avoidable: bool  # late, and not just because top clocks would have been
    phase: str | None = None
    switches: int | None = None
    governors_joules: float | None = None  # None without a board


@dataclass(frozen=True)
class Trial:
    """How one job went."""

    rounds: list[Score]
    found: Table  # what the policy took each setting that it measured to cost
    cpu_seconds: float = 0.0

    def regret_percent(self, rounds: int | None = None) -> float | None:
        """Energy above the oracle, over the first so many rounds."""
        saving = pooled_saving_percent((one.joules, one.oracle_joules) for one in self.rounds[:rounds])
        return None if saving is None else -saving

    def saving_percent(self) -> float | None:
        """Energy saved against top clocks."""
        return pooled_saving_percent((one.joules, one.top_joules) for one in self.rounds)

    def governors_saving_percent(self) -> float | None:
        """Energy saved against the board's own governors."""
        return pooled_saving_percent((one.joules, one.governors_joules) for one in self.rounds)


class LateRounds(NamedTuple):
    """How many rounds ended past their deadline, how many of those were avoidable, and how many there were in all."""

    late: int
    avoidable: int
    rounds: int


def count_late(trials: Iterable[Trial]) -> LateRounds:
    rounds = [one for trial in trials for one in trial.rounds]
    return LateRounds(sum(one.late for one in rounds), sum(one.avoidable for one in rounds), len(rounds))


def lateness(deadline: float, seconds: float, top_seconds: float, allowance: float) -> tuple[bool, bool]:
    """Whether a round of `seconds` was late, and whether that was avoidable, given its time at top clocks."""
    late, late_at_top = (one > deadline + GRACE_SECONDS for one in (seconds, top_seconds))
    return late, late and not (late_at_top and seconds <= (1 + allowance) * top_seconds)


def lateness_in_words(allowance: float) -> str:
    return (
        "A round is late if it ends past its deadline. That was avoidable unless top clocks would have been late too, "
        f"and it took at most {allowance:.0%} longer than they would have."
    )


class Scorer:
    """Scores rounds against the best that the table allows, knowing each round's true work."""

    def __init__(self, table: Table, conditions: Conditions) -> None:
        self.idle_watts = idle_watts(table) if conditions.count_idle else 0.0
        self._allowance = conditions.allowance
        costs = above_idle(table, self.idle_watts)
        self._top = top_cost(costs)
        self._hull = np.array(list(lower_hull(costs).values())).T  # a row of seconds, and one of joules
        self._all = np.array(list(costs.values())).T

    def score(self, work: Work, outcome: Outcome) -> Score:
        """Score a round. One past its deadline is charged at least what top clocks use, so that lateness never pays."""
        amount, wait_joules = work.amount, self.idle_watts * work.deadline
        joules = outcome.joules + self.idle_watts * max(0.0, work.deadline - outcome.seconds)
        top_joules = amount * self._top.joules + wait_joules
        late, avoidable = lateness(work.deadline, outcome.seconds, amount * self._top.seconds, self._allowance)
        return Score(
            deadline=work.deadline,
            seconds=outcome.seconds,
            joules=max(joules, top_joules) if late else joules,
            top_joules=top_joules,
            oracle_joules=amount * float(np.interp(work.deadline / amount, *self._hull)) + wait_joules,
            late=late,
            avoidable=avoidable,
            phase=outcome.phase,
            switches=outcome.switches,
        )

    def oracle(self, work: Work) -> Outcome:
        """The best mix of settings."""
        seconds = float(np.clip(work.deadline / work.amount, self._hull[0, 0], self._hull[0, -1]))
        return self._outcome(work, seconds, float(np.interp(seconds, *self._hull)))

    def best_single(self, work: Work) -> Outcome:
        """The best one setting for the whole round."""
        seconds, joules = self._all
        best = np.where(seconds <= max(work.deadline / work.amount, seconds.min()), joules, np.inf).argmin()
        return self._outcome(work, float(seconds[best]), float(joules[best]))

    def _outcome(self, work: Work, seconds: float, joules: float) -> Outcome:
        return Outcome(work.amount * seconds, work.amount * (joules + self.idle_watts * seconds))


ORACLES = {"oracle": Scorer.oracle, "best-single": Scorer.best_single}  # the policies that need no pacer


def new_pacer(table: Table, policy: str, seed: int, inline_search: bool = True) -> Pacer:
    return Pacer(Space.spanning(table), policy, seed=seed, inline_search=inline_search)


def run_trial(
    table: Table, pacer: Pacer, conditions: Conditions, works: Sequence[Work], seed: int, kind: type[Replay] = Replay
) -> Trial:
    """Replay the rounds `works` in turn and score them. `seed` is the sensor's, and `kind` the class that replays."""
    importlib.import_module("bofl.pacing.search")  # so that no job's processor time includes the import of torch
    scorer, began = Scorer(table, conditions), time.process_time()
    replay = kind(table, pacer, conditions.instruments, seed)
    outcomes = [
        replay.run(work, len(works) - number if conditions.rounds_known else None, scorer.idle_watts)
        for number, work in enumerate(works, 1)
    ]
    cpu_seconds = time.process_time() - began
    return Trial([scorer.score(*pair) for pair in zip(works, outcomes, strict=True)], pacer.costs, cpu_seconds)

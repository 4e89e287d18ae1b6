"""An experiment in virtual time."""

from __future__ import annotations

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

from bofl.lab.conditions import CONDITIONS
from bofl.lab.experiment.results import Case, Results, all_cases
from bofl.lab.parallel import run_parallel
from bofl.lab.trial import ALL_KNOWING, Trial, all_knowing_trial, lateness_in_words, new_pacer, run_trial
from bofl.tables import Table

ROUND_SECONDS = 45.0  # at top clocks: about the rounds of the BoFL paper
LEAST_BATCHES = 10


class Job(NamedTuple):
    table: Table
    batches: int
    rounds: int
    conditions: str
    vary: bool


def default_batches(table: Table) -> int:
    return max(LEAST_BATCHES, round(ROUND_SECONDS / table[max(table)].seconds))


def replay_all(job: Job, source: str, policies: Sequence[str], ratios: Sequence[float], seeds: int) -> Results:
    cases = all_cases(ratios, policies, seeds)
    trials = run_parallel(functools.partial(_replay, job), cases, "jobs")
    deadlines = "drawn between 1 and the stated multiple of" if job.vary else "the stated multiple of"
    method = (
        f"Each job is {job.rounds} rounds of {job.batches} minibatches from a cold start. Seeds: {seeds}. "
        f"Deadlines are {deadlines} a round at top clocks. Conditions: {CONDITIONS[job.conditions].summary}. "
        f"The search is instant and free. {lateness_in_words(CONDITIONS[job.conditions].allowance)} "
        "A late round is charged at least what top clocks use."
    )
    return Results(source, method, job.table, dict(zip(cases, trials, strict=True)))


def _replay(job: Job, case: Case) -> Trial:
    """Every policy meets the same deadlines and the same minibatches."""
    conditions, draw = CONDITIONS[job.conditions], random.Random(f"deadlines {case.seed}")
    top_seconds = job.table[max(job.table)].seconds
    ratios = [draw.uniform(1, case.ratio) if job.vary else case.ratio for _ in range(job.rounds)]
    works = conditions.rounds(job.batches, top_seconds, [one * job.batches * top_seconds for one in ratios], case.seed)
    if case.policy in ALL_KNOWING:
        return all_knowing_trial(job.table, case.policy, conditions, list(works))
    pacer = new_pacer(job.table, case.policy, case.seed)
    return run_trial(job.table, pacer, conditions, list(works), case.seed)

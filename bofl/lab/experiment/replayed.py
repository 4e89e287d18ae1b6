"""Compares policies on a table, in virtual time."""

import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

from bofl.figures.words import counted
from bofl.lab.conditions import CONDITIONS
from bofl.lab.experiment.cases import Case
from bofl.lab.experiment.report import Report
from bofl.lab.experiment.results import policy_report
from bofl.lab.progress import run_parallel
from bofl.lab.sources import Source, origin
from bofl.lab.trial import ORACLES, Scorer, Trial, lateness_in_words, new_pacer, run_trial
from bofl.tables import Table, top_cost

ROUND_SECONDS = 45.0  # at top clocks: about the rounds of the BoFL paper
LEAST_BATCHES = 10


class Job(NamedTuple):
    """What every replayed job has in common."""

    table: Table
    batches: int
    rounds: int
    conditions: str  # a name in CONDITIONS
    vary: bool  # each deadline is drawn between 1 and the ratio


def default_batches(table: Table) -> int:
    return max(LEAST_BATCHES, round(ROUND_SECONDS / top_cost(table).seconds))


def compare_replayed(job: Job, source: Source, cases: Sequence[Case]) -> Report:
    """Replay the job for each case. `source` is that of its table."""
    deadlines = "drawn between 1 and the stated multiple of" if job.vary else "the stated multiple of"
    method = (
        f"Each job is {counted(job.rounds, 'round')} of {job.batches} minibatches from a cold start. "
        f"Seeds: {cases[-1].seed + 1}. "
        f"Deadlines are {deadlines} a round at top clocks. Conditions: {CONDITIONS[job.conditions].summary}. "
        f"The search is instant and free. {lateness_in_words(CONDITIONS[job.conditions].allowance)} "
        "A late round is charged at least what top clocks use. Energy is the training's"
        f"{', with the wait until the deadline' if CONDITIONS[job.conditions].count_idle else ' alone'}."
    )
    trials = run_parallel(functools.partial(_replay, job), cases, "jobs")
    return policy_report(origin([source]), method, source, trials)


def _replay(job: Job, case: Case) -> Trial:
    """Every policy meets the same deadlines and the same minibatches."""
    conditions, draw = CONDITIONS[job.conditions], random.Random(f"deadlines {case.seed}")
    top_seconds = top_cost(job.table).seconds
    ratios = [draw.uniform(1, case.ratio) if job.vary else case.ratio for _ in range(job.rounds)]
    works = conditions.rounds(job.batches, top_seconds, [one * job.batches * top_seconds for one in ratios], case.seed)
    if case.policy in ORACLES:
        scorer = Scorer(job.table, conditions)
        return Trial([scorer.score(work, ORACLES[case.policy](scorer, work)) for work in works], {})
    return run_trial(job.table, new_pacer(job.table, case.policy, case.seed), conditions, list(works), case.seed)

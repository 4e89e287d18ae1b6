"""The controller's figures on untidy work, and how true the saving that it reports is."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.jobs import RATIOS, TABLES, published_job
from benchmarks.real_work import jobs
from benchmarks.real_work.jobs import Job, Row
from benchmarks.targets import Scoreboard
from bofl.figures import pooled_saving_percent
from bofl.lab.progress import run_parallel
from bofl.lab.trial import GRACE_SECONDS
from bofl.tables import with_batch_seconds

BATCH_SECONDS, SEEDS = 0.2, 3
ALL = jobs.UNEVEN | jobs.HARDER | jobs.OTHER_WORK | jobs.SENSORS | jobs.METERS | jobs.SLOWDOWNS | jobs.WITH_GOVERNORS
UNEVEN_REGRET, VALIDATION_REGRET, ERROR_POINTS, IDLE_COST = 3.5, 2.5, 3.0, 1.0


class Case(NamedTuple):
    """One job on one table. The board's other table gives the costs of its validation."""

    folder: Path
    job: str
    seed: int
    table: str
    as_agent: bool = False


def regret_percent(rows: Sequence[Row]) -> float:
    """Energy above the oracle. A late round is charged at least what top clocks use."""
    charged = (max(one.joules, one.top_joules) if is_late(one) else one.joules for one in rows)
    return 100 * (sum(charged) / sum(one.oracle_joules for one in rows) - 1)


def is_late(row: Row) -> bool:
    return row.seconds > row.deadline + GRACE_SECONDS


def saving_percent(rows: Sequence[Row], baseline: str = "top") -> float:
    """The true saving against "top" or "governors"."""
    return 100 * (1 - sum(one.joules for one in rows) / sum(getattr(one, f"{baseline}_joules") for one in rows))


def error_points(rows: Sequence[Row], baseline: str = "top") -> float:
    """How far the reported saving is from the true one, over the rounds for which there is one."""
    known = [one for one in rows if getattr(one, f"reported_{baseline}_joules")]
    told = pooled_saving_percent((one.reported_joules, getattr(one, f"reported_{baseline}_joules")) for one in known)
    return abs(told - saving_percent(known, baseline)) if told is not None else float("nan")


def real_work(scores: Scoreboard, folder: Path) -> None:
    cases = [Case(folder, *one) for one in itertools.product(ALL, range(SEEDS), TABLES)]
    cases += [case._replace(as_agent=True) for case in cases if case.job in jobs.NOTHING_TO_SAVE]
    runs = run_parallel(_replay, cases, "jobs")
    free = {case: rows for case, rows in runs.items() if not case.as_agent}

    def row(title: str, names: Mapping[str, Job], regret: float | None = None, error: float | None = None) -> list[str]:
        chosen = {case: rows for case, rows in free.items() if case.job in names}
        rounds = list(itertools.chain(*chosen.values()))
        mean_regret, worst = statistics.fmean(map(regret_percent, chosen.values())), _worst_error(chosen, "top")
        return [
            title,
            f"{statistics.fmean(map(saving_percent, chosen.values())):.1f}%",
            f"{mean_regret:.2f}%" if regret is None else scores.at_most(mean_regret, regret),
            f"{worst:.2f}" if error is None else scores.at_most(worst, error, "{:.2f}"),
            f"{sum(one.reported_top_joules is None for one in rounds) / len(rounds):.0%}",
            scores.check(not (late := sum(map(is_late, rounds))), f"{late}/{len(rounds)}"),
        ]

    rows = [row(name, {name: job}) for name, job in jobs.UNEVEN.items()]
    rows.append(row("**Those five**", jobs.UNEVEN, UNEVEN_REGRET, ERROR_POINTS))
    rows += [row(name, {name: job}) for name, job in jobs.HARDER.items()]
    for name, job in jobs.OTHER_WORK.items():
        rows.append(row(name, {name: job}, VALIDATION_REGRET if job.batches else None, ERROR_POINTS))
    rows += [row(name, {name: job}, error=ERROR_POINTS) for name, job in (jobs.SENSORS | jobs.METERS).items()]
    rows.append(row("The work grows while the task still explores", jobs.SLOWDOWNS))
    scores.table("Real work", ["Job", "Saving", "Regret", "Error, points", "Unknown", "Late"], rows)
    _against_governors(scores, runs)


def _against_governors(scores: Scoreboard, runs: Mapping[Case, Sequence[Row]]) -> None:
    rows = []
    for name, as_agent in dict.fromkeys((case.job, case.as_agent) for case in runs if case.job in jobs.WITH_GOVERNORS):
        chosen = {case: rounds for case, rounds in runs.items() if (case.job, case.as_agent) == (name, as_agent)}
        own, top = (statistics.fmean(saving_percent(one, of) for one in chosen.values()) for of in ("governors", "top"))
        cell, rounds = f"{own:.2f}%", list(itertools.chain(*chosen.values()))
        if name in jobs.NOTHING_TO_SAVE:
            cell = scores.check(own >= -IDLE_COST, f"{cell} (-{IDLE_COST:g}%)")
        error, late = f"{_worst_error(chosen, 'governors'):.2f}", f"{sum(map(is_late, rounds))}/{len(rounds)}"
        rows.append([name + ", as under the agent" * as_agent, cell, f"{top:.1f}%", error, late])
    headings = ["The governors", "Saving against them", "Against top clocks", "Error, points", "Late"]
    scores.table("Against the governors", headings, rows)


def _worst_error(runs: Mapping[Case, Sequence[Row]], baseline: str) -> float:
    """That of the worst job of each seed, averaged."""
    seeds = ([rows for case, rows in runs.items() if case.seed == seed] for seed in range(SEEDS))
    return statistics.fmean(max(error_points(rows, baseline) for rows in jobs_) for jobs_ in seeds)


def _replay(case: Case) -> list[Row]:
    other = next(name for name in TABLES if name != case.table and name[:3] == case.table[:3])
    tables = (published_job(case.folder, name, RATIOS[0]).table for name in (case.table, other))
    table, other_table = (with_batch_seconds(one, BATCH_SECONDS) for one in tables)
    kind = jobs.UntidyAgentReplay if case.as_agent else jobs.UntidyReplay
    return jobs.run(ALL[case.job], table, other_table, 10 * case.seed + TABLES.index(case.table), kind)

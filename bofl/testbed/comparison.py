"""Compares the cases of a sweep, or any jobs: means over repeats, their intervals, and differences from a baseline.

Only a job that ran to its end is in a mean, and every other one is named. A mean of the repeats that reached a target
would flatter a case whose other repeats did not, so such a case gets only a lower bound.
"""

import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from bofl.figures import intervals
from bofl.testbed import store, views
from bofl.testbed.cases import Case, cases_of, choose_baseline
from bofl.testbed.comparison_notes import notes_of
from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row
from bofl.testbed.targets import FINAL, Curve, Target, agree_on_percent, full_name, metric_names, to_target

COSTS = {"seconds": ("Time", "s"), "joules": ("Whole energy", "J"), "joules_above_idle": ("Energy above idle", "J")}
NOT_REACHED, INCOMPLETE = "did not reach the target", "has energy that was not measured"


class Measure(NamedTuple):
    """One figure of one job. With a `shortfall`, the true figure is at least `value`."""

    value: float | None
    shortfall: str | None = None


UNKNOWN = Measure(None)


def latest_sweep(connection: Connection) -> str:
    """The id of the sweep whose job reported last."""
    found = store.rows(connection, "SELECT sweep_id FROM jobs WHERE sweep_id IS NOT NULL ORDER BY seen_at DESC")
    if not found:
        raise TestbedError("bofl launch has run no job with this database: name the jobs, whose ids bofl export lists")
    return str(found[0]["sweep_id"])


def compare(connection: Connection, ids: Sequence[str], target: Target, baseline: str | None = None) -> Row:
    """Compare the jobs and sweeps with these ids. `baseline` takes the place of a job file's."""
    jobs, sweeps, unknown = dict[str, Row](), list[str](), list[str]()
    for one in dict.fromkeys(ids):
        query = "SELECT job, sweep_id FROM jobs WHERE job = :id OR sweep_id = :id ORDER BY seen_at"
        if not (found := store.rows(connection, query, id=one)):
            unknown.append(one)
        sweeps += [one] * any(row["sweep_id"] == one for row in found)
        jobs.update({row["job"]: views.job(connection, row["job"], boards=False) for row in found})
    return {"unknown": unknown, **_compare(list(jobs.values()), sweeps, target, baseline)}


def _compare(jobs: Sequence[Row], sweeps: Sequence[str], target: Target, baseline: str | None = None) -> Row:
    """Compare jobs from `views.job`, which are all that have begun of `sweeps` and perhaps others."""
    cases = cases_of(jobs, sweeps)
    if baseline and cases:
        choose_baseline(cases, baseline)
    jobs = [job for case in cases for job in case.jobs]
    for owner in {case.owner for case in cases}:
        agree_on_percent([job for case in cases if case.owner == owner for job in case.jobs])
    metrics = metric_names(*jobs)
    metric = full_name(target.metric, metrics)
    curve = next(filter(None, (Curve.of(job, metric) for job in jobs)), None)
    # Every job is judged on one metric, or a job without it would be judged on another.
    target = dataclasses.replace(target, metric=curve.name) if curve else target
    for job in jobs:
        job.update(to_target=to_target(job, target, metrics), left_out_because=_why_left_out(job))
    results = [job["to_target"] for job in jobs]
    aim = next((one for one in results if one["goal"]), None)
    ended = [job for job in jobs if not job["left_out_because"]]
    fewest_uncounted = min(map(_uncounted, ended), default=0)
    measures = {job["job"]: _measures(job, aim is not None, _uncounted(job) > fewest_uncounted) for job in ended}
    figures = list(_figures(curve, aim is not None))
    others = [{"name": name, "label": f"Final {name}", "unit": ""} for job in ended for name in job["metrics"]]
    others = list({one["name"]: one for one in others}.values())
    for job in jobs:
        job["figures"] = {name: one._asdict() for name, one in measures.get(job["job"], {}).items()}
    baselines = {case.baseline for case in cases}
    rows = [_case_row(case, [one["name"] for one in figures + others], measures, case in baselines) for case in cases]
    refusals = [one["words"] for one in results if one["state"] == "refused"]
    refusals += [one["words"] for one in results if one["state"] == "no metric" and not curve]
    comparison = {
        "sweep": sweeps[0] if len(sweeps) == 1 else None,
        "keys": list(dict.fromkeys(key for case in cases for key in case.keys)),
        "jobs": jobs,
        "cases": rows,
        "figures": figures,
        "other_figures": others,  # the last value of every metric, as the app reports it
        "metrics": metrics,
        "metric": curve and curve.name,
        "target": aim and {name: aim[name] for name in ("metric", "value", "unit", "falls", "hold", "goal")},
        "refusal": None if aim else next(iter(refusals), None),
        "emulated": any(job["emulated"] for job in jobs),
    }
    return {**comparison, "notes": notes_of(cases, comparison)}


def _figures(curve: Curve | None, with_target: bool) -> Iterator[Row]:
    """What is compared, the figures to a target first."""
    for name, (label, unit) in COSTS.items() if with_target else ():
        yield {"name": f"{name}_to_target", "label": f"{label} to the target", "unit": unit}
    for name, (label, unit) in COSTS.items():
        yield {"name": name, "label": label, "unit": unit}
    if curve:
        yield {"name": FINAL, "label": f"Final {curve.name}", "unit": curve.unit}


def _why_left_out(job: Row) -> str | None:
    """Why a job is in no mean, in words that follow its name."""
    if job["state"] == "ended":
        return None if job["by_round"] else "ended without a round"
    words = {"failed": "failed after", "stopped": "was stopped after", "silent": "fell silent after"}
    return f"{words.get(job['state'], 'is under way, with')} {job['rounds']} round{'s' * (job['rounds'] != 1)}"


def _uncounted(job: Row) -> int:
    """The nodes that a job's energy leaves out altogether. Jobs that all leave out as many can still be compared."""
    return int(job["unmeasured_nodes"] + len(job["left_out"]))


def _measures(job: Row, with_target: bool, lacks_nodes: bool) -> dict[str, Measure]:
    def costs(rounds: Sequence[Row]) -> dict[str, Measure]:
        shortfall = INCOMPLETE if lacks_nodes or any(row["joules"] is None for row in rounds) else None
        totals = {name: rounds[-1][f"total_{name}"] for name in COSTS}
        return {
            name: Measure(total, shortfall if total and name != "seconds" else None) for name, total in totals.items()
        }

    measures, result = costs(job["by_round"]), job["to_target"]
    curve = Curve.of(job, result["metric"])
    if result["state"] == "reached":
        there = costs([row for row in job["by_round"] if row["round"] <= result["round"]])
    else:  # also a job that never gave the metric, as when it lost every evaluation
        there = {name: Measure(one.value, NOT_REACHED) for name, one in measures.items()}
    measures.update({f"{name}_to_target": one for name, one in there.items() if with_target})
    measures.update({name: Measure(value) for name, value in job["metrics"].items()})
    return {**measures, FINAL: Measure(curve.last if curve else None)}


def _case_row(case: Case, names: Sequence[str], measures: dict[str, dict[str, Measure]], is_baseline: bool) -> Row:
    def repeats(of: Case, name: str) -> list[tuple[int | None, Measure]]:
        return [(job["seed"], measures[job["job"]].get(name, UNKNOWN)) for job in of.jobs if job["job"] in measures]

    figures, baseline = {}, case.baseline if case.baseline is not case else None
    # A job with no checkpoint is resumed as a new one, and its first try is no further repeat.
    planned = max(case.planned or len(case.jobs), sum(job["job"] in measures for job in case.jobs))
    for name in names:
        figures[name] = figure = _summary([one for _, one in repeats(case, name)], planned)
        own, base = (_counted(repeats(one, name)) if one else [] for one in (case, baseline))
        figure["difference"] = (
            _difference(own, base, relative=name.removesuffix("_to_target") in COSTS) if own and base else None
        )
    return {
        "label": case.label,
        "keys": case.keys,
        "jobs": [job["job"] for job in case.jobs],
        "is_baseline": is_baseline,
        "baseline": baseline and baseline.label,
        "figures": figures,
    }


def _counted(repeats: Sequence[tuple[int | None, Measure]]) -> list[tuple[int | None, float]]:
    """The seeds and values that a mean is of: those that are known exactly, and none if one missed the target."""
    if any(one.shortfall == NOT_REACHED for _, one in repeats):
        return []
    return [(seed, one.value) for seed, one in repeats if one.value is not None and not one.shortfall]


def _summary(measures: Sequence[Measure], planned: int) -> Row:
    """A case's figure, over `n` `of` its repeats. Without a mean it says `why`, and may have a bound: `at_least`."""
    summary: Row = {"of": planned, **dict.fromkeys(("mean", "low", "high", "at_least", "why"))}
    if values := [value for _, value in _counted([(None, one) for one in measures])]:
        return {**summary, "n": len(values), **intervals.estimate(values)._asdict()}
    bounds = [one.value for one in measures if one.value is not None]
    if missed := sum(one.shortfall == NOT_REACHED for one in measures):
        why = f"{missed} of {len(measures)} {NOT_REACHED}" if len(measures) > 1 else "not reached"
    else:
        why = "not all measured" if bounds else "unknown" if measures else "no job ended"
    return {**summary, "n": len(bounds), "at_least": statistics.fmean(bounds) if bounds else None, "why": why}


def _difference(own: list[tuple[int | None, float]], base: list[tuple[int | None, float]], relative: bool) -> Row:
    """A case's mean less its baseline's. It is paired only if both have the same seeds, so that it is always that."""
    by_seed, base_by_seed = dict(own), dict(base)
    paired = None not in by_seed and by_seed.keys() == base_by_seed.keys() and len(by_seed) == len(own) == len(base)
    base_values = [base_by_seed[seed] for seed, _ in own] if paired else [value for _, value in base]
    found = intervals.difference([value for _, value in own], base_values, paired)
    whole = statistics.fmean(base_values) if relative else 0
    percents = [None if one is None or not whole else 100 * one / whole for one in found]
    named = dict(zip(("percent", "percent_low", "percent_high"), percents, strict=True))
    return {**found._asdict(), **named, "paired": paired}

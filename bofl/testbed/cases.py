"""Sorts jobs into cases, gives each job and case a label of its own, and finds each case's baseline.

A *case* is one combination of a sweep's values, and its jobs are its repeats. A job of no sweep is a case by itself.
"""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from bofl.testbed.errors import TestbedError
from bofl.testbed.store import Row


@dataclass(eq=False)
class Case:
    """Jobs that differ only in their seed."""

    owner: str  # the id of its sweep, or of its only job
    name: str
    keys: dict[str, Any]  # the swept keys' values
    jobs: list[Row] = field(default_factory=list)
    planned: int = 0  # the repeats that it should have, or 0 if only some were asked for
    label: str = ""
    baseline: "Case | None" = None


def cases_of(jobs: Sequence[Row], whole_sweeps: Iterable[str]) -> list[Case]:
    """The cases of these jobs. Those of `whole_sweeps` are all there, in the job file's order, begun or not."""
    found: dict[tuple[str, str], Case] = {}

    def case(owner: str, name: str, keys: dict[str, Any]) -> Case:
        return found.setdefault((owner, _identity(keys)), Case(owner, name, keys))

    for job in jobs:
        if not (sweep := job["sweep"]):
            case(job["job"], job["name"] or job["job"], {}).jobs.append(job)
            continue
        for keys in job["provenance"]["sweep"]["cases"] if sweep["id"] in whole_sweeps else ():
            case(sweep["id"], sweep["name"], keys).planned = sweep["repeats"]
        case(sweep["id"], sweep["name"], sweep["case"]).jobs.append(job)
    cases = list(found.values())
    for one in cases:
        if one.jobs and (keys := (one.jobs[0]["sweep"] or {}).get("baseline")) is not None:
            one.baseline = found.get((one.owner, _identity(keys)))
    _label(cases)
    return cases


def choose_baseline(cases: Sequence[Case], wanted: str) -> None:
    """Set each case's baseline from a case's label, a job's id, or values such as "policy=max".

    If the values leave some swept keys open, each case gets the baseline that shares its own values of those.
    """
    named = [one for one in cases if wanted in (one.label, one.owner, *(job["job"] for job in one.jobs))]
    parts = {part.strip().removeprefix("config.") for part in wanted.split(",")}
    matching = [one for one in cases if parts <= set(_pairs(one.keys))]
    if len(named) != 1 and not matching:
        raise TestbedError(f"no case is {wanted!r}. The cases are: {'; '.join(one.label for one in cases)}")
    for case in cases:
        own = set(_pairs(case.keys)) | parts
        alike = [one for one in matching if set(_pairs(one.keys)) <= own]
        alike.sort(key=lambda one: one.owner != case.owner)
        case.baseline = named[0] if len(named) == 1 else next(iter(alike), None)


def value_text(value: object) -> str:
    """A swept key's value, as a job file would have it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _identity(keys: dict[str, Any]) -> str:
    return json.dumps(keys, sort_keys=True)


def _pairs(keys: dict[str, Any]) -> list[str]:
    return [f"{key.removeprefix('config.')}={value_text(value)}" for key, value in keys.items()]


def _label(cases: Sequence[Case]) -> None:
    with_names = len({case.name for case in cases}) > 1
    labels = [" ".join([case.name] * (with_names or not case.keys) + [", ".join(_pairs(case.keys))]) for case in cases]
    # Even a single launched job has a sweep, but whoever asked for the job knows it by its own id.
    ids = [one.jobs[0]["job"] if len(one.jobs) == 1 and not one.planned else one.owner for one in cases]
    for case, label in zip(cases, _distinct([one.strip() for one in labels], ids), strict=True):
        case.label = label
        seeds = [(job["sweep"] or {}).get("seed") for job in case.jobs]
        own = [label if seed is None else f"{label}, seed {seed}" for seed in seeds]
        for job, seed, text in zip(case.jobs, seeds, _distinct(own, [job["job"] for job in case.jobs]), strict=True):
            job.update(case=label, seed=seed, label=text)


def _distinct(labels: Sequence[str], ids: Sequence[str]) -> list[str]:
    """The labels, with the end of its id after each that occurs twice: its date, time and random part."""
    ends = ["-".join(one.split("-")[-3:]) for one in ids]
    counts, with_ends = Counter(labels), Counter(zip(labels, ends, strict=True))
    return [
        label if counts[label] == 1 else f"{label} ({end if with_ends[label, end] == 1 else whole})"
        for label, end, whole in zip(labels, ends, ids, strict=True)
    ]

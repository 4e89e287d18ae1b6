"""A job file's `sweep`, `repeats` and `baseline`: which jobs there are, and which case each is compared with."""

import itertools
import math
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from bofl.testbed.launch.document import Document, dotted, place_of
from bofl.testbed.launch.job import Job, SweepPlace
from bofl.testbed.launch.redaction import is_secret, without_secrets

MOST_JOBS = 500
SWEEP_KEYS = frozenset({"sweep", "repeats", "baseline"})
Point = tuple[int, ...]  # a case, as the index of its value for each swept key
_NOT_SWEPT = {
    "collector": "jobs share one collector",
    "seed": "repeats: N runs each case with N seeds",
    **dict.fromkeys(SWEEP_KEYS, "it is about the whole sweep"),
}


class Sweep:
    """Takes those three keys out of the document. A key that an argument has `overridden` is no longer swept."""

    def __init__(self, document: Document, overridden: Collection[str]) -> None:
        self._document = document
        written = document.data.pop("sweep", None) or {}
        if not isinstance(written, dict):
            raise document.error(("sweep",), "sweep must map keys to lists, such as policy: [adaptive, max]")
        self._values: dict[str, list[Any]] = {key: values for key, values in written.items() if key not in overridden}
        for key, values in self._values.items():
            if why := _NOT_SWEPT.get(key.partition(".")[0]) or not (key and isinstance(values, list) and values):
                raise document.error(("sweep", key), f"cannot sweep {key}: {'it takes a list' if why is True else why}")
        self._repeats = self._take_repeats()
        if math.prod(map(len, self._values.values())) * self._repeats > MOST_JOBS:
            raise document.error(("sweep",), f"a sweep may have at most {MOST_JOBS} jobs, its repeats included")
        self.points: list[Point] = list(itertools.product(*(range(len(one)) for one in self._values.values())))
        self._baseline = {key: at for key, at in self._take_baseline(written).items() if key in self._values}

    def values_at(self, point: Point) -> dict[str, Any]:
        return {key: values[index] for (key, values), index in zip(self._values.items(), point, strict=True)}

    def jobs(self, firsts: Sequence[Job]) -> list[Job]:
        """Every job, from the first of each of `points`."""
        cases = {point: self._case(point, job) for point, job in zip(self.points, firsts, strict=True)}
        every, jobs = list(cases.values()), []
        for repeat, (point, first) in itertools.product(range(self._repeats), zip(self.points, firsts, strict=True)):
            job, name = first.model_copy(deep=True), first.name or Path(first.app).name
            job.seed = (first.seed or 0) + repeat
            if type(job.config.get("seed")) is int:
                job.config["seed"] = job.seed
            words = [f"{key}={_label(key, self._values[key], at)}" for key, at in zip(self._values, point, strict=True)]
            job.name = " ".join([name, *words, *([f"seed={job.seed}"] if self._repeats > 1 else [])])
            rival = tuple(self._baseline.get(key, index) for key, index in zip(self._values, point, strict=True))
            place = {"repeat": repeat, "repeats": self._repeats, "baseline": cases[rival] if self._baseline else None}
            job.sweep = SweepPlace.model_construct(None, name=name, case=cases[point], cases=every, **place)
            jobs.append(job)
        return jobs

    def _case(self, point: Point, job: Job) -> dict[str, Any]:
        """The swept values as the job understood them, so that "MAX" and max, or "0.1" and 0.1, are one case."""
        understood = {
            **job.model_dump(exclude={"app", "checkpoint"}),
            **{f"config.{key}": value for key, value in without_secrets(job.config).items()},
        }
        case = {}
        for (key, values), index in zip(self._values.items(), point, strict=True):
            label = _label(key, values, index)
            case[key] = understood.get(key, label) if label is values[index] else label
        return case

    def _take_repeats(self) -> int:
        text = str(1 if (given := self._document.data.pop("repeats", None)) is None else given).strip()
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MOST_JOBS):
            words = f"the value of repeats is not valid: expected a whole number from 1 to {MOST_JOBS}"
            raise self._document.error(("repeats",), words)
        if int(text) > 1 and "config.seed" in self._values:
            raise self._document.error(("repeats",), "repeats gives each job its seed: take config.seed out of sweep")
        return int(text)

    def _take_baseline(self, written: dict[str, Any]) -> dict[str, int]:
        """For each key that the baseline names, the index of its value."""
        given, place = self._document.data.pop("baseline", None), ("baseline",)
        if given is None:
            return {}
        swept = {key: values for key, values in written.items() if isinstance(values, list) and values}
        if not swept:
            raise self._document.error(place, "baseline names a case of the sweep, and the file has no sweep")
        if isinstance(given, str) and "=" in given:  # as in a job's name
            pairs = (one.partition("=") for one in given.replace(",", " ").split())
            given = {dotted(place_of(key)): value for key, _, value in pairs}
        elif not isinstance(given, dict):
            keys = [key for key, values in swept.items() if _index_of(given, values) is not None] or list(swept)
            if len(keys) > 1:
                example = f"{{{keys[0]}: {_label(keys[0], swept[keys[0]], 0)}}}"
                raise self._document.error(place, f"baseline must name a swept key and its value, such as {example}")
            given = {keys[0]: given}
        found = {}
        for key, value in given.items():
            if key not in swept:
                raise self._document.error(
                    (*place, key), f"the baseline's {key} is not swept, unlike {', '.join(swept)}"
                )
            if (index := _index_of(value, swept[key])) is None:
                choices = ", ".join(str(_label(key, swept[key], at)) for at in range(len(swept[key])))
                raise self._document.error((*place, key), f"the baseline's {key} is none of the swept {choices}")
            found[key] = index
        return found


def _label(key: str, values: Sequence[Any], index: int) -> Any:
    """A swept value, or its number in the list if it is too long or too secret to show."""
    return f"#{index + 1}" if isinstance(values[index], list | dict) or is_secret(key, values[index]) else values[index]


def _index_of(wanted: Any, values: Sequence[Any]) -> int | None:
    """Where the value is in the list: exactly, or else however it is spelt, or by its number, such as #2."""

    def plain(value: Any) -> Any:
        try:
            return float(str(value))
        except ValueError:
            return str(value).strip().lower()

    exact = (index for index, value in enumerate(values) if repr(value) == repr(wanted))
    alike = (index for index, value in enumerate(values) if plain(wanted) in (plain(value), f"#{index + 1}"))
    return next(itertools.chain(exact, alike), None)

"""From a job file and its overrides to checked jobs, one for each point of the sweep."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec

from bofl.complaints import Complaint, suggestion
from bofl.emulation import Emulation
from bofl.testbed.launch.document import Document, dotted, place_of
from bofl.testbed.launch.job import MOST_EMULATED, Board, Collector, Commands, Job, Policy
from bofl_sysfs import BoardError
from bofl_sysfs.toml import parse_toml

MOST_JOBS = 500
_SECTIONS: dict[str, type[msgspec.Struct]] = {"boards": Board, "commands": Commands, "collector": Collector}
_WANTED = {
    "deadline": "auto, seconds above 0, or a list of seconds by round",
    "policy": f"one of {', '.join(get_args(Policy))}",
}


def read_jobs(path: Path, overrides: Sequence[str]) -> list[Job]:
    """Their paths are absolute, and their boards each have a count of 1."""
    document = Document(path)
    into_jobs = [one for one in overrides if place_of(one.partition("=")[0])[:1] != ("sweep",)]
    overridden = [dotted(place_of(one.partition("=")[0])) for one in into_jobs]
    for argument in (one for one in overrides if one not in into_jobs):
        document.override(argument)
    sweep = document.data.pop("sweep", None) or {}
    if not isinstance(sweep, dict):
        raise document.error(("sweep",), "sweep must map keys to lists, such as policy: [adaptive, max]")
    sweep = {key: values for key, values in sweep.items() if key not in overridden}
    for key, values in sweep.items():
        if not (isinstance(values, list) and values) or place_of(key)[:1] in [(), ("collector",)]:
            raise document.error(("sweep", key), f"cannot sweep {key}: it takes a list, and jobs share one collector")
    if math.prod(map(len, sweep.values())) > MOST_JOBS:
        raise document.error(("sweep",), f"a sweep may have at most {MOST_JOBS} jobs")
    jobs = []
    for point in itertools.product(*(enumerate(values) for values in sweep.values())):
        own, labels = document.copy(), []
        for key, (index, value) in zip(sweep, point, strict=True):
            own.set(place_of(key), value, document.origin(("sweep", key)))
            labels.append(f"{key}=#{index + 1}" if isinstance(value, list | dict) else f"{key}={value}")
        for argument in into_jobs:
            own.override(argument)
        job = _resolved(own, path.resolve().parent)
        jobs.append(msgspec.structs.replace(job, name=" ".join([job.name or Path(job.app).name, *labels])))
    return jobs


def _resolved(document: Document, folder: Path) -> Job:
    job = _converted(document)

    def located(path: str) -> str:
        return str((folder / os.path.expanduser(path)).resolve())

    job.app, collector = located(job.app), job.collector
    if collector.database and "://" not in collector.database:
        collector.database = located(collector.database)
    collector.keys = collector.keys and located(collector.keys)
    for key in ("slack", "stragglers"):
        if key in job.pacing and job.deadline not in (None, "auto"):
            raise document.error((key,), f"{key} goes with deadline: auto, not with a deadline in seconds")
    _check_app(job, document)
    job.boards = list(_each_board(job, document, folder))
    return job


def _converted(document: Document) -> Job:
    data = {key: value for key, value in document.data.items() if value is not None}
    for key in ("policy", "deadline"):
        if isinstance(data.get(key), str):
            data[key] = data[key].strip().lower()
    if isinstance(data.get("deadline"), str) and re.fullmatch(r"\d+(\.\d+)?", data["deadline"]):
        data["deadline"] = float(data["deadline"])
    try:
        return msgspec.convert(data, Job, strict=False)
    except msgspec.ValidationError as error:
        complaint = Complaint.of(error)
    place = complaint.place
    inside = f" in {dotted(place)}" if place else ""
    if (unknown := complaint.unknown_key) is not None:
        keys = _SECTIONS[str(place[0])].__struct_fields__ if place else (*Job.__struct_fields__, "sweep")
        advice = suggestion(unknown, keys, "" if place else "; the app's own settings go under config")
        raise document.error((*place, unknown), f"there is no key {unknown!r}{inside}; {advice}")
    if missing := complaint.missing_key:
        raise document.error(place, f"the key {missing!r} is missing{inside}")
    wanted = _WANTED.get(str(place[0]) if place else "") or _plain_words(complaint.cause)
    raise document.error(place, f"the value of {dotted(place)} is not valid: expected {wanted}")


def _plain_words(cause: str) -> str:
    if "regex" in cause:
        return "one line of text; a name has up to 80 characters, and a key no spaces"
    words = {"`": "", " | null": "", "object": "keys and values", "array": "a list", "str": "text", "Expected ": ""}
    return re.sub("|".join(map(re.escape, words)), lambda found: words[found[0]], cause)


def _check_app(job: Job, document: Document) -> None:
    project = Path(job.app) / "pyproject.toml"
    if not Path(job.app).is_dir():
        raise document.error(("app",), f"there is no folder {job.app}")
    if job.commands is not None:
        if job.config:
            raise document.error(("config",), "config is for a Flower app: pass values to commands through env")
        return
    try:
        app = parse_toml(project.read_text("utf-8-sig"))["tool"]["flwr"]["app"]
        known = dict(_flat(app.get("config", {})))
    except (OSError, ValueError, LookupError):
        advice = "for start_server and start_client, add commands"
        raise document.error(("app",), f"{project} is not a Flower app's; {advice}") from None
    for key in job.config.keys() - known.keys():
        raise document.error(("config", key), f"the app's config has no key {key!r}; {suggestion(key, known)}")
    for key, value in job.config.items():
        if isinstance(value, str) and not isinstance(known[key], str):
            with contextlib.suppress(msgspec.MsgspecError):  # a number in quotes
                value = job.config[key] = msgspec.json.decode(value, type=bool | int | float)
        if isinstance(value, str) != isinstance(known[key], str):
            raise document.error(("config", key), f"config.{key} is {value!r}, unlike the app's own {known[key]!r}")


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _each_board(job: Job, document: Document, folder: Path) -> Iterator[Board]:
    names: set[str] = set()
    for index, board in enumerate(job.boards):
        place = ("boards", index)
        if (board.emulate is None) == (board.ssh is None):
            raise document.error(place, "a board takes either emulate, such as orin-nano, or ssh, such as user@host")
        if board.emulate is None:
            if board.count > 1 or board.name:
                raise document.error(place, "count and name are for emulated boards; a real one's agent names it")
            yield board
            continue
        emulation = Emulation.parse(board.emulate, folder)
        if problem := _problem_of(emulation):
            raise document.error((*place, "emulate"), problem)
        stem = board.name or emulation.device
        for _ in range(board.count):
            numbered = (f"{stem}-{number}" for number in itertools.count(1))
            name = stem if board.name and board.count == 1 else next(one for one in numbered if one not in names)
            if name in names or len(names) == MOST_EMULATED:
                raise document.error(place, f"each of up to {MOST_EMULATED} emulated boards needs a name of its own")
            names.add(name)
            yield msgspec.structs.replace(board, emulate=str(emulation), name=name, count=1)


@functools.cache  # a sweep names the same boards in every job
def _problem_of(emulation: Emulation) -> str | None:
    try:
        emulation.start()
    except BoardError as error:
        return str(error)
    return None

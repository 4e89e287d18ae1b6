"""Turns a job file and the KEY=VALUE arguments into checked jobs, one for each case and seed."""

import contextlib
import copy
import difflib
import functools
import itertools
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel, ValidationError

from bofl.lab.emulation import Emulation
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch.app_folder import AppFolder
from bofl.testbed.launch.document import Document, dotted, place_of
from bofl.testbed.launch.job import MOST_EMULATED, Board, Collector, Commands, Job
from bofl.testbed.launch.sweep import SWEEP_KEYS, Sweep
from bofl_sysfs import BoardError
from bofl_sysfs.toml import parse_toml

_SECTIONS: dict[object, type[BaseModel]] = {
    "boards": Board,
    "standby": Board,
    "commands": Commands,
    "collector": Collector,
}
_SHAPES = {"list_type": "a list", "too_short": "a list of one or more"}  # by pydantic's type of error


def read_jobs(path: Path, overrides: Sequence[str]) -> list[Job]:
    """The file's jobs, with absolute paths and an entry for each board. A TestbedError names a fault and its line.

    Every case runs once before any is repeated, so a sweep that is cut short can still be compared, and a slow change,
    such as the room's warmth, touches all cases alike.
    """
    document, places = Document(path), {one: place_of(one.partition("=")[0]) for one in overrides}
    into_jobs = [one for one in overrides if not SWEEP_KEYS.intersection(places[one][:1])]
    for argument in (one for one in overrides if one not in into_jobs):
        document.override(argument)
    sweep, cases = Sweep(document, [dotted(places[one]) for one in into_jobs]), []
    for point in sweep.points:
        own = copy.deepcopy(document)
        for key, value in sweep.values_at(point).items():
            own.set(place_of(key), value, document.origins["sweep", key])
        for argument in into_jobs:
            own.override(argument)
        cases.append(_resolved(own, path.resolve().parent))
    return sweep.jobs(cases)


def app_config(job: Job) -> dict[str, Any]:
    """The run config that the job's app gets: its own defaults, under the job's `config`."""
    if job.commands is not None:
        return {}
    app = parse_toml(Path(job.app, "pyproject.toml").read_text("utf-8-sig"))["tool"]["flwr"]["app"]
    return {**dict(_flat(app.get("config", {}))), **job.config}


def reads_seed(job: Job) -> bool:
    """Whether anything shows that the app reads its seed: a key of its config, or the variable's name."""
    code = (Path(job.app, name).read_bytes() for name in AppFolder(Path(job.app), ()).code())
    return "seed" in job.config or "BOFL_SEED" in str(job.commands) or any(b"BOFL_SEED" in one for one in code)


def _resolved(document: Document, folder: Path) -> Job:
    def located(path: str) -> str:
        return str((folder / os.path.expanduser(path)).resolve())

    try:
        job = Job.model_validate({key: value for key, value in document.data.items() if value is not None})
    except ValidationError as error:
        raise _explained(error, document) from None
    job.app, collector = located(job.app), job.collector
    if collector.database and "://" not in collector.database:
        collector.database = located(collector.database)
    collector.keys = collector.keys and located(collector.keys)
    if isinstance(job.checkpoint, str):
        job.checkpoint = located(job.checkpoint)
    for key in ("slack", "stragglers"):
        if key in job.pacing and job.deadline not in (None, "auto"):
            raise document.error((key,), f"{key} goes with deadline: auto, not with a deadline in seconds")
    _check_app(job, document)
    _settle_seed(job, document)
    names: set[str] = set()
    job.boards, job.standby = (list(_each_board(key, job, names, document, folder)) for key in ("boards", "standby"))
    return job


def _settle_seed(job: Job, document: Document) -> None:
    """Give the job its first seed: its own, or the app's, or 0. An app whose config has a `seed` gets it there."""
    own = app_config(job).get("seed")
    if job.seed is not None and job.config.get("seed", job.seed) != job.seed:
        raise document.error(("seed",), "seed and config.seed differ: give only one of them")
    if job.seed is None:
        job.seed = own if type(own) is int else 0
    if type(own) is int:
        job.config["seed"] = job.seed


def _explained(error: ValidationError, document: Document) -> TestbedError:
    fault = min(error.errors(), key=lambda one: one["type"] == "missing")  # a misspelt key is also a missing one
    place = tuple(part for part in fault["loc"] if part != "[key]")
    key, inside = str(place[-1]), f" in {dotted(place[:-1])}" if place[:-1] else ""
    if fault["type"] == "missing":
        return document.error(place, f"the key {key!r} is missing{inside}")
    if fault["type"] in ("extra_forbidden", "invalid_key"):
        keys = list(_SECTIONS[place[0]].model_fields) if inside else [*Job.model_fields, "repeats", "baseline"]
        advice = _suggestion(key, keys, "" if inside else "; the app's own settings go under config")
        return document.error(place, f"there is no key {key!r}{inside}; {advice}")
    wanted = fault.get("ctx", {}).get("error") or _SHAPES.get(fault["type"], "keys and values")
    return document.error(place, f"the value of {dotted(place)} is not valid: expected {wanted}")


def _suggestion(key: str, keys: Collection[str], hint: str = "") -> str:
    close = difflib.get_close_matches(key.lower(), list(keys), 1)
    return f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}{hint}"


def _check_app(job: Job, document: Document) -> None:
    """Check that the app is there, and that each key of `config` is one of its own, with a value of the same sort."""
    project = Path(job.app) / "pyproject.toml"
    if not Path(job.app).is_dir():
        raise document.error(("app",), f"there is no folder {job.app}")
    if job.commands is not None:
        if job.config:
            raise document.error(("config",), "config is for a Flower app: pass values to commands through env")
        return
    try:
        known = app_config(job.model_copy(update={"config": {}}))
    except (OSError, ValueError, LookupError):
        advice = "for start_server and start_client, add commands"
        raise document.error(("app",), f"{project} is not a Flower app's; {advice}") from None
    for key in job.config.keys() - known.keys():
        raise document.error(("config", key), f"the app's config has no key {key!r}; {_suggestion(key, known)}")
    for key, value in job.config.items():
        if isinstance(value, str) and not isinstance(known[key], str):
            with contextlib.suppress(msgspec.MsgspecError):  # a number in quotes
                value = job.config[key] = msgspec.json.decode(value, type=bool | int | float)
        if isinstance(value, str) != isinstance(known[key], str):
            raise document.error(("config", key), f"config.{key} is {value!r}, unlike the app's own {known[key]!r}")


def _flat(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _each_board(key: str, job: Job, names: set[str], document: Document, folder: Path) -> Iterator[Board]:
    """The boards one by one: an entry with a count becomes so many, each with a name of its own."""
    for index, board in enumerate(getattr(job, key)):
        place = (key, index)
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
            yield board.model_copy(update={"emulate": str(emulation), "name": name, "count": 1})


@functools.cache  # a sweep names the same boards in every job
def _problem_of(emulation: Emulation) -> str | None:
    try:
        emulation.start()
    except BoardError as error:
        return str(error)
    return None

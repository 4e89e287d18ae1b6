"""What the agent has learnt: a pacer for each user, hardware, coverage, task, policy and levels, kept as a file."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from bofl.figures import saving_percent
from bofl.hook.arguments import SWEEP_POLICY
from bofl.pacing import Pacer
from bofl.pacing.sensor import MeterTraits
from bofl.tables import TableError, profiles
from bofl.tables.profiles import LearntProfile, NewerProfileError, TaskTotals
from bofl_agent.scopes import Scope
from bofl_sysfs import storage

_log = logging.getLogger(__name__)
IDLE_PACERS = 8  # kept beside those in use, at about 0.5 MB each; the rest are rebuilt from their files
CACHED_BYTES = 2**23  # of those files, which is hundreds of them, so that a round's start need not wait for the disk
MOST_STORED_FOR_A_USER = 500  # so that careless names cannot fill the disk; later ones are learnt but not stored


@dataclass(eq=False)
class Task:
    """One user's training task. `key` names its file, and `header` is its learnt profile without the pacer's state."""

    uid: int
    key: str
    header: LearntProfile
    pacer: Pacer
    longest_other_work_seconds: float = 0.0  # of the stretches that were seen to end, since it was loaded
    last_pause_seconds: float | None = None  # from which a client tells whether to announce its next at once
    unlearnt_wrap_up_seconds: float = 0.0  # the last round's, if the pacer did not see it as the wrap-up

    def add_to_totals(self, summary: Mapping[str, Any]) -> None:
        """Count a round, from its summary."""
        totals, joules, top_joules = self.header.totals, summary["joules"], summary["top_joules"]
        totals.rounds += 1
        totals.late_rounds += summary["late"]
        if joules and top_joules:
            totals.joules = (totals.joules or 0.0) + joules
            totals.top_joules = (totals.top_joules or 0.0) + top_joules
        if joules and (governors_joules := summary["governors_joules"]):
            totals.joules_beside_governors = (totals.joules_beside_governors or 0.0) + joules
            totals.governors_joules = (totals.governors_joules or 0.0) + governors_joules

    def encode(self) -> bytes:
        return profiles.encode(replace(self.header, state=self.pacer.state()))

    def status(self) -> dict[str, Any]:
        header, totals, top = self.header, self.header.totals, self.pacer.top
        return {
            **{"uid": self.uid, "key": self.key, "name": header.task, "policy": header.policy},
            **asdict(totals),
            **{"board": header.board, "covers": header.covers, "cards": header.cards, "kind": kind(header)},
            "measured_on": header.measured_on,
            "top": top.by_name(),
            "units": dict(zip(top.names, top.units, strict=True)),
            "phase": self.pacer.phase,
            "settings_measured": self.pacer.settings_measured,
            "saving_percent": saving_percent(totals.joules, totals.top_joules),
            "governors_saving_percent": saving_percent(totals.joules_beside_governors, totals.governors_joules),
        }


class TaskRegistry:
    """Finds, stores and forgets tasks. One that is `in_use` keeps its pacer. `meter` gives the present one's traits."""

    def __init__(
        self,
        store: ProfileStore,
        meter: Callable[[], MeterTraits],
        in_use: Callable[[Task], bool],
        **pacer_options: Any,
    ) -> None:
        self._store, self._meter, self._in_use, self._pacer_options = store, meter, in_use, pacer_options
        # Both go by user and key, and have the least recently used first.
        self._loaded: dict[tuple[int, str], Task] = {}
        self._stored: dict[tuple[int, str], dict[str, Any]] = {}  # the status of each
        # A migration can change a profile's levels, and so its digest. It keeps its key, and its file.
        self._keys_by_digest: dict[tuple[int, str], str] = {}
        for uid, key in store.stored():
            if task := self._read(uid, key):
                self._stored[uid, key], self._keys_by_digest[uid, digest(task.header)] = task.status(), key

    def get(self, uid: int, name: str, policy: str, scope: Scope) -> Task:
        """The task as it was left in a like scope, or a new one."""
        assert scope.covers is not None
        where: dict[str, Any] = {"board": scope.board, "covers": scope.covers, "cards": scope.place}
        knobs, totals = list(scope.space.knobs), TaskTotals()
        header = LearntProfile(**where, task=name, policy=policy, knobs=knobs, totals=totals, state={})
        if task := self.find(uid, key := self._key(uid, header)):
            return self._load(task)
        task = Task(uid, key, header, Pacer(scope.space, policy, **self._options()))
        if veteran := max(self.on_like_cards(task), key=lambda one: one.pacer.settings_measured, default=None):
            task.pacer.restore(veteran.pacer.state())
        return self._load(task)

    def on_like_cards(self, task: Task) -> list[Task]:
        """The same user's same task on the machine's other cards of that model."""
        if not task.header.cards:
            return []
        alike = (task.uid, kind(task.header))
        keys = [one["key"] for one in self.statuses() if (one["uid"], one["kind"]) == alike and one["key"] != task.key]
        return [found for key in keys if (found := self.find(task.uid, key))]

    def find(self, uid: int, key: str) -> Task | None:
        task = self._loaded.get((uid, key)) or (self._read(uid, key) if (uid, key) in self._stored else None)
        if task is None:
            self._stored.pop((uid, key), None)
        return task

    def save(self, task: Task) -> None:
        """Store it, unless it is a sweep's, was forgotten meanwhile, or its user has too many."""
        place = (task.uid, task.key)
        if self._loaded.get(place) is task and task.header.policy != SWEEP_POLICY and self._has_room(*place):
            self._stored.pop(place, None)
            self._stored[place] = task.status()
            self._store.write(*place, task.encode())

    def import_profile(self, uid: int, profile: LearntProfile, scope: Scope, overwrite: bool) -> Task:
        """Take over what another board learnt, but not its totals. Raises TableError if that cannot be."""
        origin = profile.measured_on or profile.board
        header = replace(profile, board=scope.board, cards=scope.place, measured_on=origin, state={})
        key, pacer = self._key(uid, header), profile.pacer(**self._options())
        if (replaced := self.find(uid, key)) and not overwrite:
            raise TableError(f"there is a profile of {profile.task!r} already: pass --replace to overwrite it")
        if not self._has_room(uid, key):
            raise TableError(f"this user has {MOST_STORED_FOR_A_USER} profiles already: forget some")
        header.totals = replaced.header.totals if replaced else TaskTotals()
        self.save(task := self._load(Task(uid, key, header, pacer)))
        return task

    def forget(self, uid: int, key: str) -> None:
        self._loaded.pop((uid, key), None)
        if self._stored.pop((uid, key), None):
            self._store.write(uid, key, None)

    def drop_if_new(self, task: Task) -> None:
        """Forget a task that no round has run to its end, unless one uses it."""
        if (task.uid, task.key) not in self._stored and not task.header.totals.rounds and not self._in_use(task):
            self.forget(task.uid, task.key)

    def loaded(self) -> list[Task]:
        return list(self._loaded.values())

    def statuses(self) -> list[dict[str, Any]]:
        """Every task's status, the most recently used last."""
        stored = [status for place, status in self._stored.items() if place not in self._loaded]
        return stored + [task.status() for task in self._loaded.values()]

    def problems(self, uid: int) -> list[str]:
        full = f"this user has {MOST_STORED_FOR_A_USER} profiles, so no more are stored: forget some"
        return [*self._store.problems.copy().values(), *([] if self._has_room(uid, "") else [full])]

    def _options(self) -> dict[str, Any]:
        return {**self._pacer_options, "meter": self._meter(), "inline_search": False, "governors": True}

    def _key(self, uid: int, header: LearntProfile) -> str:
        return self._keys_by_digest.get((uid, own := digest(header)), own)

    def _load(self, task: Task) -> Task:
        self._loaded.pop((task.uid, task.key), None)
        for place in [place for place, other in self._loaded.items() if not self._in_use(other)][:-IDLE_PACERS]:
            del self._loaded[place]
        self._loaded[task.uid, task.key] = task
        return task

    def _has_room(self, uid: int, key: str) -> bool:
        return (uid, key) in self._stored or sum(owner == uid for owner, _ in self._stored) < MOST_STORED_FOR_A_USER

    def _read(self, uid: int, key: str) -> Task | None:
        try:
            profile = profiles.decode(self._store.read(uid, key))
            return Task(uid, key, replace(profile, state={}), profile.pacer(**self._options()))
        except (OSError, TableError) as error:
            if not isinstance(error, FileNotFoundError):
                self._store.reject(uid, key, error)
            return None


def kind(header: LearntProfile) -> str:
    """A hash that like tasks share on like boards and cards, under meters that cover the same."""
    covers = [header.covers] * (header.covers != "board")  # so a Jetson's is the same in every release
    return _hash([header.board, header.task, header.policy, header.space.levels, *covers])


def digest(header: LearntProfile) -> str:
    """A new profile's key, so that no path is made from a task's name."""
    return _hash([kind(header), *header.cards]) if header.cards else kind(header)


def _hash(identity: list[Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]


class ProfileStore:
    """The files, in a folder for each user. A thread writes them, since a sync to an SD card can take a second."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "profiles"
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="store")
        self._unwritten: dict[Path, bytes | None] = {}  # None is a file to delete
        self._cache: dict[Path, bytes] = {}  # the least recently used first
        self._lock = threading.Lock()
        self._protected: set[Path] = set()
        self.problems: dict[Path, str] = {}

    def stored(self) -> Iterator[tuple[int, str]]:
        """Each file's user and key, the least recently written first."""
        for path in sorted(self._folder.glob("*/*.json"), key=lambda path: path.lstat().st_mtime):
            if path.parent.name.isdecimal():
                yield int(path.parent.name), path.stem

    def read(self, uid: int, key: str) -> bytes:
        path = self._path(uid, key)
        self._keep_in_cache(path, data := self._unwritten.get(path) or self._cache.get(path) or path.read_bytes())
        return data

    def write(self, uid: int, key: str, data: bytes | None) -> None:
        """Replace the file soon, or with None delete it."""
        self._keep_in_cache(path := self._path(uid, key), data or b"")
        if path not in self._protected:
            with self._lock:
                self._unwritten[path] = data
            self._writer.submit(self._flush, path)

    def reject(self, uid: int, key: str, cause: OSError | TableError) -> None:
        """Rename a damaged file. One that a later release or a sounder disk may yet read is never overwritten."""
        path = self._path(uid, key)
        if not isinstance(cause, NewerProfileError | OSError):
            with contextlib.suppress(OSError):
                kept = storage.set_aside(path)
                self._report(kept, f"a damaged profile is kept as {kept}, and its task is learnt afresh: {cause}")
                return
        self._protected.add(path)
        self._report(path, f"{path} is left as it is, and its task is learnt afresh: {cause}")

    def close(self) -> None:
        for path in list(self._unwritten):
            self._writer.submit(self._flush, path)
        self._writer.shutdown()

    def _keep_in_cache(self, path: Path, data: bytes) -> None:
        self._cache.pop(path, None)
        if data:
            self._cache[path] = data
        while sum(map(len, self._cache.values())) > CACHED_BYTES:
            del self._cache[next(iter(self._cache))]

    def _flush(self, path: Path) -> None:
        """Write the latest data, so that a queue behind a slow disk costs one write. What fails waits for the next."""
        if path not in self._unwritten:
            return
        data = self._unwritten[path]  # it stays there until it is on disk, since `read` may come meanwhile
        try:
            if data is None:
                path.unlink(missing_ok=True)
            else:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                storage.write_atomically(path, data)
            self.problems.pop(self._folder, None)
            with self._lock:
                if self._unwritten[path] is data:
                    del self._unwritten[path]
        except OSError as error:
            self._report(self._folder, f"cannot store profiles in {self._folder}: {error.strerror}")

    def _path(self, uid: int, key: str) -> Path:
        return self._folder / str(uid) / f"{key}.json"

    def _report(self, path: Path, problem: str) -> None:
        if self.problems.get(path) != problem:
            _log.error("%s", problem)
        self.problems[path] = problem

"""What a strategy has come to hold: saved, and put back into the strategy of a restarted job.

No strategy is known by name. Every attribute that has changed since the job began is state. The rest is left as the
restarted program has made it. The *owners* of these attributes are the strategy, those that it wraps, and the helper
objects of the user's own classes that they began with. Each goes by its path, such as "strategy.strategy".
"""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import hashlib
import json
import logging
import random
import types
from typing import Any, Callable, Iterator, NamedTuple

from bofl.flower.checkpoint.values import Blobs, UnsavableError, decode, encode

_log = logging.getLogger("flwr.bofl")
_CONTAINERS = (list, dict, set, collections.deque)
_OWN_STATE = "()"  # ends the path of what an object hands out as its state


class _Access(NamedTuple):
    """How an object hands out its state, and takes it back."""

    get: Callable[[], Any]
    put: Callable[[Any], object]


class StrategyState:
    """Follows a strategy from `follow` on, which is the job's start."""

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy
        self._owners: dict[str, Any] = {}  # these three by path, as the job began
        self._first_values: dict[str, Any] = {}
        self._first_digests: dict[str, str | None] = {}
        self._changed: set[str] = set()
        self._warned_of: set[str] = set()

    @property
    def following(self) -> bool:
        return bool(self._owners)

    def follow(self) -> None:
        self._owners = dict(_owners(self._strategy))
        for path, value, _ in self._parts():
            self._first_values[path], self._first_digests[path] = value, None
            with contextlib.suppress(Exception):  # `save` says what is wrong
                self._first_digests[path] = _digest(self._entry(value, {}))

    def save(self, blobs: Blobs) -> dict[str, Any]:
        changed, unsavable = {}, []
        for path, value, owner in self._parts():
            own: Blobs = {}
            is_first = path in self._first_values and self._first_values[path] is value
            try:
                if isinstance(value, _Access) and path not in self._first_values:
                    raise UnsavableError("it did not exist when the job began")
                entry = self._entry(value, own)
            except UnsavableError as error:
                answered_for = _has_state_dict(owner) and not path.endswith("state_dict()")
                if not (answered_for or path in self._warned_of or (is_first and _is_constant(value))):
                    self._warned_of.add(path)
                    unsavable.append(f"{path} ({error})")
                continue
            if path in self._changed or _digest(entry) != self._first_digests.get(path):
                self._changed.add(path)
                changed[path] = {**entry, "in_place": is_first}
                blobs.update(own)
        if unsavable:
            advice = "If that is state, give the strategy a state_dict() and a load_state_dict(state)"
            _log.warning("BoFL's checkpoints lack %s. %s.", "; ".join(unsavable), advice)
        return {"changed": changed, "first": self._first_digests}

    def restore(self, saved: dict[str, Any], blobs: Blobs) -> None:
        self._changed.update(saved["changed"])
        accesses = {path: value for path, value, _ in self._parts() if isinstance(value, _Access)}
        for path, entry in saved["changed"].items():
            owner, _, name = path.rpartition(".")
            if path in accesses:
                accesses[path].put(decode(entry["value"], blobs))
            elif owner in self._owners and not path.endswith(_OWN_STATE):
                value = self._owners[entry["owner"]] if "owner" in entry else decode(entry["value"], blobs)
                _put(vars(self._owners[owner]), name, value, entry["in_place"])
            elif path not in self._warned_of:
                self._warned_of.add(path)
                _log.warning("BoFL cannot put back %s, which the strategy no longer has", path)

    def made_otherwise(self, saved: dict[str, Any]) -> list[str]:
        """The attributes that are not state, and that this start has given other values than the job's first."""
        constant = (path for path in saved["first"] if path not in saved["changed"] and path in self._first_digests)
        return [path for path in constant if saved["first"][path] != self._first_digests[path]]

    def _parts(self) -> Iterator[tuple[str, Any, Any]]:
        """Each part of the state: its path, its value or the `_Access` to it, and its owner."""
        for path, owner in self._owners.items():
            for name, value in _attributes(owner).items():
                if self._path_of(value):
                    yield f"{path}.{name}", value, owner
                elif access := _access(value):
                    yield f"{path}.{name}{_OWN_STATE}", access, owner
                elif not (callable(value) or isinstance(value, (types.ModuleType, logging.Logger)) or _listed(value)):
                    yield f"{path}.{name}", value, owner
            if access := _access(owner):
                yield f"{path}.state_dict{_OWN_STATE}", access, owner

    def _entry(self, value: Any, blobs: Blobs) -> dict[str, Any]:
        """An attribute that holds an owner is saved as its path, since a strategy may switch between two."""
        if path := self._path_of(value):
            return {"owner": path}
        return {"value": encode(value.get() if isinstance(value, _Access) else value, blobs)}

    def _path_of(self, value: Any) -> str | None:
        return next((path for path, owner in self._owners.items() if owner is value), None)


def layers(strategy: Any) -> list[Any]:
    """The strategy and those that it holds, outermost first."""
    return [one for _, one in _owners(strategy) if one is strategy or _is_strategy(one)]


def _owners(strategy: Any) -> list[tuple[str, Any]]:
    owners, seen, packages = [("strategy", strategy)], {id(strategy)}, set()
    for path, owner in owners:
        packages.add(_package(owner))
        for name, value in _attributes(owner).items():
            for place, one in enumerate(value) if _listed(value) else [(None, value)]:
                own = _package(one) in packages - {"flwr", "bofl", "types"} or type(one) is types.SimpleNamespace
                helper = own and not (_has_state_dict(one) or isinstance(one, (type, enum.Enum, tuple, *_CONTAINERS)))
                if (_is_strategy(one) or helper) and hasattr(one, "__dict__") and id(one) not in seen:
                    seen.add(id(one))
                    owners.append((f"{path}.{name}" + ("" if place is None else f"[{place}]"), one))
    return owners


def _attributes(owner: Any) -> dict[str, Any]:
    """A `Paced` inside a wrapper holds nothing of the user's but its strategy."""
    is_paced = type(owner).__module__ == "bofl.flower.strategy"
    return {"strategy": owner.strategy} if is_paced else dict(getattr(owner, "__dict__", {}))


def _is_strategy(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("aggregate_train", "aggregate_fit"))


def _listed(value: Any) -> bool:
    """Whether it is a list of strategies."""
    return isinstance(value, (list, tuple)) and len(value) > 0 and all(map(_is_strategy, value))


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _has_state_dict(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def _is_constant(value: Any) -> bool:
    """Whether it cannot change in place, and is a common setting that is not plain data."""
    return isinstance(value, (enum.Enum, range)) or type(value).__name__ in ("device", "dtype", "Pattern")


def _access(value: Any) -> _Access | None:
    """For an accountant, a module, an optimiser or a random generator."""
    kind = (_package(value), type(value).__name__)
    if _has_state_dict(value):
        return _Access(value.state_dict, value.load_state_dict)
    if type(value) is random.Random:
        return _Access(value.getstate, value.setstate)
    if kind in (("numpy", "RandomState"), ("torch", "Generator")):
        return _Access(value.get_state, value.set_state)
    if kind == ("numpy", "Generator"):
        return _Access(lambda: value.bit_generator.state, functools.partial(setattr, value.bit_generator, "state"))
    return None


def _put(attributes: dict[str, Any], name: str, value: Any, in_place: bool) -> None:
    """What was changed in place is put back in place, since the program may hold it under another name too."""
    held: Any = attributes.get(name)
    if not in_place or type(held) is not type(value):
        attributes[name] = value
    elif isinstance(held, _CONTAINERS):
        held.clear()
        held.update(value) if isinstance(held, (dict, set)) else held.extend(value)
    elif type(held).__name__ in ("ndarray", "Tensor") and held.shape == value.shape:
        held[...] = value
    else:
        attributes[name] = value


def _digest(entry: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(entry).encode()).hexdigest()[:16]

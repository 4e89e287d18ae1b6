"""What a strategy has come to hold: saved, and put back into the strategy of a restarted job.

No strategy is known by name. Every attribute that has changed since the job began is state, be it of the strategy, of
one that it wraps, or of a helper object of the user's own. The rest is left as the restarted program has made it.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import json
import logging
import random
import types
from typing import Any, Callable, Iterator, NamedTuple

from bofl.flower.checkpoint.values import Blobs, UnsavableError, decode, encode

_log = logging.getLogger("flwr.bofl")
_MUTABLE = (list, dict, set, collections.deque)


class _Slot(NamedTuple):
    """One piece of state. `put` takes the saved value, and whether the object was only ever changed in place."""

    get: Callable[[], Any]
    put: Callable[[Any, bool], object]
    of_object: bool = False  # it is an object's state, so the object must be there to take it
    covered: bool = False  # its owner has a `state_dict`, which answers for what cannot be saved


class StrategyState:
    """Follows a strategy from `follow` on, which is the job's start."""

    def __init__(self, strategy: Any) -> None:
        self._strategy, self.following = strategy, False
        self._first_objects: dict[str, Any] = {}  # these two by path, as the job began
        self._first: dict[str, str | None] = {}
        self._changed: set[str] = set()
        self._warned_of: set[str] = set()

    def follow(self) -> None:
        self.following = True
        for path, slot in _slots(self._strategy):
            self._first[path] = None
            with contextlib.suppress(Exception):  # `save` says what is wrong
                self._first[path] = _digest(encode(value := slot.get(), {}))
                if isinstance(value, _MUTABLE) or type(value).__name__ in ("ndarray", "Tensor"):
                    self._first_objects[path] = value

    def save(self, blobs: Blobs) -> dict[str, Any]:
        changed, unsavable = {}, []
        for path, slot in _slots(self._strategy):
            own: Blobs = {}
            try:
                if slot.of_object and path not in self._first:
                    raise UnsavableError("it did not exist when the job began")
                encoded = encode(value := slot.get(), own)
            except UnsavableError as error:
                if not slot.covered and path not in self._warned_of:
                    self._warned_of.add(path)
                    unsavable.append(f"{path} ({error})")
                continue
            if path in self._changed or _digest(encoded) != self._first.get(path):
                self._changed.add(path)
                in_place = path in self._first_objects and self._first_objects[path] is value
                changed[path] = {"value": encoded, "in_place": in_place}
                blobs.update(own)
        if unsavable:
            advice = "If that is state, give the strategy a state_dict() and a load_state_dict(state)"
            _log.warning("BoFL's checkpoints lack %s. %s.", "; ".join(unsavable), advice)
        return {"changed": changed, "first": self._first}

    def restore(self, saved: dict[str, Any], blobs: Blobs) -> None:
        slots, owners = dict(_slots(self._strategy)), dict(_owners(self._strategy))
        self._changed.update(saved["changed"])
        for path, entry in saved["changed"].items():
            value, (owner, _, name) = decode(entry["value"], blobs), path.rpartition(".")
            if path in slots:
                slots[path].put(value, entry["in_place"])
            elif owner in owners and name.isidentifier():
                vars(owners[owner])[name] = value
            elif path not in self._warned_of:
                self._warned_of.add(path)
                _log.warning("BoFL cannot put back %s, which the strategy no longer has", path)

    def made_otherwise(self, saved: dict[str, Any]) -> list[str]:
        """The attributes that are not state, and that this start has given other values than the job's first."""
        constant = (path for path in saved["first"] if path not in saved["changed"] and path in self._first)
        return [path for path in constant if saved["first"][path] != self._first[path]]


def layers(strategy: Any) -> list[Any]:
    """The strategy and those that it holds, outermost first."""
    return [one for _, one in _owners(strategy) if one is strategy or _is_strategy(one)]


def _is_strategy(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("aggregate_train", "aggregate_fit"))


def _owners(strategy: Any) -> list[tuple[str, Any]]:
    """The objects whose attributes are looked at, each under its path from the strategy."""
    owners, seen, packages = [("strategy", strategy)], {id(strategy)}, set()
    for path, owner in owners:
        packages.add(_package(owner))
        for name, value in _attributes(owner).items():
            listed = isinstance(value, (list, tuple)) and value and all(map(_is_strategy, value))
            for place, one in enumerate(value) if listed else [(None, value)]:
                own = _package(one) in packages - {"flwr", "bofl", "types"} and not _has_state_dict(one)
                helper = (own or type(one) is types.SimpleNamespace) and not isinstance(one, (type, *_MUTABLE))
                if (_is_strategy(one) or helper) and hasattr(one, "__dict__") and id(one) not in seen:
                    seen.add(id(one))
                    owners.append((f"{path}.{name}" + ("" if place is None else f"[{place}]"), one))
    return owners


def _slots(strategy: Any) -> Iterator[tuple[str, _Slot]]:
    owners = _owners(strategy)
    followed = {id(owner) for _, owner in owners}
    for path, owner in owners:
        covered = _has_state_dict(owner)
        for name, value in _attributes(owner).items():
            held = value if isinstance(value, (list, tuple)) and value else [value]
            if all(id(one) in followed for one in held):
                continue
            if slot := _object_slot(value):
                yield f"{path}.{name}()", slot._replace(covered=covered)
            elif not callable(value) and not isinstance(value, (types.ModuleType, logging.Logger)):
                yield (
                    f"{path}.{name}",
                    _Slot(functools.partial(vars(owner).get, name), _setter(owner, name), covered=covered),
                )
        if covered and (slot := _object_slot(owner)):
            yield f"{path}.state_dict()", slot


def _attributes(owner: Any) -> dict[str, Any]:
    """A `Paced` inside a wrapper holds nothing of the user's but its strategy."""
    is_paced = type(owner).__module__ == "bofl.flower.strategy"
    return {"strategy": owner.strategy} if is_paced else dict(getattr(owner, "__dict__", {}))


def _package(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _has_state_dict(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def _object_slot(value: Any) -> _Slot | None:
    """For an object that hands out its own state: an accountant, a module, an optimiser, or a random generator."""
    kind = (_package(value), type(value).__name__)
    if _has_state_dict(value):
        get, put = value.state_dict, value.load_state_dict
    elif type(value) is random.Random:
        get, put = value.getstate, value.setstate
    elif kind in (("numpy", "RandomState"), ("torch", "Generator")):
        get, put = value.get_state, value.set_state
    elif kind == ("numpy", "Generator"):
        get, put = (functools.partial(access, value.bit_generator, "state") for access in (getattr, setattr))
    else:
        return None
    return _Slot(get, lambda saved, _: put(saved), of_object=True)


def _setter(owner: Any, name: str) -> Callable[[Any, bool], None]:
    """What was changed in place is put back in place, since the program may hold it under another name too."""

    def put(value: Any, in_place: bool) -> None:
        held = vars(owner)[name]
        if not in_place or type(held) is not type(value) or getattr(held, "shape", 0) != getattr(value, "shape", 0):
            vars(owner)[name] = value
        elif isinstance(held, _MUTABLE):
            held.clear()
            held.update(value) if isinstance(held, (dict, set)) else held.extend(value)
        else:
            held[...] = value

    return put


def _digest(encoded: Any) -> str:
    return hashlib.sha256(json.dumps(encoded).encode()).hexdigest()[:16]

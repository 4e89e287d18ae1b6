"""Gives each fork the fresh random state of a new process."""

from __future__ import annotations

import contextlib
import random
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Collection, Iterable, Iterator, Mapping, NamedTuple

MOST_REFILLS = 50  # of the Mersenne Twister's 624 words; more draws than that are taken for seeding, to be safe


class _Global(NamedTuple):
    """The generator that a module keeps for everyone."""

    state: Callable[[Any], Any]
    refresh: Callable[[Any], object]
    is_twister: bool  # whether the state is a Mersenne Twister's words and then its position, as `random` has it


def _numpy_state(module: Any) -> tuple[int, ...]:
    _, words, position, *_ = module.get_state()
    return (*words.tolist(), position)


_GLOBALS = {
    "random": _Global(lambda module: module.getstate()[1], lambda module: module.seed(), True),
    "numpy.random": _Global(_numpy_state, lambda module: module.seed(), True),
    # Not torch.seed(), which would also queue a seed for CUDA, whose generators do not exist yet.
    "torch": _Global(lambda torch: torch.get_rng_state().tolist(), lambda torch: torch.default_generator.seed(), False),
}


class Seeds:
    """Knows the global generators, and those of libraries' own that were seeded from the system's entropy."""

    def __init__(self) -> None:
        self._states: dict[str, object] = {}  # of the global ones, before the import in hand could touch them
        self._python: dict[int, random.Random] = {}
        self._numpy: list[Any] = []
        self._numpy_entropy: set[int] = set()
        self._undo = contextlib.ExitStack()

    def refresh(self) -> None:
        for name in self._states:
            _GLOBALS[name].refresh(sys.modules[name])
        for generator in self._python.values():
            generator.seed()
        for bits in self._numpy:
            bits.__init__()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch an import. Meanwhile `expect` must be shown each module that is about to load."""
        seed = random.Random.seed

        def noting_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._python.pop(id(generator), None)
            if a is None:
                self._python[id(generator)] = generator
            seed(generator, a, version)

        with self._undo:
            self._replace(random.Random, "seed", noting_seed)
            for name in _GLOBALS.keys() & sys.modules.keys():
                self._watch(name)
            yield

    def expect(self, spec: ModuleSpec) -> None:
        """If the module has a global generator, note its state as soon as it has loaded."""
        if spec.name in _GLOBALS and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_watch(module: ModuleType) -> None:
                load(module)
                if module.__name__ == spec.name:  # a loader may serve many
                    self._watch(spec.name)

            self._replace(spec.loader, "exec_module", load_and_watch)

    def disturbance(self, seeded_by_app: Collection[str]) -> str | None:
        """How the import has used a global generator in a way that an app could notice, if it has.

        Several libraries draw a number as they load, which shifts only those of a generator that is already seeded.
        """
        for name, state in self._states.items():
            if state != _state(name) and (name in seeded_by_app or _may_be_seeded(name, state)):
                return f"seeds or draws from the global generator of {name}"
        return None

    def find_generators(self, new_objects: Iterable[Any]) -> None:
        """Note NumPy's generators among the objects that the import made."""
        if numpy := sys.modules.get("numpy.random"):
            for bits in (one for one in new_objects if issubclass(type(one), numpy.BitGenerator)):
                entropy = getattr(bits._seed_seq, "entropy", None)
                if isinstance(entropy, int) and entropy in self._numpy_entropy:
                    self._numpy.append(bits)

    def _watch(self, name: str) -> None:
        self._states[name] = _state(name)
        if name == "numpy.random":
            module = sys.modules[name].bit_generator
            randbits = module.randbits

            def noting_randbits(count: int) -> int:
                self._numpy_entropy.add(entropy := randbits(count))
                return int(entropy)

            self._replace(module, "randbits", noting_randbits)

    def _replace(self, owner: object, name: str, value: object) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def twister_states() -> dict[str, Any]:
    """Of the global generators that are loaded, and whose seeding can be told from their use."""
    return {name: _state(name) for name, one in _GLOBALS.items() if one.is_twister and name in sys.modules}


def seeded_since(states: Mapping[str, Any]) -> list[str]:
    """The global generators that may have been seeded since `twister_states` gave this."""
    return [name for name in _GLOBALS if name in sys.modules and _may_be_seeded(name, states.get(name))]


def _may_be_seeded(name: str, earlier_state: Any) -> bool:
    """Whether draws alone fail to explain the way from that state to the present one."""
    if earlier_state is None or not _GLOBALS[name].is_twister:
        return True
    copy, words = random.Random(0), _state(name)[:-1]
    copy.setstate((random.Random.VERSION, earlier_state, None))
    for _ in range(MOST_REFILLS):
        if copy.getstate()[1][:-1] == words:
            return False
        copy.getrandbits(32 * len(words))
    return True


def _state(name: str) -> Any:
    return _GLOBALS[name].state(sys.modules[name])

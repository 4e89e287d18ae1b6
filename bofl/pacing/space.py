"""The search space: a device's knobs, its settings, and what a minibatch costs at one.

A knob is one thing that can be set, such as the GPU's clock, and its levels are the values that it can take.
A setting is one level of every knob. The top setting has each knob at its highest level, and is the fastest.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Role = Literal["host", "accelerator", "memory"]
MOST_SETTINGS = 50_000  # the search predicts every one; the largest Jetson has 3,654
_RESERVED_NAMES = ("names", "units", "seconds", "joules", "batches")  # they stand beside the knobs in rows
_ROLES_BY_PREFIX: dict[str, Role] = {"cpu": "host", "emc": "memory", "mem": "memory"}


class Cost(NamedTuple):
    """The time and energy of one minibatch."""

    seconds: float
    joules: float


class Setting(tuple[int, ...]):
    """One level of every knob: a tuple with an attribute for each, such as `setting.gpu`.

    Settings compare and hash as plain tuples, so only those of one space belong in one collection.
    """

    __slots__ = ()
    names: ClassVar[tuple[str, ...]]
    units: ClassVar[tuple[str, ...]]

    @staticmethod
    def from_columns(columns: Mapping[str, int]) -> Setting:
        """The setting that `columns` gave, such as {"gpu_hz": 905250000}."""
        return _setting_type(tuple(columns))(columns.values())

    def columns(self) -> dict[str, int]:
        """The levels as they are stored and sent: each under its knob's name and unit."""
        return {f"{name}_{unit}": level for name, unit, level in zip(self.names, self.units, self, strict=True)}

    def by_name(self) -> dict[str, int]:
        """The levels under their knobs' names."""
        return dict(zip(self.names, self, strict=True))

    def replace(self, **levels: int) -> Setting:
        """The same setting with other levels for the knobs named."""
        return type(self)({**self.by_name(), **levels}.values())

    def __repr__(self) -> str:
        return f"Setting({', '.join(f'{name}={level}' for name, level in self.by_name().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Setting.from_columns, (self.columns(),)  # pickle cannot find a class that was made at run time

    if TYPE_CHECKING:

        def __getattr__(self, knob: str) -> int: ...


@functools.lru_cache(maxsize=64)
def _setting_type(columns: tuple[str, ...]) -> type[Setting]:
    names, units = (tuple(column.rpartition("_")[part] for column in columns) for part in (0, 2))
    levels = {name: property(operator.itemgetter(place)) for place, name in enumerate(names)}
    return type("Setting", (Setting,), {**levels, "names": names, "units": units, "__slots__": ()})


GOVERNORS = Setting.from_columns({})  # the setting that sets no knob, and leaves them to the device's own governors


@dataclass(frozen=True)
class Knob:
    """One thing that can be set on a device.

    Attributes:
        name: such as "gpu".
        levels: its values, ascending. A higher one makes training faster.
        role: the part of the work that it speeds up, from which the search builds its prior.
        unit: of the levels, as one word in lower case.
    """

    name: str
    levels: Sequence[int]
    role: Role
    unit: str = "hz"

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", tuple(map(int, self.levels)))
        object.__setattr__(self, "unit", self.unit.lower())
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,31}", self.name) or self.name in (*dir(Setting), *_RESERVED_NAMES):
            raise ValueError(f"{self.name!r} cannot name a knob: use a word in lower case, such as gpu or cpu_big")
        if self.role not in get_args(Role):
            raise ValueError(f"the role of the knob {self.name} must be one of {', '.join(get_args(Role))}")
        if not re.fullmatch(r"[a-z]{1,16}", self.unit):
            raise ValueError(f"the unit of the knob {self.name} must be one word, such as hz or percent")
        if not self.levels or any(low >= high for low, high in itertools.pairwise((-1, *self.levels, 2**62))):
            raise ValueError(f"the knob {self.name} must list at least one level, ascending and without repeats")

    @classmethod
    def named(cls, name: str, levels: Sequence[int], unit: str = "hz") -> Knob:
        """A knob whose role follows from its name: cpu* is the host, emc* or mem* memory, all else the accelerator."""
        return cls(name, levels, _ROLES_BY_PREFIX.get(name[:3], "accelerator"), unit)

    @property
    def column(self) -> str:
        """Its name in stored rows, such as gpu_hz."""
        return f"{self.name}_{self.unit}"


@dataclass(frozen=True)
class Space:
    """Every setting of a device's knobs. A device with no knob has one setting, which is empty."""

    knobs: Sequence[Knob]

    def __post_init__(self) -> None:
        object.__setattr__(self, "knobs", tuple(self.knobs))
        if len(self.levels) < len(self.knobs):
            raise ValueError(f"two knobs have one name: {', '.join(knob.name for knob in self.knobs)}")

    @classmethod
    def of(cls, levels: Space | Mapping[str, Sequence[int]]) -> Space:
        """The space of clocks with these rates in Hz, such as {"gpu": [...]}."""
        return levels if isinstance(levels, Space) else cls([Knob.named(*knob) for knob in levels.items()])

    @classmethod
    def spanning(cls, settings: Iterable[Setting]) -> Space:
        """The smallest space that holds these settings, of which there must be at least one."""
        listed = list(settings)
        knobs = zip(listed[0].names, zip(*listed, strict=True), listed[0].units, strict=True)
        return cls([Knob.named(name, sorted(set(levels)), unit) for name, levels, unit in knobs])

    @property
    def levels(self) -> dict[str, list[int]]:
        """Each knob's levels, by its name."""
        return {knob.name: list(knob.levels) for knob in self.knobs}

    @property
    def size(self) -> int:
        """How many settings there are."""
        return math.prod(len(knob.levels) for knob in self.knobs)

    @functools.cached_property
    def top(self) -> Setting:
        """The fastest setting."""
        return Setting.from_columns({knob.column: knob.levels[-1] for knob in self.knobs})

    @functools.cached_property
    def settings(self) -> list[Setting]:
        """Every combination of the levels, ascending, so that the top setting comes last."""
        return list(map(type(self.top), itertools.product(*(knob.levels for knob in self.knobs))))

    def setting(self, levels: Sequence[int] | Mapping[str, int]) -> Setting:
        """The setting with these levels, in the knobs' order or by column. Raises ValueError if there is none."""
        row = [levels.get(knob.column, -1) for knob in self.knobs] if isinstance(levels, Mapping) else levels
        if len(levels) != len(self.knobs) or any(one not in knob.levels for one, knob in zip(row, self.knobs)):  # noqa: B905
            raise ValueError(f"the device has no setting {levels}")
        return type(self.top)(row)

"""What BoFL knows of any hardware: a `Device` has named knobs, each set through `Control`s, and a `Meter`.

A level is one value that a knob can take. To pin a knob is to hold it at a level, in place of its governor.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from bofl_sysfs.files import BoardError, Files, read_number, read_numbers, write_number
from bofl_sysfs.meters import Meter, plausible
from bofl_sysfs.meters.choice import MeterChoice
from bofl_sysfs.throttling import Throttling

if TYPE_CHECKING:
    from bofl_sysfs.cards import Card

STALE_SECONDS = 0.02  # after this, a file surely shows the last write
Number = TypeVar("Number", int, float)
Values = dict[str, int]  # by the path of a file
Written = Mapping[str, Collection[int]]  # by path: the values that a file may show because the agent wrote them
Mode = Literal["paces", "measures", "unmetered", "times"]
OUTLOOKS: dict[Mode, str] = {
    "paces": "rounds are paced and their energy is measured",
    "measures": "with no clock to set, rounds are not paced, but their time and energy are measured",
    "unmetered": "with no meter, the clocks are left alone and rounds are only timed: add a meter to have them paced",
    "times": "with no meter and no clock to set, rounds are only timed, and a collector gets their times and the load",
}


class Interference(NamedTuple):
    """What others have done to a control since its snapshot was made."""

    foreign: Values  # its files in which someone else has set a value since
    cap: int | None  # of a new power mode, in the unit of the control's files; 0 or less lifts the cap


class Control(ABC):
    """One way to pin a knob, and to undo that. Making one reads nothing, and its methods raise BoardError."""

    transient: Collection[str] = ()  # those of `paths` whose values move by themselves while it is not pinned

    def __init__(self, files: Files, address: str, paths: Sequence[str]) -> None:
        """`address` names it in saved settings. `paths` are all that it may write, in the order of a restore."""
        self.files, self.address, self.paths = files, address, paths

    @abstractmethod
    def read_levels(self) -> list[int]:
        """The levels in the knob's unit, ascending, within the owner's cap. It is called before any pin."""

    @abstractmethod
    def values_for(self, level: int) -> Values:
        """What a pin writes, in order."""

    @abstractmethod
    def current(self) -> int:
        """The level that the hardware reports."""

    @cached_property
    def levels(self) -> list[int]:
        return self.read_levels()

    def pin(self, level: int) -> None:
        for path, value in self.values_for(level).items():
            self._write(path, value)

    def mismatch(self, level: int) -> str | None:
        """How the hardware differs from a pin at `level`, if it does."""
        for path, value in self.values_for(level).items():
            if (shown := read_number(self.files, path)) != value:
                return f"{path} reads {shown}, not {value}"
        return None

    def snapshot(self) -> Values:
        """The present values that `restore` is to put back."""
        return {path: read_number(self.files, path) for path in self.paths}

    def foreign_values(self, written: Written) -> Values:
        """Limits that someone else has set over a pin, which the agent must respect."""
        return {}

    def restore(self, saved: Values, since: Interference) -> Values:
        """Put a snapshot back, and return what was written. One failed write does not stop the rest."""
        failures = self._write_each(saved, [path for path in self.paths if path in saved])
        if failures:  # a value can be refused until a later one has taken effect
            time.sleep(STALE_SECONDS)
            failures = self._write_each(saved, failures)
        if causes := [cause for path, cause in failures.items() if read_numbers(self.files, path) != [saved[path]]]:
            raise BoardError("; ".join(causes))
        return saved

    def is_settling(self, restored: Values) -> bool:
        """Whether its files have yet to show what `restore` wrote."""
        return False

    def _write(self, path: str, value: int) -> None:
        write_number(self.files, path, value)

    def _write_each(self, values: Values, paths: Iterable[str]) -> dict[str, str]:
        failures = {}
        for path in paths:
            try:
                self._write(path, values[path])
            except BoardError as error:
                failures[path] = str(error)
        return failures


@dataclass(frozen=True)
class DeviceKnob:
    """Something that trades speed for power, such as a clock, with the controls that set it."""

    name: str  # a lower-case identifier, such as "gpu"
    unit: str  # of its levels, as one word; "hz" for every clock
    role: Literal["host", "accelerator", "memory"]  # which part of the work it speeds up
    controls: Sequence[Control]  # several move together, as a CPU's clusters do
    why_missing: str = "it lists no levels"  # told to the user if no control has any

    def __post_init__(self) -> None:
        object.__setattr__(self, "unit", self.unit.lower())

    def __str__(self) -> str:
        return f"the {self.name} {'clock' if self.unit == 'hz' else 'knob'}"

    @cached_property
    def levels(self) -> list[int]:
        return sorted({level for control in self.controls for level in control.levels})

    def current(self) -> int:
        return max(control.current() for control in self.controls)


class KnobError(BoardError):
    """One knob cannot be set. The others may still be."""

    def __init__(self, knob: DeviceKnob, cause: object) -> None:
        super().__init__(f"{knob} is left alone: {cause}")
        self.knob = knob.name


class Device(ABC):
    """A kind of hardware. A subclass in platforms/ gives `name`, `title` and the three abstract methods.

    Nothing but `pin` writes. A setting is a mapping from the names of knobs to their levels.
    """

    name: str  # short and stable, such as "orin-nano": learnt profiles are kept under it
    title: str  # for people
    is_fallback = False  # it is asked only after every other platform has refused the device
    known = True  # False if too little is known of it to set anything
    meter_fix = "check that its driver is loaded"  # told to the user if no meter works
    total_rails: Sequence[str] = ()  # those of `rails` that add up to the total
    cards: Sequence["Card"] = ()  # which clients can use apart. Their knobs are among `knobs`.
    bundle_patterns: Sequence[str] = ()  # more files for a bug report: a regular expression for each part of a path

    def __init__(self, files: Files, *, emulated: bool = False) -> None:
        self.files, self.emulated = files, emulated
        self.knobs: dict[str, DeviceKnob] = {}  # those that can be set at present
        self.units: dict[str, str] = {}  # of every knob that it can ever have
        self.meter: Meter | None = None
        self.meter_choice = MeterChoice()
        self.rails: Mapping[str, Meter] = {}
        self.problems: list[str] = []  # why a knob or the meter is missing, and the fix

    @abstractmethod
    def identify(self) -> None:
        """Raise BoardError, saying why, unless the files are those of this kind of device."""

    @abstractmethod
    def find_knobs(self) -> Iterable[DeviceKnob]:
        """Every knob that it can have, with or without controls. A restore calls this without `identify`."""

    @abstractmethod
    def find_meters(self) -> Iterable[Meter]:
        """Meters of the whole device's power, best first. The first that gives a reading is used."""

    # What a platform may add.

    def find_rails(self) -> Mapping[str, Meter]:
        """Meters of parts of the device, by name."""
        return {}

    def control_at(self, knob: str, address: str) -> Control | None:
        """The control that saved settings name, if it is this device's. A restore writes through no other."""
        controls = [control for one in self.find_knobs() if one.name == knob for control in one.controls]
        return next((control for control in controls if control.address == address), None)

    def usable_levels(self, knob: DeviceKnob, floor: float | None) -> list[int]:
        """The levels that may be pinned, given the owner's floor in the knob's unit."""
        return [level for level in knob.levels if floor is None or level >= floor] or knob.levels[-1:]

    def power_mode(self) -> int | None:
        """The number of the preset of caps that the owner has chosen."""
        return None

    def mode_cap(self, knob: str, control: Control) -> int | None:
        """The present power mode's cap, as `Interference` holds it."""
        return None

    def mode_floor(self, knob: str, control: Control) -> int | None:
        """The present power mode's lower limit, in the unit of the control's files."""
        return None

    def gpu_percent(self) -> float | None:
        """How busy the GPU is, for the collector."""
        return None

    def facts(self) -> dict[str, str | None]:
        """For `bofl doctor`: its "software" and its "power_mode" in words, and any more for the JSON report."""
        return {}

    def notes(self) -> Iterable[str]:
        """For `bofl doctor`: what the owner should know of the device's state between rounds."""
        return ()

    # What every device does.

    def refresh(self, left_alone: Mapping[str, str] | None = None) -> None:
        """Read the knobs and find the meter again. `left_alone` gives the problem of each knob not to be used."""
        found, knobs, problems = list(self.find_knobs()), {}, []
        for knob in found:
            try:
                if left_alone and knob.name in left_alone:
                    raise BoardError(left_alone[knob.name])
                knobs[knob.name] = _with_working_controls(knob)
            except BoardError as error:
                problems.append(str(error))
        self.knobs, self.units, self.rails = knobs, {knob.name: knob.unit for knob in found}, self.find_rails()
        try:
            self.meter = self.meter_choice.pick(self.find_meters, self.meter_fix)
        except BoardError as error:
            self.meter = None
            problems.append(str(error))
        self.problems = problems

    @property
    def levels(self) -> dict[str, list[int]]:
        return {name: knob.levels for name, knob in self.knobs.items()}

    @property
    def mode(self) -> Mode:
        """What the agent can do with the knobs and the meter that the last `refresh` found."""
        if self.known and self.knobs:
            return "paces" if self.meter else "unmetered"
        return "measures" if self.meter else "times"

    def outlook(self) -> str:
        """The `mode`, as a sentence for the owner."""
        return OUTLOOKS[self.mode]

    @cached_property
    def throttling(self) -> Throttling:
        return Throttling(self.files)

    def watts(self) -> float | None:
        """The whole device's power, or None if it is unknown. It may wait for a counter or a slow meter."""
        return _if_readable(lambda one: plausible(one.name, one.watts()), meter) if (meter := self.meter) else None

    def rail_watts(self) -> dict[str, float | None]:
        return {name: _if_readable(lambda rail: round(rail.watts(), 6), rail) for name, rail in self.rails.items()}

    def current_levels(self) -> dict[str, int | None]:
        """What the hardware reports, or None for a knob that it does not show."""
        return {name: _if_readable(DeviceKnob.current, knob) for name, knob in self.knobs.items()}

    def values_for(self, setting: Mapping[str, int]) -> Values:
        """What `pin` writes."""
        targets = self._targets(setting)
        return {path: value for _, control, level in targets for path, value in control.values_for(level).items()}

    def pin(self, setting: Mapping[str, int]) -> None:
        """Pin the knobs named. Nothing is written unless each has that level. Raises KnobError if a write fails."""
        for knob, control, level in list(self._targets(setting)):
            try:
                control.pin(level)
            except BoardError as error:
                raise KnobError(knob, error) from error

    def mismatches(self, setting: Mapping[str, int]) -> dict[str, str]:
        """By knob, how a pin fails to read back. Allow it a few milliseconds first."""
        mismatches = {}
        for knob, control, level in self._targets(setting):
            try:
                if mismatch := control.mismatch(level):
                    mismatches[knob.name] = mismatch
            except BoardError as error:
                mismatches[knob.name] = str(error)
        return mismatches

    def _targets(self, setting: Mapping[str, int]) -> Iterator[tuple[DeviceKnob, Control, int]]:
        """A knob's controls can have different caps, so each gets its own nearest level below."""
        for name, level in setting.items():
            if (knob := self.knobs.get(name)) is None or level not in knob.levels:
                raise BoardError(f"{level} is not a {name} level of this board in its present power mode")
            for control in knob.controls:
                yield knob, control, max((one for one in control.levels if one <= level), default=control.levels[0])


def _with_working_controls(knob: DeviceKnob) -> DeviceKnob:
    working, cause = [], knob.why_missing
    for control in knob.controls:
        try:
            if control.levels:
                control.snapshot()  # what cannot be read cannot be put back
                working.append(control)
        except BoardError as error:
            cause = str(error)
    if not working:
        raise KnobError(knob, cause)
    return replace(knob, controls=working)


def _if_readable(read: Callable[[Any], Number], source: object) -> Number | None:
    try:
        return read(source)
    except BoardError:
        return None

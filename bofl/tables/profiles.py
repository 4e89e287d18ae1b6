"""A learnt profile: what the agent knows of one task on one device, as a file."""

from typing import Any

import msgspec

from bofl import protocol
from bofl.pacing import GOVERNORS, Knob, Pacer, Space
from bofl.pacing.state import Count, Positive
from bofl.tables.rows import Table, TableError

FORMAT, VERSION = "bofl-profile", 3


class NewerProfileError(TableError):
    """The profile is not damaged: a later release can read it."""


class TaskTotals(msgspec.Struct):
    """Sums over a task's rounds on this device."""

    rounds: Count = 0
    late_rounds: Count = 0
    # Both are sums over the rounds for which both are known, and None before the first.
    joules: Positive | None = None
    top_joules: Positive | None = None
    # The same pair, against the governors.
    joules_beside_governors: Positive | None = None
    governors_joules: Positive | None = None


class LearntProfile(msgspec.Struct, kw_only=True):
    """The file's contents. `state` is `Pacer.state`."""

    format: str = FORMAT
    version: int = VERSION
    board: str
    measured_on: str | None = None  # the board that an imported profile was first learnt on
    covers: str = "board"  # what its energies cover. Profiles that do not say are a Jetson's.
    cards: list[str] = []  # the PCI addresses of those that it is for, on a machine with others
    task: str
    policy: str
    knobs: list[Knob]
    totals: TaskTotals
    state: dict[str, Any]

    @property
    def space(self) -> Space:
        return Space(self.knobs)

    def pacer(self, **options: Any) -> Pacer:
        """A pacer that knows what the profile does. Raises TableError if the profile is damaged."""
        try:
            pacer = Pacer(self.space, self.policy, **options)
            pacer.restore(self.state)
        except ValueError as error:
            raise TableError(f"the profile is damaged: {error}") from None
        return pacer

    def costs(self) -> Table:
        """The settings measured, as a table. Raises TableError if there are none."""
        if costs := {setting: cost for setting, cost in self.pacer().costs.items() if setting != GOVERNORS}:
            return costs
        raise TableError(f"nothing has been measured yet for {self.task!r}")


class _Header(msgspec.Struct):
    """What every version has, and the `levels` that versions 1 and 2 have in place of `knobs`."""

    format: str
    version: int
    levels: dict[str, list[int]] = {}


def encode(profile: LearntProfile) -> bytes:
    return msgspec.json.encode(profile) + b"\n"


def decode(text: str | bytes) -> LearntProfile:
    """A profile of any version up to this release's. Raises TableError if it is none."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        header = msgspec.convert(fields, _Header)
        if header.format == FORMAT and header.version > VERSION:
            raise NewerProfileError(f"the profile has format {header.version}: use the release that wrote it")
        if header.version < VERSION:
            # A clock that was left alone had the one level 0. `Pacer.restore` migrates the state.
            knobs = Space.of({name: levels for name, levels in header.levels.items() if levels != [0]}).knobs
            fields.update(version=VERSION, knobs=msgspec.to_builtins(knobs))
        profile = msgspec.convert(fields, LearntProfile)
    except NewerProfileError:
        raise
    except (ValueError, RecursionError) as error:
        raise TableError(f"it is not a whole profile: {error}") from None
    names = [name for name in (profile.task, profile.board, profile.covers, profile.measured_on) if name is not None]
    if header.format != FORMAT or header.version < 1 or not all(map(protocol.is_name, names)):
        raise TableError("it is not a profile: its format, version, board or task is not valid")
    return profile

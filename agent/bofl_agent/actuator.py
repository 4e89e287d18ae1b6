"""Holds the device at one setting or hands it back to its governors, with its own settings saved in between.

    FREE --pin: save--> SAVED --pin: write--> PINNED --release--> SAVED --release: restore--> FREE

While FREE the device's own settings are in force, and only then can its levels be read. A pin or a restore that fails
leaves it SAVED: its files may hold anything, and the next `pin` or `release` tries to restore them.
"""

import logging
import time
from pathlib import Path
from typing import Any

from bofl.pacing.space import GOVERNORS, MOST_SETTINGS, Knob, Setting, Space
from bofl_agent.config import StartError
from bofl_sysfs import BoardError, Device, KnobError, SavedSettings
from bofl_sysfs.snapshot import take_snapshots

_log = logging.getLogger(__name__)
READ_BACK_DELAY_SECONDS = 0.05  # the slowest clock of an Orin Nano shows after 14 ms
MISMATCH_SECONDS = 0.5  # a knob that is off its pin for so long cannot be controlled
LEFT_ALONE_SECONDS = 600.0  # after a knob's second failure. After its first, it is tried again in the next round.


class Actuator:
    """The agent's one way to the device. `floors` are the lowest rates that may be set, in Hz, by knob."""

    space: Space  # the settings that may be pinned
    problems: list[str]  # why a knob or the meter is missing, and the fix

    def __init__(self, device: Device, saved_dir: Path, floors: dict[str, float]) -> None:
        self.device = device
        self.title = f"{device.title} (emulated)" if device.emulated else device.title
        self.snapshot_path: Path | None = None  # of the saved settings; None while FREE
        self.setting: Setting | None = None  # None unless PINNED
        self.heat: str | None = None  # the sign of thermal throttling, as last seen
        self._saved = SavedSettings(device.files, saved_dir)
        self._floors = floors
        self._pinned_at = 0.0
        self._mismatched_since: dict[str, float] = {}  # by knob
        self._failure: BoardError | None = None  # of the pin in force
        self._left_alone: dict[str, tuple[str, float]] = {}  # by knob: the problem, and until when
        self._failed_before: set[str] = set()
        try:
            if self._saved.restore():
                _log.warning("put back the settings that an earlier agent left pinned")
        except BoardError:  # only a running agent can try again, and its first tick says what is wrong
            self.snapshot_path = self._saved.path
        clocks = [name for name, unit in device.units.items() if unit == "hz"]
        if strangers := [name for name in floors if name not in clocks]:
            have = ", ".join(clocks) or "none"
            raise StartError(f"[floors] names {strangers[0]}, which is no clock of the {device.title}: it has {have}")
        self._read_device()
        if device.mode == "paces":
            self._saved.observe(device)

    @property
    def in_force(self) -> Setting | None:
        """The pinned setting, GOVERNORS while FREE, and None while nobody can tell."""
        return GOVERNORS if self.snapshot_path is None else self.setting

    @property
    def owes_restore(self) -> bool:
        """Whether `release` has anything to put back, now or when an offline cluster returns."""
        return self.snapshot_path is not None or self._saved.is_behind

    @property
    def offline_pins(self) -> list[str]:
        """A sentence for each cluster that went offline under a pin."""
        return [
            f"{folder} is offline and still pinned, and is restored when it returns" for folder in self._saved.waiting
        ]

    def refresh(self) -> bool:
        """Read the levels again, since the power mode may have changed. False while heat hides its own limits."""
        if self.snapshot_path is None:
            self.heat = self.device.throttling.heat()
            if self.heat is None:
                self._read_device()
                self.heat = self.device.throttling.heat()
        return self.snapshot_path is not None or self.heat is None

    def pin(self, setting: Setting) -> None:
        """Hold some knobs, unless heat forbids a save. Raises BoardError if that or the pin in force has failed."""
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure
        if self.setting is not None and self.setting.names != setting.names:
            if not {*self.setting.names} <= {*setting.names}:  # only a restore gives a knob back to its governor
                self.release()
        elif setting == self.setting:
            return
        if self.setting is None and not self._save():
            return
        if before := self.setting.by_name() if self.setting else {}:
            self._give_way_to_others()
        self.setting, changes = None, {name: one for name, one in setting.by_name().items() if one != before.get(name)}
        self._saved.record_writes(self.device.values_for(changes))
        self.device.pin(changes)
        self.setting, self._pinned_at = setting, time.monotonic()

    def release(self) -> None:
        """Put the device's own settings back. Raises BoardError if that fails, and the next call tries again."""
        self.setting, self._failure, self._mismatched_since = None, None, {}
        if self.snapshot_path is not None:
            self._saved.restore()
            self.snapshot_path = None
        self._saved.catch_up()

    def inspect(self, now: float) -> str | None:
        """Why what was measured since the last inspection does not belong to the setting in force, if it does not."""
        self.heat = self.device.throttling.heat()
        too_hot = self.heat and f"the board was throttling ({self.heat})"
        if self.setting is None:
            return too_hot
        burst = self.device.throttling.burst()
        try:
            self._saved.catch_up()
            self._give_way_to_others()
            if too_hot:
                return too_hot
            if now >= self._pinned_at + READ_BACK_DELAY_SECONDS and (mismatch := self._mismatch(self.setting, now)):
                return mismatch
        except BoardError as error:
            self._failure = error
            return str(error)
        return "the board was throttling for a burst of over-current events" if burst else None

    def read_back(self) -> dict[str, Any]:
        """What the device shows, for `bofl doctor --exercise`. Files that move by themselves are left out."""
        snapshots = [(one.values.items(), one.control.transient) for one in take_snapshots(self.device)]
        return {
            "files": {path: value for values, moving in snapshots for path, value in values if path not in moving},
            "current": self.device.current_levels(),
            "mismatches": self.device.mismatches(self.setting.by_name()) if self.setting else {},
        }

    def leave_alone(self, error: KnobError, now: float) -> None:
        """Drop a knob that has failed from the space, at the next `refresh`."""
        until = now + LEFT_ALONE_SECONDS if error.knob in self._failed_before else now
        self._left_alone[error.knob] = (str(error), until)
        self._failed_before.add(error.knob)

    def try_knobs_again(self, now: float) -> None:
        """Take back the knobs that have been left alone for long enough."""
        self._left_alone = {knob: entry for knob, entry in self._left_alone.items() if entry[1] > now}

    def _read_device(self) -> None:
        cards, left_alone = self.device.cards, {knob: problem for knob, (problem, _) in self._left_alone.items()}
        self.device.refresh(left_alone)
        if self.device.cards is not cards:  # their driver has loaded late, and the meter in use may not see them
            self.device.meter_choice.latest = None
            self.device.refresh(left_alone)
        knobs = self.device.knobs.items()
        usable = [(knob, self.device.usable_levels(knob, self._floors.get(name))) for name, knob in knobs]
        try:
            self.space = Space([Knob(knob.name, levels, knob.role, knob.unit) for knob, levels in usable if levels])
        except ValueError as error:
            raise BoardError(f"the platform {type(self.device).__name__} needs mending: {error}") from None
        self.problems = list(self.device.problems)
        if len(self.device.cards) < 2 and (problem := too_many_settings(self.space)):  # no round sets several apart
            self.problems.append(problem)

    def _save(self) -> bool:
        self.release()  # in case the last attempt failed
        if not self.refresh():  # the power mode may have changed in a pause
            return False
        self._saved.save(self.device)
        self.snapshot_path = self._saved.path
        self.device.throttling.start_counting()
        if self.device.throttling.heat() is not None:  # it began while the limits were being read
            self.release()
        return self.snapshot_path is not None

    def _give_way_to_others(self) -> None:
        if self.device.power_mode() != self._saved.mode:
            raise BoardError("the power mode changed, so the clocks were left to it for the rest of the round")
        if (foreign := self._saved.foreign_paths()) and not (self.heat or self.device.throttling.heat()):
            raise BoardError(f"the clocks did not stay as they were set: something else changed {min(foreign)}")

    def _mismatch(self, setting: Setting, now: float) -> str | None:
        mismatches, knobs = self.device.mismatches(setting.by_name()), self.device.knobs
        self._mismatched_since = {name: self._mismatched_since.get(name, now) for name in mismatches}
        for name, mismatch in mismatches.items():
            if now - self._mismatched_since[name] >= MISMATCH_SECONDS:
                raise KnobError(knobs[name], mismatch)
        return next((f"{knobs[name]} did not stay as it was set: {how}" for name, how in mismatches.items()), None)


def too_many_settings(space: Space) -> str | None:
    """Why the space cannot be searched, if it cannot."""
    problem = f"the device has {space.size} settings, and at most {MOST_SETTINGS} are searched"
    return problem if space.size > MOST_SETTINGS else None

"""Tells the owner's limits on a clock from the kernel's, so that only the owner's are put back.

cpufreq and devfreq keep one request for user space, beside the kernel's own for heat, firmware and the like. Their
files show the tightest. So a maximum of 1344 MHz may be the owner's, or the kernel's with the owner's 1728 behind it.
Writing 1344 back would make the kernel's cap outlast its cause.

A probe finds out: it writes the limit one rate wider, and sees whether the file follows. If it does, the limit was the
owner's, and is written again at once. If not, the owner's was hidden, and the probe has replaced it. It is then taken
from what the file showed earlier in this boot, else from the power mode's table, else to be no limit at all. No probe
is needed for a limit that allows every rate, is the power mode's, or was found to be the owner's before.
"""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from bofl_sysfs import storage
from bofl_sysfs.controls.limits import Limits, limits_at
from bofl_sysfs.device import Control, Device, KnobError, Values
from bofl_sysfs.files import BoardError, Files, read_numbers, read_text

_log = logging.getLogger(__name__)
BOOT_ID = "/proc/sys/kernel/random/boot_id"
# Waits are counted in looks, so that they stretch on a busy machine as the kernel's work queue does.
LOOK_SECONDS = 0.002
# Some 25 times the usual lag. Giving up too early takes an owner's limit for the kernel's, and waiting long takes one
# of the kernel's that ends meanwhile for the owner's.
LOOKS = 40
LOOKS_AGAIN = 10  # at a limit that the last probe found to be the kernel's, as one for turbo is for good


class Known(NamedTuple):
    """The owner's limit in one file, as far as it is known."""

    rate: int
    mode: int | None  # the power mode in which that holds
    certain: bool  # if not, it was only seen, and the owner's may be wider


class Probe(NamedTuple):
    """The question whose limit one file shows."""

    control: Limits
    shown: int
    if_hidden: int  # the owner's limit, should `shown` be the kernel's


class OwnLimits:
    """What is known of the owner's limits in this boot. It is kept in a file, with any probe that is under way."""

    def __init__(self, files: Files, folder: Path) -> None:
        self._files, self._path = files, folder / "own-limits.json"
        self._known: dict[str, Known] = {}
        self._probes: dict[str, Probe] = {}
        self._kernels: Values = {}  # the limits that their latest probe found to be the kernel's
        self._stored = self._text()
        self._load()

    @property
    def has_probes(self) -> bool:
        """Whether a probe may still stand in a file."""
        return bool(self._probes)

    def observe(self, controls: Iterable[Control], mode: int | None) -> Values:
        """Learn from limits that hold no pin: the owner's are at least as wide as any that were shown.

        Returns the pairs of limits that have tightened, of which only a probe can say whose they are.
        """
        tightened = {}
        for control in (one for one in controls if isinstance(one, Limits)):
            for path, rate in control.found.items():
                known = self._known_in(mode, path)
                held_down = path == control.lower and control.is_same(rate, control.found[control.upper])
                if known and control.is_wider(path, known.rate, rate):
                    tightened.update(control.found)
                elif not held_down and (known is None or control.is_wider(path, rate, known.rate)):
                    self._known[path] = Known(rate, mode, certain=False)
        self._store()
        return tightened

    def remember(self, values: Values, mode: int | None) -> None:
        """These are certainly the owner's."""
        self._known.update({path: Known(rate, mode, certain=True) for path, rate in values.items()})
        self._store()

    def behind(self, device: Device, shown: Values) -> Values:
        """The owner's limits, given what pairs of them show with no pin. Raises KnobError if a probe fails."""
        mode = device.power_mode()
        own: Values = {}
        for name, knob in device.knobs.items():
            controls = [one for one in knob.controls if isinstance(one, Limits) and one.upper in shown]
            files = [path for control in controls for path in control.paths]
            # The upper limits go first, since a lower one cannot show above them.
            for paths in ({one.upper: one for one in controls}, {one.lower: one for one in controls}):
                probes = {}
                # Earlier probes took time, in which the kernel's limits may have moved.
                shown = shown | {path: rate for path in files for rate in read_numbers(self._files, path)}
                for path, control in paths.items():
                    rate, known = shown[path], self._known_in(mode, path)
                    if known == Known(rate, mode, certain=True):
                        own[path] = rate
                        continue
                    by_mode = mode_limit(device, name, control, path)
                    guesses = [known.rate, *by_mode] if known else by_mode
                    cap = shown[control.upper]
                    held_down = path == control.lower and control.is_same(rate, cap) and own[control.upper] != cap
                    if held_down and guesses and guesses[0] >= rate:  # by a cap of the kernel's
                        own[path] = guesses[0]
                    elif is_among(control, path, rate, [known.rate, *by_mode] if known and known.certain else by_mode):
                        own[path] = rate
                    else:
                        probes[path] = probe_for(control, path, rate, guesses)
                try:
                    own |= self.ask(probes)
                except BoardError as error:
                    raise KnobError(knob, error) from error
        self.remember(own, mode)
        return own

    def ask(self, probes: Mapping[str, Probe], is_steady: Callable[[], bool] = lambda: True) -> Values:
        """Probe these files at once, and leave the owner's limit in each. Returns those limits.

        `is_steady` says afterwards whether the kernel's own requests stood still. If not, a file that followed proves
        nothing. Raises BoardError if a write fails.
        """
        own = {path: one.shown for path, one in probes.items() if one.control.next_wider(path, one.shown) is None}
        asked = {path: probe for path, probe in probes.items() if path not in own}
        if not asked:
            return own
        fresh = asked.keys() - self._probes.keys()  # any other file may still show a probe that was cut short
        self._probes.update(asked)
        self._store()
        try:
            let_go = {path for path in fresh if self._shows_wider(path, asked[path])}
            return own | self._probe(asked, let_go, is_steady)
        finally:
            self._store()

    def finish(self) -> None:
        """Complete the probes that a kill or a failed write cut short, unless someone has set those limits since."""
        if probes := {path: probe for path, probe in self._probes.items() if not probe.control.is_offline()}:
            for path, (control, shown, _) in list(probes.items()):
                rate, wider = next(iter(read_numbers(self._files, path)), shown), control.next_wider(path, shown)
                if wider is None or control.is_wider(path, rate, wider) or control.is_wider(path, shown, rate):
                    del probes[path], self._probes[path]
            self.ask(probes)
            self._store()

    def wait_to_show(self, written: Mapping[Control, Values]) -> None:
        """Wait until files show what was written, or have had the time to, if a limit of the kernel's hides it."""
        writes = [(control, path, rate) for control, values in written.items() for path, rate in values.items()]
        for look in range(LOOKS):
            writes = [(control, path, rate) for control, path, rate in writes if control.is_settling({path: rate})]
            if look >= LOOKS_AGAIN:  # not sooner, since a pin at the kernel's limit shows the same
                writes = [(one, path, rate) for one, path, rate in writes if not self._shows_kernels(path)]
            if not writes:
                return
            time.sleep(LOOK_SECONDS)

    def _probe(self, probes: dict[str, Probe], let_go: set[str], is_steady: Callable[[], bool]) -> Values:
        """`let_go` are the files that the kernel's limit has just left, and that would follow any probe."""
        failures, wider = [], {}
        for path, (control, shown, _) in probes.items():
            try:
                control.set_limit(path, rate := control.next_wider(path, shown) or shown)
                wider[path] = rate
            except BoardError as error:
                failures.append(str(error))
                del self._probes[path]  # nothing was changed
        answers = self._answers({path: probes[path] for path in wider})
        own, steady = {}, is_steady()
        written: dict[Control, Values] = {}
        for path, rate in answers.items():
            control, shown, own[path] = probes[path]
            self._kernels.pop(path, None)
            # One that went past its probe showed the earlier request, as the kernel let go.
            followed = control.is_wider(path, rate, shown) and not control.is_wider(path, rate, wider[path])
            if followed and steady and path not in let_go:
                own[path] = shown
            else:
                self._kernels[path] = shown
                _log.debug("%s shows the kernel's limit of %d; the owner's is taken as %d", path, shown, own[path])
            try:
                control.set_limit(path, own[path])
                written.setdefault(control, {})[path] = own[path]
                del self._probes[path]
            except BoardError as error:
                failures.append(str(error))
        self.wait_to_show(written)
        if failures:
            raise BoardError("; ".join(failures))
        return own

    def _answers(self, probes: dict[str, Probe]) -> Values:
        """What each file shows once it has followed its probe, or has had the time to."""
        answers = {path: probe.shown for path, probe in probes.items()}
        for look in range(LOOKS):
            for path, (control, shown, _) in list(probes.items()):
                answers[path] = next(iter(read_numbers(self._files, path)), shown)
                patience = LOOKS_AGAIN if self._kernels.get(path) == shown else LOOKS
                if control.is_wider(path, answers[path], shown) or look >= patience or not control.lags:
                    del probes[path]
            if not probes:
                break
            time.sleep(LOOK_SECONDS)
        return answers

    def _shows_wider(self, path: str, probe: Probe) -> bool:
        return any(probe.control.is_wider(path, rate, probe.shown) for rate in read_numbers(self._files, path))

    def _shows_kernels(self, path: str) -> bool:
        return self._kernels.get(path) in read_numbers(self._files, path)

    def _known_in(self, mode: int | None, path: str) -> Known | None:
        return known if (known := self._known.get(path)) and known.mode == mode else None

    def _text(self) -> str:
        return json.dumps({"known": self._known, "probes": {path: probe[1:] for path, probe in self._probes.items()}})

    def _store(self) -> None:
        """A full disk loses only what a later agent would have known, so it does not stop a restore."""
        if (text := self._text()) != self._stored:
            record = {"boot_id": read_text(self._files, BOOT_ID), **json.loads(text)}
            with contextlib.suppress(OSError):
                storage.write_atomically(self._path, json.dumps(record).encode(), sync=False)
                self._stored = text

    def _load(self) -> None:
        """A file that is missing, damaged or from another boot tells nothing. It cannot choose what is written to."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError):
            record = json.loads(self._path.read_bytes())
            if record["boot_id"] == read_text(self._files, BOOT_ID):
                for path, (rate, mode, certain) in record["known"].items():
                    self._known[path] = Known(int(rate), mode, bool(certain))
                for path, (shown, if_hidden) in record["probes"].items():
                    if (control := limits_at(self._files, path.rpartition("/")[0])) and path in control.paths:
                        self._probes[path] = Probe(control, int(shown), int(if_hidden))
                self._stored = self._text()


def mode_limit(device: Device, knob: str, control: Limits, path: str) -> list[int]:
    """The power mode's limit for one file, if it has one."""
    rate = device.mode_cap(knob, control) if path == control.upper else device.mode_floor(knob, control)
    return [] if rate is None or not control.rates else [rate if rate > 0 else control.widest(path)]


def probe_for(control: Limits, path: str, shown: int, guesses: Iterable[int]) -> Probe:
    """`guesses` are at the owner's limit, best first. One that the kernel's can hide is wider than what is shown."""
    wider = [rate for rate in guesses if control.is_wider(path, rate, shown)]
    return Probe(control, shown, wider[0] if wider else control.widest(path) if control.rates else shown)


def is_among(control: Limits, path: str, shown: int, limits: Iterable[int]) -> bool:
    """Whether one of `limits` would show so. One between two rates may show as the rate inside it."""
    wider = control.next_wider(path, shown)
    return wider is None or any(
        not control.is_wider(path, shown, limit) and control.is_wider(path, wider, limit) for limit in limits
    )

"""Writes a device's snapshots back, without undoing what its owner or a new power mode has set since."""

import contextlib
import time
from typing import NamedTuple

from bofl_sysfs.controls.limits import Limits
from bofl_sysfs.device import STALE_SECONDS, Control, Device, Interference, Values, Written
from bofl_sysfs.files import BoardError
from bofl_sysfs.own_limits import OwnLimits, is_among, mode_limit, probe_for


class Snapshot(NamedTuple):
    """What one control's files held before the first pin."""

    knob: str
    control: Control
    values: Values


def put_back(
    device: Device, snapshots: list[Snapshot], written: Written | None, saved_in: int | None, own_limits: OwnLimits
) -> list[Snapshot]:
    """Restore the files that the journal lists, or all without one. Returns the snapshots of offline clusters.

    `saved_in` is the power mode at the save. One failure does not stop the rest.
    """
    mode_changed = (mode := device.power_mode()) != saved_in
    snapshots = [one for one in snapshots if written is None or not one.values or one.values.keys() & written.keys()]
    foreign, failures = _foreign_values(device, snapshots, written or {}, mode_changed, own_limits)
    restored, offline = {}, []
    for snapshot in snapshots:
        knob, control, saved = snapshot
        values = {path: value for path, value in saved.items() if written is None or path in written}
        cap = device.mode_cap(knob, control) if mode_changed else None
        if mode_changed and isinstance(control, Limits) and control.lower in values:
            values.update((control.lower, rate) for rate in mode_limit(device, knob, control, control.lower))
        try:
            if not _is_offline(control):
                restored[control] = control.restore(values, Interference(foreign[control], cap))
        except BoardError as error:
            if not _is_offline(control):  # or it has only just gone
                failures.append(str(error))
        if control not in restored:
            offline.append(snapshot)
    if failures:
        raise BoardError("; ".join(failures))
    # Without this wait, the next save could read the old pin and keep it as the device's own.
    own_limits.wait_to_show(restored)
    limits = [(knob, one) for knob, one, _ in snapshots if isinstance(one, Limits) and one in restored]
    if device.power_mode() == mode:
        own = {path: rate for _, one in limits for path, rate in (foreign[one] | restored[one]).items()}
        own_limits.remember(own, mode)
        return offline
    # The mode changed between two writes, so the later ones, a probe's included, may have replaced its limits.
    ours = {path: rate for values in restored.values() for path, rate in values.items()}
    for knob, one in limits:
        ours |= {path: rate for path, rate in foreign[one].items() if mode_limit(device, knob, one, path)}
    again = written and {path: [*rates, ours[path]] if path in ours else rates for path, rates in written.items()}
    return put_back(device, snapshots, again, mode, own_limits)


def _is_offline(control: Control) -> bool:
    return isinstance(control, Limits) and control.is_offline()


def _foreign_values(
    device: Device, snapshots: list[Snapshot], written: Written, mode_changed: bool, own_limits: OwnLimits
) -> tuple[dict[Control, Values], list[str]]:
    """The owner's values in the files that do not show what the agent wrote, and any failures in finding them.

    Such a limit may be the kernel's, with the agent's pin behind it. The saved one is then written in the pin's place.
    """
    found: Values = {}
    back: set[str] = set()  # files that show their saved limit, as after a restore that failed halfway

    def unexplained() -> dict[Control, Values]:
        shown = {one.control: one.control.foreign_values(written) for one in snapshots}
        return {
            one: {path: values[path] for path in values.keys() - found.keys() - back} for one, values in shown.items()
        }

    failures: list[str] = []
    while not failures and any((foreign := unexplained()).values()):  # probes take time, in which more can come
        is_steady = device.throttling.steady_from_now()
        own_limits.wait_to_show({one.control: _unpin_lower(one, foreign[one.control]) for one in snapshots})
        time.sleep(STALE_SECONDS)  # a limit may have been coming or going
        foreign, probes = unexplained(), {}
        for knob, control, saved in snapshots:
            for path, shown in foreign[control].items():
                earlier = [saved[path]] if path in saved else []
                if shown in earlier and not mode_changed:
                    back.add(path)
                    continue
                found[path] = shown
                if isinstance(control, Limits) and not control.is_offline():
                    by_mode = mode_limit(device, knob, control, path) if mode_changed else []
                    if not is_among(control, path, shown, by_mode):
                        probes[path] = probe_for(control, path, shown, by_mode + earlier)
        try:
            found |= own_limits.ask(probes, is_steady)
        except BoardError as error:
            failures.append(str(error))
    by_control = {one.control: {path: found[path] for path in one.control.paths if path in found} for one in snapshots}
    return by_control, failures


def _unpin_lower(snapshot: Snapshot, foreign: Values) -> Values:
    """Put back a lower limit that is pinned above another's cap, which the kernel would round up for it."""
    _, control, saved = snapshot
    if isinstance(control, Limits) and foreign.keys() == {control.upper} and control.lower in saved:
        with contextlib.suppress(BoardError):  # an old kernel refuses one above the cap, and the restore lowers it
            control.set_limit(control.lower, saved[control.lower])
            return {control.lower: min(saved[control.lower], foreign[control.upper])}
    return {}

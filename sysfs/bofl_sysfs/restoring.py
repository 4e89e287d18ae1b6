"""Puts saved settings back, but for what someone else has set since.

A power mode's caps live in the very files that a pin overwrites, so an upper limit goes back only if it still holds
what the agent wrote. If the mode changed and its cap happens to equal the pin, nvpmodel's own table decides.
"""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Mapping

from bofl_sysfs import controls
from bofl_sysfs.board import is_offline
from bofl_sysfs.files import BoardError, Files, read_numbers, write_number
from bofl_sysfs.modes import current_mode, mode_caps
from bofl_sysfs.throttling import Throttling

STALE_SECONDS = 0.02  # after this, a CPU limit surely shows the last write
Written = Mapping[str, Collection[int]]  # by file: the values that it may show through the agent's doing


def foreign_limits(files: Files, written: Written) -> dict[str, int]:
    """The limits that show some other value. A lower limit that is held down by the upper one is not among them."""
    shown = {path: value for path in written if path.endswith("_freq") for value in read_numbers(files, path)}
    return {
        path: value
        for path, value in shown.items()
        if value not in written[path] and not (path.endswith("min_freq") and value == shown.get(_upper(path)))
    }


def put_back(files: Files, saved: Mapping[str, int], written: Written | None, mode: int | None) -> dict[str, int]:
    """Returns what was written. Without `written`, all goes back. One failure does not stop the rest."""
    new_mode = current_mode(files)
    caps = mode_caps(files, new_mode) if new_mode is not None and new_mode != mode else {}
    foreign, hot = foreign_limits(files, written or {}), False
    if foreign:  # it may be only a thermal cap that is coming or going, so it is read again a moment later
        throttling = Throttling(files)
        hot = throttling.heat() is not None
        time.sleep(STALE_SECONDS)
        foreign = foreign_limits(files, written or {})
        hot |= throttling.heat() is not None
    values = {}
    for path, value in saved.items():
        cap = _cap(files, caps, path)
        if (written is not None and path not in written) or _would_stall(path, saved):
            continue
        if path in foreign and not (hot and foreign[path] < value and (cap or new_mode == mode)):
            continue
        values[path] = (cap if path.endswith("max_freq") else min(value, cap)) if cap else value
    for path in values:
        if path.endswith("min_freq"):
            values[path] = min(values[path], values.get(_upper(path), foreign.get(_upper(path), values[path])))

    # A pin never exceeds the saved upper limit, so those go first. A new mode's may be lower, and need a second pass.
    failures = _write_each(files, {path: values[path] for path in sorted(values, key=_upper_first)})
    if failures:
        time.sleep(STALE_SECONDS)
        failures = _write_each(files, {path: values[path] for path in failures})
    for path in list(failures):
        # nvpmodel sets a cluster's limits whenever it brings that cluster back.
        gone = new_mode != mode and "/policy" in path and is_offline(files, path.rpartition("/")[0])
        if gone or read_numbers(files, path) == [values[path]]:
            del failures[path]
    if failures:
        raise BoardError("; ".join(failures.values()))
    return values


def _would_stall(path: str, saved: Mapping[str, int]) -> bool:
    """Whether this is a low memory rate that the owner never locked. It would go back while the lock still holds."""
    lock = {controls.MEMORY_RATE: controls.MEMORY_LOCK, controls.OVERRIDE_RATE: controls.OVERRIDE_STATE}.get(path)
    if lock is None or saved[path] > controls.STALLING_MEMORY_HZ:
        return False
    return not saved.get(lock) or saved[path] == 1  # a Nano's enable state, which the first release took for a rate


def _write_each(files: Files, values: Mapping[str, int]) -> dict[str, str]:
    failures = {}
    for path, value in values.items():
        try:
            if path == controls.OVERRIDE_STATE:
                controls.set_override(files, enabled=bool(value))
            else:
                write_number(files, path, value)
        except BoardError as error:
            failures[path] = str(error)
    return failures


def _upper_first(path: str) -> bool:
    return not path.endswith("max_freq")


def _upper(lower_limit: str) -> str:
    return lower_limit.removesuffix("min_freq") + "max_freq"


def _cap(files: Files, caps: Mapping[str, int], path: str) -> int | None:
    """For an upper limit or a memory rate, in that file's unit."""
    if not path.endswith(("max_freq", "rate")):
        return None
    cluster = re.search(r"/policy(\d+)/", path)
    cap = caps.get(f"cpu{cluster[1]}" if cluster else "emc" if "emc" in path or "bwmgr" in path else "gpu")
    if cap is None or cap > 0:
        return cap
    if path.endswith("rate"):
        return None
    return max(read_numbers(files, path.replace("max_freq", "available_frequencies")), default=None)

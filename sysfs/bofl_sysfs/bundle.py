"""A bundle: the board's files that the driver looks at, in one JSON file, for bug reports and the emulator."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path

from bofl_sysfs.files import BoardError, Files

FORMAT, VERSION = "bofl-bundle", 1
LARGEST_BYTES = 2**22
_BPMP = "/sys/kernel/debug/bpmp/debug"
# Regular expressions, one for each part of a path. No serial number, address or name of a user is among them.
WANTED = [
    "/proc/device-tree/compatible|model",
    "/etc/nv_tegra_release|nvpmodel.conf",
    "/etc/bofl/board.toml",
    "/var/lib/nvpmodel/status",
    "/sys/devices/system/cpu/online",
    r"/sys/devices/system/cpu/cpufreq/policy\d+/scaling_.*|.*_cpus|cpuinfo_m.._freq",
    "/sys/class/devfreq/.*/.*_freq|available_frequencies|governor",
    "/sys/class/devfreq/.*/device/of_node/name",
    "/sys/class/devfreq/.*/device/load",
    "/sys/kernel/nvpmodel_.*/emc.*",
    f"{_BPMP}/clk/emc/rate|m.._rate|mrq_rate_locked|pto_counter",
    f"{_BPMP}/bwmgr/bwmgr_halt",
    f"{_BPMP}/emc/possible_rates",
    rf"{_BPMP}/emc/tables/regular/\d+",
    "/sys/kernel/debug/clk/override.emc/clk_state|clk_rate",
    "/sys/kernel/debug/tegra_bwmgr/emc_m.._rate",
    r"/sys/bus/i2c/drivers/ina3221x/\d.*/iio:device.*/rail_name_.|in_.*_input",
    r"/sys/bus/i2c/drivers/ina3221|ina238/\d.*/hwmon/hwmon.*/name|.*_label|.*_input|samples|update_interval",
    "/sys/class/hwmon/.*/name|oc._event_cnt",
    "/sys/class/thermal/.*/type|temp|cur_state",
]

Snapshot = dict[str, "str | int"]  # by path: the text, or the number of the error that a read gave


def take_snapshot(files: Files) -> Snapshot:
    snapshot: Snapshot = {}
    for pattern in WANTED:
        for path in _matches(files, "", pattern.split("/")[1:]):
            try:
                snapshot[path] = files.read(path)
            except OSError as error:
                snapshot[path] = error.errno or 0
    return snapshot


def write_bundle(files: Files, path: Path) -> None:
    path.write_text(json.dumps({"format": FORMAT, "version": VERSION, "files": take_snapshot(files)}, indent=1) + "\n")


def read_bundle(path: Path) -> Snapshot:
    try:
        with path.open("rb") as stream:
            bundle = json.loads(stream.read(LARGEST_BYTES))
        if (bundle["format"], bundle["version"]) != (FORMAT, VERSION):
            raise ValueError(f"this release reads version {VERSION}")
        if not all(isinstance(value, (str, int)) for value in bundle["files"].values()):
            raise ValueError("a file's entry is neither text nor a number")
    except OSError as error:
        raise BoardError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise BoardError(f"{path} is not a bundle from bofl doctor --bundle: {error}") from None
    return dict(bundle["files"])


def _matches(files: Files, folder: str, parts: list[str]) -> Iterator[str]:
    if not parts:
        yield folder
        return
    for name in [parts[0]] if len(parts) > 1 and re.fullmatch(r"[\w-]+", parts[0]) else files.names(folder):
        if re.fullmatch(parts[0], name):
            yield from _matches(files, f"{folder}/{name}", parts[1:])

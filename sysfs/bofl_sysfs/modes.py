"""nvpmodel's power modes: which is in force, and the caps that it sets."""

from __future__ import annotations

import re

from bofl_sysfs.files import Files, read_text

STATUS, CONFIGURATION = "/var/lib/nvpmodel/status", "/etc/nvpmodel.conf"


def current_mode(files: Files) -> int | None:
    match = re.search(r"pmode:(\d+)", read_text(files, STATUS) or "")
    return int(match[1]) if match else None


def mode_name(files: Files, mode: int) -> str | None:
    match = re.search(rf"POWER_MODEL\s+ID={mode}\s+NAME=(\w+)", read_text(files, CONFIGURATION) or "")
    return match[1] if match else None


def mode_caps(files: Files, mode: int) -> dict[str, int]:
    """By "cpu0", "cpu1" and so on in kHz, and "gpu" and "emc" in Hz. A cap of 0 or less means none."""
    targets, caps = {"GPU": "gpu", "EMC": "emc"}, {}
    text = re.sub("#.*", "", read_text(files, CONFIGURATION) or "")
    for heading, body in re.findall(r"<([^>]*)>([^<]*)", text):
        if (name := re.search(r"PARAM.*NAME=(\w+)", heading)) and (core := re.search(r"/(cpu\d+)/cpufreq/", body)):
            targets[name[1]] = core[1]
        elif re.search(rf"POWER_MODEL\s+ID={mode}\b", heading):
            rows = re.findall(r"(\w+)\s+MAX_FREQ\s+(-?\d+)", body)
            caps = {targets[name]: int(cap) for name, cap in rows if name in targets}
    return caps

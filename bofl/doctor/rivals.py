"""Finds other programs that set the CPU's limits, and so can undo a pin."""

import re

from bofl_sysfs.files import Files, read_text

KERNEL_NAME_LENGTH = 15  # /proc/PID/comm holds no more
INTERPRETER = re.compile(r"(platform-)?python[\d.]*|perl|(ba|da)?sh")
TLP_STATE = "/run/tlp"  # TLP has no process: it runs at boot, and when the power supply changes
_STOP = "stop it while you train, with sudo systemctl stop {}"
# By the program's name: what it does, and the fix.
RIVALS = {
    "thermald": (
        "lowers the CPU's limits when it is hot",
        "leave it running, since it protects the machine, and improve the cooling if pins do not hold",
    ),
    "power-profiles-daemon": ("sets the governor, and on AMD the lower limit, when the profile changes", _STOP),
    "tuned": ("sets the governor and the lower limit by its profile", _STOP),
    "tlp": ("(TLP) sets the limits when the power supply changes", "do not plug or unplug the machine while you train"),
    "auto-cpufreq": ("sets the governor, turbo and the limits every few seconds", _STOP),
    "system76-power": ("sets the limits by its profile", _STOP.format("com.system76.PowerDaemon")),
    "cpupower-gui-helper": ("sets the limits by its profile", _STOP),
    "cpufreqd": ("sets the limits by its rules", _STOP),
    "gamemoded": ("changes the governor for programs that ask", "close those programs while you train"),
}


def find_rivals(files: Files) -> list[str]:
    """A sentence on each that is running."""
    running = {name for pid in files.names("/proc") if pid.isdecimal() for name in _names_of(files, f"/proc/{pid}")}
    running |= {"tlp"} if files.names(TLP_STATE) else set()
    return [
        f"{name} {effect}, so it can fight the agent over the clocks: {fix.format(name)}"
        for name, (effect, fix) in RIVALS.items()
        if running & {name, name[:KERNEL_NAME_LENGTH]}
    ]


def _names_of(files: Files, process: str) -> list[str]:
    """What the kernel calls it, its program, and the script that it interprets. An editor's file is none of them."""
    words = (read_text(files, f"{process}/cmdline") or "").split("\0")
    program, *arguments = [word.rpartition("/")[2] for word in words if not word.startswith("-")] or [""]
    return [read_text(files, f"{process}/comm") or "", program, *arguments[: bool(INTERPRETER.fullmatch(program))]]

"""The read-only check of a device."""

import os
from typing import Any

from bofl import protocol
from bofl.pacing import Knob
from bofl_sysfs import Files, discover


def checkup(files: Files, socket: str) -> dict[str, Any]:
    """The report of `bofl doctor`. If the files are this machine's, it also asks the agent at `socket`."""
    try:
        agent, why_no_agent = protocol.ask_once(socket, "status") if files.is_this_machine else None, None
    except protocol.AgentError as error:
        agent, why_no_agent = None, str(error)
    problems, notes, known = [], [], (device := discover(files)).known
    for knob in device.knobs.values():
        try:
            Knob(knob.name, knob.levels, knob.role, knob.unit)
        except ValueError as error:
            problems.append(str(error))
    levels = device.levels
    if agent is not None and not agent["emulated"]:
        # It is root, so it sees debugfs, and under a pin only it knows the device's own limits.
        problems += agent["problems"]
        levels = agent["board_levels"] if agent["pinned"] or os.geteuid() else levels
    elif not known or device.mode != "times":
        problems += [*device.problems, *filter(None, [why_no_agent])]
    else:
        problems += device.problems
        emulated = agent and f"the agent runs a {agent['title']}, which bofl status and bofl doctor --exercise show"
        notes.append(emulated or "to try BoFL without a board, run bofl demo or bofl-agent --emulate orin-nano")
    if heat := device.throttling.heat():
        problems.append(
            f"the board is throttling for heat ({heat}), so its limits read low: check the fan, and let it cool"
        )
    if events := device.throttling.over_current_events():
        notes.append(
            f"{events} over-current throttling events since boot: they are routine at high clocks, "
            "and count as part of a setting's cost"
        )
    notes += ["the agent is pacing a round"] if agent and agent["pinned"] and not agent["emulated"] else device.notes()
    return {
        "board": device.name if known else None,
        "title": device.title if known else None,
        **device.facts(),
        "levels": {knob: levels.get(knob, []) for knob in device.units},
        "units": device.units,
        "power_watts": (watts := device.watts()) and round(watts, 6),
        "power_source": device.meter and device.meter.name,
        "rails": device.rail_watts(),  # their readings show which of them feeds the others
        "total_rails": list(device.total_rails) if device.meter else [],
        "problems": problems,
        "notes": notes,
    }

"""The read-only check of a device."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.doctor.rivals import find_rivals
from bofl.pacing import Knob
from bofl_sysfs import BoardError, Device, Files, discover
from bofl_sysfs.device import OUTLOOKS
from bofl_sysfs.meters import Meter, next_reading, plausible
from bofl_sysfs.meters.ina import RailSum
from bofl_sysfs.meters.owners import use_meter
from bofl_sysfs.meters.settings import MeterSettings

AGENTS_CONFIG = Path("/etc/bofl/agent.toml")
COUNTED_SECONDS = 1.0  # a card's counter moves in steps of up to 0.1 s


def checkup(files: Files, socket: str, config: Path | None) -> dict[str, Any]:
    """The report of `bofl doctor`.

    If the files are this machine's, it also asks the agent at `socket`. The meter is the one that `config` names, which
    by default is the installed agent's. One under another root is never taken unasked, since it may name a command.
    """
    try:
        agent, why_no_agent = protocol.ask_once(socket, "status") if files.is_this_machine else None, None
    except protocol.AgentError as error:
        agent, why_no_agent = None, str(error)
    device, problems, notes = discover(files), [], []
    with contextlib.ExitStack() as stack:
        if config := config or (AGENTS_CONFIG if files.is_this_machine else None):
            try:
                stack.enter_context(use_meter(device, MeterSettings.from_config(config)))
            except BoardError as error:
                problems.append(str(error))
        power = _power(device, problems)
    for knob in device.knobs.values():
        try:
            Knob(knob.name, knob.levels, knob.role, knob.unit)
        except ValueError as error:
            problems.append(str(error))
    levels, mode = device.levels, device.mode
    if agent is not None and not agent["emulated"]:
        # It is root, so it sees debugfs and RAPL, and under a pin only it knows the device's own limits.
        problems += agent["problems"]
        levels = agent["board_levels"] if agent["pinned"] or os.geteuid() else levels
        if agent.get("meter") and not device.meter:
            power, mode = power | agents_meter(agent), "paces" if agent["levels"] else "measures"
            notes.append("the agent reads a meter that this user cannot: run this with sudo to see the power")
    else:
        problems += [*device.problems, *filter(None, [why_no_agent])]
        if agent:
            notes.append(f"the agent runs a {agent['title']}, which bofl status and bofl doctor --exercise show")
    if heat := device.throttling.heat():
        problems.append(
            f"the board is throttling for heat ({heat}), so its limits read low: check the fan, and let it cool"
        )
    if mode == "times":
        notes.append("to see BoFL pace without a board, run bofl proof --emulate orin-nano")
    pacing = bool(agent and agent["pinned"] and not agent["emulated"])
    return {
        "board": device.name if device.known else None,
        "title": device.title if device.known else None,
        **device.facts(),
        "mode": mode,
        "outlook": OUTLOOKS[mode],
        "levels": {knob: levels.get(knob, []) for knob in device.units},
        "units": device.units,
        **power,
        "problems": list(dict.fromkeys([*problems, *rivals_of(device)])),
        "notes": [*notes, *observations(device, pacing)],
    }


def observations(device: Device, pacing: bool = False) -> Iterator[str]:
    """What the owner should know, though nothing is wrong. While the agent is `pacing`, the limits are its own."""
    if events := device.throttling.over_current_events():
        yield (
            f"{events} over-current throttling events since boot: they are routine at high clocks, "
            "and count as part of a setting's cost"
        )
    yield from ["the agent is pacing a round"] if pacing else device.notes()


def rivals_of(device: Device) -> list[str]:
    """The daemons that set the CPU's limits, if the agent would too."""
    return find_rivals(device.files) if any(knob.role == "host" for knob in device.knobs.values()) else []


def agents_meter(status: dict[str, Any]) -> dict[str, Any]:
    """A report's fields on the meter that the agent uses. An older agent gives none of them."""
    same = ("covers", "missed_watts", "meter_period_seconds")
    return {"power_source": status.get("meter"), **{name: status.get(name) for name in same}}


def _power(device: Device, problems: list[str]) -> dict[str, Any]:
    """A meter that is there but gives no reading adds to `problems`."""
    meter, watts = device.meter, None
    try:
        watts = round(_steady_watts(meter), 6) if meter else None
    except BoardError as error:
        problems.append(f"no power reading: {error}; {device.meter_fix}")
    return {
        "power_watts": watts,
        "power_source": meter and meter.name,
        "covers": meter and meter.covers,
        "missed_watts": meter and meter.missed_watts,
        "meter_period_seconds": meter and meter.period_seconds,
        "rails": device.rail_watts(),  # their readings show which of them feeds the others
        "total_rails": list(device.total_rails) if isinstance(meter, RailSum) else [],
    }


def _steady_watts(meter: Meter) -> float:
    if not meter.counts:
        return plausible(meter.name, meter.watts())
    next_reading(read := meter.reader())
    time.sleep(COUNTED_SECONDS)
    return next_reading(read).watts

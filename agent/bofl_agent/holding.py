"""For `bofl doctor --exercise`: pins one setting or none, and says what the board shows."""

from __future__ import annotations

from typing import Any

from bofl import wire
from bofl.pacing import Clocks
from bofl_agent.live_round import LiveRound
from bofl_agent.station import Station
from bofl_sysfs import BoardError


def hold(station: Station, round_: LiveRound, settings: list[list[int]]) -> dict[str, Any]:
    pins = station.pins
    if round_.policy != "governor":
        raise wire.WireError("only a round with the policy governor can hold a setting")
    pins.refresh()
    if any(hz not in rates for clocks in settings for hz, rates in zip(clocks, pins.levels.values(), strict=True)):
        raise wire.WireError(round_.reason or "the board does not have that setting")
    round_.held = Clocks(*settings[0]) if settings and round_.reason is None else None
    station.settle()
    try:
        files = pins.board.settings()
    except BoardError as error:
        raise wire.WireError(str(error)) from None
    return {
        "reason": round_.reason or (pins.heat and f"the board is throttling for heat ({pins.heat})"),
        "clocks": pins.board.current_clocks(),
        "slips": pins.board.slips(pins.clocks._asdict()) if pins.clocks else {},
        "files": files,
        "reading": station.reading,
    }

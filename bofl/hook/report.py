"""`bofl.Report`: what a round took."""

from __future__ import annotations

import json
import logging
import os
from dataclasses import asdict, dataclass, field
from typing import Any

from bofl.figures import percent_text, saving_percent
from bofl.figures.coverage import in_words


@dataclass(frozen=True)
class SettingUse:
    """The part of a round spent at one setting."""

    knobs: dict[str, int] = field(hash=False)  # the level of each knob that the device can set, by `<name>_<unit>`
    cpu: int = field(repr=False)  # these three are a Jetson's clocks in Hz, and 0 where one is left alone
    gpu: int = field(repr=False)
    emc: int = field(repr=False)
    batches: int
    seconds: float


@dataclass(frozen=True)
class Report:
    """A round's time and energy. A figure is None where it is unknown."""

    seconds: float
    deadline: float | None  # seconds from the round's start
    met: bool | None  # None without a deadline
    batches: int
    task: str | None
    paced: bool = False  # the agent's controller chose the clocks to the end
    reason: str | None = None  # why not, or what else was out of the ordinary
    phase: str | None = None
    joules: float | None = None  # of all that the meter `covers`
    top_joules: float | None = None  # estimates for the same round at top clocks
    top_seconds: float | None = None
    idle_watts: float | None = None  # the board's, between rounds
    coreset: int | None = None  # its samples, if `bofl.coreset` chose one
    share: float = 1.0  # of the declared minibatches, that `bofl.coreset` found time for
    settings: tuple[SettingUse, ...] = ()
    energy_reason: str | None = None  # why the agent does not know `joules`
    # The "seconds" and "joules" of each stage that the agent saw, such as stages["training"]["joules"].
    stages: dict[str, dict[str, float | None]] = field(default_factory=dict, hash=False)
    governors_joules: float | None = None  # estimates for the same round under the board's own governors
    governors_seconds: float | None = None
    covers: str | None = None  # "wall", "board", "package" or "card", or several joined by "+"
    unused_watts: float | None = None  # the part of `idle_watts` that is not in `joules`, such as another card's

    @property
    def saving_percent(self) -> float | None:
        """The energy saved, against the estimate for top clocks."""
        return saving_percent(self.joules, self.top_joules)

    @property
    def governors_saving_percent(self) -> float | None:
        """The energy saved, against the estimate for the board's own governors."""
        return saving_percent(self.joules, self.governors_joules)

    def __str__(self) -> str:
        """One line for people. `repr` has every field."""
        time = f"{self.seconds:.1f} s" if self.deadline is None else f"{self.seconds:.1f} of {self.deadline:.1f} s"
        parts = [f"{self.batches} minibatches in {time}{' (late)' if self.met is False else ''}"]
        parts.append("unknown energy" if self.joules is None else f"{self.joules:.0f} J")
        if self.joules is not None and self.covers:
            parts[-1] += f" for {in_words(self.covers)}"
        if self.energy_reason and self.energy_reason not in (self.reason or ""):
            parts[-1] += f" ({self.energy_reason})"
        for baseline, percent in (
            ("the governors", self.governors_saving_percent),
            ("top clocks", self.saving_percent),
        ):
            if percent is not None:
                parts.append(f"{percent_text(percent)} saved against {baseline}")
        return "; ".join(filter(None, [", ".join(parts), self.phase, self.reason]))


def agents_figures(summary: dict[str, Any]) -> dict[str, Any]:
    """The fields of a report that come straight from the agent's summary. An older agent gives fewer."""
    knobs = (use["knobs"] for use in summary.get("by_setting", ()))
    names = ["paced", "phase", "joules", "idle_watts", "energy_reason", "stages", "covers", "unused_watts"]
    names += ["top_joules", "top_seconds", "governors_joules", "governors_seconds"]
    settings = tuple(SettingUse(next(knobs, {}), *row) for row in summary.get("settings", ()))
    return {"settings": settings, **{name: summary[name] for name in names if name in summary}}


def record(report: Report) -> None:
    """Add the report as a line of JSON to the file that BOFL_REPORTS names, if any."""
    if path := os.environ.get("BOFL_REPORTS"):
        try:
            with open(path, "a") as reports:
                reports.write(json.dumps(asdict(report)) + "\n")
        except OSError as error:
            logging.getLogger("bofl").warning("BoFL cannot add to BOFL_REPORTS: %s", error)

"""A checkup or an exercise in words, for `bofl doctor` and for the proof's report."""

from collections.abc import Iterable, Iterator
from typing import Any

from bofl.cli.agent import shown_levels
from bofl.cli.output import figure
from bofl.figures.coverage import in_words

Table = tuple[list[str], list[list[str]]]  # headings and rows


def labelled(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Lines for a terminal, from pairs of a label and its text."""
    return (f"{label:9}{text}" for label, text in pairs)


def closing_lines(result: dict[str, Any]) -> Iterator[str]:
    """The notes and the problems."""
    yield from labelled(
        [*(("Note", one) for one in result["notes"]), *(("Problem", one) for one in result["problems"])]
    )
    if not result["problems"]:
        yield "No problem found."


def device_facts(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Pairs of a label and its text."""
    yield "Board", ", ".join(filter(None, [result["title"] or "unknown", result.get("software")]))
    if result.get("power_mode"):
        yield "Mode", result["power_mode"]
    yield "Levels", shown_levels(result["levels"], result["units"])
    source = f" from the {result['power_source']}" if result["power_source"] else ""
    total = f", taken as {' + '.join(result['total_rails'])}" if result.get("total_rails") else ""
    yield "Power", f"{figure(result['power_watts'], '{:.2f} W')}{source}{total}"
    if result["covers"]:
        yield "Covers", coverage(result)
    if result.get("rails"):
        yield "Rails", ", ".join(f"{name} {figure(watts, '{:.2f} W')}" for name, watts in result["rails"].items())
    if result.get("lag_seconds") is not None:
        yield "Lag", f"{result['lag_seconds']:.2f} s, the sensor's time constant"
    if result.get("outlook"):
        yield "Agent", result["outlook"]


def coverage(meter: dict[str, Any]) -> str:
    """What a meter covers, and its allowance."""
    allowance = f"; plans allow {meter['missed_watts']:g} W for what it misses" if meter["missed_watts"] else ""
    return in_words(meter["covers"]) + allowance


def pin_table(result: dict[str, Any]) -> Table:
    """A row for each level that was tried, with the model's speed there if it was timed."""
    units, timed = result["units"], any("batch_seconds" in trial for trial in result["pins"])
    headings = ["Clock", "Set MHz", "Read MHz"] if {*units.values()} == {"hz"} else ["Knob", "Set", "Read"]
    rows = []
    for trial in result["pins"]:
        unit, seconds = units[trial["clock"]], trial.get("batch_seconds")
        levels = [trial[key] / 1e6 if trial[key] and unit == "hz" else trial[key] for key in (unit, f"shown_{unit}")]
        checks = ["yes" if trial[check] else "NO" for check in ("held", "restored")]
        speed = f"{1000 * seconds:.1f} ± {1000 * trial['batch_seconds_error']:.1f}" if seconds else "-"
        rows.append([trial["clock"], *(figure(level, "{:.0f}") for level in levels), *checks, *[speed] * timed])
    return [*headings, "Held", "Restored", *["Minibatch ms"] * timed], rows

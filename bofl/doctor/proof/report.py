"""A proof's result in words: a page, and the part of it that is printed."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bofl.cli.output import figure
from bofl.doctor import words
from bofl.doctor.proof import plot
from bofl.doctor.proof.analysis import CONFIDENCE, LEAST_CLAIM_PERCENT, LEAST_TURNS
from bofl.doctor.proof.rounds import DEADLINE_RATIO
from bofl.figures import percent_text, pooled_saving_percent
from bofl.figures.coverage import in_words
from bofl.lab import page

Result = dict[str, Any]
BASELINES = {"governor": "the governors", "max": "top clocks"}
VERDICTS = {"saving": "a saving", "loss": "a loss", "undecided": "none shown"}
PLOT = "report-plot"  # the name of its files
ROUND_TERMS = {
    "Seconds, Joules": "a round's time, and its energy by the agent's meter",
    "External joules": "its energy by the meter that --meter names, if any",
}
SAVING_TERMS = {
    "Energy of": "what the meter covers",
    "Against": "the baseline: the device's own governors, or every clock at its highest",
    "Turns": "how many times each policy ran a round",
    "Saving": "the energy that adaptive saved against the baseline; more is better",
    "Verdict": "what is claimed, for the one meter that decides",
}
PIN_TERMS = {
    "Set, Read": "the level that was asked for, and the one that the device then showed",
    "Held": "whether the knob read back as set",
    "Restored": "whether the device's own settings were put back afterwards",
}
RULE = (
    f"The margin is half of the {CONFIDENCE:.0%} confidence interval, by Student's t over the turns, and leaves out "
    f"the meter's calibration. A saving or a loss is claimed only from {LEAST_TURNS} turns or more, if it exceeds both "
    f"its margin and {LEAST_CLAIM_PERCENT:g}%, and by the figure that misses least of the machine. It is the "
    "training's saving, which counts no waiting for the deadline, and it holds for this model only."
)


def findings(result: Result) -> Iterator[tuple[str, str]]:
    """The answer to each question that the proof asks, under its label."""
    device = result["device"]
    yield "Saving", _saving(result)
    if (saving := result["learning_saving_percent"]) is not None:
        count = sum(not one["turn"] for one in result["rounds"])
        change = f"{abs(saving):.1f}% {'less' if saving > 0 else 'more'} than the governors"
        yield "Learning", f"that leaves out the first {count} rounds, which with their searches used {change}"
    if estimate := _estimate(result):
        yield "Estimate", estimate
    if paced := [one for one in result["rounds"] if one["policy"] == "adaptive"]:
        yield "Deadline", f"{sum(not one['late'] for one in paced)} of {len(paced)} rounds of adaptive met it"
    for knob in dict.fromkeys(trial["clock"] for trial in device["pins"]):
        yield "Knob", _knob(knob, device["pins"], result["slowdowns"])
    if device["pins"]:
        pins, lost = all(trial["restored"] for trial in device["pins"]), device["restored_after_lost_client"]
        checks = {"after each pin": pins, "after a lost client": lost, "after the rounds": result["restored"]}
        answers = {True: "yes", False: "NO", None: "not checked"}
        yield "Restore", ", ".join(f"{when}: {answers[answer]}" for when, answer in checks.items())
    if device["power_source"]:
        yield "Meter", _meter(device)
    if result["external"]:
        yield "External", _meter(result["external"]) + _difference(result["rounds"])


def write_page(result: Result, path: Path) -> None:
    """Write the page and, beside it, its plot's data and PDF."""
    device, source = result["device"], "from an emulated device, and say nothing of hardware"
    parts = [page.paragraph("", f"Figures are {source if result['emulated'] else 'measured on this device'}.")]
    parts += [page.bullets(findings(result)), page.heading("What failed")]
    parts.append(page.bullets(("", one) for one in result["problems"] or ["Nothing"]))
    if result["notes"]:
        parts += [page.heading("Notes"), page.bullets(("", note) for note in result["notes"])]
    ran = f"{result['date']}, for {result['seconds'] / 60:.1f} minutes"
    facts = [("Command", result["command"]), ("Version", f"bofl {result['bofl']}"), ("Run", ran)]
    facts += [("System", result["system"]), *words.device_facts(device), ("Model", result["model"] or "not started")]
    parts += [page.heading("What was run"), page.bullets(facts)]
    if result["rounds"]:
        parts += [page.heading("Rounds"), page.paragraph(_method(result)), page.table(*policy_table(result), [0])]
        parts += [page.bullets(ROUND_TERMS.items()), _saved_plot(result, path.parent)]
    if result["comparisons"]:
        parts += [
            page.heading("The saving of adaptive"),
            page.paragraph(RULE),
            page.table(*_savings(result), [0, 1, 5]),
            page.bullets(SAVING_TERMS.items()),
        ]
    if device["pins"]:
        method = "Each knob was pinned at three levels, with the others at their top, while the model was timed."
        parts += [page.heading("Knobs"), page.paragraph(f"{method} A time is a mean ± its standard error.")]
        parts += [page.table(*words.pin_table(device), [0]), page.bullets(PIN_TERMS.items())]
    page.write(path, f"Proof: {device['title']}", parts)


def policy_table(result: Result) -> words.Table:
    """Each policy's rounds, as means and standard deviations."""
    groups: dict[str, list[Result]] = {}
    for one in result["rounds"]:
        groups.setdefault(one["policy"] if one["turn"] else "adaptive, learning", []).append(one)
    columns = {"Seconds": "seconds", "Joules": "joules"}
    columns |= {"External joules": "external_joules"} if result["external"] else {}
    rows = [
        [name, str(len(rounds)), *(_spread([one[key] for one in rounds]) for key in columns.values())]
        for name, rounds in groups.items()
    ]
    return ["Policy", "Rounds", *columns], rows


def _spread(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    deviation = f" ± {statistics.stdev(known):.2f}" if len(known) > 1 else ""
    return f"{statistics.fmean(known):.2f}{deviation}" if known else "-"


def _method(result: Result) -> str:
    rounds = f"A round is {result['batches']:,} minibatches. Figures are means ± standard deviations."
    if not result["deadline"]:
        return f"{rounds} The device cannot be paced, so every round ran under its own governors."
    return (
        f"{rounds} governor is the device's own governors, and max is top clocks. adaptive began cold, with a deadline "
        f"of {result['deadline']:.1f} s, {DEADLINE_RATIO:g} times a round at top clocks. After it had learnt, the "
        "three took turns in rotating order. The energy of a search between rounds is added to the round before it."
    )


def _saved_plot(result: Result, folder: Path) -> str:
    files = plot.files(drawn := plot.rounds_plot(result["rounds"]))
    for kind in files.keys() - {"svg"}:
        (folder / f"{PLOT}.{kind}").write_bytes(files[kind])
    lack = " For a PDF, copy this folder to a machine with BoFL's extra plots, and run bofl proof --draw FOLDER."
    return page.plot(PLOT, drawn.title, drawn.note + lack * ("pdf" not in files), files)


def _covered(result: Result, basis: str) -> str:
    """What the energy of a comparison covers. A round on a machine with cards is charged only those that it uses."""
    if basis == "external":
        return f"{in_words(result['external']['covers'])}, by the external meter"
    own = in_words(next((one["covers"] for one in result["rounds"] if one["covers"]), result["device"]["covers"]))
    return f"{own}, plus {result['device']['missed_watts']:g} W assumed for the rest" if basis == "allowance" else own


def _saving(result: Result) -> str:
    device, basis = result["device"], result["deciding_basis"]
    if not (decided := [one for one in result["comparisons"] if one["basis"] == basis]):
        lacks = {"no knob that can be set": not result["knobs"], "no meter": not device["power_source"]}
        if lack := " and ".join(what for what, lacking in lacks.items() if lacking):
            return f"none can be measured, since the agent has {lack}"
        return "none is claimed, since no turn of the three policies was completed and measured"
    return f"{'; '.join(map(_claim, decided))}; for {_covered(result, basis)}"


def _claim(one: Result) -> str:
    against, saving = f"against {BASELINES[one['baseline']]}", one["saving_percent"]
    if one["margin_percent"] is None:
        return f"none is claimed {against}, since {one['turns']} of the {LEAST_TURNS} turns needed were measured"
    margin = f"± {one['margin_percent']:.1f}"
    if one["verdict"] == "undecided":
        return f"none shown {against} ({percent_text(saving)} {margin})"
    return f"{'a LOSS of ' * (saving < 0)}{percent_text(abs(saving))} {margin} {against}"


def _savings(result: Result) -> words.Table:
    rows = [
        [
            *(_covered(result, one["basis"]), BASELINES[one["baseline"]], str(one["turns"])),
            *(percent_text(one["saving_percent"]), figure(one["margin_percent"], "± {:.1f}")),
            VERDICTS[one["verdict"]] if one["basis"] == result["deciding_basis"] else "-",
        ]
        for one in result["comparisons"]
    ]
    return ["Energy of", "Against", "Turns", "Saving", "Margin", "Verdict"], rows


def _estimate(result: Result) -> str | None:
    """The saving that users are told in each round's report, beside the one that was measured."""
    turns = [one for one in result["rounds"] if one["turn"]]
    told = pooled_saving_percent((one["joules"], one["estimated_governors_joules"]) for one in turns)
    measured = [one for one in result["comparisons"] if (one["basis"], one["baseline"]) == ("meter", "governor")]
    if told is None or not measured:
        return None
    shown = percent_text(measured[0]["saving_percent"])
    return f"the agent reported {percent_text(told)} saved against the governors, where its meter showed {shown}"


def _knob(knob: str, pins: Sequence[Result], slowdowns: dict[str, float | None]) -> str:
    trials = [trial for trial in pins if trial["clock"] == knob]
    held = f"{knob} read back as set at {sum(trial['held'] for trial in trials)} of {len(trials)} levels"
    if knob not in slowdowns:
        return held
    if slowdown := slowdowns[knob]:
        return f"{held}; at its lowest, the model takes {slowdown:.2f} times as long"
    return f"{held}; it does not change this model's speed beyond the noise"


def _meter(meter: Result) -> str:
    lag = "unknown" if meter.get("lag_seconds") is None else f"{meter['lag_seconds']:.2f} s"
    return f"the {meter['power_source']}, for {words.coverage(meter)}; its lag is {lag}"


def _difference(rounds: Sequence[Result]) -> str:
    """How the two meters compare, over the rounds that no search followed."""
    both = [one for one in rounds if one["joules"] and one["external_joules"] and not one["search_seconds"]]
    if not both:
        return ""
    own, external = (sum(one[key] for one in both) for key in ("joules", "external_joules"))
    watts = _spread([(one["external_joules"] - one["joules"]) / one["seconds"] for one in both])
    return f"; in {len(both)} rounds it read {external / own:.2f} times the agent's meter, a difference of {watts} W"

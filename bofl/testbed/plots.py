"""The plots of a job and of a comparison. The dashboard shows them, and the commands write them as PDF and CSV."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from bofl.figures.plot import COLOURS, INK, Panel, Plot, Rule, Series, Shade, style
from bofl.testbed.comparison import COSTS, INCOMPLETE, NOT_REACHED
from bofl.testbed.store import Row
from bofl.testbed.targets import FINAL, Curve, Target, to_target
from bofl.testbed.timeline import STAGES, column

# Work on the model is blue or green, the way to it and back is warm, and the rest is grey. Hatches are for print.
STAGE_STYLES: dict[str, dict[str, Any]] = {
    "start-up": {"colour": "#e69f00", "hatch": "/"},
    "loading": {"colour": "#56b4e9", "hatch": "\\"},
    "training": {"colour": "#0072b2", "hatch": ""},
    "validation": {"colour": "#009e73", "hatch": "."},
    "wrap-up": {"colour": "#9ad0c2", "hatch": "|"},
    "evaluation": {"colour": "#cc79a7", "hatch": "x"},
    "transfer": {"colour": "#d55e00", "hatch": "-"},
    "search": {"colour": "#f0e442", "hatch": "+"},
    "idle": {"colour": "#dde2e8", "hatch": ""},
    "other": {"colour": "#999999", "hatch": ""},
}
PALE, GREY, DARK_GREY, RED = "#a9cfe8", "#dde2e8", "#555555", "#b3261e"
_OUTCOME_STYLES: dict[str, dict[str, Any]] = {
    "on time": {"colour": COLOURS[5]},
    "late, but used": {"colour": COLOURS[4], "hatch": "/"},
    "lost an update": {"colour": RED, "hatch": "x"},
}
LOG_SPAN = 1000  # a metric whose values differ by this factor gets a logarithmic axis
# A plot of a metric is against one of these: its name, then the column of a round, and the axis.
_ACROSS = {
    "metric_by_round": ("round", "Round", ""),
    "metric_by_time": ("total_seconds", "Time so far", "s"),
    "metric_by_energy": ("total_joules", "Whole energy so far", "J"),
    "metric_by_energy_above_idle": ("total_joules_above_idle", "Energy above idle so far", "J"),
}
_GAP_NOTE = (
    "Some of a job's energy was not measured. It is left out if its case has other repeats, and else shows too little."
)
_LARGER_UNITS = {"s": ((36_000, 3600, "h"), (600, 60, "min")), "J": ((5e6, 1e6, "MJ"), (5e3, 1e3, "kJ"))}


class _Axis(NamedTuple):
    """An axis in a unit that suits its values."""

    label: str
    divisor: float

    @classmethod
    def of(cls, words: str, unit: str, values: Sequence[float | None], emulated: bool) -> "_Axis":
        """A figure travels without its page, so the axis itself says that an energy is emulated."""
        most = max(filter(None, values), default=0)
        _, divisor, shown = next((one for one in _LARGER_UNITS.get(unit, ()) if most >= one[0]), (0, 1, unit))
        inside = shown + ", emulated" * (emulated and unit == "J")
        return cls(f"{words} ({inside})" if inside else words, divisor)

    def scaled(self, values: Sequence[float | None]) -> list[float | None]:
        return [value if value is None or self.divisor == 1 else value / self.divisor for value in values]


def job_plots(job: Row, target: Target) -> dict[str, Plot]:
    """The plots of a job from `views.job`, by name. One that reports no metric has none of that."""
    result = to_target(job, target)
    plots = {
        "energy_by_round": _energy_by_stage(job),
        "training_by_round": _training(job),
        "time_by_round": _times(job),
    }
    return plots | _metric_plots({"": [job]}, result["metric"], result if result["goal"] else None)


def compare_plots(comparison: Row) -> dict[str, Plot]:
    """The plots of a result of `compare`, by name. Those with nothing to show are left out."""
    jobs = {job["job"]: job for job in comparison["jobs"]}
    groups: dict[str, list[Row]] = {}
    for case in comparison["cases"]:
        own = [jobs[one] for one in case["jobs"]]
        if ended := [job for job in own if not job["left_out_because"]]:
            groups[case["label"]] = ended
        else:  # so that jobs can be watched as they run
            groups.update({f"{job['label']} ({job['state']})": [job] for job in own if job["by_round"]})
    if not groups:
        return {}
    plots, to_target_names = {}, [f"{name}_to_target" for name in COSTS]
    if any(job["figures"] for job in jobs.values()):
        if comparison["target"]:
            plots["to_target"] = _means(comparison, "Time and energy to the target", to_target_names)
        plots["totals"] = _means(comparison, "The whole job", [*COSTS, FINAL])
    if differences := _differences(comparison, to_target_names) or _differences(comparison, list(COSTS)):
        plots["differences"] = differences
    plots |= _metric_plots(groups, comparison["metric"], comparison["target"])
    return plots | {"energy_by_round": _energy_of_cases(groups)}


def _column(job: Row, name: str) -> list[Any]:
    return [row.get(name) for row in job["by_round"]]


def _by_round(job: Row, title: str, panel: Panel, note: str, shades: Sequence[Shade] = ()) -> Plot:
    ends = (rounds[0] - 0.6, rounds[-1] + 0.6) if (rounds := _column(job, "round")) else None
    return Plot(title, "Round", [panel], "integer", note, [one for one in shades if one.spans], ends)


def _shade(job: Row, name: str, colour: str, flag: str) -> Shade:
    return Shade(name, colour, [(row["round"] - 0.5, row["round"] + 0.5) for row in job["by_round"] if row.get(flag)])


def _energy_by_stage(job: Row) -> Plot:
    rounds, known = _column(job, "round"), _column(job, "known_joules")
    axis = _Axis.of("Whole energy", "J", known, job["emulated"])
    stages = {stage: _column(job, column(stage, "joules")) for stage in STAGES}
    if not any(any(joules) for joules in stages.values()):  # as in a database that no collector has migrated
        stages["other"] = known
    bars = [Series(name, "bar", rounds, axis.scaled(j), **STAGE_STYLES[name]) for name, j in stages.items() if any(j)]
    note = " ".join(filter(None, [job["coverage"], job["unmeasured_note"], job["energy_note"]]))
    gaps = _shade(job, "not all measured", "#fdebd0", "lower_bound")
    return _by_round(job, "Energy by round", Panel(axis.label, bars), note, [gaps])


def _training(job: Row) -> Plot:
    rounds, measured = _column(job, "round"), _column(job, "train_joules")
    axis = _Axis.of("Training's energy", "J", measured, job["emulated"])
    governors, top = (axis.scaled(_column(job, f"{name}_joules")) for name in ("governors", "top"))
    series = [
        Series("as it ran", "bar", rounds, axis.scaled(measured), colour=PALE),
        Series("under the governors", "points", rounds, governors, colour=COLOURS[1], marker="diamond"),
        Series("at top clocks", "tick", rounds, top, colour=INK),
    ]
    note = "The baselines are the agents' estimates for the same work. No waiting is in any of the three."
    return _by_round(job, "Training against the baselines", Panel(axis.label, [s for s in series if any(s.y)]), note)


def _times(job: Row) -> Plot:
    rows, rounds = job["by_round"], _column(job, "round")
    axis = _Axis.of("Time", "s", _column(job, "seconds"), False)
    outcomes = ["lost an update" if row["lost"] else "late, but used" if row["late"] else "on time" for row in rows]
    # With no update in, the server's wait can end just short of the deadline, so only its colour tells.
    waits = [row["seconds"] if row["reply_seconds"] is None else row["reply_seconds"] for row in rows]
    causes, series = _column(job, "cause"), []
    for name, look in _OUTCOME_STYLES.items():
        own = [wait if outcome == name else None for wait, outcome in zip(waits, outcomes, strict=True)]
        series.append(Series(name, "bar", rounds, axis.scaled(own), labels=causes, **look))
    rest = [row["seconds"] - wait for row, wait in zip(rows, waits, strict=True)]
    series.append(Series("evaluation and the rest", "bar", rounds, axis.scaled(rest), colour=GREY))
    series.append(Series("deadline", "tick", rounds, axis.scaled(_column(job, "deadline")), colour=INK))
    note = "A bar's lower part is the server's wait for the updates, from its send."
    return _by_round(job, "Time by round", Panel(axis.label, [one for one in series if any(one.y)]), note)


def _metric_plots(groups: dict[str, list[Row]], metric: str | None, target: Row | None) -> dict[str, Plot]:
    """A metric against rounds, time and both energies, with a line for each group of repeats."""
    every_job = [job for jobs in groups.values() for job in jobs]
    curves = {job["job"]: curve for job in every_job if metric and (curve := Curve.of(job, metric))}
    if not (numbers := [value for curve in curves.values() for value in curve.numbers]):
        return {}
    first, emulated = next(iter(curves.values())), any(job["emulated"] for job in every_job)
    name = first.name.capitalize() if "/" not in first.name else first.name
    y_label, log = _Axis.of(name, first.unit, (), False).label, 0 < LOG_SPAN * min(numbers) < max(numbers)
    rules = [Rule("target", y=target["value"], colour=DARK_GREY)] if target and (target["value"] > 0 or not log) else []
    plots = {}
    for plot, (across, words, unit) in _ACROSS.items():
        axis = _Axis.of(words, unit, [x for job in every_job for x in _column(job, across)], emulated)
        lines, note = [], _repeats_note(groups)
        for index, (label, jobs) in enumerate((_measured(groups) if unit == "J" else groups).items()):
            rounds = _common([_evaluated(job, curves[job["job"]]) for job in jobs if job["job"] in curves])
            lines.append(_line(label, rounds, across, "value", axis, None, style(index)))
        if unit == "J":
            note += f" {_energy_note(every_job)}"
        panel = Panel(y_label, lines, rules, from_zero=False, log=log)
        title = f"{name} against {words.removesuffix(' so far').lower()}"
        plots[plot] = Plot(title, axis.label, [panel], "number" if unit else "integer", note.strip())
    return plots


def _has_gap(job: Row) -> bool:
    """Whether a round's energy is unknown or, in a comparison, the job lacks boards that the others have."""
    return None in _column(job, "joules") or bool(job.get("figures") and job["figures"]["joules"]["shortfall"])


def _energy_note(jobs: Sequence[Row]) -> str:
    """What the energies of these jobs cover, and what they lack."""
    coverages = {job["coverage"] for job in jobs}
    notes = [*coverages] if len(coverages) == 1 else ["The jobs' energies do not all cover the same."]
    notes += ["Energy leaves out nodes that sent no data."] * any(job["unmeasured_nodes"] for job in jobs)
    return " ".join(notes + [_GAP_NOTE] * any(map(_has_gap, jobs)))


def _measured(groups: dict[str, list[Row]]) -> dict[str, list[Row]]:
    """Each group less its jobs whose energy was not all measured. If it has no others, its label says so."""
    measured = {}
    for label, jobs in groups.items():
        whole = [job for job in jobs if not _has_gap(job)]
        measured[label if whole else ", ".join(filter(None, [label, "not all energy measured"]))] = whole or jobs
    return measured


def _evaluated(job: Row, curve: Curve) -> list[Row]:
    """The job's rounds that have the metric, with its `value`. Round 0 has cost nothing."""
    start = {across: 0 for across, _, _ in _ACROSS.values()}
    pairs = zip([start, *job["by_round"]], [curve.initial, *curve.values], strict=True)
    return [{**row, "value": None if math.isnan(value) else value} for row, value in pairs if value is not None]


def _common(repeats: Sequence[Sequence[Row]]) -> list[list[Row]]:
    """For each round that every repeat has, their rows. A mean over fewer would jump where one repeat ends."""
    by_round = [{row["round"]: row for row in rows} for rows in repeats]
    shared = [number for number in by_round[0] if all(number in one for one in by_round)] if by_round else []
    return [[one[number] for one in by_round] for number in shared]


def _line(
    name: str, rounds: list[list[Row]], x: str, y: str, across: _Axis | None, up: _Axis | None, look: Row
) -> Series:
    """The mean of the repeats in each round, in a band from the least to the greatest."""

    def over_repeats(key: str, combine: Any, axis: _Axis | None) -> list[float | None]:
        columns = [[row[key] for row in rows] for rows in rounds]
        combined = [None if None in values else combine(values) for values in columns]
        return axis.scaled(combined) if axis else combined

    low, high = (over_repeats(y, end, up) if rounds and len(rounds[0]) > 1 else None for end in (min, max))
    means = over_repeats(x, statistics.mean, across), over_repeats(y, statistics.mean, up)
    return Series(name, "line", *means, low, high, labels=[f"round {rows[0]['round']}" for rows in rounds], **look)


def _repeats_note(groups: dict[str, list[Row]]) -> str:
    if all(len(jobs) == 1 for jobs in groups.values()):
        return ""
    uneven = any(len({job["rounds"] for job in jobs}) > 1 for jobs in groups.values())
    note = "A line is the mean of a case's repeats in each round, and its band their range."
    return note + " It ends with the case's shortest repeat." * uneven


def _energy_of_cases(groups: dict[str, list[Row]]) -> Plot:
    jobs = [job for own in groups.values() for job in own]
    joules = [one for job in jobs for one in _column(job, "joules")]
    axis = _Axis.of("Whole energy", "J", joules, any(job["emulated"] for job in jobs))
    lines = [
        _line(label, _common([job["by_round"] for job in own]), "round", "joules", None, axis, style(index))
        for index, (label, own) in enumerate(_measured(groups).items())
    ]
    note = f"{_repeats_note(groups)} {_energy_note(jobs)}"
    return Plot("Energy by round", "Round", [Panel(axis.label, lines)], "integer", note.strip())


def _means(comparison: Row, title: str, names: Sequence[str]) -> Plot:
    """For each figure, a panel with each case's mean, its interval and its repeats."""
    panels = [_mean_panel(comparison, figure) for figure in comparison["figures"] if figure["name"] in names]
    return Plot(title, "Case", panels, "category", " ".join(comparison["notes"]))


def _mean_panel(comparison: Row, figure: Row) -> Panel:
    name, labels = figure["name"], [case["label"] for case in comparison["cases"]]
    own = [(job, job["figures"][name]) for job in comparison["jobs"] if job["figures"]]
    axis = _Axis.of(figure["label"], figure["unit"], [one["value"] for _, one in own], comparison["emulated"])
    mean, low, high = (
        axis.scaled([case["figures"][name][part] for case in comparison["cases"]]) for part in ("mean", "low", "high")
    )
    repeated = any(len(case["jobs"]) > 1 for case in comparison["cases"])
    words = "mean, 95% interval" if repeated else ""
    if name == FINAL:  # a bar would have to start at 0, where no difference shows
        series = [Series("", "points", labels, mean, low, high, colour=COLOURS[0], marker="square")]
    else:
        series = [Series(words, "bar", labels, mean, low, high, colour=PALE)]

    def dots(words: str, marker: str, colour: str, shortfalls: object) -> Series:
        shown = [(job, one["value"]) for job, one in own if shortfalls == one["shortfall"] and one["value"] is not None]
        x, jobs = [job["case"] for job, _ in shown], [job["job"] for job, _ in shown]
        y = axis.scaled([value for _, value in shown])
        return Series(words, "points", x, y, labels=jobs, colour=colour, marker=marker)

    kinds = [dots("one repeat", "circle", DARK_GREY, None)] if repeated else []
    kinds += [dots("ended short of the target", "x", RED, NOT_REACHED)]
    kinds += [dots("not all measured: at least", "triangle", RED, INCOMPLETE)]
    return Panel(axis.label, series + [one for one in kinds if one.x], from_zero=name != FINAL)


def _differences(comparison: Row, names: Sequence[str]) -> Plot | None:
    """Each case against its baseline. Intervals of paired differences can be far narrower than those of the means."""
    cases = [case for case in comparison["cases"] if case["baseline"]]
    labels, panels = [case["label"] for case in cases], []
    baselines = {case["baseline"] for case in cases}
    zero = Rule(next(iter(baselines)) if len(baselines) == 1 else "its baseline", y=0)
    for figure in (one for one in comparison["figures"] if one["name"] in names):
        found = [case["figures"][figure["name"]]["difference"] or {} for case in cases]
        mean, low, high = ([one.get(part) for one in found] for part in ("percent", "percent_low", "percent_high"))
        if any(one is not None for one in mean):
            words = "mean, 95% interval" if any(one is not None for one in low) else ""
            points = Series(words, "points", labels, mean, low, high, colour=COLOURS[0], marker="square")
            inside = "% change" + ", emulated" * (comparison["emulated"] and figure["unit"] == "J")
            panels.append(Panel(f"{figure['label']} ({inside})", [points], [zero], from_zero=False))
    pairs = (f"{case['label']} is set against {case['baseline']}." for case in cases if len(baselines) > 1)
    notes = [*pairs, *comparison["notes"]]
    return Plot("Against the baseline", "Case", panels, "category", " ".join(notes)) if panels else None

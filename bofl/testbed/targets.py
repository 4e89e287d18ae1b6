"""The time and energy that a job took to bring a metric to a target.

They run from the job's start to the end of the round in which the target has held for so many evaluations in a row.
The energy is given twice: whole, and as the part above the boards' idle power, which is what CoLExT reports.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bofl.figures import EVALUATIONS_HELD, reached_at
from bofl.figures.words import counted
from bofl.testbed.store import Row

ACCURACY = "accuracy"  # stands for whichever metric the job's server took for that
FINAL = "final_metric"  # among a comparison's figures, the last value of the target's metric
SOURCES = ("server", "evaluate", "train")  # of a metric. A name without one is looked for in this order.
MOST_HELD, MOST_LISTED = 1000, 12
# What the words of a metric's name say of it. Apps report a share or a rate either from 0 to 1 or in percent.
_SHARES = {"accuracy", "acc", "auc", "auroc", "auprc", "f1", "precision", "recall", "iou", "miou", "dice", "map"}
_RATES = {"error", "err", "wer", "cer"}
_LOSSES = {"loss", "logloss", "mlogloss", "mse", "rmse", "mae", "nll", "perplexity", "ppl"}
_SCORES = {"reward", "r2", "bleu", "rouge", "psnr", "ssim", "ndcg"}
_TARGET = re.compile(r"(?P<sign>[<≤>≥])?=? *(?P<number>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?) *(?P<percent>%)?", re.I)


@dataclass(frozen=True)
class Target:
    """What the user asked for. With no `value` it only chooses a metric, and with no `metric` it is the job's first."""

    value: float | None = None
    metric: str | None = None
    hold: int = EVALUATIONS_HELD
    falls: bool | None = None  # None if the metric's name is to tell
    percent: bool = False

    @classmethod
    def parse(cls, text: str | None, metric: str | None = None, hold: str | int | None = None) -> "Target":
        """Read a target such as 0.95, 95, 95% or <0.3. Raises ValueError, in words for the user."""
        held = str(EVALUATIONS_HELD if hold in (None, "") else hold).strip()
        if not (re.fullmatch("[0-9]{1,4}", held) and 1 <= int(held) <= MOST_HELD):
            raise ValueError(f"a target must hold for 1 to {MOST_HELD:,} evaluations, not {held[:20]!r}")
        if not (text := (text or "").strip()):
            return cls(None, metric or None, int(held))
        if not (found := len(text) < 100 and _TARGET.fullmatch(text)) or not math.isfinite(
            value := float(found["number"])
        ):
            raise ValueError(f"{text[:20]!r} is no target: write a number such as 0.95, 95% or, for a fall, <0.3")
        falls = found["sign"] in "<≤" if found["sign"] else None
        return cls(value, metric or None, int(held), falls, bool(found["percent"]))


@dataclass(frozen=True)
class Curve:
    """One metric of one job, as people read it: a share is in percent, however the app reports it."""

    name: str
    values: list[float | None]  # by round: None with no evaluation, and NaN for one that gave no number
    initial: float | None  # the server's evaluation before the first round
    factor: float  # by which the app's values were multiplied
    in_percent: bool  # the app's own values, if it is a share or a rate

    @classmethod
    def of(cls, job: Row, name: str | None) -> "Curve | None":
        """The metric of that full name in a job from `views.job`, or None if it has none."""
        if name is None or name not in metric_names(job):
            return None
        initial, *values = (_reported(row, name) for row in (job["initial"] or {}, *job["by_round"]))
        if name == ACCURACY and job.get("accuracy_source") == "evaluate":  # round 0 has only the server's
            initial = None
        in_percent = _in_percent([initial, *values]) or name in job.get("in_percent", ())
        factor = 100 if _words(name) & _SHARES and not in_percent and not _falls(name) else 1
        return cls(name, [one and one * factor for one in values], initial and initial * factor, factor, in_percent)

    @property
    def unit(self) -> str:
        return "%" if _words(self.name) & _SHARES and not _falls(self.name) else ""

    @property
    def numbers(self) -> list[float]:
        return [value for value in self.values if value is not None and not math.isnan(value)]

    @property
    def last(self) -> float | None:
        """The last evaluation's value. A job that diverged has none, and is not given an earlier one."""
        value = next((one for one in reversed(self.values) if one is not None), None)
        return None if value is None or math.isnan(value) else value

    def text(self, value: float) -> str:
        return f"{value:.5g}{self.unit}"


def metric_names(*jobs: Row) -> list[str]:
    """The metrics that a target can be set for, the likeliest first."""
    rounds = [row for job in jobs for row in job["by_round"]]
    names = dict.fromkeys(name for row in rounds for name in row["metrics"])
    return [ACCURACY] * any(row["accuracy"] is not None for row in rounds) + sorted(names, key=_rank)


def full_name(metric: str | None, names: Sequence[str]) -> str | None:
    """Which of `metric_names` the user means, by a name that may lack its source, or by none."""
    wanted = [metric, *(f"{source}/{metric}" for source in SOURCES)] if metric else names
    return next((one for one in wanted if one in names), None)


def main_metric(metrics: Mapping[str, float | None]) -> Row | None:
    """The `name` and `value` of the likeliest of these, to stand for an accuracy where an app reports none."""
    name = min(metrics, key=_rank, default=None)
    return None if name is None else {"name": name, "value": metrics[name]}


def accuracy_percent(accuracy: float | None, greatest: float | None) -> float | None:
    """An accuracy in percent. The job's `greatest` tells the unit: one that has fallen to 1% does not have 100%."""
    return accuracy if _in_percent([greatest]) else accuracy and 100 * accuracy


def agree_on_percent(jobs: Sequence[Row]) -> None:
    """Have jobs of one app read each share alike. Alone, one that is stuck at 1% would be taken to have 100%."""
    curves = (Curve.of(job, name) for job in jobs for name in metric_names(job) if _words(name) & (_SHARES | _RATES))
    names = sorted({curve.name for curve in curves if curve and curve.in_percent})
    for job in jobs:
        job["in_percent"] = names
        if ACCURACY in names:
            job["accuracy_percent"] = job["accuracy"]


def to_target(job: Row, target: Target, names: Sequence[str] = ()) -> Row:
    """How a job from `views.job` fared. `words` says it in a sentence, and `value` and `best` are in `unit`.

    `state` is "reached", "not reached", "no metric", "refused" for a target that makes no sense for the metric, or
    None if no value was asked for. With `lower_bound`, the energies leave out a gap or a board.
    The metric is chosen among `names`, by default the job's own, so that several jobs can be judged on the same.
    """
    result: Row = dict.fromkeys(("state", "value", "falls", "best", "goal", "words", "round", "seconds", "joules"))
    result.update(joules_above_idle=None, metric=target.metric, unit="", hold=target.hold, lower_bound=False)
    if (curve := Curve.of(job, full_name(target.metric, names or metric_names(job)))) is None:
        asked = target.metric or target.value is not None
        return {**result, "state": "no metric", "words": _no_metric(job, target.metric)} if asked else result
    result.update(metric=curve.name, unit=curve.unit, falls=_falls(curve.name))
    if target.value is None:
        return result
    try:
        value, falls = _resolved(target, target.value, curve)
    except ValueError as error:
        return {**result, "state": "refused", "words": str(error)}
    best = (min if falls else max)(curve.numbers, default=None)
    held = "in one evaluation" if target.hold == 1 else f"for {target.hold} evaluations in a row"
    goal = f"{curve.name} at {curve.text(value)} or {'less' if falls else 'more'} {held}"
    result.update(value=value, falls=falls, best=best, goal=goal)
    # Rounded, since 100 * 0.57 falls just short of 57.
    index = reached_at([one and float(f"{one:.12g}") for one in curve.values], value, target.hold, falls)
    if index is None:
        words = f"Not reached: {goal}." + ("" if best is None else f" The best was {curve.text(best)}.")
        if (count := sum(one is not None for one in curve.values)) < target.hold:
            words += f" It has had only {counted(count, 'evaluation')}."
        return {**result, "state": "not reached", "words": words}
    row = job["by_round"][index]
    result.update({name: row[f"total_{name}"] for name in ("seconds", "joules", "joules_above_idle")})
    result["lower_bound"] = row["total_lower_bound"]
    whole, above = (_joules_text(result[name], result["lower_bound"]) for name in ("joules", "joules_above_idle"))
    words = f"Reached in round {row['round']}: {goal}. It took {result['seconds']:,.0f} s. "
    words += f"The whole energy was {whole}, and that above idle power {above}."
    return {**result, "state": "reached", "round": row["round"], "words": words}


def _resolved(target: Target, value: float, curve: Curve) -> tuple[float, bool]:
    """The target in the curve's unit, and whether the metric must fall to it."""
    name, words = curve.name, _words(curve.name)
    typed = f"{value:g}{'%' * target.percent}"
    if (falls := _falls(name) if target.falls is None else target.falls) is None:
        raise ValueError(f"The name {name} does not say which way is better: write the target as >{typed} or <{typed}.")
    if curve.unit:
        if not 0 < value <= 100:
            raise ValueError(f"{typed} is no target for {name}: give a share such as 0.95, or a percentage up to 100.")
        return float(f"{100 * value:.12g}") if value <= 1 and not target.percent else value, falls
    if target.percent and words & _LOSSES:
        raise ValueError(f"{typed} is no target for {name}, which is no percentage.")
    if value < 0 and target.falls is None and falls:
        raise ValueError(f"{typed} is no target for {name}. If that can fall below 0, write <{typed}.")
    as_percent = target.percent or (words & _RATES and not words & _LOSSES and value > 1)
    return float(f"{value / 100:.12g}") if as_percent and not curve.in_percent else value, falls


def _no_metric(job: Row, metric: str | None) -> str:
    if not (names := metric_names(job)):
        return "The job has reported no metric."
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return f"The job has no metric {metric!r}. It has {', '.join(names[:MOST_LISTED])}{more}."


def _reported(row: Row, name: str) -> float | None:
    """A round's value of a metric. The collector keeps NaN and infinity as a name without a value."""
    if name == ACCURACY:
        return math.nan if row.get("accuracy_is_nan") else row.get("accuracy")
    if name not in (metrics := row.get("metrics") or {}):
        return None
    return math.nan if metrics[name] is None else float(metrics[name])


def _rank(name: str) -> tuple[bool, ...]:
    source = name.partition("/")[0]
    return source == "train", not _words(name) & _SHARES, _falls(name) is None, source != "server"


def _in_percent(values: Iterable[float | None]) -> bool:
    return any(value is not None and value > 1.001 for value in values)  # a weighted mean of ones may round up


def _words(name: str) -> set[str]:
    """The words of a name such as evaluate/valF1 or acc5, with and without their digits."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return {*re.findall("[a-z]+", spaced), *re.findall("[a-z]+[0-9]+", spaced), *re.findall("[a-z]+", name.lower())}


def _falls(name: str) -> bool | None:
    """Whether less is better, or None if the name does not say. A dice_loss is a loss."""
    words = _words(name)
    return True if words & (_LOSSES | _RATES) else False if words & (_SHARES | _SCORES) else None


def _joules_text(joules: float | None, lower_bound: bool) -> str:
    return "unknown" if joules is None else f"{'at least ' * lower_bound}{joules:,.0f} J"

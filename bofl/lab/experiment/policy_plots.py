"""The plots of one job of a policy: its rounds, and the front that it found."""

from collections.abc import Callable, Mapping

from bofl.figures.plot import Panel, Plot, Rule, Series
from bofl.figures.words import counted
from bofl.lab.experiment.cases import Case
from bofl.lab.plots import ENERGY_LABEL, TIME_LABEL, by_round, cost_series, curve, look_of, near_front
from bofl.lab.trial import Score, Trial
from bofl.pacing.planner import lower_hull
from bofl.tables import Table

PHASES = (
    "Shades mark the phase in which each round began, as in the BoFL paper: exploration, construction of the "
    "Pareto front, and exploitation."
)
FRONTS = (
    "A setting is one level of each clock. The hull joins those settings of the Pareto front that no mix of two others "
    "beats, and a round is planned on it. The lower a policy's hull, the more it can save."
)
BASELINES = {  # each one's name, and the policy that it is drawn like
    "top_joules": ("top clocks", "max"),
    "governors_joules": ("governors", "governor"),
    "oracle_joules": ("oracle", "oracle"),
}
LATE_MARKS = {True: ("late, avoidable", "#e8000b", "square"), False: ("late at top clocks too", "#000000", "diamond")}


def energy_by_round(case: Case, trial: Trial) -> Plot:
    rounds, numbers = trial.rounds, range(1, len(trial.rounds) + 1)
    lines = [
        curve(name, numbers, [getattr(one, field) for one in rounds], **look_of(policy))
        for field, (name, policy) in BASELINES.items()
        if getattr(rounds[0], field)
    ]
    lines.append(curve(case.policy, numbers, [one.joules for one in rounds], **look_of(case.policy)))
    panel = Panel("Energy of the round (J)", [*lines, *_late_marks(trial, lambda one: one.joules)], from_zero=False)
    return by_round(f"Energy of {case}", "", [panel], [one.phase for one in rounds])


def lateness_by_round(case: Case, trial: Trial) -> Plot:
    def over(one: Score) -> float:
        return one.seconds - one.deadline

    look = {"colour": look_of(case.policy)["colour"]}
    line = curve(case.policy, range(1, len(trial.rounds) + 1), [*map(over, trial.rounds)], **look)
    panel = Panel(
        "End of the round, after its deadline (s)", [line, *_late_marks(trial, over)], [Rule("deadline", y=0)], False
    )
    return by_round(f"The job that was late most: {case}", "A round above the deadline's line was late.", [panel])


def front(case: Case, found: Mapping[Case, Table], truth: Table | None) -> Plot:
    """The settings that one of the jobs `found`. Without the `truth`, all that they found stands in for it."""
    around = truth or {setting: cost for costs in found.values() for setting, cost in costs.items()}
    own = {setting: (truth or {}).get(setting, cost) for setting, cost in found[case].items()}
    near, look = near_front(own, around), look_of(case.policy)
    series = [cost_series("true hull", "line", lower_hull(truth), **look_of("oracle"))] if truth else []
    series.append(cost_series("settings measured", "points", near, **look))
    series.append(cost_series("their hull", "line", near_front(lower_hull(own), around), colour=look["colour"]))
    beyond = f", {len(own) - len(near)} of them beyond the plot" * (len(near) < len(own))
    drawn = "at its cost in the table" if truth else "as measured; --table adds the true hull"
    note = f"It measured {counted(len(own), 'setting')}{beyond}. Each is drawn {drawn}."
    return Plot(f"The front of {case}", TIME_LABEL, [Panel(ENERGY_LABEL, series, from_zero=False)], note=note)


def _late_marks(trial: Trial, height: Callable[[Score], float]) -> list[Series]:
    marks = []
    for avoidable, (name, colour, marker) in LATE_MARKS.items():
        if late := {
            at: height(one) for at, one in enumerate(trial.rounds, 1) if one.late and one.avoidable == avoidable
        }:
            marks.append(Series(name, "points", list(late), list(late.values()), colour=colour, marker=marker))
    return marks

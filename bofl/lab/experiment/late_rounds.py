"""What a comparison of policies says of its late rounds: how many, whose, which, by how much, and why."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bofl.figures.plot import Panel, Plot, Series
from bofl.figures.words import counted, rounds_in_words
from bofl.lab.experiment.cases import Case
from bofl.lab.experiment.policy_plots import LATE_MARKS, lateness_by_round
from bofl.lab.experiment.report import Section
from bofl.lab.experiment.sheets import Column, Sheet
from bofl.lab.trial import Trial, count_late

MOST_JOBS = 12  # that the table lists
COLUMNS = [
    Column("Job", "its policy, its deadline and its seed", lambda one: str(one.case), text=True),
    Column(
        "Avoidably late",
        "the rounds that top clocks would have finished in time, or clearly sooner",
        lambda one: rounds_in_words(one.avoidable),
        text=True,
    ),
    Column(
        "Late at top clocks too",
        "the rounds whose work could not be done by the deadline at any setting",
        lambda one: rounds_in_words(one.unavoidable),
        text=True,
    ),
    Column("Latest by", "the longest that a round ran past its deadline", lambda one: f"{one.most_seconds:.3f} s"),
]


class LateJob(NamedTuple):
    """A job's late rounds, by their numbers from 1."""

    case: Case
    avoidable: list[int]
    unavoidable: list[int]
    most_seconds: float

    @classmethod
    def of(cls, case: Case, trial: Trial) -> "LateJob":
        late = [(number, one.avoidable) for number, one in enumerate(trial.rounds, 1) if one.late]
        avoidable, unavoidable = ([number for number, kind in late if kind == wanted] for wanted in (True, False))
        return cls(case, avoidable, unavoidable, max(one.seconds - one.deadline for one in trial.rounds))


def late_in_words(trials: Mapping[Case, Trial]) -> str:
    late, avoidable, rounds = count_late(trials.values())
    if not late:
        return f"No round was late, of {rounds:,}."
    verb = "was" if late == 1 else "were"
    return f"{late:,} of {counted(rounds, 'round')} {verb} late, {avoidable or 'none'} of them avoidably."


def late_section(trials: Mapping[Case, Trial]) -> Iterator[Section]:
    """A section, if any round was late."""
    jobs = [LateJob.of(case, trial) for case, trial in trials.items() if count_late([trial]).late]
    if not jobs:
        return
    jobs.sort(key=lambda one: (-len(one.avoidable), -len(one.unavoidable)))
    worst = jobs[0].case
    plots = {"late-by-policy": _by_policy(trials), "late-by-round": lateness_by_round(worst, trials[worst])}
    text = late_in_words(trials)
    if len(jobs) > MOST_JOBS:
        text += f" The table has the worst {MOST_JOBS} of the {len(jobs)} jobs with one, and rounds.csv has them all."
    yield Section("Late rounds", text, plots, Sheet(COLUMNS, jobs[:MOST_JOBS]))


def _by_policy(trials: Mapping[Case, Trial]) -> Plot:
    policies = list(dict.fromkeys(case.policy for case in trials))
    counts = [count_late(trial for case, trial in trials.items() if case.policy == one) for one in policies]
    bars, rounds = [], counts[0].rounds
    for avoidable, colour, hatch in ((True, LATE_MARKS[True][1], "/"), (False, "#bbbbbb", "")):
        late = [one.avoidable if avoidable else one.late - one.avoidable for one in counts]
        if any(late):
            shares, labels = [100 * one / rounds for one in late], [f"{one} of {rounds}" for one in late]
            name = LATE_MARKS[avoidable][0]
            bars.append(Series(name, "bar", policies, shares, labels=labels, colour=colour, hatch=hatch))
    note = f"Over all deadlines and seeds, which makes {counted(rounds, 'round')} of each."
    return Plot("Late rounds of each policy", "Policy", [Panel("Late rounds (%)", bars)], "category", note)

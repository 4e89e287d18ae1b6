"""Compares policies with the user's own training command, on the agent's device."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.cli.agent import shown_levels
from bofl.figures import percent_text, saving_percent
from bofl.figures.coverage import in_words
from bofl.figures.words import counted
from bofl.lab.conditions import CONDITIONS
from bofl.lab.experiment.cases import Case
from bofl.lab.experiment.report import Report
from bofl.lab.experiment.results import policy_report
from bofl.lab.progress import progress_bar
from bofl.lab.replay import Work
from bofl.lab.sources import Source
from bofl.lab.training import NO_HURRY_SECONDS, Reports, covered_by_meter, scratch_task, train_until
from bofl.lab.trial import ORACLES, Score, Scorer, Trial, lateness, lateness_in_words
from bofl.tables import Table, TableError, profiles, top_cost
from bofl.testbed.processes import ProcessError

IGNORE_DEADLINES = ("max", "governor")  # so one job of each serves every deadline
ALLOWANCE = CONDITIONS["board"].allowance  # two runs of one round at top clocks differ a little


def compare_live(
    command: Sequence[str], socket: str, folder: Path, table: Source | None, cases: Sequence[Case], rounds: int
) -> Report:
    """Run `rounds` rounds of the command for each case, with its log in `folder`. The oracles need `table`."""
    covers = covered_by_meter(status := protocol.ask_once(socket, "status"))
    if not status["levels"]:
        raise ProcessError(f"this {status['title']} has no knob that the agent can set: bofl doctor says why")

    def job_of(case: Case) -> Case:
        return case._replace(ratio=0.0) if case.policy in IGNORE_DEADLINES else case

    first, governed = Case(0.0, "max", 0), Case(0.0, "governor", 0)  # the baselines; the first sets the deadlines
    jobs = list(dict.fromkeys([first, governed, *(job_of(case) for case in cases if case.policy not in ORACLES)]))
    runs: dict[Case, tuple[Reports, Table]] = {}
    top_seconds = 0.0
    with progress_bar() as progress:
        bar = progress.add_task("", total=len(jobs) * rounds)
        for job in jobs:
            progress.update(bar, description=f"{job.policy} at {job.ratio:g}x" if job.ratio else job.policy)

            def enough(reports: Reports) -> bool:
                progress.update(bar, completed=len(runs) * rounds + min(rounds, len(reports)))
                return len(reports) >= rounds

            searched = protocol.ask_once(socket, "status")["search"]["joules"]
            with scratch_task(socket) as task:
                deadline = job.ratio * top_seconds or NO_HURRY_SECONDS
                reports = train_until(enough, command, folder, socket, task, job.policy, deadline)[:rounds]
                _check_comparable(reports, job.policy)
                reports[0]["joules"] += protocol.ask_once(socket, "status")["search"]["joules"] - searched
                runs[job] = reports, _measured_costs(socket, task)
            top_seconds = statistics.median(report["seconds"] for report in runs[first][0])

    baseline = runs[first][0]
    trials, costs = {}, table.costs if table else None
    for case in cases:
        reports, found = runs.get(job_of(case), (baseline, {}))
        scores = [_score(case, case.ratio * top_seconds, costs, *pair) for pair in zip(reports, baseline, strict=True)]
        beside = zip(scores, runs[governed][0], strict=True)
        trials[case] = Trial([score._replace(governors_joules=report["joules"]) for score, report in beside], found)
    covered = in_words(baseline[0].get("covers") or covers)  # a round is charged only the cards that it uses
    source = f"{'from' if status['emulated'] else 'measured on'} a {status['title']}, and energy covers {covered}"
    method = (
        f"Each job is {counted(rounds, 'round')} of one training command from a cold start. "
        f"Deadlines are the stated multiple of the median round at top clocks, {top_seconds:.1f} s. Energy is the "
        "meter's during the rounds; what the search used between them is added to round 1. "
        f"{lateness_in_words(ALLOWANCE)} Their time is that of the same round in the job at top clocks."
    )
    if table:
        method += " The oracle and best-single are computed from the table."
    report = policy_report(source, method, table, trials)
    report.board = f"{status['title']}, with the levels {shown_levels(status['levels'], status['units'])}"
    if missed_watts := status.get("missed_watts"):
        report.findings.insert(0, _with_allowance({job: reports for job, (reports, _) in runs.items()}, missed_watts))
    return report


def _with_allowance(jobs: Mapping[Case, Reports], watts: float) -> str:
    """A meter that misses the machine's base power makes a longer round look cheaper than it is."""
    groups: dict[str, list[float]] = {}
    for job, reports in jobs.items():
        name = f"{job.policy} at {job.ratio:g}x" if job.ratio else job.policy
        groups.setdefault(name, []).extend(report["joules"] + watts * report["seconds"] for report in reports)
    governed = statistics.fmean(groups.pop("governor"))
    savings = {name: saving_percent(statistics.fmean(joules), governed) for name, joules in groups.items()}
    listed = ", ".join(f"{percent_text(saving)} for {name}" for name, saving in savings.items() if saving is not None)
    return f"With the allowance of {watts:g} W for what the meter misses, the saving against the governors is {listed}."


def _check_comparable(reports: Reports, policy: str) -> None:
    for report in reports:
        if report["joules"] is None or not (report["paced"] or policy == "governor"):
            raise ProcessError(f"a round of {policy} cannot be compared: {report['reason'] or 'its energy is unknown'}")


def _measured_costs(socket: str, task: str) -> Table:
    with contextlib.suppress(protocol.AgentError, TableError):  # a job may end with nothing measured
        return profiles.decode(protocol.ask_once(socket, "export", task=task)["profile"]).costs()
    return {}


def _score(case: Case, deadline: float, table: Table | None, report: dict[str, Any], at_top: dict[str, Any]) -> Score:
    oracle_joules = None
    if table is not None:
        # The round's whole work, warm-up included, in minibatches of the table.
        work = Work([at_top["seconds"] / top_cost(table).seconds], deadline)
        scorer = Scorer(table, CONDITIONS["exact"])
        if case.policy in ORACLES:
            return scorer.score(work, ORACLES[case.policy](scorer, work))
        oracle_joules = scorer.oracle(work).joules
    seconds, joules, phase = report["seconds"], report["joules"], report["phase"]
    late, avoidable = lateness(deadline, seconds, at_top["seconds"], ALLOWANCE)
    return Score(deadline, seconds, joules, at_top["joules"], oracle_joules, late, avoidable, phase)

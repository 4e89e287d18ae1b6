"""Validation, wrap-up and evaluation on an emulated board, beside real runs at top clocks and under the governors.

Each job has an agent and a client of its own. The client runs Flower handlers through the real hook, with the
instructions that a server would send, and its other work is a sleep, which the emulated board turns into load.
"""

import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import bofl
from benchmarks.agents import Agent
from benchmarks.targets import Scoreboard
from bofl.figures import saving_percent
from bofl.flower import handler, messages
from bofl.flower.messages import NodeReport

BOARD = "orin-nano:resnet50"
EPOCHS, BATCHES = 3, 14  # of 0.24 s each at top clocks
VALIDATION_SECONDS, WRAP_UP_SECONDS, EVALUATION_SECONDS = 1.5, 1.5, 3.0
ROUNDS, BASELINE_ROUNDS, SETTLED_ROUNDS = 16, 8, 6  # the last of the first are the settled ones
SLACKS = (0.4, 1.0)  # beyond a handler's time at top clocks, as where a slower node sets the round's length
REST_SECONDS = 1.0  # between handlers
BASELINES = {"top": "max", "governors": "governor"}  # and the policy that runs each
MOST_ERROR_POINTS = 2.0


class Handled(NamedTuple):
    """One message: what the node reported, whether that was after its time, and the joules of each stage."""

    report: NodeReport
    late: bool
    joules: dict[str, float]


Job = dict[str, list[Handled]]  # by "train" and "evaluate"


def other_work(scores: Scoreboard) -> None:
    with ProcessPoolExecutor(len(SLACKS) + len(BASELINES)) as pool:
        paced = {slack: pool.submit(run_job, "adaptive", ROUNDS, slack) for slack in SLACKS}
        real = {name: pool.submit(run_job, policy, BASELINE_ROUNDS, 0.0) for name, policy in BASELINES.items()}
    baselines = {name: job.result() for name, job in real.items()}
    stages, savings = [], []
    for slack, job in paced.items():
        for stage in ("training", "validation", "wrap-up", "evaluation"):
            joules = _mean_joules(job.result(), stage, SETTLED_ROUNDS)
            percents = [saving_percent(joules, _mean_joules(one, stage, BASELINE_ROUNDS)) for one in baselines.values()]
            cells = [scores.check((percent or 0.0) > 0, f"{percent:.1f}%") for percent in percents]
            stages.append([f"{slack:.0%}", stage, f"{joules:.1f} J", *cells])
        for kind, handled in job.result().items():
            cells = [_reported_and_true(scores, handled, name, one[kind]) for name, one in baselines.items()]
            savings.append([f"{slack:.0%}", kind, scores.at_most(sum(one.late for one in handled), 0, "{}"), *cells])
    against = ["Against top clocks", "Against the governors"]
    scores.table("The saving of each stage in settled rounds", ["Slack", "Stage", "Energy", *against], stages)
    title = "The saving over all rounds, as reported and as measured against a real run"
    scores.table(title, ["Slack", "Handler", f"Late, of {ROUNDS}", *against], savings)


def run_job(policy: str, rounds: int, slack: float) -> Job:
    job: Job = {"train": [], "evaluate": []}
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, contextlib.ExitStack() as cleanup:
        agent = Agent(Path(scratch), "--emulate", BOARD)
        cleanup.callback(agent.stop)
        os.environ["BOFL_SOCKET"] = str(agent.socket)
        for number in range(rounds):
            for stage, handled in job.items():
                handled.append(_handle(stage, policy, handled, rounds - number - 1, slack))
                time.sleep(REST_SECONDS)
    return job


def _handle(stage: str, policy: str, earlier: list[Handled], rounds_left: int, slack: float) -> Handled:
    """The first message is timed, and the others get that time and the slack."""
    loader, now = bofl.paced(range(BATCHES), epochs=EPOCHS if stage == "train" else 0), time.monotonic()

    def train() -> None:
        for epoch in range(1, EPOCHS + 1):
            list(loader)
            time.sleep(WRAP_UP_SECONDS if epoch == EPOCHS else VALIDATION_SECONDS)

    seconds = (1 + slack) * earlier[0].report.top_seconds if earlier else None
    expected = earlier[-1].report.rounds if earlier else []
    told = messages.Instruction(
        "run", now, None, seconds, now, None, expected, True, False, rounds_left, policy, stage, pace_evaluation=True
    )
    work = train if stage == "train" else lambda: time.sleep(EVALUATION_SECONDS)
    report = messages.decode_report(handler.handle(messages.encode(told), {}, [], work, lambda _: {})[1])
    assert report is not None
    assert report.joules, report.reason
    joules = {"evaluation": report.joules}
    if loader.report:
        joules = {stage: spent["joules"] or 0.0 for stage, spent in loader.report.stages.items()}
    return Handled(report, seconds is not None and report.returned_at > now + seconds, joules)


def _mean_joules(job: Job, stage: str, last: int) -> float:
    return statistics.fmean(one.joules[stage] for one in job["evaluate" if stage == "evaluation" else "train"][-last:])


def _reported_and_true(scores: Scoreboard, paced: list[Handled], baseline: str, real_run: list[Handled]) -> str:
    """Both savings are over the rounds for which one is reported."""
    known = [one.report for one in paced if getattr(one.report, f"{baseline}_joules")]
    joules = sum(report.joules or 0.0 for report in known)
    reported = saving_percent(joules, sum(getattr(report, f"{baseline}_joules") for report in known))
    true = saving_percent(joules, len(known) * statistics.fmean(one.report.joules or 0.0 for one in real_run))
    if reported is None or true is None:
        return scores.check(False, "unknown")
    text = f"{reported:.1f}% reported, {true:.1f}% measured, in {len(known)} rounds ({MOST_ERROR_POINTS:g} points)"
    return scores.check(abs(reported - true) <= MOST_ERROR_POINTS, text)

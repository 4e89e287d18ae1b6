"""The proof's rounds: `adaptive` learns the model, and then takes turns with the two baselines."""

import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import bofl
from bofl import protocol
from bofl.doctor.exercise import idle_status
from bofl.doctor.model import Model
from bofl.lab.training import NO_HURRY_SECONDS, scratch_task

POLICIES = ("governor", "max", "adaptive")
DEADLINE_RATIO = 1.5  # to a round at top clocks: the measured tables show most of their saving by then
LEARNING_SHARE = 0.35  # of the time for rounds, after which the turns begin whether or not the search is over
POLL_SECONDS = 0.2


class Plan(NamedTuple):
    """How much is trained."""

    batches: int  # in a round
    deadline: float | None  # None on a device that cannot be paced, where only the governors run
    learning_rounds: int  # at most
    turns: int  # at most; each is a round of every policy
    ends_at: float  # on the monotonic clock. A round that is not over by then is dropped.


class Round(NamedTuple):
    """One round, as rounds.csv has it. A search that followed it is charged to it."""

    turn: int  # from 1; 0 while `adaptive` learns
    policy: str
    phase: str | None
    seconds: float
    late: bool
    joules: float | None
    covers: str | None
    search_seconds: float
    estimated_governors_joules: float | None  # what the agent told the client that the governors would have used
    as_asked: bool  # the policy had the clocks to the end
    reason: str | None
    began_at: float
    external_joules: float | None = None


def run_rounds(socket: str, model: Model, plan: Plan) -> Iterator[Round]:
    """Train, and yield each round as it ends. Raises AgentError if the agent goes away, or another client comes."""
    for name in ("BOFL_DEADLINE", "BOFL_TASK", "BOFL_POLICY", "BOFL_REPORTS"):  # they would outrank the plan
        os.environ.pop(name, None)
    os.environ["BOFL_SOCKET"] = socket
    policies = POLICIES if plan.deadline else POLICIES[:1]
    with scratch_task(socket) as task:
        learn_until = time.monotonic() + LEARNING_SHARE * (plan.ends_at - time.monotonic())
        for _ in range(plan.learning_rounds if plan.deadline else 0):
            if time.monotonic() > learn_until or not (round_ := _train(socket, model, plan, task, 0, "adaptive")):
                break
            yield round_
            if round_.phase == "exploitation":
                break
        turn_seconds = 0.0
        for turn in range(1, plan.turns + 1):
            if (began_at := time.monotonic()) + turn_seconds > plan.ends_at:
                return
            # Each policy takes each place in turn, so that neither warming up nor the round before favours one.
            first = (turn - 1) % len(policies)
            for policy in (*policies[first:], *policies[:first]):
                if not (round_ := _train(socket, model, plan, task, turn, policy)):
                    return
                yield round_
            turn_seconds = time.monotonic() - began_at


def _train(socket: str, model: Model, plan: Plan, task: str, turn: int, policy: str) -> Round | None:
    """One round, or None if the time ran out."""
    searched, paced = idle_status(socket)["search"]["joules"], policy == "adaptive"
    with bofl.Round(plan.batches, plan.deadline if paced else NO_HURRY_SECONDS, task, policy=policy) as pace:
        for _ in range(plan.batches):
            if time.monotonic() > plan.ends_at:
                return None
            model.step()
            pace.step()
    report, ended_at = pace.report, time.monotonic()
    assert report is not None
    search: dict[str, Any]
    search_seconds = 0.0
    while (search := protocol.ask_once(socket, "status")["search"])["busy"]:  # it would add to a baseline's energy
        if time.monotonic() > plan.ends_at:
            return None
        time.sleep(POLL_SECONDS)
        search_seconds = time.monotonic() - ended_at
    return Round(
        turn=turn,
        policy=policy,
        phase=report.phase if paced else None,
        seconds=report.seconds,
        late=not report.met,
        joules=report.joules and report.joules + search["joules"] - searched,
        covers=report.covers,
        search_seconds=search_seconds,
        estimated_governors_joules=report.governors_joules if paced else None,
        as_asked=report.paced or policy == "governor",
        reason=report.energy_reason if policy == "governor" else report.reason,
        began_at=pace.started_at,
    )

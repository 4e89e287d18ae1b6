"""`bofl proof`: tries a device within a set time, and gathers all that a report on it needs.

It is a checkup, an exercise that also times the built-in model, and `rounds` of that model under each policy.
`analysis` says what they show, and `report` puts that in words. Only the agent writes to the device.
"""

import contextlib
import platform
import statistics
import time
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, NamedTuple

from bofl import protocol
from bofl.doctor import exercise
from bofl.doctor.checkup import agents_meter, observations, rivals_of
from bofl.doctor.model import Model, best_model
from bofl.doctor.model.cuda import CudaError
from bofl.doctor.proof import analysis
from bofl.doctor.proof.external import Recording
from bofl.doctor.proof.rounds import DEADLINE_RATIO, Plan, Round, run_rounds
from bofl.version import version
from bofl_sysfs import Files, discover
from bofl_sysfs.meters import Meter

FORMAT, VERSION = "bofl-proof", 1
ROUNDS_IN_THE_TIME = 56  # at top clocks: 15 s each in 14 minutes, which leaves room for about nine turns
ROUND_PERIODS, LONGEST_ROUND_SHARE = 15, 1 / 20  # a slow meter's rounds are longer, while three turns still fit
TIMING_SECONDS, TIMING_SHARE = 2.0, 0.15  # for each level of each knob, and of the time for all of them
INTERRUPTED = "it was interrupted, so the figures are from a part of the run"
LOSS = (
    "adaptive used more energy than the governors: if the agent's meter misses a part of the machine, raise its "
    "missed_watts (docs/meters.md); otherwise please report this"
)


class Limits(NamedTuple):
    """How long a proof may take. It ends at whichever limit comes first."""

    seconds: float
    round_seconds: float  # the least, for a round at top clocks
    timing_seconds: float = TIMING_SECONDS
    learning_rounds: int = 8  # the search of most boards is over by then
    turns: int = 9  # each policy is first as often as any other

    @classmethod
    def within(cls, seconds: float) -> "Limits":
        return cls(seconds, max(1.0, seconds / ROUNDS_IN_THE_TIME))


class Proof:
    """One run. `result` is proof.json, and has what was found so far if the run is cut short.

    Args:
        files: those of the agent's device, or None if they are out of reach, as an emulated board's are.
        external: a second meter.
        tell: is given a line as each part begins and each round ends.
    """

    def __init__(
        self, socket: str, files: Files | None, external: Meter | None, limits: Limits, tell: Callable[[str], None]
    ) -> None:
        self._socket, self._files, self._limits, self._tell = socket, files, limits, tell
        self._recording = Recording(external) if external else None
        self._external_period = external.period_seconds if external else None
        self._began_at, self._rounds = time.monotonic(), list[Round]()
        self._status = status = exercise.idle_status(socket)
        self._problems, self._notes = list(status["problems"]), list[str]()
        self.result: dict[str, Any] = {
            "format": FORMAT,
            "version": VERSION,
            "bofl": version(),
            "date": f"{datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC",
            "system": f"Linux {platform.release()} on {platform.machine()}, Python {platform.python_version()}",
            "emulated": status["emulated"],
            "device": {
                **{name: status[name] for name in ("board", "title", "levels", "units")},
                **agents_meter(status),
                "power_watts": None,
                "pins": [],
            },
            "knobs": list(status["levels"]),  # those that the agent may set
            "external": external and _described(external),
            **dict.fromkeys(("model", "batches", "deadline", "restored")),
        }

    def run(self) -> None:
        """A failure or Ctrl-C ends the run, and becomes one of its problems."""
        try:
            with self._recording.running() if self._recording else contextlib.nullcontext():
                self._measure()
        except KeyboardInterrupt:
            self._problems.append(INTERRUPTED)
        except (protocol.AgentError, CudaError) as error:
            self._problems.append(f"it ended early: {error}")
        self._conclude()

    def _measure(self) -> None:
        socket, device, recording = self._socket, self.result["device"], self._recording
        if self._files:
            self._check_up(self._files)
        model, problems = best_model(use_gpu=not self._status["emulated"])
        self.result["model"] = str(model)
        self._problems += problems
        self._tell(f"Trying each knob and the meter, with a model of {model}.")
        before, trials = exercise.own_settings(socket), 3 * len(self._status["levels"])
        timing_seconds = min(self._limits.timing_seconds, TIMING_SHARE * self._limits.seconds / max(1, trials))
        found, step = exercise.exercise(socket, model, timing_seconds, self._external_period)
        self._problems += found.pop("problems")
        self._notes += found.pop("notes")
        device.update(found)
        if recording and step and recording.meter.period_seconds <= exercise.SLOWEST_TIMED_SECONDS:
            watts, lag_seconds = step.response(recording.readings, recording.meter.period_seconds)
            self.result["external"].update(power_watts=watts, lag_seconds=lag_seconds)
        plan = self._plan(model, timing_seconds)
        self.result.update(batches=plan.batches, deadline=plan.deadline)
        for round_ in run_rounds(socket, model, plan):
            self._add(round_)
        left = exercise.not_restored(before, exercise.own_settings(socket))
        self.result["restored"] = not left if before else None
        self._problems += left

    def _check_up(self, files: Files) -> None:
        """A daemon that may fight over the limits is only noted, since the exercise shows whether it does."""
        device = discover(files)
        self._notes += [*observations(device), *rivals_of(device)]
        self.result["device"] |= device.facts()

    def _plan(self, model: Model, timing_seconds: float) -> Plan:
        """Size the rounds by the model's speed, so that a slow device and a fast one take as long."""
        status, limits = protocol.ask_once(self._socket, "status"), self._limits
        paced = bool(status["levels"] and status.get("meter", True))
        speeds = [exercise.speed_at(self._socket, model, top, timing_seconds) for top in (False, True)[: 1 + paced]]
        period = max(status.get("meter_period_seconds") or 0.0, self._external_period or 0.0)
        seconds = max(limits.round_seconds, min(ROUND_PERIODS * period, LONGEST_ROUND_SHARE * limits.seconds))
        batches = max(1, round(seconds / statistics.fmean(speed.batch_seconds for speed in speeds)))
        deadline = DEADLINE_RATIO * batches * speeds[-1].batch_seconds if paced else None
        turns = limits.turns if paced else min(limits.turns, analysis.LEAST_TURNS + 1)
        return Plan(batches, deadline, limits.learning_rounds, turns, self._began_at + limits.seconds)

    def _add(self, round_: Round) -> None:
        if self._recording:
            ended_at = round_.began_at + round_.seconds + round_.search_seconds
            round_ = round_._replace(external_joules=self._recording.joules(round_.began_at, ended_at))
        self._rounds.append(round_._replace(began_at=round_.began_at - self._began_at))
        part, energy = f"turn {round_.turn}" if round_.turn else "learning", round_.joules
        figures = f"{round_.seconds:.1f} s" + (f", {energy:.1f} J" if energy else "")
        self._tell(f"{(time.monotonic() - self._began_at) / 60:4.1f} min  {part}, {round_.policy}: {figures}")

    def _conclude(self) -> None:
        result, device, rounds = self.result, self.result["device"], self._rounds
        slowdowns = analysis.slowdowns(device["pins"])
        if slowdowns and not any(slowdowns.values()):
            self._problems.append("no knob changed the model's speed: stop other work, and see whether the pins held")
        self._problems += analysis.round_troubles(rounds, has_meter=bool(self._status.get("meter", True)))
        self._notes += [
            f"in a round of {one.policy}: {one.reason}" for one in rounds if one.as_asked and one.joules and one.reason
        ]
        comparisons = analysis.compare(rounds, missed_watts := device["missed_watts"] or 0.0)
        basis = analysis.deciding_basis(comparisons, self._check_external())
        if any((one.basis, one.baseline, one.verdict) == (basis, "governor", "loss") for one in comparisons):
            self._problems.append(LOSS)
        result.update(
            seconds=time.monotonic() - self._began_at,
            slowdowns=slowdowns,
            comparisons=[one._asdict() for one in comparisons],
            deciding_basis=basis,
            learning_saving_percent=analysis.learning_saving_percent(rounds, missed_watts, basis),
            rounds=[one._asdict() for one in rounds],
            problems=list(dict.fromkeys(self._problems)),
            notes=list(dict.fromkeys(self._notes)),
        )

    def _check_external(self) -> bool:
        """Add the external meter's problems, and say whether a verdict may rest on it."""
        if not self._recording:
            return False
        external = self.result["external"]
        self._problems += [f"the external meter failed: {failure}" for failure in sorted(self._recording.failures)[:1]]
        if external["power_watts"] and external["lag_seconds"] is None:
            self._problems.append("the external meter did not follow a load: check that it measures this machine alone")
            return False
        return not external["missed_watts"]


def _described(meter: Meter) -> dict[str, Any]:
    facts = {"power_source": meter.name, "covers": meter.covers, "missed_watts": meter.missed_watts}
    return {**facts, "power_watts": None, "lag_seconds": None}

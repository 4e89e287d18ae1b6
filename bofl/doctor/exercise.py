"""Has the agent pin, verify and restore each knob, and times the meter with a step of load."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bofl import protocol
from bofl.doctor.checkup import agents_meter
from bofl.doctor.model import Model
from bofl.pacing.sensor import MeterTraits, Reading, Sensor

SETTLE_SECONDS = 0.3
QUIET_SECONDS, LOADED_SECONDS = 3.0, 4.0  # each is over six time constants of the known sensors
SLOW_PERIODS = 2.0  # each of those seconds lasts so many of a slow meter's periods, for six and eight readings
SLOWEST_TIMED_SECONDS = 2.5  # a meter's period, at which timing it takes 35 s
AT_REST_SHARE = 0.3  # the end of each stretch, which gives its power
POLL_SECONDS = 0.05  # half the time between the agent's readings
ENDLESS_BATCHES = 10**6
LEAST_STEP = 0.1  # of the quiet power; a smaller one is lost in the noise
LEAST_INTERVALS = 3  # between reports of progress, to show a speed and its noise
RESTORE_SECONDS = 5.0  # ten of the agent's tries
Columns = dict[str, int]  # a setting, as the agent is told it


class Speed(NamedTuple):
    """How long a minibatch takes, and the standard error of that."""

    batch_seconds: float
    batch_seconds_error: float


class LoadStep(NamedTuple):
    """When the machine fell quiet, when its load began, and when that ended, on the monotonic clock."""

    quiet_at: float
    loaded_at: float
    ended_at: float

    def response(self, readings: Sequence[Reading], period_seconds: float) -> tuple[float | None, float | None]:
        """A meter's quiet power, and its lag: the time that it takes to show 63% of the step."""
        quiet, loaded = _at_rest(readings, *self[:2]), _at_rest(readings, *self[1:])
        if quiet is None or loaded is None:
            return None, None
        if loaded < (1 + LEAST_STEP) * quiet:
            return quiet, None
        rise = [(at - self.loaded_at, watts) for at, watts in readings if self.loaded_at < at <= self.ended_at]
        if MeterTraits(period_seconds).averages:
            return quiet, round(next(at for at, watts in rise if watts >= loaded - (loaded - quiet) / math.e), 3)
        (sensor := Sensor()).fit([(0.0, quiet), *rise])
        return quiet, round(sensor.lag_seconds, 3)


def idle_status(socket: str) -> dict[str, Any]:
    """The agent's status. Raises AgentError if it is out of reach, or pacing someone's training."""
    status = protocol.ask_once(socket, "status")
    if status["pinned"] or status["rounds"]:
        raise protocol.AgentError("the agent is in a round: exercise the board when nothing is training")
    return status


def exercise(
    socket: str, model: Model, timing_seconds: float = 0.0, other_period_seconds: float | None = None
) -> tuple[dict[str, Any], LoadStep | None]:
    """The report of `bofl doctor --exercise`, and the step of load if there was one.

    Args:
        timing_seconds: for how long the model is timed at each level, if at all.
        other_period_seconds: of a meter that the caller reads, which the step must suit too.
    """
    status = idle_status(socket)
    units, problems, trials = status["units"], list(status["problems"]), []
    for knob, levels in status["levels"].items():
        for level in sorted({levels[0], levels[len(levels) // 2], levels[-1]}):
            outcome, troubles = _try_level(socket, knob, level, model, timing_seconds)
            trials.append(outcome)
            problems += troubles
    left = _left_by_a_lost_client(socket) if trials else None
    own_period = (status.get("meter_period_seconds") or 0.0) if status.get("meter", True) else None
    periods = [one for one in (own_period, other_period_seconds) if one is not None and one <= SLOWEST_TIMED_SECONDS]
    watts, lag_seconds, step, notes = None, None, None, []
    if periods:
        step, readings = _step_of_load(socket, model, max(1.0, SLOW_PERIODS * max(periods)))
    if step and own_period is not None and own_period in periods:
        watts, lag_seconds = step.response(readings, own_period)
        if watts is None:
            problems.append("the power sensor gave too few readings to be timed: run bofl doctor for the cause")
        elif lag_seconds is None:
            problems.append(f"a load raised the power by under {LEAST_STEP:.0%}: stop other work, and check the rails")
    elif own_period is not None:
        notes.append(f"the meter has a new value only every {own_period:g} s, so its lag was not timed")
    return {
        "board": status["board"],
        "title": status["title"],
        "levels": {knob: status["board_levels"].get(knob, []) for knob in units},
        "units": units,
        "power_watts": watts,
        **agents_meter(status),
        "lag_seconds": lag_seconds,
        "pins": trials,
        "restored_after_lost_client": None if left is None else not left,
        "problems": list(dict.fromkeys([*problems, *(left or ())])),
        "notes": notes,
    }, step


def speed_at(socket: str, model: Model, top: bool, seconds: float) -> Speed:
    """The model's speed at top clocks, or under the governors."""
    with _round(socket) as agent:
        agent.ask("hold", settings=[_top(agent.ask("status"))] * top)
        return _speed(agent, model, seconds)


def own_settings(socket: str) -> dict[str, int]:
    """What the knobs' files hold, by path."""
    with _round(socket) as agent:
        return dict(agent.ask("hold", settings=[])["files"])


def not_restored(before: dict[str, int], after: dict[str, int]) -> list[str]:
    """A problem for each file that has changed."""
    left = [path for path, value in before.items() if after.get(path, value) != value]
    return [f"{path} was not restored: reboot, and report this with bofl doctor --bundle" for path in left]


@contextlib.contextmanager
def _round(socket: str, ended: bool = True) -> Iterator[protocol.Connection]:
    with contextlib.closing(protocol.Connection(socket)) as agent:
        agent.ask("begin", task="bofl doctor", passes=1, policy="governor", hurry=False)
        yield agent
        if ended:
            agent.ask("end", done=0)


def _try_level(socket: str, knob: str, level: int, model: Model, seconds: float) -> tuple[dict[str, Any], list[str]]:
    """Pin one knob, with the others at their top. Returns its row of the report, and the problems."""
    with _round(socket) as agent:
        before = agent.ask("hold", settings=[])["files"]
        status = agent.ask("status")  # a knob that has failed has no levels in it
        usable, unit, speed = level in status["levels"].get(knob, ()), status["units"][knob], {}
        setting = _top(status) | ({f"{knob}_{unit}": level} if usable else {})
        shown = agent.ask("hold", settings=[setting])
        if not shown["reason"]:
            if seconds and usable:
                speed = _speed(agent, model, seconds)._asdict()
            else:
                time.sleep(SETTLE_SECONDS)
            model.step()  # an idle CPU or card shows a lower clock than it is held at
            shown = agent.ask("hold", settings=[setting])
        left = not_restored(before, agent.ask("hold", settings=[])["files"])
    troubles = [f"the {name} clock did not hold: {how}" for name, how in shown["mismatches"].items()]
    troubles += filter(None, [shown["reason"]])
    held = usable and not shown["reason"] and knob not in shown["mismatches"]
    outcome = {"clock": knob, unit: level, f"shown_{unit}": shown["current"].get(knob)}
    return {**outcome, "held": held, "restored": not left, **speed}, troubles + left


def _left_by_a_lost_client(socket: str) -> list[str]:
    """Hang up under a pin, as a client that is killed does. Returns the problems."""
    with _round(socket, ended=False) as agent:
        before, status = agent.ask("hold", settings=[])["files"], agent.ask("status")
        middle = {f"{knob}_{status['units'][knob]}": row[len(row) // 2] for knob, row in status["levels"].items()}
        agent.ask("hold", settings=[middle])
    until = time.monotonic() + RESTORE_SECONDS
    while protocol.ask_once(socket, "status")["saved_settings"] and time.monotonic() < until:
        time.sleep(POLL_SECONDS)
    return not_restored(before, own_settings(socket))


def _top(status: dict[str, Any]) -> Columns:
    return {f"{knob}_{status['units'][knob]}": levels[-1] for knob, levels in status["levels"].items()}


def _speed(agent: protocol.Connection, model: Model, seconds: float) -> Speed:
    """Train for `seconds` once the clocks have settled. Progress is reported as a hook does, when the agent asks."""
    done, settled_at, marks = 0, time.monotonic() + SETTLE_SECONDS, list[tuple[float, int]]()
    while len(marks) <= LEAST_INTERVALS or marks[-1][0] < marks[0][0] + seconds:
        due = agent.ask("progress", done=done)["next"]
        if (now := time.monotonic()) >= settled_at:
            marks.append((now, done))
        for _ in range(batches := max(1, due - done)):
            model.step()
        done += batches
    each = [(later - at) / (more - count) for (at, count), (later, more) in itertools.pairwise(marks)]
    mean = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
    return Speed(mean, statistics.stdev(each) / math.sqrt(len(each)))


def _step_of_load(socket: str, model: Model, stretch: float) -> tuple[LoadStep, list[Reading]]:
    """Rest under the governors, and then train at top clocks. Returns the agent's readings too."""
    top = _top(protocol.ask_once(socket, "status"))  # without any knob that has failed
    readings: dict[float, float] = {}  # by their time: the agent's monotonic clock is this machine's

    def watch(settings: list[Columns], seconds: float, working: bool) -> float:
        until = time.monotonic() + stretch * seconds
        while (now := time.monotonic()) < until:
            if reading := agent.ask("hold", settings=settings)["reading"]:
                readings[reading[0]] = reading[1]
            while (left := now + POLL_SECONDS - time.monotonic()) > 0:
                model.step() if working else time.sleep(left)
        return now

    with _round(socket) as agent:
        agent.ask("pause", done=0, seconds_ago=0, broken=True)
        quiet_at = time.monotonic()
        watch([], QUIET_SECONDS, working=False)
        agent.ask("progress", done=ENDLESS_BATCHES)  # an emulated board is loaded by what a client reports
        step = LoadStep(quiet_at, time.monotonic(), watch([top] if top else [], LOADED_SECONDS, working=True))
    return step, list(readings.items())


def _at_rest(readings: Sequence[Reading], start: float, end: float) -> float | None:
    last = [watts for at, watts in readings if end - AT_REST_SHARE * (end - start) < at <= end]
    return statistics.fmean(last) if last else None

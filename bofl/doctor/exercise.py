"""Has the agent pin, verify and restore each knob, and times the power sensor with a step of load."""

import contextlib
import os
import statistics
import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bofl import protocol
from bofl.pacing.sensor import Sensor

SETTLE_SECONDS = 0.3
QUIET_SECONDS, LOADED_SECONDS = 3.0, 4.0  # each is over six time constants of the known sensors
READINGS_AT_REST = 5  # the last of each
ENDLESS_BATCHES = 10**6
LEAST_STEP = 0.1  # of the quiet power; a smaller one is lost in the noise


def exercise(socket: str) -> dict[str, Any]:
    """The report of `bofl doctor --exercise`. Raises AgentError if the agent is busy or out of reach."""
    status = protocol.ask_once(socket, "status")
    if status["pinned"] or status["rounds"]:
        raise protocol.AgentError("the agent is in a round: exercise the board when nothing is training")
    units, problems, trials = status["units"], list(status["problems"]), []
    for knob, levels in status["levels"].items():
        for level in sorted({levels[0], levels[len(levels) // 2], levels[-1]}):
            outcome, troubles = _try_level(socket, knob, level)
            trials.append(outcome)
            problems += troubles
    watts, lag_seconds = None, None
    try:
        watts, lag_seconds = _time_sensor(socket)
    except protocol.AgentError as error:
        problems.append(str(error))
    else:
        if watts is None:
            problems.append("the power sensor gave too few readings to be timed: run bofl doctor for the cause")
        elif lag_seconds is None:
            problems.append(f"a load raised the power by under {LEAST_STEP:.0%}: stop other work, and check the rails")
    return {
        "board": status["board"],
        "title": status["title"],
        "levels": {knob: status["board_levels"].get(knob, []) for knob in units},
        "units": units,
        "power_watts": watts,
        "lag_seconds": lag_seconds,
        "pins": trials,
        "problems": list(dict.fromkeys(problems)),
        "notes": [],
    }


@contextlib.contextmanager
def _round(socket: str) -> Iterator[protocol.Connection]:
    with contextlib.closing(protocol.Connection(socket)) as agent:
        agent.ask("begin", task="bofl doctor", passes=1, policy="governor", hurry=False)
        yield agent
        agent.ask("end", done=0)


def _try_level(socket: str, knob: str, level: int) -> tuple[dict[str, Any], list[str]]:
    """Pin one knob, with the others at their top. Returns its row of the report, and the problems."""
    with _round(socket) as agent:
        before = agent.ask("hold", settings=[])["files"]
        status = agent.ask("status")  # a knob that has failed has no levels in it
        usable, unit = level in status["levels"].get(knob, ()), status["units"][knob]
        setting = _top(status) | ({f"{knob}_{unit}": level} if usable else {})
        shown = agent.ask("hold", settings=[setting])
        if not shown["reason"]:
            time.sleep(SETTLE_SECONDS)
            shown = agent.ask("hold", settings=[setting])
        after = agent.ask("hold", settings=[])["files"]
    troubles = [f"the {name} clock did not hold: {how}" for name, how in shown["mismatches"].items()]
    troubles += filter(None, [shown["reason"]])
    left = [path for path, value in before.items() if after.get(path, value) != value]
    troubles += [f"{path} was not restored: reboot, and report this with bofl doctor --bundle" for path in left]
    held = usable and not shown["reason"] and knob not in shown["mismatches"]
    outcome = {"clock": knob, unit: level, f"shown_{unit}": shown["current"].get(knob)}
    return {**outcome, "held": held, "restored": not left}, troubles


def _top(status: dict[str, Any]) -> dict[str, int]:
    return {f"{knob}_{status['units'][knob]}": levels[-1] for knob, levels in status["levels"].items()}


def _time_sensor(socket: str) -> tuple[float | None, float | None]:
    """The quiet power, and the lag. The load is a busy thread for each core, or minibatches on an emulated board."""
    top = _top(protocol.ask_once(socket, "status"))  # without any knob that has failed
    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as pool, _round(socket) as agent:
        agent.ask("pause", done=0, seconds_ago=0, broken=True)
        quiet = _readings(agent, [], QUIET_SECONDS)[-READINGS_AT_REST:]
        agent.ask("progress", done=ENDLESS_BATCHES)
        pool.map(_keep_busy, [time.monotonic() + LOADED_SECONDS] * cores)
        loaded = _readings(agent, [top], LOADED_SECONDS)
    if not quiet or len(loaded) < len(quiet):
        return None, None
    watts, sensor = statistics.fmean(reading for _, reading in quiet), Sensor()
    if statistics.fmean(reading for _, reading in loaded[-READINGS_AT_REST:]) < (1 + LEAST_STEP) * watts:
        return watts, None
    sensor.fit([(0.0, watts), *loaded])
    return watts, round(sensor.lag_seconds, 3)


def _keep_busy(until: float) -> None:
    data = os.urandom(2**20)
    while time.monotonic() < until:
        zlib.compress(data)  # it releases the interpreter's lock, so every thread fills a core


def _readings(agent: protocol.Connection, settings: list[dict[str, int]], seconds: float) -> list[tuple[float, float]]:
    """Pairs of seconds since the call and watts. The agent's monotonic clock is this machine's."""
    began, readings = time.monotonic(), {}
    while time.monotonic() < began + seconds:
        if (reading := agent.ask("hold", settings=settings)["reading"]) and reading[0] > began:
            readings[reading[0] - began] = reading[1]
        time.sleep(0.05)
    return list(readings.items())

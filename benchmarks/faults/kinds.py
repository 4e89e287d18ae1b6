"""Each fault, with what must hold of it beyond `Rig.check_all_is_well`."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable

import numpy as np

from benchmarks.agents import wait_for
from benchmarks.faults.fuse import PACE_FILE
from benchmarks.faults.rig import BATCHES, SILENCE_SECONDS, Rig, board_table
from bofl_sysfs import discover
from bofl_sysfs.emulator import emulate
from bofl_sysfs.emulator.kernel import WORK_QUEUE_SECONDS, LimitedClock

MOST_ROUNDS = 50  # a fault that waits for a write usually meets it in the first or second
SENSOR_FILES = ("_input", "energy_uj", "energy_mj", "pmic_read_adc")

# The machine's own clock is not ours to set, so Python's is: it jumps a year, back or on, at every reading.
JUMPING_CLOCK = """
import random, time
_time = time.time
time.time = lambda: _time() + random.choice([-3e7, 3e7])
time.time_ns = lambda: int(time.time() * 1e9)
"""


def _recover(rig: Rig) -> None:
    """As systemd does after a stop, or as the next start does without it."""
    rig.agent.process.wait()
    if rig.draw.random() < 0.5:
        subprocess.run([*rig.agent.command, "restore"], check=True, capture_output=True)
        wait_for(lambda: rig.untouched, 0.1)
    rig.start_agent()


def _train_until_the_agent_dies(rig: Rig) -> None:
    for _ in range(MOST_ROUNDS):
        rig.report_of(rig.start_client())
        if rig.agent.process.poll() is not None:
            return
    raise TimeoutError(f"{MOST_ROUNDS} rounds did not pin what the fault waits for")


def agent_killed(rig: Rig) -> None:
    client = rig.train_a_while()
    rig.agent.stop()
    _recover(rig)
    rig.report_of(client)


def agent_killed_with_card_locked(rig: Rig) -> None:
    """The lock outlives the agent and cannot be read, so only what the agent saved can release it."""
    assert rig.machine
    locks = rig.machine.locks.values()

    def kill(path: str) -> None:
        if path != PACE_FILE and any(clock.locked_mhz for clock in locks):
            rig.agent.process.kill()
            raise OSError(errno.EINTR, "")

    rig.fuse.before_read = rig.fuse.before_write = kill
    _train_until_the_agent_dies(rig)
    rig.fuse.before_read = rig.fuse.before_write = lambda path: None
    assert any(clock.locked_mhz for clock in locks)
    _recover(rig)


def agent_killed_between_writes(rig: Rig) -> None:
    fatal = rig.fuse.writes + rig.draw.randrange(1, 4 * len(rig.first))

    def kill(path: str) -> None:
        if rig.fuse.writes >= fatal:
            rig.agent.process.kill()
            raise OSError(errno.EINTR, "")

    rig.fuse.before_write = kill
    _train_until_the_agent_dies(rig)
    rig.fuse.before_write = lambda path: None
    _recover(rig)


def client_killed(rig: Rig) -> float:
    client = rig.train_a_while()
    client.kill()
    died_at = time.monotonic()
    wait_for(rig.is_at_rest, 10)
    return time.monotonic() - died_at


def worker_killed(rig: Rig) -> None:
    task, batches = f"new {rig.draw.random()}", 4 * BATCHES  # long enough for the first probes
    client = rig.start_client(task, batches, deadline=40)
    while not (worker := rig.agent.status()["search"]["pid"]):
        if client.poll() is not None:
            rig.report_of(client, batches)
            client = rig.start_client(task, batches, deadline=40)
        time.sleep(0.05)
    time.sleep(rig.draw.uniform(0, 0.5))
    with contextlib.suppress(ProcessLookupError):
        os.kill(worker, signal.SIGKILL)
    assert rig.report_of(client, batches)["met"]
    with rig.agent.connect() as connection:
        connection.ask("forget", task=task)  # or its search would start again
    with contextlib.suppress(ProcessLookupError, TypeError):
        os.kill(rig.agent.status()["search"]["pid"], signal.SIGKILL)  # the one that the round's end started


def client_silent(rig: Rig) -> None:
    client = rig.start_client(deadline=2.0)
    rig.wait_for_round()
    client.send_signal(signal.SIGSTOP)
    # Unchanged files do not show that it has lost the board, since its round may run under the governors.
    wait_for(lambda: rig.agent.status()["rounds"][0]["seconds_left"] < -SILENCE_SECONDS, 10)
    wait_for(lambda: rig.untouched and not rig.agent.status()["saved_settings"], 3)
    assert rig.report_of(rig.start_client())["paced"], "the silent client still holds the board"
    client.send_signal(signal.SIGCONT)
    assert not rig.report_of(client)["met"]


def second_client(rig: Rig) -> None:
    physics, counts = rig.fuse.board.physics, []

    def count(path: str) -> None:
        with physics.now():
            counts.append((time.monotonic(), physics.joules))

    def drawn(began_at: float, ended_at: float) -> float:
        times, joules = np.array(counts).T
        return float(np.interp(ended_at, times, joules) - np.interp(began_at, times, joules))

    count("")
    rig.fuse.before_read, first = count, rig.start_client()
    rig.wait_for_round()
    time.sleep(rig.draw.uniform(0, 0.5))
    second = rig.start_client(rig.draw.choice(["known", "other"]))
    reports = [rig.report_of(client) for client in (first, second)]
    rig.fuse.before_read = lambda path: None
    count("")
    assert all(report["met"] for report in reports), reports
    # The truth is taken over the rounds' own times, which the rig would see late. Counting twice adds a half or more.
    one, other = ((report["began_at"], report["began_at"] + report["seconds"]) for report in reports)
    together = drawn(*one) + drawn(*other) - max(0.0, drawn(other[0], min(one[1], other[1])))
    assert 0.8 < sum(report["joules"] for report in reports) / together < 1.2, (reports, together)


def second_agent(rig: Rig) -> None:
    client = rig.train_a_while()
    elsewhere = ["--socket", str(rig.folder / "other.sock"), "--state-dir", str(rig.folder / "other")]
    second = subprocess.run([*rig.agent.command, *rig.draw.choice([[], elsewhere, ["restore"]])], capture_output=True)
    assert (second.returncode, b"another agent" in second.stderr) == (1, True)
    assert rig.report_of(client)["paced"]


def write_fails(rig: Rig) -> None:
    """One file or all, from a random write on, for up to a second."""
    start, paths = rig.fuse.writes + rig.draw.randrange(2 * len(rig.first)), [*rig.first]
    paths, seconds = rig.draw.choice([paths, rig.draw.sample(paths, 1)]), rig.draw.choice([0.0, 0.1, 1.0])
    began: list[float] = []

    def fail(path: str) -> None:
        if path in paths and rig.fuse.writes >= start and (not began or time.monotonic() < began[0] + seconds):
            began.append(time.monotonic())
            raise OSError(errno.EIO, "")

    rig.fuse.before_write = fail
    assert rig.report_of(rig.start_client())["met"]
    rig.fuse.before_write = lambda path: None
    if began:  # a clock that has failed twice is left alone for ten minutes, which would blunt the later faults
        rig.check_all_is_well()
        rig.agent.stop()
        rig.start_agent()


def sensor_stops(rig: Rig) -> None:
    client, hangs = rig.train_a_while(batches=2 * BATCHES, deadline=15), rig.draw.random() < 0.5

    def stop(path: str) -> None:
        if path.endswith(SENSOR_FILES):
            while hangs and client.poll() is None:
                time.sleep(0.05)
            raise OSError(errno.EIO, "")

    rig.fuse.before_read = stop
    report = rig.report_of(client, 2 * BATCHES)
    rig.fuse.before_read = lambda path: None
    assert (report["met"], report["joules"]) == (True, None), report


def disk_full(rig: Rig) -> None:
    client = rig.train_a_while() if rig.draw.random() < 0.5 else None
    with contextlib.suppress(OSError), (rig.agent.state / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    assert rig.report_of(client or rig.start_client())["met"]
    rig.check_all_is_well()
    (rig.agent.state / "ballast").unlink()
    assert any(task["name"] == "known" and task["settings_measured"] for task in rig.agent.status()["tasks"])


def wall_clock_jumps(rig: Rig) -> None:
    (rig.folder / "sitecustomize.py").write_text(JUMPING_CLOCK)
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(rig.folder), os.environ.get("PYTHONPATH")]))}
    rig.agent.stop()
    rig.start_agent(env)
    report = rig.report_of(rig.start_client(env=env))
    assert (report["met"], report["paced"], 0 < report["seconds"] < 10) == (True, True, True), report


def reboot(rig: Rig) -> None:
    client = rig.train_a_while()
    rig.agent.stop()
    rig.report_of(client)
    rig.fuse.swap(emulate(rig.name, board_table(rig.name)))
    _choose_power_mode(rig)
    writes = rig.fuse.writes
    rig.start_agent()
    assert rig.fuse.writes == writes, "settings from before the reboot were written"
    rig.check_all_is_well()
    _set_power_mode(rig, {})


def power_mode_changes(rig: Rig) -> None:
    client = rig.train_a_while()
    if rig.machine:
        _cap_at_next_look(rig, client)
    else:
        _choose_power_mode(rig)
    rig.report_of(client)
    rig.check_all_is_well()
    _set_power_mode(rig, {})


def board_overheats(rig: Rig) -> None:
    client = rig.train_a_while() if rig.draw.random() < 0.5 else None
    rig.fuse.board.heat(True)
    client = client or rig.start_client()
    time.sleep(rig.draw.uniform(0, 4))
    rig.fuse.board.heat(False)
    assert rig.report_of(client)["met"]


def kernel_limits(rig: Rig) -> None:
    """Its own cap or floor, with no sign of heat, comes before a round or in it, and goes in it or after it.

    It outlasts any probe of whose limit that is. One that ends during a probe looks just like the owner's.
    """
    clocks = [one for knob in rig.fuse.board.clocks.values() for one in knob if isinstance(one, LimitedClock)]
    clock, client = rig.draw.choice(clocks), rig.train_a_while() if rig.draw.random() < 0.5 else None
    with rig.fuse.board.physics.now():
        setattr(clock, rig.draw.choice(["cap", "floor"]), rig.draw.choice(clock.rates[len(clock.rates) // 2 :]))
    client = client or rig.start_client()
    time.sleep(rig.draw.uniform(0, 4))
    known, held = rig.agent.state / "own-limits.json", threading.Lock()

    def wait(path: str) -> None:
        with held:
            pass

    def let_go() -> bool:
        with held, rig.fuse.board.physics.now():  # the agent notes a probe before it reads the file
            if is_free := not json.loads(known.read_bytes())["probes"]:
                clock.floor, clock.cap = 0, clock.rates[-1]
        return is_free

    rig.fuse.before_read = wait
    wait_for(let_go, 10)
    rig.fuse.before_read = lambda path: None
    assert rig.report_of(client)["met"]


def _choose_power_mode(rig: Rig) -> None:
    levels = discover(emulate(rig.name)).levels
    _set_power_mode(rig, {knob: rig.draw.choice(rates[len(rates) // 2 :]) for knob, rates in levels.items()})


def _cap_at_next_look(rig: Rig, client: subprocess.Popen[bytes]) -> None:
    """The owner caps the CPU of a machine that has no power modes, and so keeps no record of its caps.

    No program could keep a cap that equals its own pin, or that lands between its look at a limit and its write. So
    this one is a rate that the agent has not just written, and comes as it next looks, or else after the round.
    """
    rates, waiting = discover(emulate(rig.name)).levels["cpu"][-2:1:-1], threading.Lock()

    def cap(path: str) -> None:
        if path.endswith("policy0/scaling_max_freq") and waiting.acquire(blocking=False):
            pinned = list(dict.fromkeys(reversed(rig.fuse.latest_values)))[:5]
            _set_power_mode(rig, {"cpu": rig.draw.choice([hz for hz in rates if hz // 1000 not in pinned][:4])})

    rig.fuse.before_read = cap
    client.wait(60)
    cap("policy0/scaling_max_freq")
    rig.fuse.before_read = lambda path: None


def _set_power_mode(rig: Rig, caps_hz: dict[str, int]) -> None:
    """What the files must hold from now on is taken from a twin that no agent touches."""
    twin, mode = emulate(rig.name), rig.draw.randrange(1, 10_000)
    twin.start_load().allow(10**12)
    for board in (twin, rig.fuse.board):
        if rig.machine:
            board.set_caps(caps_hz)
        else:
            board.set_power_mode(mode, caps_hz)
    time.sleep(3 * WORK_QUEUE_SECONDS)
    rig.first = twin.settings()


CARD_LOCKED = "The agent is killed while a card is locked"
KINDS: dict[str, Callable[[Rig], float | None]] = {
    "The agent is killed": agent_killed,
    "The agent is killed between two writes": agent_killed_between_writes,
    CARD_LOCKED: agent_killed_with_card_locked,
    "The client is killed": client_killed,
    "The search worker is killed": worker_killed,
    "The client falls silent": client_silent,
    "A second client": second_client,
    "A second agent": second_agent,
    "A write fails": write_fails,
    "The sensor fails or hangs": sensor_stops,
    "The disk is full": disk_full,
    "The wall clock jumps": wall_clock_jumps,
    "A reboot with saved settings left": reboot,
    "The power mode or the owner's cap changes": power_mode_changes,
    "The board overheats": board_overheats,
    "The kernel caps a clock, or raises its floor": kernel_limits,
}

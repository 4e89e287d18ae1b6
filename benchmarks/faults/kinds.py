"""Each fault, with what must hold of it beyond `Rig.check_all_is_well`."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import subprocess
import time
from collections.abc import Callable

from benchmarks.agents import wait_for
from benchmarks.faults.rig import BATCHES, Rig, board_table
from bofl_sysfs import discover
from bofl_sysfs.emulator import emulate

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


def agent_killed(rig: Rig) -> None:
    client = rig.train_a_while()
    rig.agent.stop()
    _recover(rig)
    rig.report_of(client)


def agent_killed_between_writes(rig: Rig) -> None:
    fatal = rig.fuse.writes + rig.draw.randrange(1, 4 * len(rig.first))

    def kill(path: str) -> None:
        if rig.fuse.writes >= fatal:
            rig.agent.process.kill()
            raise OSError(errno.EINTR, "")

    rig.fuse.before_write = kill
    while rig.fuse.writes < fatal or rig.agent.process.poll() is None:
        rig.report_of(rig.start_client())
    rig.fuse.before_write = lambda path: None
    _recover(rig)


def client_killed(rig: Rig) -> float:
    client = rig.train_a_while()
    client.kill()
    died_at = time.monotonic()
    wait_for(lambda: rig.untouched, 10)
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
    wait_for(lambda: not rig.untouched, 20)  # a pin, whose end shows that the client has lost the board
    client.send_signal(signal.SIGSTOP)
    wait_for(lambda: rig.untouched, 5)
    assert rig.report_of(rig.start_client())["paced"], "the silent client still holds the board"
    client.send_signal(signal.SIGCONT)
    assert not rig.report_of(client)["met"]


def second_client(rig: Rig) -> None:
    physics, first = rig.fuse.board.physics, rig.start_client()
    rig.wait_for_round()
    began = physics.joules
    time.sleep(rig.draw.uniform(0, 0.5))
    second = rig.start_client(rig.draw.choice(["known", "other"]))
    wait_for(lambda: rig.untouched and not rig.agent.status()["rounds"])
    drawn = physics.joules - began
    reports = [rig.report_of(client) for client in (first, second)]
    assert all(report["met"] for report in reports), reports
    # Counting twice would add two thirds or more. On a busy machine the second may start after the first has ended.
    if "another round" in (reports[1]["reason"] or ""):
        assert 0.8 < sum(report["joules"] for report in reports) / drawn < 1.2, (reports, drawn)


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
        if path.endswith("_input"):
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


def _choose_power_mode(rig: Rig) -> None:
    levels = discover(emulate(rig.name)).levels
    _set_power_mode(rig, {knob: rig.draw.choice(rates[len(rates) // 2 :]) for knob, rates in levels.items()})


def _set_power_mode(rig: Rig, caps_hz: dict[str, int]) -> None:
    """What the files must hold from now on is taken from a twin that no agent touches."""
    twin, mode = emulate(rig.name), rig.draw.randrange(1, 10_000)
    twin.start_load().allow(10**12)
    for board in (twin, rig.fuse.board):
        board.set_power_mode(mode, caps_hz)
    time.sleep(0.01)
    rig.first = {path: twin.read(path) for path in twin.writers}


KINDS: dict[str, Callable[[Rig], float | None]] = {
    "The agent is killed": agent_killed,
    "The agent is killed between two writes": agent_killed_between_writes,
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
    "The power mode changes": power_mode_changes,
    "The board overheats": board_overheats,
}

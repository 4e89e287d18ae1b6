"""Runs a user's training command against the agent, with the hook steered by its environment variables."""

import contextlib
import json
import math
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.testbed.processes import GRACE_SECONDS, POLL_SECONDS, Processes

NO_HURRY_SECONDS = 1e7  # in place of the command's own deadline
Reports = list[dict[str, Any]]


@contextlib.contextmanager
def scratch_task(socket: str) -> Iterator[str]:
    """A task's name that is new to the agent, so that it starts cold, and that the agent forgets afterwards."""
    name = f"trial {uuid.uuid4().hex[:8]}"
    try:
        yield name
    finally:
        with contextlib.suppress(protocol.AgentError):
            protocol.ask_once(socket, "forget", task=name)


def covered_by_meter(status: dict[str, Any]) -> str:
    """What the meter covers, by the agent's status. Raises AgentError if there is none, so that no energy is known."""
    if covers := status.get("covers", "board"):  # an older agent runs only on a Jetson
        return str(covers)
    raise protocol.AgentError(f"this {status['title']} has no meter that the agent can read: bofl doctor says why")


def train_until(
    enough: Callable[[Reports], bool],
    command: Sequence[str],
    log_dir: Path,
    socket: str,
    task: str,
    policy: str,
    deadline: float = NO_HURRY_SECONDS,
) -> Reports:
    """Start the command as often as it takes, and stop it once its rounds' reports are `enough`."""
    with tempfile.NamedTemporaryFile("r", prefix="bofl-reports-") as stream:
        env = {"BOFL_SOCKET": socket, "BOFL_TASK": task, "BOFL_POLICY": policy, "BOFL_REPORTS": stream.name}
        env["BOFL_DEADLINE"] = str(deadline)
        env["PATH"] = os.environ["PATH"]  # `python` must be the user's, not that of BoFL's own environment
        reports: Reports = []

        def done() -> bool:
            reports.extend(json.loads(line) for line in Path(stream.name).read_text().split("\n")[len(reports) : -1])
            return enough(reports)

        while True:
            before = len(reports)
            with Processes(log_dir, env) as processes:
                processes.start("training", command)
                processes.wait_until(lambda: processes.running["training"].poll() == 0 or done(), math.inf, "training")
                if not (is_done := done()) and len(reports) == before:
                    raise processes.error("training", "ran no round: it must train through bofl.paced or bofl.Round")
            _await_end_of_rounds(socket, task)
            if is_done:
                return reports


def _await_end_of_rounds(socket: str, task: str) -> None:
    """A command is stopped in mid-round, and the next must not seem to overlap it before the agent has noticed."""
    until = time.monotonic() + GRACE_SECONDS
    while time.monotonic() < until and any(
        one["task"] == task for one in protocol.ask_once(socket, "status")["rounds"]
    ):
        time.sleep(POLL_SECONDS)

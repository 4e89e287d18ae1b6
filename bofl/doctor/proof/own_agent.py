"""An agent for the length of one proof, where no service runs."""

import contextlib
import ctypes
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from bofl import protocol
from bofl.testbed.processes import POLL_SECONDS, Children
from bofl.testbed.signals import stops_held_back

PR_SET_PDEATHSIG = 1


def is_absent(socket: str) -> bool:
    """Whether nothing listens there. An agent that this user may not reach is not absent."""
    try:
        protocol.Connection(socket).close()
    except protocol.AgentError as error:
        return isinstance(error.__cause__, (FileNotFoundError, ConnectionRefusedError))
    return False


@contextlib.contextmanager
def own_agent(options: Sequence[str]) -> Iterator[str]:
    """Run `bofl-agent` with these options, and give its socket. Raises AgentError if it does not start.

    It is stopped, and so restores the device, even if this process is killed. As under systemd, `bofl-agent restore`
    follows, in case the agent itself was killed.
    """
    with tempfile.TemporaryDirectory(prefix="bofl-proof-") as folder, open(Path(folder, "log"), "wb") as log:
        socket = f"{folder}/agent.sock"
        # Started in the folder, since `-m` would otherwise have root import from wherever the user stands.
        command = [sys.executable, "-m", "bofl_agent", "--socket", socket, "--state-dir", f"{folder}/state", *options]
        ends_with_us = partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
        agent = None
        try:
            with Children({}) as children:
                agent = children.spawn(command, cwd=folder, stdout=log, stderr=log, preexec_fn=ends_with_us)
                while is_absent(socket):
                    if agent.poll() is not None:
                        last_words = Path(log.name).read_text(errors="replace").strip().rpartition("\n")[2]
                        raise protocol.AgentError(f"no agent is running, and none could be started: {last_words}")
                    time.sleep(POLL_SECONDS)
                yield socket
        finally:
            if agent and agent.returncode:
                with stops_held_back():
                    subprocess.run([*command, "restore"], cwd=folder, stdout=log, stderr=log, check=False)

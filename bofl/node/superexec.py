"""Flower's SuperExec, with a hook that starts each message's process from its run's fork server where it can."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from subprocess import Popen
from typing import Any

from bofl.node import channel, say, scripts

CLIENTAPP = "flwr-clientapp"
OWN_DEPENDENCIES = "--allow-runtime-dependency-installation"
ANSWER_SECONDS = 20.0  # more than `forkserver.PATIENCE_SECONDS`; Flower drops a message that has not started in 30 s
MOST_FORK_SERVERS = 4  # of a run. Each doubles the cost of one message, so one that keeps failing is worse than none
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_PR_SET_CHILD_SUBREAPER = 36


@dataclasses.dataclass
class _Run:
    """How the messages of one Flower run start. They share an app and its config, so the first speaks for the rest."""

    server: socket.socket | None = None  # to its fork server, which ends when this is closed
    servers_started: int = 0
    cold: bool = False

    def end_server(self) -> None:
        if self.server is not None:
            self.server.close()
        self.server = None

    def stay_cold(self, why: str) -> None:
        if not self.cold:
            say(f"this run's messages start cold: {why}")
        self.cold = True
        self.end_server()


class Starter:
    """Starts the process of each message, as a child of this one."""

    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}
        self._forks: dict[int, _Run] = {}  # by pid
        # A fork's own parent ends at once, and this makes the orphan our child, as it is in a cold start.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def start(self, run_id: int, command: list[str], **options: Any) -> None:
        """Do what `Popen(command, **options)` does."""
        self._reap()
        if run_id not in self._runs:
            for earlier in self._runs.values():  # which have most likely ended, and hold hundreds of MB
                earlier.end_server()
        run, script = self._runs.setdefault(run_id, _Run()), shutil.which(command[0]) or command[0]
        if why := _obstacle(command, script, options):
            run.stay_cold(why)
        if self._fork(run, [script, *command[1:]]):
            return
        if run.servers_started == MOST_FORK_SERVERS:
            run.stay_cold(f"its imports had to be learnt {MOST_FORK_SERVERS} times")
        if run.cold:
            Popen(command, **options)
            return
        run.server, theirs = channel.pair()
        run.servers_started += 1
        with theirs:
            channel.send(run.server, [script, *command[1:]])
            Popen(scripts.command_for("bofl.node.message", script, str(theirs.fileno())), pass_fds=[theirs.fileno()])

    def _fork(self, run: _Run, command: list[str]) -> bool:
        """Have the run's fork server start the message, or else say why not and end the server."""
        if run.server is None:
            if not run.cold:
                say("this message starts cold, and shows which imports to keep warm for the rest of its run")
            return False
        channel.send(run.server, command)
        if select.select([run.server], [], [], ANSWER_SECONDS)[0]:
            answer = channel.receive(run.server) or {"why": "the fork server has ended"}
        else:
            answer = {"why": f"the fork server did not answer within {ANSWER_SECONDS:g} s"}
        if "pid" in answer:
            self._forks[answer["pid"]] = run
        elif answer.get("for_good"):
            run.stay_cold(answer["why"])
        else:
            say(f"this message starts cold: {answer['why']}")
            run.end_server()
        return "pid" in answer

    def _reap(self) -> None:
        """Collect the children that have ended. A crash may be the fork's fault, so it is not risked again."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                run, status = self._forks.pop(ended[0], None), ended[1]
                if run and os.WIFSIGNALED(status) and os.WTERMSIG(status) in CRASHES:
                    run.stay_cold(f"a warm one crashed with {signal.Signals(os.WTERMSIG(status)).name}")


def _obstacle(command: list[str], script: str, options: dict[str, Any]) -> str | None:
    if command[0] != CLIENTAPP or options:
        return f"Flower starts {command[0]} in a way that a fork cannot follow"
    if OWN_DEPENDENCIES in command:
        return f"with {OWN_DEPENDENCIES}, the app has dependencies of its own"
    if not (os.path.isfile(script) and scripts.is_ours(script)):
        return f"{script} belongs to another Python than {sys.executable}"
    return None


def main() -> None:
    """Run the script and arguments in `sys.argv`."""
    from flwr.supercore.superexec.plugin.base_exec_plugin import BaseExecPlugin

    starter, launch_task = Starter(), BaseExecPlugin.launch_task

    def launch(plugin: BaseExecPlugin, token: str, task: Any) -> Any:
        subprocess.Popen = functools.partial(starter.start, task.run_id)  # type: ignore[assignment, misc]
        try:
            return launch_task(plugin, token, task)
        finally:
            subprocess.Popen = Popen  # type: ignore[misc]

    BaseExecPlugin.launch_task = launch  # type: ignore[assignment, method-assign]
    scripts.run(sys.argv[1:])

"""A run's fork server: it imports what the run's messages report, and forks when a message comes."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import time
import traceback

from bofl.node import channel, say
from bofl.node.imports import Import
from bofl.node.preload import Preloader
from bofl.testbed.processes import living_processes

PATIENCE_SECONDS = 10.0  # that a message waits for an import; the server runs only a moment behind the messages
ADOPTION_POLL_SECONDS = 0.001


def fork_to_superexec() -> bool:
    """Fork, so that the new process is a child of SuperExec, which adopts orphans. Returns True in the new one."""
    if middle := _fork():
        if os.waitpid(middle, 0)[1]:
            raise OSError("cannot fork")
        return False
    middle = os.getpid()
    with contextlib.suppress(OSError):
        if _fork() == 0:
            while os.getppid() == middle:
                time.sleep(ADOPTION_POLL_SECONDS)
            return True
        os._exit(0)
    os._exit(1)


def _fork() -> int:
    """Fork, with no output left in a buffer that both would write."""
    sys.stdout.flush()
    sys.stderr.flush()
    return os.fork()


class ForkServer:
    """Takes commands from SuperExec on `requests`, and imports from the messages on `reports`."""

    def __init__(self, requests: socket.socket, reports: socket.socket, preloader: Preloader) -> None:
        self._requests, self._preloader = requests, preloader
        self._channels = [requests, reports]  # without the second once an import has proved unsafe

    def serve(self) -> list[str]:
        """Return a message's command, in the fork that is to run it. The server itself never returns."""
        try:
            while True:
                if self._requests not in (ready := select.select(self._channels, [], [])[0]):
                    self._preload(Import(*channel.receive(ready[0])))
                elif (command := channel.receive(self._requests)) is None:
                    break
                elif changed := self._preloader.files.first_change():
                    channel.send(self._requests, {"why": f"{changed} has changed"})
                    break
                elif fork_to_superexec():
                    self._preloader.seeds.refresh()
                    if not channel.send(self._requests, {"pid": os.getpid()}):  # it has been started cold meanwhile
                        os._exit(0)
                    return list(command)
        except KeyboardInterrupt:
            pass
        except Exception:
            traceback.print_exc()
        self._preloader.files.remove_temporary_folders()
        os._exit(0)  # what libraries do at exit is for the processes that used them

    def _preload(self, wanted: Import) -> None:
        """Try an import. None can be undone, so a fork from before it stands by, to be the server if it goes wrong."""
        if wanted.name in sys.modules:
            return
        (verdicts, to_standby), server = channel.pair(), os.getpid()
        if (standby := _fork()) == 0:
            to_standby.close()
            with verdicts:
                why = self._stand_by(verdicts, server)
            say(f"{wanted.name}, and what the app imports after it, start cold: importing it {why}")
            self._channels.pop().close()
            return
        with verdicts, to_standby:
            if problem := self._preloader.load(wanted):
                for _, pid, parent, _ in living_processes():
                    if parent == server and pid != standby:
                        os.kill(pid, signal.SIGKILL)
                channel.send(to_standby, problem)
                os._exit(0)
            os.kill(standby, signal.SIGKILL)
            os.waitpid(standby, 0)

    def _stand_by(self, verdicts: socket.socket, server: int) -> str:
        """Wait for the server's import to fail, and return how it did."""
        select.select([verdicts, self._requests], [], [])
        if select.select([verdicts], [], [], PATIENCE_SECONDS)[0]:
            return str(channel.receive(verdicts) or "ended the fork server")
        os.kill(server, signal.SIGKILL)
        return f"kept a message waiting for {PATIENCE_SECONDS:g} s"

"""A real board, reached over SSH. Flower goes through the same connection, so nothing listens off loopback."""

import contextlib
import json
import os
import re
import shlex
import socket
import stat
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec

from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import remote
from bofl.testbed.launch.job import Board
from bofl.testbed.launch.machine import LOOPBACK
from bofl.testbed.processes import Children

SILENCE_SECONDS = 120.0  # after which a board's reply is given up
CHUNK_BYTES = 2**20
_OPTIONS: tuple[str, ...] = ("BatchMode=yes", "ExitOnForwardFailure=yes", "ConnectTimeout=20")
_OPTIONS += ("ServerAliveInterval=5", "ServerAliveCountMax=4")  # a link that carries nothing for 25 s has ended
SSH_FAILED = 255  # ssh's own exit status, as against its command's


class RealBoard:
    """The launcher's end of `remote`, which runs on the board with the variables in `env`."""

    def __init__(self, board: Board, env: Mapping[str, str]) -> None:
        self.ssh, self._board, self._env = str(board.ssh), board, env
        self.facts: dict[str, Any] = {}  # from `probe`

    def command(self, action: str, tunnels: Mapping[int, int] | None = None) -> list[str]:
        """The command line for an action of `remote`. `tunnels` maps ports on the board to ports here."""
        # The first value of an option wins, so the user's come first.
        options = [*map(str, self._board.ssh_options), *(f"-o{option}" for option in _OPTIONS)]
        options += [f"-R{LOOPBACK}:{there}:{LOOPBACK}:{here}" for there, here in (tunnels or {}).items()]
        python = shlex.quote(self._board.python.removeprefix("~/"))  # a command starts in the home folder
        return ["ssh", "-T", *options, "--", self.ssh, f"exec {python} -m {remote.__name__} {action}"]

    def request(self, **fields: object) -> bytes:
        """The standard input of that command."""
        return json.dumps({"version": remote.VERSION, "env": self._env, **fields}).encode() + b"\n"

    def probe(self, flower: bool = True) -> None:
        """Fill in `facts`. Finding out how its SuperNode is started takes seconds, and is done only with `flower`."""
        try:
            self.facts = self._ask("probe", lambda reply: json.loads(reply.readline() or "null"), flower=flower)
        except (OSError, ValueError) as error:
            raise TestbedError(f"{self.ssh}: {error}") from None

    def fetch(self, folder: str, target: Path) -> None:
        """Move a node's folder from the board to `target`. The board deletes it only once every file has arrived."""
        try:
            self._ask("send", lambda reply: _receive(reply, target), folder=folder)
        except (OSError, ValueError, OverflowError, msgspec.ValidationError) as error:
            raise TestbedError(
                f"the files of {target.name} are still in {self.ssh}:{self.facts['folders']}/{folder} "
                f"({error}); the next launch with that board and the same --logs fetches them"
            ) from None
        with contextlib.suppress(OSError):  # the next launch tries again
            self._ask("discard", lambda _: True, folder=folder)

    def _ask(self, action: str, read: Callable[[IO[bytes]], Any], **fields: object) -> Any:
        """Run an action to its end, and return what `read` makes of its reply. Raises OSError if either fails."""
        ours, theirs = socket.socketpair()  # which, unlike a pipe, can time out
        ours.settimeout(SILENCE_SECONDS)
        with ours, ours.makefile("rb") as reply, tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
            stdin.write(self.request(**fields))
            stdin.seek(0)
            try:
                with Children({}) as children:
                    with theirs:  # in our session, since Ctrl-C does not interrupt the threads that ask
                        streams = {"stdin": stdin, "stdout": theirs, "stderr": stderr}
                        child = children.spawn(self.command(action), **streams, start_new_session=False)
                    result = (started := remote.STARTED in reply) and read(reply)
                    if child.wait(SILENCE_SECONDS) == 0 and result:
                        return result
            except (TimeoutError, subprocess.TimeoutExpired):
                raise ConnectionError(f"it did not answer within {SILENCE_SECONDS:g} s") from None
            stderr.seek(0)
            cause = " ".join(stderr.read().decode(errors="replace").strip().splitlines()[-2:]) or "the connection ended"
        if started:
            raise ConnectionError(cause)
        if child.returncode == SSH_FAILED:
            raise ConnectionError(f"{cause}; ssh must work without a prompt")
        raise ConnectionError(f"{cause}; set python to one with Flower and the same release of BoFL")


def status_in(log: bytes) -> int | None:
    """The exit status of the node whose `run` wrote this, or None while it runs. Other output may follow it."""
    found = re.search(rf"\n{remote.ENDED}(-?\d+)\n".encode(), log)
    return int(found[1]) if found else None


class _File(msgspec.Struct):
    """A file as `remote.send` announces it."""

    name: str
    link: str | None
    size: int
    mode: int
    modified_at: float


def _receive(stream: IO[bytes], target: Path) -> bool:
    """Write the files of `remote.send`, and return whether all came whole. Each takes its name only once it has."""
    for line in stream:
        if not line.endswith(b"\n"):
            return False
        file = msgspec.convert(json.loads(line), _File)
        path = target / file.name
        if path.name == ".." or not path.parent.resolve().is_relative_to(target.resolve()):
            raise ValueError(f"the board sent {file.name!r}, which is outside the node's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".bofl-") as drafts:
            draft = Path(drafts, "draft")
            if file.link is not None:
                draft.symlink_to(file.link)
            elif not _write(draft, file, stream):
                return False
            draft.replace(path)
    return True


def _write(path: Path, file: _File, stream: IO[bytes]) -> bool:
    with path.open("xb") as out:
        while (left := file.size - out.tell()) > 0:
            if not out.write(stream.read(min(left, CHUNK_BYTES))):
                return False
        out.flush()
        os.fsync(out.fileno())  # the board is about to delete its copy
    path.chmod(file.mode & 0o755 | stat.S_IRUSR)
    os.utime(path, (file.modified_at, file.modified_at))
    return True

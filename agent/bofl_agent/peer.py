"""Who is at the other end of a connection, as the kernel knows it."""

from __future__ import annotations

import socket
import struct
from dataclasses import dataclass
from pathlib import Path

_CREDENTIALS = struct.Struct("iII")  # struct ucred: pid, uid, gid


@dataclass(frozen=True)
class Peer:
    pid: int
    uid: int
    started: bytes | None  # tells the process from a later one with its id; None if it is hidden from the agent

    @classmethod
    def of(cls, connection: socket.socket) -> Peer:
        pid, uid, _ = _CREDENTIALS.unpack(
            connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        )
        return cls(pid, uid, _start_time(pid))

    @property
    def alive(self) -> bool:
        """The socket cannot tell: loader workers inherit it, and outlive a client that was killed."""
        return self.started is None or _start_time(self.pid) == self.started


def _start_time(pid: int) -> bytes | None:
    """None for a process that is gone or dead. Polled from /proc, since a TX2's kernel has no pidfd."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in (b"Z", b"X") else fields[18]

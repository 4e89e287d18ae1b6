"""JSON between the node's processes, over socket pairs. A pair has no address, so nobody else can connect to it."""

from __future__ import annotations

import contextlib
import json
import socket
from typing import Any

LARGEST_BYTES = 2**18  # more than Linux lets a socket queue by default


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def send(channel: socket.socket, content: object) -> bool:
    """Send without waiting, and return whether it went."""
    with contextlib.suppress(OSError):
        return bool(channel.send(json.dumps(content).encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL))
    return False


def receive(channel: socket.socket) -> Any:
    """The next thing sent, or None once the other end is closed."""
    with contextlib.suppress(ConnectionError):
        return json.loads(channel.recv(LARGEST_BYTES) or "null")
    return None

"""The agent's socket and its main loop."""

from __future__ import annotations

import asyncio
import contextlib
import grp
import logging
import os
import signal
import socket
from pathlib import Path

from bofl import wire
from bofl_agent.lock import StartError
from bofl_agent.peer import Peer
from bofl_agent.pins import Pins
from bofl_agent.session import Session
from bofl_agent.station import Station

_log = logging.getLogger(__name__)
GROUP = "bofl"


async def serve(pins: Pins, path: Path, window_seconds: float | None) -> None:
    """Run until told to stop, or until a part fails. Either way the clocks go back."""
    station, stop = Station(pins, window_seconds), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    sessions: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        session = Session(station, Peer.of(writer.get_extra_info("socket")))
        sessions[writer] = asyncio.create_task(session.serve(reader, writer))
        sessions[writer].add_done_callback(lambda _: sessions.pop(writer))

    server = await asyncio.start_unix_server(connected, sock=_listen(path), limit=wire.LARGEST_REQUEST_BYTES)
    _log.info("listening on %s", path)
    parts = [asyncio.create_task(part) for part in (stop.wait(), station.sampler.run(), station.searcher.run())]
    try:
        ended, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        server.close()
        path.unlink(missing_ok=True)
        for task in (everything := [*sessions.values(), *parts]):
            task.cancel()
        await asyncio.gather(*everything, return_exceptions=True)
        pins.release()


def _listen(path: Path) -> socket.socket:
    """Open to the agent's own user, and to the group bofl if there is one."""
    if path.is_socket():
        path.unlink()  # a dead agent's: the lock is ours
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        listener.bind(str(path))
    except OSError as error:
        listener.close()
        raise StartError(f"cannot listen on {path}: {error.strerror or error}; pass another --socket") from error
    path.chmod(0o600)  # nobody can connect before `listen`
    with contextlib.suppress(KeyError, PermissionError):
        os.chown(path, -1, grp.getgrnam(GROUP).gr_gid)
        path.chmod(0o660)
    listener.listen()
    return listener

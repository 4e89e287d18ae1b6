"""The agent's socket, the limits on each connection, and the main loop."""

import asyncio
import contextlib
import grp
import logging
import os
import signal
import socket
import struct
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any

from bofl import protocol
from bofl.protocol import ProtocolError
from bofl.telemetry.channel import Endpoint
from bofl_agent.actuator import Actuator
from bofl_agent.agent import Agent
from bofl_agent.config import Config, StartError
from bofl_agent.handlers import Handlers
from bofl_agent.schedule import ReportSchedule
from bofl_agent.systemd import report_alive
from bofl_sysfs import BoardError

_log = logging.getLogger(__name__)
CONNECTIONS_OF_A_USER = 32
WATCH_SECONDS = 1.0
IDLE_SECONDS = 60.0  # for a connection with no round or Flower handler
REQUESTS_A_SECOND, REQUESTS_AT_ONCE = 100, 1000  # the hook sends ten a second, and the largest profile has 700 parts
_CREDENTIALS = struct.Struct("iII")  # struct ucred: pid, uid, gid
Companion = Callable[[Agent], Coroutine[Any, Any, None]]


async def serve(
    actuator: Actuator,
    path: Path,
    state_dir: Path,
    config: Config,
    collector: Endpoint | None,
    new_schedule: Callable[[int], ReportSchedule],
    companions: Sequence[Companion],
) -> None:
    """Listen on `path` until a signal says stop or a part fails, and then restore the device.

    Each of the `companions` is given the agent, and runs beside its parts.
    """
    agent, stop = Agent(actuator, state_dir, config, collector), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    connections: dict[asyncio.Task[None], int] = {}  # each one's user

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Connection(reader, writer)
        if list(connections.values()).count(client.uid) >= CONNECTIONS_OF_A_USER:
            writer.write(protocol.encode({"error": f"a user may have at most {CONNECTIONS_OF_A_USER} connections"}))
            writer.close()
            return
        handlers = Handlers(agent, client.pid, client.uid, new_schedule, client.keep_alive)
        connections[task := asyncio.create_task(client.serve(handlers))] = client.uid
        task.add_done_callback(connections.pop)

    listener = _listen(path, config.group)
    server = await asyncio.start_unix_server(connected, sock=listener, limit=protocol.LARGEST_REQUEST_BYTES)
    _log.info("listening on %s", path)
    parts = list(map(asyncio.create_task, [stop.wait(), agent.sampler.run(), agent.search.run(), report_alive()]))
    parts += [asyncio.create_task(companion(agent)) for companion in companions]
    try:
        ended, _ = await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        server.close()
        path.unlink(missing_ok=True)
        for task in (everything := [*connections, *parts]):
            task.cancel()
        await asyncio.gather(*everything, return_exceptions=True)
        agent.close()


class Connection:
    """One client, as the kernel identifies it: reads its requests within the limits, and notices its death."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        self.pid, self.uid, _ = _CREDENTIALS.unpack(peer)
        self._started = _start_time(self.pid)  # tells it from a later process with its id; None if it is hidden
        self._allowance, self._asked_at = float(REQUESTS_AT_ONCE), time.monotonic()

    async def serve(self, handlers: Handlers) -> None:
        """Answer each request. A bad one gets an error, and ends the connection and its round."""
        watcher = asyncio.create_task(self._watch(handlers))
        try:
            while line := await self._read_request():
                self._writer.write(protocol.encode(await handlers.answer(*protocol.decode_request(line))))
                await self._writer.drain()
                if self._allowance < REQUESTS_AT_ONCE - 2:
                    await asyncio.sleep(0)  # in a burst, no await above yields to other clients
        except (ProtocolError, BoardError) as error:
            self._writer.write(protocol.encode({"error": str(error)}))
        except ConnectionError:
            pass
        except Exception:
            _log.exception("a request failed, and its round is ended")
        finally:
            watcher.cancel()
            self._writer.close()
            handlers.close()

    async def keep_alive(self) -> None:
        """Restart the client's patience with a space, which JSON allows before a reply. Raises if it has gone."""
        self._writer.write(b" ")
        await self._writer.drain()

    async def _read_request(self) -> bytes:
        try:
            line = await self._reader.readline()
        except ValueError:
            raise ProtocolError(f"a request may be at most {protocol.LARGEST_REQUEST_BYTES} bytes long") from None
        elapsed, self._asked_at = (now := time.monotonic()) - self._asked_at, now
        self._allowance = min(REQUESTS_AT_ONCE, self._allowance + REQUESTS_A_SECOND * elapsed) - 1
        if self._allowance < 0:
            raise ProtocolError(f"too many requests: a connection may send {REQUESTS_A_SECOND} a second")
        return line

    async def _watch(self, handlers: Handlers) -> None:
        """Hang up on a client that is dead or idle. Its socket may outlive it, in the loader's workers."""
        while self._started is None or _start_time(self.pid) == self._started:
            if not handlers.in_use and time.monotonic() > self._asked_at + IDLE_SECONDS:
                break
            await asyncio.sleep(WATCH_SECONDS)
        self._writer.transport.abort()


def _start_time(pid: int) -> bytes | None:
    """When the process began, or None if it is dead. Polled from /proc, since a TX2's kernel has no pidfd."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            state, *fields = stat.read(4096).rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return None if state in (b"Z", b"X") else fields[18]


def _listen(path: Path, group: str) -> socket.socket:
    """Bind a socket that is open to the agent's own user, and to the group if there is one."""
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
        os.chown(path, -1, grp.getgrnam(group).gr_gid)
        path.chmod(0o660)
    listener.listen()
    return listener

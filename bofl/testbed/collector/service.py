"""Runs the collector: a ZeroMQ socket that takes pushes in this thread, and the web side in another."""

import contextlib
import json
import logging
import math
import resource
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import uvicorn
import zmq
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError
from zmq.auth.thread import ThreadAuthenticator

from bofl.telemetry import sender
from bofl.telemetry.channel import LARGEST_MESSAGE_BYTES, is_loopback, url_of
from bofl.testbed import store, thinning
from bofl.testbed.collector import records
from bofl.testbed.collector.intake import Intake, Push
from bofl.testbed.errors import TestbedError
from bofl.testbed.keys import Keys
from bofl.testbed.signals import on_stop
from bofl.testbed.web.app import make_app

_log = logging.getLogger(__name__)
GATHER_SECONDS, GATHER_BYTES = 0.1, 2**22  # the pushes of so long, or so many bytes, share a transaction
QUEUED_PUSHES = 4  # of one sender, which sends the next only after a reply
NAME_HELD_SECONDS = 3 * sender.PUSH_SECONDS  # a board's name is refused to any other machine for so long
MOST_REFUSED_KEYS_LOGGED = 100
STALL_SECONDS = 8.0  # with nothing stored; just before that would make a board look silent
PRUNE_SECONDS, PRUNE_REST_SECONDS = 3600.0, 0.02  # between two prunings, and for the pushes within one
_KEPT = "Boards and servers keep what it has not confirmed."
SWITCH_SECONDS = 0.0005  # between Python's threads. A page waits so long for a busy intake after each of its queries
MOST_OPEN_FILES = 65_536
SILENCE_SECONDS = 60  # after which a connection is closed, which a board that has lost power cannot do itself


def serve(
    database: str,
    host: str,
    port: int,
    web_port: int,
    keys: Keys | None,
    ready: Callable[[], None],
    prune_days: float | None = None,
) -> None:
    """Collect until a signal to stop, and thin samples over `prune_days` old. `ready` is called once it answers."""
    stopping = threading.Event()
    on_stop(lambda *_: stopping.set())
    sys.setswitchinterval(SWITCH_SECONDS)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]  # each board holds a connection
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (MOST_OPEN_FILES if most < 0 else min(most, MOST_OPEN_FILES), most))
    with contextlib.closing(Listener(host, port, keys)) as listener, _web_socket(host, web_port) as web_socket:
        engine = store.open_database(database, create=True)
        with store.database_errors(database):
            intake = Intake(engine)
        token = None if keys is None or is_loopback(host) else keys.token
        about = {"port": port, "keys": bool(keys), "version": sender.VERSION, "database_version": store.VERSION}
        app = make_app(engine, token, dict(about), listener.problem)
        web = uvicorn.Server(uvicorn.Config(app, log_level="error", server_header=False, timeout_graceful_shutdown=2))
        threads = [threading.Thread(target=web.run, args=([web_socket],), name="web")]
        if prune_days is not None:
            threads.append(threading.Thread(target=_keep_pruning, args=(engine, prune_days, stopping), name="prune"))
        for thread in threads:
            thread.start()
        try:
            ready()
            listener.serve(intake, stopping)
        finally:
            web.should_exit = True
            stopping.set()
            for thread in threads:
                thread.join()
            engine.dispose()


def _keep_pruning(engine: Engine, days: float, stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            for _ in thinning.thinning(engine, time.time(), days, thinning.DEFAULT_SECONDS):
                if stopping.wait(PRUNE_REST_SECONDS):
                    return
        except (SQLAlchemyError, TestbedError) as error:
            _log.warning("cannot thin old samples for now: %s", store.cause_of(error))
        stopping.wait(PRUNE_SECONDS)


def _web_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise TestbedError(f"cannot serve the dashboard on {host}:{port}: {error.strerror}") from None


class Listener:
    """Takes pushes, and confirms each once it is stored. It admits the holders of `keys`, or else only loopback."""

    def __init__(self, host: str, port: int, keys: Keys | None) -> None:
        if keys is None and not is_loopback(host):
            raise TestbedError(f"{host} is not loopback, so the collector needs --keys; `bofl keys` makes them")
        self._keys, self._context = keys, zmq.Context()
        self._socket = router = self._context.socket(zmq.ROUTER)
        router.linger, router.maxmsgsize, router.ipv6 = 500, LARGEST_MESSAGE_BYTES, ":" in host
        router.rcvhwm, router.backlog = QUEUED_PUSHES, 4096
        # TCP's probes and not ZeroMQ's heartbeats, whose answers wait behind a slow push, and with which libzmq 4.3.5
        # aborts if a sender leaves while its queue is full.
        router.tcp_keepalive, router.tcp_keepalive_cnt = 1, 3
        router.tcp_keepalive_idle = router.tcp_keepalive_intvl = SILENCE_SECONDS // 4
        router.tcp_maxrt = 1000 * SILENCE_SECONDS  # there are no probes while a reply is unacknowledged
        self._authenticator: ThreadAuthenticator | None = None
        self._machines: dict[str, tuple[str, float]] = {}  # by name: the last to report under it, and when
        self._refused: set[bytes] = set()
        self._stored_at = self._emptied_at = time.monotonic()  # when it last stored or had no need; and had no queue
        self._failing = False
        if keys is not None:
            self._authenticator = ThreadAuthenticator(self._context, log=logging.Logger("unheard", logging.ERROR))
            self._authenticator.start()
            self._authenticator.configure_curve_callback(credentials_provider=self)
            router.curve_server, router.curve_secretkey = True, keys.secret_key.encode()
        try:
            router.bind(url_of("tcp", host if router.ipv6 else socket.gethostbyname(host), port))
        except (zmq.ZMQError, OSError) as error:
            self.close()
            raise TestbedError(f"cannot listen on {host}:{port}: {error.strerror}") from None

    def callback(self, domain: str, public_key: bytes) -> bool:
        """pyzmq asks this of each new connection."""
        listed = self._keys is not None and self._keys.holder_of(public_key.decode()) is not None
        if not listed and public_key not in self._refused and len(self._refused) < MOST_REFUSED_KEYS_LOGGED:
            self._refused.add(public_key)
            _log.warning("refused the key %s, which is not listed", public_key.decode())
        return listed

    def problem(self) -> str | None:
        """Why the database is not up to date, for the pages, whose thread answers even while this one hangs."""
        unstored, queued = (time.monotonic() - at for at in (self._stored_at, self._emptied_at))
        if self._failing or unstored > STALL_SECONDS:
            why = "its database is failing" if self._failing else "it is still waiting for its database"
            return f"The collector has stored nothing for {unstored:.0f} s: {why}. {_KEPT}"
        return (
            f"The collector is behind: records have queued for {queued:.0f} s. {_KEPT}"
            if queued > STALL_SECONDS
            else None
        )

    def serve(self, intake: Intake, stopping: threading.Event) -> None:
        failure: dict[str, Any] = {}
        while not stopping.is_set():
            if (pushes := self._gather()) or intake.behind:
                try:
                    intake.store([push for _, push in pushes])
                    failure = {}
                except SQLAlchemyError as error:
                    if not failure:
                        _log.error("cannot store, so the senders keep their records: %s", store.cause_of(error))
                    failure = {"error": "its database is failing"}
                for peer, _ in pushes:
                    self._reply(peer, failure)
            self._failing, self._stored_at = bool(failure), self._stored_at if failure else time.monotonic()

    def close(self) -> None:
        self._socket.close()
        if self._authenticator is not None:
            self._authenticator.stop()
        self._context.term()

    def _gather(self) -> list[tuple[bytes, Push]]:
        pushes, size, until = [], 0, time.monotonic() + GATHER_SECONDS
        while size < GATHER_BYTES and (now := time.monotonic()) < until:
            try:
                peer, *_, frame = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                self._emptied_at = now
                self._socket.poll(math.ceil(1000 * (until - now)))
                continue
            size += len(frame)
            try:
                pushes.append((peer.bytes, self._read(frame)))
            except (*records.INVALID, TestbedError) as error:
                self._reply(peer.bytes, {"error": str(error)})
        return pushes

    def _read(self, frame: zmq.Frame) -> Push:
        line, _, lines = frame.bytes.partition(b"\n")
        header = records.read_header(line)
        if not 1 <= header.version <= sender.VERSION:
            raise TestbedError("it is from an earlier release of BoFL than this sender, so upgrade it")
        if self._keys is not None:
            holder = self._keys.holder_of(str(frame["User-Id"]))
            if holder is None or (holder.role == "boards") != (header.device is not None):
                raise TestbedError(f"this key is not listed as a {'server' if header.device is None else 'board'}'s")
            header.name = holder.name
        if header.machine is not None:
            machine, heard_at = self._machines.get(header.name, (header.machine, 0.0))
            if machine != header.machine and time.monotonic() < heard_at + NAME_HELD_SECONDS:
                raise TestbedError(f"another board is reporting as {header.name!r}: give each its own name or key")
            self._machines[header.name] = (header.machine, time.monotonic())
        return Push(header, lines)

    def _reply(self, peer: bytes, reply: dict[str, Any]) -> None:
        with contextlib.suppress(zmq.Again):
            self._socket.send_multipart([peer, json.dumps({**reply, "now": time.time()}).encode()], zmq.NOBLOCK)

"""One connection: turns its requests into events of its round, and ends the round if the client dies."""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import Any

from bofl import wire
from bofl_agent import desk
from bofl_agent.live_round import LiveRound
from bofl_agent.peer import Peer
from bofl_agent.station import Station
from bofl_agent.tempo import EmulatedTempo, Tempo
from bofl_sysfs.emulator import EmulatedBoard

WATCH_SECONDS = 0.25


class Session:
    def __init__(self, station: Station, peer: Peer) -> None:
        self._station, self._peer = station, peer
        self._round: LiveRound | None = None
        self._tempo = Tempo(self._on_done)
        files = station.pins.board.files
        self._emulator = files if isinstance(files, EmulatedBoard) else None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A bad request gets an error, and ends the connection and its round."""
        watcher = asyncio.create_task(self._watch_process(writer))
        try:
            while line := await _read_request(reader):
                writer.write(wire.encode(self._answer(*wire.decode_request(line))))
                await writer.drain()
                await asyncio.sleep(0)  # neither await yields to other clients while this one's buffer is full
        except wire.WireError as error:
            writer.write(wire.encode({"error": str(error)}))
        except ConnectionError:
            pass
        finally:
            watcher.cancel()
            writer.close()
            if self._round is not None:
                self._close(self._round, finished=False)

    async def _watch_process(self, writer: asyncio.StreamWriter) -> None:
        while self._peer.alive:
            await asyncio.sleep(WATCH_SECONDS)
        writer.transport.abort()

    def _answer(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        if kind in desk.ANSWERS:
            return dict(desk.ANSWERS[kind](self._station, self._peer.uid, **request))
        if (kind == "begin") != (self._round is None):
            raise wire.WireError("a round starts with one begin, and a connection holds one round at a time")
        if self._round is None:
            self._round = self._station.open(self._peer, request)
            if self._emulator is not None:
                self._tempo = EmulatedTempo(self._on_done, self._emulator.start_load())
        round_ = self._round
        now = round_.heard_at = time.monotonic()
        if kind == "peek":
            return round_.summary(now)
        if kind == "pause":
            self._tempo.stop(request["done"])
            round_.pause(now, **request)
            self._station.settle()
            return round_.summary(now)
        if kind == "end":
            self._tempo.stop(request["done"])
            round_.progress(now, request["done"])
            return self._close(round_, finished=True)
        round_.resume(now)
        if kind == "progress":
            round_.name, round_.batches = round_.name or request["task"], request["batches"]
        return self._tempo.reported(now, max(round_.done, request.get("done", 0)))

    def _on_done(self, done: int) -> None:
        if self._round is not None:
            self._round.progress(time.monotonic(), done)
            self._station.settle()

    def _close(self, round_: LiveRound, finished: bool) -> dict[str, Any]:
        self._round = None
        self._tempo.close()
        return self._station.close(round_, finished)


async def _read_request(reader: asyncio.StreamReader) -> bytes:
    with contextlib.suppress(ValueError):
        return await reader.readline()
    raise wire.WireError(f"a request may be at most {wire.LARGEST_REQUEST_BYTES} bytes long")

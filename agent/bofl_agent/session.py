"""One connection: turns its requests into events of its round, and ends the round if the client dies."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from typing import Any

from bofl import wire
from bofl.pacing import Clocks
from bofl_agent.desk import Desk
from bofl_agent.live_round import LiveRound
from bofl_agent.peer import Peer
from bofl_agent.station import Station
from bofl_agent.tempo import EmulatedTempo, Tempo
from bofl_sysfs import BoardError

_log = logging.getLogger(__name__)
WATCH_SECONDS = 1.0
IDLE_SECONDS = 60.0  # for a connection with no round
REQUESTS_A_SECOND, REQUESTS_AT_ONCE = 100, 1000  # the hook sends ten a second, and the largest profile has 700 parts


class Session:
    def __init__(self, station: Station, peer: Peer) -> None:
        self._station, self._peer, self._desk = station, peer, Desk(station, peer)
        self._round: LiveRound | None = None
        self._tempo = Tempo(self._on_done)
        self._allowance, self._asked_at = float(REQUESTS_AT_ONCE), time.monotonic()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A bad request gets an error, and ends the connection and its round."""
        watcher = asyncio.create_task(self._watch(writer))
        try:
            while line := await _read_request(reader):
                self._count_request()
                writer.write(wire.encode(self._answer(*wire.decode_request(line))))
                await writer.drain()
                if self._allowance < REQUESTS_AT_ONCE - 2:
                    await asyncio.sleep(0)  # in a burst, neither await above yields to other clients
        except wire.WireError as error:
            writer.write(wire.encode({"error": str(error)}))
        except ConnectionError:
            pass
        except Exception:
            _log.exception("a request failed, and its round is ended")
        finally:
            watcher.cancel()
            writer.close()
            if self._round is not None:
                self._close(self._round, finished=False)

    async def _watch(self, writer: asyncio.StreamWriter) -> None:
        while self._peer.alive and (self._round is not None or time.monotonic() < self._asked_at + IDLE_SECONDS):
            await asyncio.sleep(WATCH_SECONDS)
        writer.transport.abort()

    def _count_request(self) -> None:
        elapsed, self._asked_at = (now := time.monotonic()) - self._asked_at, now
        self._allowance = min(REQUESTS_AT_ONCE, self._allowance + REQUESTS_A_SECOND * elapsed) - 1
        if self._allowance < 0:
            raise wire.WireError(f"too many requests: a connection may send {REQUESTS_A_SECOND} a second")

    def _answer(self, kind: str, request: dict[str, Any]) -> dict[str, Any]:
        if kind in self._desk.answers:
            return dict(self._desk.answers[kind](**request))
        if (kind == "begin") != (self._round is None):
            raise wire.WireError("a round starts with one begin, and a connection holds one round at a time")
        if self._round is None:
            self._round = self._station.open(self._peer, request)
            if emulator := self._station.pins.emulator:
                self._tempo = EmulatedTempo(self._on_done, emulator.start_load())
        round_ = self._round
        now = round_.heard_at = time.monotonic()
        if kind == "peek":
            return round_.summary(now)
        if kind == "hold":
            return self._hold(round_, request["settings"])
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
        settled = round_.pacer is not None and round_.pacer.phase == "exploitation"
        done = max(round_.done, request.get("done", 0))
        return self._tempo.reported(now, done, (round_.batches or 0) if settled else 0)

    def _hold(self, round_: LiveRound, settings: list[list[int]]) -> dict[str, Any]:
        """For `bofl doctor --exercise`: pin one setting or none, and say what the board shows."""
        pins = self._station.pins
        if round_.policy != "governor":
            raise wire.WireError("only a round with the policy governor can hold a setting")
        pins.refresh()
        if any(hz not in rates for clocks in settings for hz, rates in zip(clocks, pins.levels.values(), strict=True)):
            raise wire.WireError(round_.reason or "the board does not have that setting")
        round_.held = Clocks(*settings[0]) if settings and round_.reason is None else None
        self._station.settle()
        try:
            files = pins.board.settings()
        except BoardError as error:
            raise wire.WireError(str(error)) from None
        return {
            "reason": round_.reason or (pins.heat and f"the board is throttling for heat ({pins.heat})"),
            "clocks": pins.board.current_clocks(),
            "slips": pins.board.slips(pins.clocks._asdict()) if pins.clocks else {},
            "files": files,
            "reading": self._station.reading,
        }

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

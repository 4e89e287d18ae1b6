"""Pushes a spool to the collector from a thread of its own.

A push is one line of JSON that says who sends which records, and then the records' lines as they were spooled.
The reply comes once they are stored, and carries the collector's time, by which the next push is placed.
Pushes grow while the replies are prompt and shrink when there is none, so a backlog drains over a slow link too.
"""

from __future__ import annotations

import json
import logging
import threading
from typing import Any, Callable

from bofl.protocol import CLOCK_DRIFT, ProtocolError, number_within, validated
from bofl.telemetry.channel import PATIENCE_SECONDS
from bofl.telemetry.spool import FILE_BYTES, Batch, Spool

_log = logging.getLogger("bofl")
VERSION = 3  # of pushes and their records. A collector refuses a later one than its own, so that none is misread.
PUSH_SECONDS = 2.0
FIRST_PUSH_BYTES, LEAST_PUSH_BYTES = 2**14, 2**10  # of records; a push always has at least one
LONGEST_SAMPLE_SECONDS = 60  # that an agent may be set to
QUIET_SECONDS = 1.5 * LONGEST_SAMPLE_SECONDS  # a board with no sample for so long has stopped reporting
ALIVE_SECONDS = 10.0  # between a server's signs of life, which tell a long round from a server that was killed
_REPLY = {"now": number_within(0, 1e12)}


class Sender:
    """Empties a spool into a collector. While it cannot, `problem` says why.

    Args:
        exchange: sends a request and returns the reply, as `Channel.exchange` does.
        about: who sends, for the first line of every push: `name` and, for a board, `device`.
        clock: reads the clock that the records' times are on, in seconds.
    """

    def __init__(
        self, spool: Spool, exchange: Callable[[bytes], bytes], about: dict[str, Any], clock: Callable[[], float]
    ) -> None:
        self._spool, self._exchange, self._about, self._clock = spool, exchange, about, clock
        self.problem: str | None = None
        self._offset: tuple[float, float] | None = None  # from `clock` to the collector's, and when it was measured
        self._push_bytes = FIRST_PUSH_BYTES
        self._stopping = threading.Event()
        self._first: Callable[[], None] = lambda: None
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)

    def start(self, first: Callable[[], None] | None = None) -> None:
        """Start the thread. It calls `first` once the collector answers, before it pushes any record."""
        self._first = first or self._first
        self._thread.start()

    def stop(self, seconds: float) -> bool:
        """Stop the thread, which gets so many seconds to push what is left. Returns whether the spool is empty."""
        self._stopping.set()
        self._thread.join(seconds)
        self._spool.close()
        return not self._spool.waiting_bytes

    def push_all(self) -> bool:
        """Push until the spool is empty, and return whether that worked."""
        try:
            if self._offset is None:
                self._push(None)
                first, self._first = self._first, lambda: None
                first()
            while batch := self._spool.next_batch(self._push_bytes):
                self._deliver(batch)
        except OSError as error:
            if str(error) != self.problem:
                _log.warning("records are kept until the collector has them: %s", error)
            self.problem, self._offset = str(error), None
            return False
        self.problem = None
        return True

    def _run(self) -> None:
        while not self._stopping.is_set():
            self.push_all()
            self._stopping.wait(PUSH_SECONDS)
        self.push_all()

    def _deliver(self, batch: Batch) -> None:
        began_at, full = self._clock(), len(batch.lines) >= self._push_bytes
        try:
            self._push(batch)
        except ConnectionError:
            self._push_bytes = max(LEAST_PUSH_BYTES, min(self._push_bytes, len(batch.lines)) // 4)
            raise
        self._spool.confirm(batch)
        if full and self._clock() < began_at + PATIENCE_SECONDS:
            self._push_bytes = min(2 * self._push_bytes, FILE_BYTES)

    def _push(self, batch: Batch | None) -> None:
        head = {"version": VERSION, **self._about}
        if batch is not None:
            head.update(stream=batch.stream, first=batch.first, offset_seconds=batch.offset_seconds)
        sent_at = self._clock()
        reply = self._exchange(json.dumps(head).encode() + b"\n" + (batch.lines if batch else b""))
        now = self._clock()
        if not reply:
            raise ConnectionError("the collector does not answer: is it running, and does it list this key?")
        try:
            answer = dict(json.loads(reply))
            if "error" in answer:
                raise ConnectionError(f"the collector refused: {answer['error']!s:.300}")
            stamp = validated(answer, _REPLY, "reply")["now"]
        except (ProtocolError, ValueError, TypeError, RecursionError):
            raise ConnectionError("the collector's reply is not understood") from None
        # The collector stamps a reply as it leaves, so the one that came back quickest says most.
        least, most = stamp - now, stamp - sent_at
        earlier = self._offset[0] - CLOCK_DRIFT * (now - self._offset[1]) if self._offset else least
        self._offset = (earlier if least < earlier <= most else least, now)
        self._spool.set_offset(self._offset[0])

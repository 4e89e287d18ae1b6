"""Many simulated boards in one process, each with its own key and connection, pushing as agents do; and a reader."""

from __future__ import annotations

import bisect
import dataclasses
import json
import time
import uuid
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import zmq

from benchmarks.collector import rig
from bofl.telemetry import sender
from bofl.telemetry.channel import Endpoint, connect

CONNECTING_AT_ONCE = 100
PATIENCE_SECONDS = 200.0  # after the last record was made


class Outcome(NamedTuple):
    """What came of a crowd's reporting."""

    samples: int  # that were made, and confirmed
    longest_wait_seconds: float  # for a confirmation
    processor_seconds: float


def report_as_boards(
    address: str, key_files: Sequence[Path], seconds: float, job: str | None = None, began_at: float = 0.0
) -> Outcome:
    """Report samples for so many `seconds`. With a `job`, each board works in all its rounds from `began_at` on."""
    sockets = _connected(address, key_files)
    began_at, processor_seconds = began_at or time.time(), time.process_time()
    if job:
        records = list(rig.board_records(job, began_at, round(seconds / rig.ROUND_SECONDS)))
    else:
        counts = range(round(seconds / rig.SAMPLE_SECONDS))
        records = [rig.sample(began_at + count * rig.SAMPLE_SECONDS, count=count) for count in counts]
    times, lines = [record["at"] for record in records], [rig.lines([record]) for record in records]
    head = {"version": sender.VERSION, "name": "-", "device": "orin-nano", "stream": uuid.uuid4().hex}
    due = deque((began_at + sender.PUSH_SECONDS * (1 + n / len(sockets)), n, 0) for n in range(len(sockets)))
    waiting, longest = deque[tuple[float, int, int]](), 0.0  # both: a time, a board, and its count of records sent
    while due or waiting:
        while due and due[0][0] <= (now := time.time()):
            (_, board, first), last = due.popleft(), bisect.bisect(times, now)
            own = b"".join(lines[first:last]).replace(b'"node": "0"', b'"node": "%s"' % _node(key_files[board]))
            sockets[board].send(rig.lines([{**head, "first": first}]) + own)
            waiting.append((now, board, last))
        time.sleep(0.02)
        for _ in range(len(waiting)):
            if sockets[waiting[0][1]].poll(0):
                sent_at, board, last = waiting.popleft()
                assert "error" not in (reply := json.loads(sockets[board].recv())), reply
                longest = max(longest, time.time() - sent_at)
                due.extend([(time.time() + sender.PUSH_SECONDS, board, last)] * (last < len(lines)))
            else:  # replies come much in the order of their pushes, and to poll them all would take longer than they do
                break
        assert time.time() < times[-1] + PATIENCE_SECONDS, "the collector cannot keep up"
    for socket in sockets:
        socket.close()
    samples = len(sockets) * sum(record["kind"] == "sample" for record in records)
    return Outcome(samples, longest, time.process_time() - processor_seconds)


def _connected(address: str, key_files: Sequence[Path]) -> list[Any]:
    """A socket for each board, once the collector has told it the time, as it does an agent that has just started."""
    zmq.Context.instance().max_sockets = 2 * len(key_files)
    sockets = []
    for first in range(0, len(key_files), CONNECTING_AT_ONCE):
        named = (Endpoint.named(str(path)) for path in key_files[first : first + CONNECTING_AT_ONCE])
        sockets += (some := [connect(dataclasses.replace(endpoint, address=address)) for endpoint in named])
        for socket in some:
            socket.send(rig.lines([{"version": sender.VERSION, "name": "-", "device": "orin-nano"}]))
        for socket in some:
            assert socket.poll(1000 * PATIENCE_SECONDS)
            socket.recv()
    return sockets


def _node(key_file: Path) -> bytes:
    return b"%d" % int(key_file.stem.rpartition("-")[2])


def page_seconds(collector: rig.Collector, job: str, board: str, scrape: bool = True) -> dict[str, float]:
    """How long the data of each page takes to come and, with `scrape`, Prometheus's."""
    pages: dict[str, tuple[str, dict[str, object]]] = {
        "the jobs": ("/page/jobs", {}),
        "a job": ("/page/job", {"id": job, "target": 0.9}),
        "a round": ("/page/round", {"id": job, "round": 2}),
        "the fleet": ("/page/fleet", {}),
        "a board's whole history": ("/page/board", {"name": board, "seconds": 86_400}),
        **({"/metrics": ("/metrics", {})} if scrape else {}),
    }
    seconds = {}
    for name, (path, query) in pages.items():
        began = time.monotonic()
        collector.get(path, **query)
        seconds[name] = time.monotonic() - began
    return seconds

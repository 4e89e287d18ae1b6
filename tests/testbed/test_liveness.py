"""The collector says when it is not storing, and a server shows that it lives."""

import concurrent.futures
import contextlib
import sqlite3
import threading

import pytest

from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.telemetry import recorder, sender
from bofl.telemetry.channel import Channel, Endpoint
from bofl.telemetry.spool import WALL_CLOCK, Spool
from bofl.testbed import store
from bofl.testbed.collector import service
from bofl.testbed.collector.intake import Intake
from bofl.testbed.keys import Keys
from bofl.testbed.launch.machine import LOOPBACK, free_ports

HELLO = rig.lines([{"version": sender.VERSION, "name": "a", "device": "b"}])


@pytest.fixture
def listening(tmp_path):
    """A collector's listener in a thread, with its address and its database."""
    engine, stopping = store.open_database(database := f"{tmp_path}/db", create=True), threading.Event()
    with contextlib.closing(service.Listener(LOOPBACK, port := next(free_ports(1)), None)) as listener:
        (thread := threading.Thread(target=listener.serve, args=(Intake(engine), stopping))).start()
        yield listener, Endpoint(f"tcp://{LOOPBACK}:{port}"), database
        stopping.set()
        thread.join()


def test_a_collector_says_when_its_database_hangs_or_fails(listening, monkeypatch):
    listener, endpoint, database = listening
    monkeypatch.setattr(service, "STALL_SECONDS", 0.3)
    with contextlib.closing(sqlite3.connect(database)) as other, contextlib.closing(Channel(endpoint, 60)) as channel:
        other.execute("BEGIN IMMEDIATE")
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(channel.exchange, HELLO)
            assert wait_for(lambda: "still waiting for its database" in (listener.problem() or ""))
            other.rollback()
        assert wait_for(lambda: listener.problem() is None)
        other.execute("DROP TABLE members")
        assert b"error" in channel.exchange(HELLO)
        assert wait_for(lambda: "its database is failing" in (listener.problem() or ""))


def test_a_new_server_sends_what_a_killed_one_left_and_then_shows_that_it_lives(listening, tmp_path, monkeypatch):
    _, endpoint, database = listening
    monkeypatch.setenv("BOFL_SPOOLS", str(tmp_path))
    monkeypatch.setattr(recorder, "ALIVE_SECONDS", 0.05)
    monkeypatch.setattr(sender, "PUSH_SECONDS", 0.05)
    with contextlib.closing(Spool(recorder._spools(endpoint) / "killed", WALL_CLOCK)) as left:
        left.append({"kind": "job", "at": 1000.0, "job": "killed", "name": "n", "settings": {}})

    def jobs_that_lasted():
        with store.reading(database) as connection:
            rows = store.rows(connection, "SELECT job, seen_at > began_at AS lasted FROM jobs")
        return {row["job"]: bool(row["lasted"]) for row in rows}

    live = recorder.JobRecorder(endpoint, {"strategy": "FedAvg"})
    try:
        assert wait_for(lambda: jobs_that_lasted() == {"killed": False, live.job: True})
    finally:
        live.close("ended")


def test_a_key_that_is_deleted_or_overwritten_no_longer_counts(tmp_path):
    keys = Keys.make(tmp_path, f"tcp://{LOOPBACK}:1")
    deleted, overwritten, other = (keys.issue("boards", name) for name in "abc")
    public = [Endpoint.named(str(path)).public_key for path in (deleted, overwritten)]
    assert all(map(keys.holder_of, public))
    deleted.unlink()
    assert wait_for(lambda: not keys.holder_of(public[0]))
    overwritten.write_bytes(other.read_bytes())
    assert wait_for(lambda: not keys.holder_of(public[1]))

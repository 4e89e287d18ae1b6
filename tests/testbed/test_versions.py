"""What the release b022690 stored opens whole.

In version-1/, that release's agents and server wrote the spools of a real job, on an emulated Xavier and on an Orin
with no memory clock. Its collector stored them in the two databases, and its `bofl export` wrote the CSV files.
In version-2/ and version-3/, a collector of that version stored one made-up round of a board.
"""

import concurrent.futures
import contextlib
import csv
import http.server
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import psycopg
import pytest
import sqlalchemy

from benchmarks.agents import wait_for
from benchmarks.collector import rig
from bofl.telemetry import sender
from bofl.telemetry.channel import Channel, Endpoint
from bofl.telemetry.spool import Spool
from bofl.testbed import store, timeline, views
from bofl.testbed.errors import TestbedError
from bofl.testbed.launch.collector_link import CollectorLink
from bofl.testbed.launch.job import Collector
from bofl.testbed.processes import Processes
from rigs import command, ports

RELEASED = Path(__file__).with_name("version-1")
DEVICES = {"server": None, "whole": "agx-xavier", "no-emc": "orin-nano"}


def restored(database, dumps):
    if "://" in database:
        with psycopg.connect(database) as connection:
            connection.execute((dumps / "postgresql.sql").read_text())
    else:
        with contextlib.closing(sqlite3.connect(database)) as connection:
            connection.executescript((dumps / "sqlite.sql").read_text())
    return database


@pytest.fixture
def released(database):
    return restored(database, RELEASED)


def every_row(database):
    engine = store.open_database(database, create=False)
    with engine.connect() as connection:
        names = sqlalchemy.inspect(connection).get_table_names()
        found = {name: store.rows(connection, f"SELECT * FROM {name}") for name in names}
    engine.dispose()
    return found


def assert_rows_are_kept(before, after):
    """Each stored value is as it was. A row may have gained columns, and PostgreSQL moves one that it updates."""
    for name, rows in before.items():
        kept = [{column: row[column] for column in rows[0]} for row in after[name]]
        assert name == "bofl" or sorted(kept, key=str) == sorted(rows, key=str), name


def staged_job(collector):
    wait_for(lambda: not collector.rows("SELECT * FROM members WHERE staged IS NULL"))
    return collector.view("job", id="old")


def columns(path, number=float):
    def cell(text):
        with contextlib.suppress(ValueError):
            return number(text)
        return text

    return [[cell(text) for text in column] for column in zip(*csv.reader(path.read_text().splitlines()), strict=True)]


def assert_exports_as_released(database, out):
    for kind in ("tidy", "colext"):
        command("bofl", "export", "old", "--database", database, "--out", out, "--format", kind, check=True)
    files = list((RELEASED / "export").iterdir())
    assert len(files) == 14
    for path in files:
        expected = columns(path, lambda text: pytest.approx(float(text), rel=1e-12))
        found = columns(next(out.rglob(path.name)))
        if path.stem in ("round_metrics", "server_round_metrics"):  # the server's evaluation has moved to EVAL
            moved = ("start_time", "Round time", "Eval time", "eval_time")
            expected = [column for column in expected if not column[0].startswith(moved)]
            found = [[column[0], *column[2:]] for column in found if not column[0].startswith(moved)]  # less round 0
        assert found[: len(expected)] == expected, path.name  # any new ones come last


def assert_knobs_are_named(collector):
    whole, lacking = (collector.view("board", name=name) for name in ("whole", "no-emc"))
    assert (whole["lost_records"], lacking["lost_records"]) == (0, 0)
    assert whole["series"][0]["knobs"] == {"cpu_hz": 115_200_000, "gpu_hz": 216_750_000, "emc_hz": 204_000_000}
    assert (
        store.knobs_of(collector.rows("SELECT * FROM boards WHERE board = 'whole'")[0]) == whole["series"][-1]["knobs"]
    )
    top = lacking["fronts"][0]["points"][0]
    assert top.pop("knobs") == {"cpu_hz": 1_728_000_000, "gpu_hz": 1_020_000_000}, "it was stored with 0 Hz for emc"
    assert top == {"seconds": 0.02013030995544365, "joules": 0.06924826624672616, "on_front": True, "on_hull": True}


def test_an_export_reads_version_1_and_leaves_it_as_it_is(released, tmp_path):
    before = every_row(released)
    assert_exports_as_released(released, tmp_path)
    assert (every_row(released), before["bofl"][0]["version"]) == (before, 1)


def test_a_collector_migrates_version_1_with_every_row_and_figure(released, start_collector, report, tmp_path):
    before = every_row(released)
    collector = start_collector("--database", released)
    job, after = staged_job(collector), every_row(released)
    assert [one["bofl"][0]["version"] for one in (before, after)] == [1, 4]
    assert_rows_are_kept(before, after)
    for row in (job, *job["by_round"], *job["by_board"]):
        known = {name: row[name] for name in timeline.JOULES if row[name] is not None}
        assert list(known) == ["training_joules", "evaluation_joules", "other_joules"]
        assert sum(known.values()) == pytest.approx(row["joules"])
    assert job["training_joules"] == pytest.approx(job["train_joules"], rel=0.15), "by samples, and by the agent"
    assert (job["job_saving_top_percent"], job["training_saving_top_percent"]) == (None, pytest.approx(4.27, abs=0.01))
    assert (job["covers"], job["coverage"]) == ("board", "Energy covers the board.")
    assert_knobs_are_named(collector)
    report(collector, "whole", [{**rig.sample(time.time()), "knobs": {"gpu_hz": 5}}], "agx-xavier")
    assert collector.view("board", name="whole")["knobs"] == {"gpu_hz": 5}
    assert_exports_as_released(released, tmp_path)


def test_version_2_is_read_as_it_is_and_migrated_with_every_row(database, start_collector, tmp_path):
    before = every_row(restored(database, RELEASED.with_name("version-2")))
    command("bofl", "export", "old", "--database", database, "--out", tmp_path, check=True)
    assert columns(tmp_path / "bofl-old/training_stages.csv")[-1] == ["joules", 180.0, 36.0]
    assert every_row(database) == before
    job = staged_job(start_collector("--database", database))
    assert_rows_are_kept(before, every_row(database))
    figures = [job[f"{stage}_joules"] for stage in ("training", "evaluation", "other", "idle")]
    assert figures == [pytest.approx(216, abs=1), pytest.approx(24, abs=1), pytest.approx(36, abs=1), None]


def test_version_3_is_read_and_migrated_whole_and_its_boards_were_jetsons(database, start_collector, report):
    before = every_row(restored(database, RELEASED.with_name("version-3")))
    with store.reading(database) as connection:
        unmigrated = views.job(connection, "old")
    assert every_row(database) == before
    collector = start_collector("--database", database)
    assert_rows_are_kept(before, every_row(database))
    for job in (unmigrated, collector.view("job", id="old")):
        (round_,), (board,) = job["by_round"], job["by_board"]
        assert [round_[name] for name in ("joules", "train_joules", "evaluate_joules")] == pytest.approx([276, 216, 24])
        assert {job["covers"], job["job_covers"], board["covers"], board["train_covers"]} == {"board"}
    report(collector, "vm", rig.with_meter(rig.board_records("old", 1.7e9, 1), None), "pc")
    assert collector.view("job", id="old")["left_out"] == ["vm"], "a new row does not take the old rows' value"


def test_a_migration_that_fails_at_its_last_step_changes_nothing(released):
    def fail(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO round_energies"):
            raise sqlalchemy.exc.OperationalError(statement, None, OSError("the disk is full"))

    before = every_row(released)
    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", fail)
    try:
        with pytest.raises(TestbedError, match="the disk is full"):
            store.open_database(released, create=True)
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", fail)
    assert every_row(released) == before


KILLED_WHILE_MIGRATING = """
import os, signal, sys, sqlalchemy
from bofl.testbed import store

@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if statement.startswith("ALTER TABLE boards"):
        os.kill(os.getpid(), signal.SIGKILL)

store.open_database(sys.argv[1], create=True)
"""


def test_a_migration_that_is_killed_changes_nothing_and_two_at_once_then_both_succeed(released):
    before, both_saw_version_1 = every_row(released), threading.Barrier(2)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_MIGRATING, released]).returncode == -signal.SIGKILL
    assert every_row(released) == before

    def meet(connection, cursor, statement, *_):
        if statement.startswith("UPDATE bofl"):
            both_saw_version_1.wait(60)

    sqlalchemy.event.listen(sqlalchemy.Engine, "before_cursor_execute", meet)
    try:
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda _: store.open_database(released, create=True).dispose(), range(2)))
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "before_cursor_execute", meet)
    after = every_row(released)
    assert after["bofl"] == [{"version": 4, "writer": None}], "so a released collector ends at its next write"
    assert_rows_are_kept(before, after)


@pytest.mark.parametrize("about", [{}, {"version": sender.VERSION}], ids=["refuses records", "lacks figures"])
def test_a_launch_is_refused_at_once_by_a_running_collector_of_an_earlier_release(about, tmp_path):
    class Released(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"port": 1, "keys": False, **about}).encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Released) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with pytest.raises(TestbedError, match="from an earlier release"):
                CollectorLink(Collector(port=1, web_port=server.server_port), Processes(tmp_path, {}))
        finally:
            server.shutdown()


@pytest.mark.parametrize("version", [1, sender.VERSION], ids=["from an old agent", "from an upgraded one"])
def test_spools_of_version_1_give_the_figures_that_they_gave_then(collector, tmp_path, monkeypatch, version):
    monkeypatch.setattr(sender, "VERSION", version)
    for name, device in DEVICES.items():
        spool = Spool(shutil.copytree(RELEASED / "spools" / name, tmp_path / name), "a later boot")
        with contextlib.closing(Channel(Endpoint(collector.address))) as channel:
            assert sender.Sender(spool, channel.exchange, {"name": name, "device": device}, time.time).push_all()
    assert_knobs_are_named(collector)
    assert_exports_as_released(collector.database, tmp_path / "out")


def test_0_hz_in_a_sample_of_version_1_is_no_knob_and_an_unreadable_clock_is_unknown(collector, report):
    clocks = {"cpu_hz": 5, "gpu_hz": None, "emc_hz": 0}
    report(collector, "a", [{"kind": "sample", "at": time.time(), "seconds": 0.3, **clocks}])
    assert collector.view("board", name="a")["knobs"] == {"cpu_hz": 5, "gpu_hz": None}


def test_a_sender_keeps_its_records_from_an_older_collector_and_says_why(collector, tmp_path, monkeypatch):
    (spool := Spool(tmp_path, "boot")).append(rig.sample(time.time()))
    newer = sender.Sender(spool, Channel(Endpoint(collector.address)).exchange, {"name": "a", "device": "b"}, time.time)
    with monkeypatch.context() as patch:
        patch.setattr(sender, "VERSION", sender.VERSION + 1)
        assert (newer.push_all(), "earlier release" in newer.problem, spool.waiting_bytes > 0) == (False, True, True)
    assert (newer.push_all(), len(collector.rows("SELECT * FROM samples"))) == (True, 1)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("CREATE TABLE bofl (version); INSERT INTO bofl VALUES (5)", "from a later release"),
        ("CREATE TABLE jobs (mine)", "not a collector's database"),
    ],
)
def test_another_database_is_left_as_it_is(script, message, tmp_path):
    with sqlite3.connect(path := tmp_path / "other.db") as other:
        other.executescript(script)
    before = path.read_bytes()
    result = command("bofl", "collector", "--database", path, *ports(), timeout=60)
    assert (result.returncode, message in result.stderr, path.read_bytes()) == (1, True, before)

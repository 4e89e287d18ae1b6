"""10,000 boards on PostgreSQL: first they only send samples, and then all of them work in one round."""

from __future__ import annotations

import concurrent.futures
import contextlib
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import psutil

from benchmarks.collector import postgresql, rig
from benchmarks.collector.crowd import PATIENCE_SECONDS, page_seconds, report_as_boards
from benchmarks.collector.stages import Reporter
from benchmarks.targets import Scoreboard
from bofl.telemetry import sender
from bofl.telemetry.channel import Channel, Endpoint
from bofl.testbed import store
from bofl.testbed.keys import SERVER_KEY, Keys
from bofl.testbed.launch.machine import LOOPBACK
from bofl.testbed.sums import SUMS

BOARDS, ROUNDS, SAMPLING_SECONDS = 10_000, 10, 30.0
WHOLE_BOARDS = 100  # in the earlier job, that have their samples and spans too; they are those that the pages show
EARLIER, LIVE = "earlier", "live"
PROCESSES = 2  # of boards, since each board takes two of a process's open files
PAGE_REST_SECONDS, SCRAPE_REST_SECONDS = 2.0, 15.0  # as between a page's refreshes, and Prometheus's scrapes
RECORDS_AT_ONCE = 1000  # in a push of the server's
CONNECTING_SECONDS = 0.002  # for each board
ROUND_JOULES = 276.0
SCRAPE_SECONDS = 10.0  # for which Prometheus waits by default; the dashboard's pages have 1 s


def on_postgresql(scores: Scoreboard, boards: int = BOARDS) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory(prefix="bofl-") as scratch, postgresql.server() as new_database:
        _fill(database := new_database(), boards)
        keys = Keys.make(Path(scratch, "keys"), f"tcp://{LOOPBACK}:1")
        key_files = [keys.issue("boards", _name(number)) for number in range(boards)]
        collector = rig.Collector(Path(scratch), "--keys", keys.folder, "--database", database)
        try:
            page_seconds(collector, EARLIER, _name(0))  # which imports what the pages need
            at_rest = page_seconds(collector, EARLIER, _name(0))
            loads = [_under_load(scores, collector, keys, key_files, job) for job in (None, LIVE)]
            job = collector.view("jobs")["jobs"][0]
        finally:
            collector.stop()
    exact = (job["job"], job["boards"], job["lower_bound"]) == (LIVE, boards, False)
    joules = job["joules"] / boards
    rows = [[name, "-", *(load[name] for load in loads)] for name in loads[0] if name not in at_rest]
    energy = scores.check(exact and abs(joules - ROUND_JOULES) < 1, f"{joules:.1f} J")
    rows.append([f"The round's energy for each board, of {ROUND_JOULES:g} J", "-", "-", energy])
    for name, seconds in at_rest.items():
        rows.append([f"Slowest answer: {name}", _judged(scores, name, [seconds]), *(load[name] for load in loads)])
    scores.table(f"{boards:,} boards on PostgreSQL", ["Figure", "At rest", "Sampling", "All in one round"], rows)


def _under_load(
    scores: Scoreboard, collector: rig.Collector, keys: Keys, key_files: list[Path], job: str | None
) -> dict[str, str]:
    """The figures of one spell of reporting, while a reader asks for every page."""
    before, answers = _samples(collector), defaultdict[str, list[float]](list)
    seconds, began_at = (
        rig.ROUND_SECONDS if job else SAMPLING_SECONDS,
        time.time() + 3 + CONNECTING_SECONDS * len(key_files),
    )
    with concurrent.futures.ProcessPoolExecutor(PROCESSES + 1, multiprocessing.get_context("spawn")) as pool:
        shares = (key_files[first::PROCESSES] for first in range(PROCESSES))
        crowds = [pool.submit(report_as_boards, collector.address, own, seconds, job, began_at) for own in shares]
        server = pool.submit(
            _serve, collector.address, keys.issue("servers", SERVER_KEY), job, began_at, len(key_files)
        )
        time.sleep(began_at - time.time())
        used = _processor_seconds(collector)
        senders: list[concurrent.futures.Future[Any]] = [*crowds, server]
        while concurrent.futures.wait(senders, PAGE_REST_SECONDS).not_done:
            scrape = time.time() - began_at > SCRAPE_REST_SECONDS * len(answers["/metrics"])
            for name, taken in page_seconds(collector, EARLIER, _name(0), scrape).items():
                answers[name].append(taken)
        whole_seconds, outcomes, _ = time.time() - began_at, [crowd.result() for crowd in crowds], server.result()
        while (
            job and collector.view("jobs")["jobs"][0]["boards_with_gaps"] and time.time() < began_at + PATIENCE_SECONDS
        ):
            time.sleep(PAGE_REST_SECONDS)
        settled_seconds = time.time() - began_at
        used = {name: now - used[name] for name, now in _processor_seconds(collector).items()}
    used["the simulated boards"] = sum(one.processor_seconds for one in outcomes)
    made = sum(one.samples for one in outcomes)
    return {
        "Samples made": f"{made:,} in {seconds:g} s",
        "Lost or doubled": scores.at_most(abs(_samples(collector) - before - made), 0, "{}"),
        "All was stored after": f"{whole_seconds:.0f} s",
        "The round's energy was whole after": f"{settled_seconds:.0f} s" if job else "-",
        "Longest wait for a confirmation": f"{max(one.longest_wait_seconds for one in outcomes):.1f} s",
        **{f"Processor time of {name}": f"{taken:.0f} s" for name, taken in used.items()},
        **{name: _judged(scores, name, taken) for name, taken in answers.items()},
    }


def _judged(scores: Scoreboard, page: str, seconds: list[float]) -> str:
    slowest = scores.at_most(max(seconds), SCRAPE_SECONDS if page == "/metrics" else 1.0, "{:.2f} s")
    return f"{slowest}; median {statistics.median(seconds):.2f} s" if len(seconds) > 1 else slowest


def _serve(address: str, key_file: Path, job: str | None, began_at: float, boards: int) -> None:
    """Report a job's one round as its server, once that has ended."""
    if job:
        records = list(rig.server_records(job, job, began_at, [0.9], boards))
        time.sleep(max(0.0, began_at + rig.ROUND_SECONDS - time.time()))
        endpoint = Endpoint(**{**vars(Endpoint.named(str(key_file))), "address": address})
        with contextlib.closing(Channel(endpoint)) as channel:
            for first in range(0, len(records), RECORDS_AT_ONCE):
                head = {"version": sender.VERSION, "name": "-", "stream": job, "first": first}
                while not channel.exchange(rig.lines([head, *records[first : first + RECORDS_AT_ONCE]])):
                    pass


def _fill(database: str, boards: int) -> None:
    """An earlier job of every board. One goes through the intake, and the others' rows are copies of its own."""
    reporter, began_at = Reporter(database), time.time() - 2 * ROUNDS * rig.ROUND_SECONDS
    reporter.push(
        "server", list(rig.server_records(EARLIER, EARLIER, began_at, (n / ROUNDS for n in range(ROUNDS)), 1))
    )
    reporter.push(_name(0), list(rig.board_records(EARLIER, began_at, ROUNDS)))
    own = {"board": "'board-' || LPAD(copy::text, 5, '0')", "node": "copy::text", "number": "copy + 1"}
    every = (store.boards, store.members, store.energies, store.trainings, store.stages, store.messages)
    with reporter.engine.begin() as connection:
        for table in (*every, store.samples, store.spans):
            names, copies = table.c.keys(), (boards if table in every else min(boards, WHOLE_BOARDS)) - 1
            values = ", ".join(own.get(name, name) for name in names)
            connection.exec_driver_sql(
                f"INSERT INTO {table.name} SELECT {values} FROM {table.name}, generate_series(1, {copies}) copy"
            )
        for name, sums in SUMS.items():
            connection.exec_driver_sql(f"DELETE FROM {name}; INSERT INTO {name} {sums.query()}")
        connection.exec_driver_sql(f"UPDATE rounds SET chosen = {boards}; UPDATE totals SET nodes = {boards}; ANALYZE")
    reporter.engine.dispose()


def _name(number: int) -> str:
    return f"board-{number:05}"


def _samples(collector: rig.Collector) -> int:
    return int(collector.rows("SELECT COUNT(*) AS count FROM samples")[0]["count"])


def _processor_seconds(collector: rig.Collector) -> dict[str, float]:
    """So far, of the collector and of all PostgreSQL's processes."""

    def with_children(process: Any) -> float:
        seconds = 0.0
        for one in (process, *process.children()):
            with contextlib.suppress(psutil.NoSuchProcess):
                seconds += sum(one.cpu_times()[:4])
        return seconds

    folder = collector.rows("SHOW data_directory")[0]["data_directory"]
    server = psutil.Process(int(Path(folder, "postmaster.pid").read_text().split()[0]))
    return {"the collector": with_children(psutil.Process(collector.process.pid)), "PostgreSQL": with_children(server)}
